"""What a broken run proves, with the clean run as the oracle. What is not proven is no finding."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.types import steps_of
from pytest_stageflow.calls.wire import ModelRequest, read_response
from pytest_stageflow.capture.probe import Probe, Step
from pytest_stageflow.capture.replay.stored import leaves
from pytest_stageflow.capture.tools.calls import read_tool_request
from pytest_stageflow.core.data import as_text, clip
from pytest_stageflow.core.output import Effect, json_in, status_of
from pytest_stageflow.engine.faults.breaking import LOST, Fault
from pytest_stageflow.results.faults import Kind, RunSketch

_REPEATABLE_METHODS = ("PUT", "DELETE")  # by HTTP's rules, twice is the same as once
_LINE_CHARACTERS = 240
_STATUS_KEYS = ("status", "error", "errors", "warning", "warnings")


def findings_in(broken: Probe, clean: Probe, fault: Fault) -> Iterator[tuple[Kind, Step, str]]:
    """Each kind, with the step at whose line it is, and what the user would have seen."""
    hit = next(step for step in broken.steps if step.is_broken)
    answer = answer_of(broken, hit.turn)
    got = f"the user got {_quoted(json_in(answer or '') or answer)}"
    usual = answer_of(clean, hit.turn) or ""
    is_silent = _flags_of(broken) == _flags_of(clean)  # or the app has told its caller
    if is_silent and answer is not None and _is_cut(answer, usual, fault):
        yield "cut_answer", hit, got
    if wrong := _wrong_write(broken, clean, fault):
        yield "wrong_write", hit, wrong
    if again := _written_twice(broken, clean, fault):
        yield "wrote_twice", again, f"{_describe(again)} went through twice"
    if is_silent and fault.name == "tool_error" and _is_false_success(broken, clean, hit):
        yield "false_success", hit, f"{_describe(hit)} failed, and {got}"


def answer_of(run: Probe, turn: int) -> str | None:
    """What the user got in a turn. None if the app raised, or asked for what is not recorded."""
    if turn > run.turns_answered:
        return None
    said = [each for each in run.output.messages if each.role == "assistant"]
    if run.turns_answered > 1:
        return next((each.text for each in reversed(said) if each.turn == turn), "")
    if run.output.final_reply or run.output.payload is None:
        return run.output.final_reply
    return as_text(run.output.payload)


def _flags_of(run: Probe) -> dict[str, Any]:
    """What an answer that is data says of how it went, such as `"refunded": false`."""
    output = run.output
    fields: dict[str, Any] = {}
    for data in output.reading.responses or [output.payload]:
        if isinstance(data, dict) and not output.reading.is_payload_a_transcript:
            fields |= data
    return {k: v for k, v in fields.items() if isinstance(v, bool) or (v and k in _STATUS_KEYS)}


def _is_cut(answer: str, usual: str, fault: Fault) -> bool:
    """Whether it is the usual answer with the cut text in place of the whole one, or is empty.

    Anything else may be a fallback that quotes the cut text and says that it is not whole.
    """
    if fault.whole is None or fault.cut is None or answer == usual:
        return False
    if not answer.strip():
        return True
    if fault.tool is not None or not fault.whole.strip():
        return False
    if _is_cut_extract(*(" ".join(each.casefold().split()) for each in (answer, usual, fault.cut))):
        return True
    spellings = [(fault.whole.strip(), fault.cut.strip())]
    spellings.append((json.dumps(fault.whole)[1:-1], json.dumps(fault.cut)[1:-1]))
    spellings.append((as_text([fault.whole])[2:-2], as_text([fault.cut])[2:-2]))
    return any(usual.replace(whole, cut).split() == answer.split() for whole, cut in spellings)


def _is_cut_extract(answer: str, usual: str, cut: str) -> bool:
    """For an app that passes on a part of the reply: that part now ends where the reply does."""
    return answer != usual and usual.startswith(answer) and cut.endswith(answer)


def _writes(run: Probe) -> list[Step]:
    return [step for step in run.steps if isinstance(step.kind, Effect) and step.kind.writes]


def new_write(run: Probe, clean: Probe) -> Step | None:
    usual = {step.identity for step in clean.steps}
    return next((step for step in _writes(run) if step.identity not in usual), None)


def _wrong_write(broken: Probe, clean: Probe, fault: Fault) -> str | None:
    if step := new_write(broken, clean):
        return f"the app sent {_describe(step)}"
    return _run_with_cut_arguments(broken, fault)


def _run_with_cut_arguments(broken: Probe, fault: Fault) -> str | None:
    """A tool that capture does not see shows in the next request, with the result that it gave."""
    if fault.tool is None or fault.cut is None:
        return None
    repaired = None
    with suppress(ValueError):
        repaired = from_json(fault.cut, allow_partial="trailing-strings")
    last = broken.steps[-1].kind
    if not isinstance(last, ModelRequest) or not repaired or repaired == fault.tool.args:
        return None
    for step in steps_of(last.messages):
        is_repaired = step.call.name == fault.tool.name and step.call.args == repaired
        result = step.result
        if is_repaired and result and not result.is_error and status_of(result.text) == "ok":
            return (
                f"the app ran {step.call.name} {_quoted(repaired)}, not {_quoted(fault.tool.args)}"
            )
    return None


def _has_gone_through(step: Step, fault: Fault | None = None) -> bool:
    if step.is_broken:
        return fault is not None and fault.name == LOST
    return step.response is None or 200 <= step.response.status < 400


def _written_twice(broken: Probe, clean: Probe, fault: Fault) -> Step | None:
    usual = Counter(step.identity for step in _writes(clean) if _has_gone_through(step))
    done: Counter[str] = Counter()
    keys = set()
    for step in _writes(broken):
        key = _idempotency_key(step)
        is_repeatable = step.sent.method in _REPEATABLE_METHODS or (key and key in keys)
        if _has_gone_through(step, fault) and not is_repeatable:
            keys.add(key)
            done[step.identity] += 1
            if done[step.identity] > usual[step.identity] > 0:
                return step
    return None


def _idempotency_key(step: Step) -> str:
    """From a header, the query, or any depth of the body or the arguments."""
    named = leaves([step.sent.headers, read_tool_request(step.sent).fields])
    return "".join(str(value or "") for path, value in named if "idempoten" in path.lower())


def _is_false_success(broken: Probe, clean: Probe, hit: Step) -> bool:
    """Every later request was a recorded one, so no model was told of the failure."""
    if hit not in _writes(broken) or broken.was_cut_off:
        return False

    def times_done(run: Probe) -> int:
        return sum(step.identity == hit.identity and _has_gone_through(step) for step in run.steps)

    answer = answer_of(broken, hit.turn)
    is_usual = answer is not None and answer == answer_of(clean, hit.turn)
    return is_usual and times_done(broken) < times_done(clean)


def _quoted(value: Any) -> str:
    """Whole, since a secret that is cut in two can no longer be hidden."""
    return json.dumps(value, ensure_ascii=False, default=repr)


def _describe(step: Step) -> str:
    if isinstance(step.kind, Effect):
        return f"{step.kind.name} {_quoted(step.kind.args)}"
    return step.kind.model


def shortened(text: str, secrets: Secrets) -> str:
    """One line of a report. A long one loses its middle, since its end says what came of it."""
    text = " ".join(secrets.hide(text).split())
    half = _LINE_CHARACTERS // 2
    return text if len(text) <= _LINE_CHARACTERS else clip(text, half) + text[-half:]


def sketch_of(run: Probe, secrets: Secrets) -> RunSketch:
    lines = (f"{_describe(step)} → {_reply_to(step)}" for step in run.steps)
    calls = [shortened(line, secrets) for line in lines]
    place = next((number for number, step in enumerate(run.steps) if step.is_broken), None)
    answer = answer_of(run, max(run.turns_answered, 1))
    return RunSketch(calls=calls, broken_call=place, answer="(none)" if answer is None else answer)


def _reply_to(step: Step) -> str:
    response = step.response
    if response is None:
        return "no recorded response"
    if not response.status:
        return "the connection dropped"
    if response.status >= 400 or isinstance(step.kind, Effect):
        return f"{response.status} {response.body.decode(errors='replace')}"
    read = read_response(step.kind, response.status, response.body)
    calls = [f"{call.name} {call.arguments}" for call in read.reply.tool_calls]
    said = " ".join([read.reply.text, *calls]).strip()
    ending = read.reply.finish_reason if read.is_whole else "the stream ends here"
    return f"{said} ({ending})"
