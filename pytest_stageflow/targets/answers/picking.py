"""`reply_path`: following it, suggesting one, and noticing the tool calls that it leaves out."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_stageflow.calls.messages.transcripts import call_missing_from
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


def pick(whole: Any, path: DataPath) -> Any:
    """The value at the path, which may go through attributes. Raises TrialError if it has none."""
    answer = path.find(whole, attributes=True)
    if answer is None:
        problem = f"the answer has no {path}: {show(outline(whole), 200)}"
        raise TrialError(f"{problem}\n  fix: {path_advice([whole], 'correct')}")
    return answer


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
    elif isinstance(data, dict):
        for key, value in data.items():
            if _PATH_STEP.fullmatch(key):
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


def noting_calls_left_out(output: Output, data: Any, context: Context) -> Output:
    """Keep a ban on tool calls from passing because the answer is only a part of `data`."""
    if call_missing_from(output, data) is not None:
        problem = "the response holds tool calls that were not read"
        fix = "point reply_path at the whole message"
        context.account.warn(f"{problem}; {fix}")
        return output.with_reading(why_calls_are_unseen=f"{problem}\n  fix: {fix}")
    return output
