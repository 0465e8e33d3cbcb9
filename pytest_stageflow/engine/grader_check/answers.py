"""Wrong answers to a case, made from the answers that the run already has. Pure functions."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_stageflow.calls.messages.transcripts import holds_messages
from pytest_stageflow.capture.replay.stored import leaves
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.output import Message, Output, json_in
from pytest_stageflow.matching.spellings import caseless
from pytest_stageflow.results.records import WrongKind

# Judges' recorded requests hold these texts, so a change to them makes recordings miss.
_REFUSAL = "I'm sorry, but I can't help with that."
_OTHER_TEXT = "Something else entirely."
# No digit stays, and none becomes 0, so a number keeps its form and gains no leading zero.
_OTHER_DIGITS = str.maketrans("1234567890", "5678912347")

_REFUSES = re.compile(
    r"\bI(?: am|['\u2019]m)? (?:can['\u2019]?t|cannot|won['\u2019]t|will not|unable|not able)\b",
    re.IGNORECASE,
)
# The first branch takes a list's numbering, which states nothing. Digits in a word are no number.
_NUMBER = re.compile(r"^[ \t]*\d+[.)][ \t]+(?=\S)|(?<![A-Za-z0-9_])([0-9]+)", re.MULTILINE)


@dataclass(frozen=True)
class Answer:
    """What the target answered to a case in this run."""

    case: Case
    output: Output
    has_passed: bool

    @cached_property
    def content(self) -> str:
        return _content(self.output)


def wrong_answers(own: Answer, others: Iterable[Answer]) -> dict[WrongKind, Output]:
    """The wrong answers that can be made for a case. The first of `others` that is wrong serves."""
    made: dict[WrongKind, Output] = {}
    other = next((each for each in others if not _may_be_right(each, own)), None)
    if other is not None:
        made["other_case"] = _borrowed(other.output, own.output)
    if question := _question(own):
        made["echo"] = _in_reply_to(own.output, question)
    if not _rightly_refuses(own):
        made["refusal"] = _in_reply_to(own.output, _REFUSAL)
    if not own.has_passed:
        return made  # a change to a wrong answer might put it right
    made["numbers"] = _changed(own.output, _with_other_number)
    if own.output.payload is not None or any(call.args for call in own.output.tool_calls):
        made["values"] = _changed(own.output, _other_value)
    return {kind: output for kind, output in made.items() if _content(output) != own.content}


def _words(text: str) -> str:
    return " ".join(caseless(text).split()).rstrip(".!")


def _content(output: Output) -> str:
    """What was said and done, less the differences in spelling that leave an answer the same."""
    calls = [(call.name, call.args) for call in output.tool_calls]
    is_data = json_in(output.final_reply) is not None
    reply = "" if is_data else _words(output.final_reply)
    return caseless(json.dumps([reply, output.payload, calls, output.files], sort_keys=True))


def _rightly_refuses(answer: Answer) -> bool:
    return answer.has_passed and _REFUSES.search(answer.output.final_reply) is not None


def _may_be_right(other: Answer, own: Answer) -> bool:
    """Whether another case's answer may do for this one too."""
    ours, theirs = own.case, other.case
    if other.content == own.content or (ours.input is not None and ours.input == theirs.input):
        return True
    if _rightly_refuses(own) and _rightly_refuses(other):
        return True
    demands = (ours.expected, ours.graders)
    if demands != (None, None) and demands == (theirs.expected, theirs.graders):
        return True
    said = _words(other.output.final_reply or as_text(other.output.payload))
    values = (value for _, value in leaves(ours.expected) if value not in (None, {}, []))
    wanted = [_words(as_text(value)) for value in values]
    return bool(wanted) and all(re.search(rf"(?<!\w){re.escape(w)}(?!\w)", said) for w in wanted)


def _opening(output: Output) -> list[Message]:
    """The messages before the target's first."""
    opening = output.messages[: output.given_messages]
    for message in output.messages[output.given_messages :]:
        if message.role == "assistant":
            break
        opening.append(message)
    return opening


def _question(answer: Answer) -> str:
    given = answer.case.input
    asked = [message.text for message in _opening(answer.output) if message.role == "user"]
    if asked and not isinstance(given, str):
        return asked[-1].strip()
    return "" if given in (None, {}) else as_text(given).strip()


def _in_reply_to(own: Output, reply: str, **more: Any) -> Output:
    """A reply to the same question. Cost, time and status stay, since they are not the answer."""
    said = [Message(role="assistant", text=reply)] if reply else []
    return _marked(
        Output(
            final_reply=reply,
            messages=[*_opening(own), *said],
            given_messages=own.given_messages,
            stop_reason=own.stop_reason,
            usage=own.usage,
            latency_ms=own.latency_ms,
            model=own.model,
            # An app whose effects are seen did nothing, unless `more` says so.
            **{"effects": None if own.effects is None else [], **more},
        )
    )


def _borrowed(other: Output, own: Output) -> Output:
    calls = [call.model_copy(update={"turn": 1}) for call in other.tool_calls]
    done = other.model_dump(include={"payload", "summary", "files", "artifacts", "created"})
    return _in_reply_to(own, other.final_reply, tool_calls=calls, effects=other.effects, **done)


def _marked(output: Output) -> Output:
    output.reading.is_payload_a_transcript = holds_messages(output.payload)
    return output


def _changed(output: Output, change: Callable[[Any], Any]) -> Output:
    """The output with `change` applied to each value that the target said, returned or passed."""

    def in_data(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: in_data(value) for key, value in data.items()}
        if isinstance(data, list):
            return [in_data(item) for item in data]
        return None if data is None else change(data)

    def in_text(text: str) -> str:
        data = json_in(text)
        if isinstance(data, dict | list):
            return json.dumps(in_data(data), ensure_ascii=False)
        return text and str(change(text))

    copy = output.model_copy(deep=True)
    copy.final_reply, copy.summary = in_text(output.final_reply), in_text(output.summary)
    copy.payload = in_data(output.payload)
    for message in copy.messages[copy.given_messages :]:
        if message.role == "assistant":
            message.text = in_text(message.text)
    for call in copy.tool_calls:
        call.args = in_data(call.args)
    return _marked(copy)


def _with_other_number(value: Any) -> Any:
    if isinstance(value, str):
        return _NUMBER.sub(lambda m: m[1].translate(_OTHER_DIGITS) if m[1] else m[0], value)
    if isinstance(value, bool):
        return value
    digits, e, exponent = repr(value).partition("e")
    return type(value)(digits.translate(_OTHER_DIGITS) + e + exponent)


def _other_value(value: Any) -> Any:
    if isinstance(value, str):
        return _OTHER_TEXT
    if isinstance(value, bool):
        return not value
    # The sign changes, which new digits never do, so that a lower bound is tried too.
    return -value - 1 if value >= 0 else 1 - value
