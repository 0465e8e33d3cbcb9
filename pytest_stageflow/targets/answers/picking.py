"""`reply_path`: following it, suggesting one, and noticing the tool calls that it leaves out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_stageflow.calls.finish_reasons import meaning_of
from pytest_stageflow.calls.messages.transcripts import call_missing_from
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.context import Context

# What apps call their answer, the likeliest first.
_ANSWER_NAMES = """
    answer reply final_output output_text delta token text content response output result message
""".split()  # noqa: SIM905
_PATH_STEP = re.compile(r"[^.\[\]]+")
_DEPTH = 8
# A kind of event or message that the assistant did not say, such as `user_message` or `TOOL_CALL`.
_OTHERS_KIND = re.compile(
    r"(?<!to.)(?<!ask.)(?<![a-z])(user|human|system|developer|tools?|function|mcp|echo|input)(?![a-z])"
)
_KIND_KEYS = ("type", "event", "role", "kind", "author", "sender", "speaker", "part_kind")
# Where the APIs and the frameworks say why a reply ended.
_ENDINGS = [
    DataPath.parse(path)
    for path in """
        choices[0].finish_reason finish_reason finishReason stop_reason stopReason delta.stop_reason
        done_reason candidates[0].finishReason candidates[0].finish_reason incomplete_details.reason
        response.incomplete_details.reason response_metadata.finish_reason
        response_metadata.stop_reason
    """.split()  # noqa: SIM905
]


def pick(whole: Any, path: DataPath) -> Any:
    """The value at the path, which may go through attributes. Raises TrialError if it has none."""
    answer = path.find(whole, attributes=True)
    if answer is None:
        problem = f"the answer has no {path}: {show(outline(whole), 200)}"
        raise TrialError(f"{problem}\n  fix: {path_advice([whole], 'correct')}")
    return answer


def is_others_kind(kind: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    return _OTHERS_KIND.search(words) is not None


def is_from_others(part: Any) -> bool:
    """Whether an event, or a part of one, says that it holds the user's words or a tool's."""
    kinds = (DataPath(key, (key,)).find(part, attributes=True) for key in _KIND_KEYS)
    return any(is_others_kind(kind) for kind in kinds if isinstance(kind, str))


def path_advice(values: list[Any], verb: str) -> str:
    """A fix that names the `reply_path` which fits these values best, if any holds text."""
    lengths: dict[str, int] = {}
    for value in values:
        for path, text in _texts(outline(value), ""):
            lengths[path] = lengths.get(path, 0) + len(text)
    if not lengths:
        return f"{verb} reply_path"
    best = min(lengths, key=lambda path: (_rank(path), -lengths[path]))
    return f'{verb} reply_path; "{best}" would fit'


def _rank(path: str) -> int:
    name = path.rpartition(".")[2]
    return _ANSWER_NAMES.index(name) if name in _ANSWER_NAMES else len(_ANSWER_NAMES)


def _texts(data: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(data, str) and data.strip() and path:
        yield path.removeprefix("."), data
    elif isinstance(data, dict) and not is_from_others(data):
        for key, value in data.items():
            if _PATH_STEP.fullmatch(key) and key not in (*_KIND_KEYS, "id"):
                yield from _texts(value, f"{path}.{key}")
    elif isinstance(data, list) and data:
        yield from _texts(data[0], f"{path}[0]")
        if len(data) > 1:
            yield from _texts(data[-1], f"{path}[-1]")


def outline(value: Any, depth: int = _DEPTH) -> Any:
    """Any object as plain data, by its public attributes. No property of it is run."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): outline(item, depth - 1) for key, item in value.items() if depth}
    if isinstance(value, list | tuple):
        return [outline(item, depth - 1) for item in value if depth]
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    public = [name for name in names if depth and not name.startswith("_")]
    return {name: outline(getattr(value, name, None), depth - 1) for name in public}


def taken_from(
    output: Output, responses: list[Any], context: Context, *, is_captured: bool
) -> Output:
    """The output, with what the rest of the responses say about it, so that no ban passes blind."""
    output = output.with_reading(responses=responses, cut_short=cut_short_in(responses))
    if call_missing_from(output, responses) is None:
        return output
    problem = "the response holds tool calls that were not read"
    fix = "point reply_path at the whole message"
    if not is_captured:
        context.account.warn(f"{problem}; {fix}")
    return output.with_reading(why_calls_are_unseen=f"{problem}\n  fix: {fix}")


def responses_of(output: Output) -> Sequence[Any]:
    return output.reading.responses or [output.payload]


def cut_short_in(responses: Sequence[Any]) -> str | None:
    """Why the reply in these responses or events is not whole, if one of them says so."""
    reasons = (path.find(each) for each in responses if isinstance(each, dict) for path in _ENDINGS)
    meanings = (meaning_of(reason) for reason in reasons if isinstance(reason, str))
    return next(filter(None, (Reply(finish_reason=each).cut_short for each in meanings)), None)


def with_reports_explained(output: Output, reported: Output) -> Output:
    """Drop the doubt of an app's own events, if each names a tool call that capture has read.

    `reported` is the output before the captured calls were added to it.
    """
    responses = list(responses_of(reported))
    if not reported.reading.why_calls_are_unseen or call_missing_from(reported, responses) is None:
        return output
    names = {call.name for call in output.tool_calls}
    if call_missing_from(output, _without_reports(responses, names)) is not None:
        return output
    return output.with_reading(why_calls_are_unseen="")


def _without_reports(data: Any, names: set[str]) -> Any:
    if isinstance(data, dict):
        return {key: _without_reports(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [_without_reports(item, names) for item in data if not _names_one(item, names)]
    return data


def _names_one(event: Any, names: set[str]) -> bool:
    values = list(event.values()) if isinstance(event, dict) else [event]
    if any(isinstance(value, list) for value in values):
        return False  # it may list other calls
    return any(value in names for value in values if isinstance(value, str))
