"""One trial as text: what went in, what came out, and a line for each grade."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_stageflow.core.data import as_text, count
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.core.output import outcome_of
from pytest_stageflow.reports.wording.text import against, hanging, one_line, two_places
from pytest_stageflow.results.records import TrialResult

_MARKS = {"passed": "pass ", "failed": "FAIL ", "error": "ERROR", "skipped": "skip "}
_MESSAGE_CHARACTERS = 1500
# Wider than a terminal, so that few sentences are split and a search of the log finds them.
_WIDTH = 160


def headline(result: TrialResult, pass_threshold: float) -> str:
    text = one_line(result.reason.partition("\n")[0])
    if result.outcome == "error" and result.problem != result.reason:
        return text + ": " + one_line(result.problem.partition("\n")[0])
    if result.outcome == "failed" and result.score is not None:
        return f"{text} (score {against(result.score, pass_threshold)})"
    return text


def trial_text(result: TrialResult, pass_threshold: float, *, whole: bool) -> str:
    """What pytest shows for a failed trial. With `whole`, long messages are not cut."""
    top = [one_line(result.source), headline(result, pass_threshold)]
    top += [f"  {one_line(line)}" for line in result.reason.split("\n")[1:]]
    blocks = [
        [line for line in top if line],
        exchange_lines(result, None if whole else _MESSAGE_CHARACTERS),
        grade_lines(result.grades),
        [line for warning in result.warnings for line in hanging("  note: ", warning, _WIDTH)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


class Event(NamedTuple):
    """A message or a tool call of an output, as the results hold it."""

    data: dict[str, Any]
    call_number: int | None = None  # from 1; None for a message
    is_given: bool = False  # the prompt held it, as an example or an earlier chat


def events_of(output: dict[str, Any], case_input: Any) -> Iterator[Event]:
    """The messages and tool calls in the order in which they happened."""
    messages, calls = output.get("messages", []), output.get("tool_calls", [])
    positions = output.get("call_positions")
    if positions is None or len(positions) != len(calls):
        positions = [_likely_position(call, messages) for call in calls]
    given = output.get("given_messages") or _examples_before(case_input, messages)
    # Sorting is stable, so a call stays ahead of the message that has its position.
    events = [(positions[n], Event(call, n + 1)) for n, call in enumerate(calls)]
    events += [(n, Event(message, is_given=n < given)) for n, message in enumerate(messages)]
    return (event for _, event in sorted(events, key=lambda pair: pair[0]))


def _examples_before(case_input: Any, messages: list[dict[str, Any]]) -> int:
    """How many of the messages that an app returned are examples or history from its prompt.

    What the assistant says before the case's question is first put cannot be an answer to it.
    """
    question = _question_in(case_input)
    given = 0
    for number, message in enumerate(messages, 1):
        if message["role"] == "assistant":
            given = number
        elif question and question in message["text"]:
            return given
    return 0


def _question_in(case_input: Any) -> str:
    """The input's longest text. A conversation has none: each of its turns is really said."""
    if not isinstance(case_input, dict):
        return case_input.strip() if isinstance(case_input, str) else ""
    if case_input.keys() & {"script", "opening", "goal", "persona"}:
        return ""
    texts = (value.strip() for value in case_input.values() if isinstance(value, str))
    return max(texts, key=len, default="")


def _likely_position(call: dict[str, Any], messages: list[dict[str, Any]]) -> int:
    """Where the order is not known, a call is taken to come before its turn's last answer."""
    position = sum(message["turn"] <= call["turn"] for message in messages)
    last = messages[position - 1] if position else None
    if last and last["role"] == "assistant" and last["turn"] == call["turn"]:
        return position - 1
    return position


def exchange_lines(result: TrialResult, limit: int | None, width: int = _WIDTH) -> list[str]:
    """The conversation and its tool calls, with each message cut to `limit` characters."""
    return [
        line
        for speaker, text in _exchange(result, limit)
        for line in hanging(f"  {one_line(speaker):<9}  ", _shortened(text, limit), width)
    ]


def _exchange(result: TrialResult, limit: int | None) -> Iterator[tuple[str, str]]:
    output = result.output or {}
    messages = output.get("messages", [])
    history = result.input.get("history") if isinstance(result.input, dict) else None
    if messages and isinstance(history, list) and history and isinstance(history[-1], dict):
        last = as_text(history[-1].get("content"))
        yield "earlier", f"({count(len(history), 'message')}, the last:) {last}"
    if result.input and not any(message["role"] == "user" for message in messages):
        yield "input", as_text(result.input)
    for data, call_number, is_given in events_of(output, result.input):
        if call_number:
            yield f"tool {call_number}", _call_text(data, limit)
        elif is_given:
            yield "in prompt", f"({data['role']}) {data['text']}"
        else:
            yield data["role"], data["text"]
    if output.get("payload") is not None and not output["final_reply"]:
        yield "data", as_text(output["payload"])
    if files := output.get("files"):
        names = (f"{name} (deleted)" if text is None else name for name, text in files.items())
        yield "changed", ", ".join(names)


def _call_text(call: dict[str, Any], limit: int | None) -> str:
    outcome = outcome_of(call["policy_outcome"], call["status"])
    if call["status"] == "error":
        outcome += ", error"
    result = _shortened(one_line(call["result_summary"]), limit and limit // 5)
    return f"{call['name']} {as_text(call['args'])}\n-> {outcome}: {result}".removesuffix(": ")


def _shortened(text: str, limit: int | None) -> str:
    if limit is None or len(text) <= limit:
        return text
    gap = f" [... {len(text) - limit} more characters; -vv shows them ...] "
    return text[: limit // 2] + gap + text[-limit // 2 :]


def role(grade: Any) -> str:
    """How a grade or a grader counts: "must_pass", or its weight."""
    return "must_pass" if grade.must_pass else f"weight {grade.weight:g}"


def grade_lines(grades: list[Grade]) -> list[str]:
    width = max((len(grade.id) for grade in grades), default=0)
    lines = []
    for grade in grades:
        score = "" if grade.must_pass or grade.score is None else two_places(grade.score)
        lead = f"  {_MARKS[grade.outcome]} {grade.id:<{width}}  {role(grade):<9} {score:<4}  "
        lines += hanging(lead, grade.reason, max(_WIDTH, len(lead) + 60))
    return lines


def grade_property(grade: Grade) -> tuple[str, str]:
    """A grade in one line, with its name in JUnit."""
    score = "" if grade.score is None else f" {two_places(grade.score)}"
    text = f"{grade.outcome}{score} ({role(grade)}) {one_line(grade.reason)}"
    return f"stageflow.grade.{grade.id}", text.rstrip()
