"""The answer in a service's response: text, JSON, an event stream, a data stream or NDJSON."""

import json
import re
from contextlib import suppress
from typing import Any

from pytest_stageflow.calls.apis.events import read_events
from pytest_stageflow.calls.apis.fields import text_at
from pytest_stageflow.calls.apis.protocol import BROKE_OFF
from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import json_in
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.answers import (
    Event,
    Received,
    check_whole,
    is_from_others,
    join_stream,
    path_advice,
    pick,
)

# The data stream of Vercel's AI SDK up to version 4 has lines of a code, a colon and JSON.
_PART = re.compile(r'[03g]:"|[28]:\[|[9a-fh-k]:\{')
_TEXT, _ERROR, _CALL, _RESULT, _STEP_END, _END, _STEP_START = "039aedf"


def _read_data_stream(text: str) -> Received:
    """The stream as chat messages, and the parts that say how it ended."""
    parts = [_part(line) for line in text.split("\n") if line.strip()]
    codes = [code for code, _ in parts]
    # A stream of text alone has no steps, and need not mark its end.
    if _END not in codes and {_STEP_START, _STEP_END, _CALL} & set(codes):
        raise TrialError(BROKE_OFF)
    calls, results, said = [], [], ""
    for code, value in parts:
        if code == _ERROR or (code == _END and value.get("finishReason") == "error"):
            raise TrialError(f"the stream reported an error: {show(value, 300)}")
        if code == _TEXT:
            said += value  # the user sees the text of all steps as one message
        elif code == _CALL:
            calls.append(value)
        elif code == _RESULT:
            result = as_text(value.get("result"))
            results.append(
                {"role": "tool", "tool_call_id": value.get("toolCallId"), "content": result}
            )
    asked = {"role": "assistant", "tool_calls": calls}
    chat = [asked, *results, {"role": "assistant", "content": said}]
    return Received(chat, [value for code, value in parts if code == _END])


def _part(line: str) -> tuple[str, Any]:
    with suppress(ValueError, RecursionError):
        if _PART.match(line):
            return line[0], json.loads(line[2:])
    raise TrialError(f"a part of the stream is cut off, or is broken JSON: {show(line, 200)}")


_DONE = "[DONE]"
_PAGE = re.compile(r"\s*<(!doctype|!--|html|head|body)", re.IGNORECASE)
_EVENT = re.compile(r"(event:.*\n)?data: ?\{")  # services often forget the content type
_JSON_LINES = re.compile(r"ndjson|jsonl|json-lines|stream\+json")
# The names of events that hold no part of the answer.
_SIGNAL = re.compile("ping|heartbeat|keep-?alive|open|start|done|end|close", re.IGNORECASE)


def read_response(text: str, content_type: str, path: DataPath | None, end: str | None) -> Received:
    """Raises TrialError for a response that is no whole answer: it would pass a check for absence.

    `end` is the marker that a stream must reach.
    """
    text = text.removeprefix("\ufeff")
    kind = content_type.partition(";")[0].strip().lower()
    if _PART.match(text) and "\n" in text:  # proxies drop the header that names a data stream
        return _read_data_stream(text)
    if kind == "text/event-stream" or _EVENT.match(text):
        return _read_event_stream(text, path, end)
    data = _json_or_none(text)
    says_json = kind.endswith(("/json", "+json"))
    # Services often send JSON lines under the type of JSON, or of plain text.
    may_be_lines = data is None and (says_json or path is not None or end is not None)
    may_be_lines = may_be_lines or (data is None and _has_others_events(text))
    if _JSON_LINES.search(kind) or (may_be_lines and _json_or_none(text.partition("\n")[0])):
        return _read_json_lines(text, path, end)
    if kind == "text/html" and _PAGE.match(text):  # some frameworks call any text HTML
        fix = "check url and headers; send HTML to grade as text/plain"
        raise TrialError(f"the response is a web page: {show(text, 240)}\n  fix: {fix}")
    if says_json and text.strip() and json_in(text) is None:
        raise TrialError(f"the response is null, or broken JSON: {show(text, 240)}")
    whole = text if data is None else data
    return Received(whole if path is None else pick(whole, path), [data])


def _has_others_events(text: str) -> bool:
    lines = text.split("\n") if text.startswith("{") else []
    return any(is_from_others(_json_or_none(line)) for line in lines)


def _json_or_none(text: str) -> Any:
    return json_in(text) if text.lstrip()[:1] in ("{", "[", '"') else None


def _read_event_stream(text: str, path: DataPath | None, end: str | None) -> Received:
    text = re.sub(r"\r\n?", "\n", text)
    # The standard drops an event that has no data, but it may be all that marks an end or an error.
    text = re.sub(r"(\A|\n\n)(event:.*)(?=\n\n)", r"\1\2\ndata:", text)
    sent = [Event(each.data, each.name) for each in read_events(text.encode())]
    spoken = [each.value for each in sent if _is_spoken(each)]
    all_parse = None not in map(_json_or_none, spoken)
    is_json = path is not None or all_parse or any(map(_is_object, spoken))
    events = [Event(_parsed(each.value), each.name) for each in sent] if is_json else sent
    has_ended = _check_ending(events, end)
    if not (has_ended or text.endswith("\n\n")):
        raise TrialError(f"{BROKE_OFF}: no blank line follows its last event")
    if path is None:
        events = [each for each, raw in zip(events, sent, strict=True) if _is_spoken(raw)]
    events = [each for each in events if each.value not in (_DONE, end)]
    if all(isinstance(each.value, str) for each in events):
        names = sorted({each.name for each in events})
        if len(names) > 1 and path is None:
            problem = f"the stream has text in events of several names: {', '.join(names)}"
            raise TrialError(f"{problem}\n  fix: send all but the answer as comments, or send JSON")
    parts = [each.value for each in events]
    answer = join_stream(events, path, has_ended=has_ended)
    if answer is None:
        raise TrialError(f"the response is an event stream\n  fix: {path_advice(parts, 'set')}")
    return Received(answer, parts)


def _is_spoken(event: Event) -> bool:
    return event.value.strip() != _DONE and not _SIGNAL.fullmatch(event.name)


def _is_object(text: str) -> bool:
    return isinstance(_json_or_none(text), dict) and text.strip() != "{}"


def _parsed(text: str) -> Any:
    """An event's JSON, or its text if it does not start like JSON."""
    if not text.lstrip().startswith(("{", '"')):
        return _json_or_none(text) or text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise TrialError(f"an event is cut off, or is broken JSON: {show(text, 200)}") from None


def _read_json_lines(text: str, path: DataPath | None, end: str | None) -> Received:
    # Not `splitlines`, which also splits at characters that JSON allows inside a text.
    events = [Event(_parsed(line.strip())) for line in text.split("\n") if line.strip()]
    has_ended = _check_ending(events, end)
    events = [each for each in events if each.value not in (_DONE, end)]
    parts = [each.value for each in events]
    answer = join_stream(events, path, has_ended=has_ended)
    if answer is not None:
        return Received(answer, parts)
    if len(parts) == 1:
        return Received(parts[0], parts)
    # As one text, they would be graded with any tool's result and any echo of the question.
    raise TrialError(f"the response is a stream of JSON lines\n  fix: {path_advice(parts, 'set')}")


def _check_ending(events: list[Event], end: str | None) -> bool:
    """Whether an end marker came. Raises TrialError after an error, or if `end` did not come."""
    marker = end or _DONE
    has_ended = any(
        marker in (event.value, *event.kinds, text_at(event.value, "status")) for event in events
    )
    check_whole(events, has_ended=has_ended)
    if end is not None and not has_ended:
        raise TrialError(f'{BROKE_OFF}: "{end}" never came')
    return has_ended
