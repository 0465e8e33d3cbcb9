"""What results, baselines and calibrations share: each is a JSON object with a format number."""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.readers.files import read_text

M = TypeVar("M", bound=BaseModel)

BASELINE_SUFFIX = ".baseline.json"
CALIBRATION_SUFFIX = ".calibration.json"

# A case's line that lacks its comma, since two branches each put a case first.
_SECOND_FIRST_LINE = re.compile(r'(\}\s*\n) {4}(?=")')
_json = partial(json.dumps, ensure_ascii=False)
_ATTRIBUTES = (
    b"*.recording.jsonl linguist-generated merge=union",
    b"*.baseline.json merge=union",
    b"*.baseline-snapshot.json linguist-generated merge=union",
)


def mark_generated(file: Path) -> None:
    """Add the patterns that the `.gitattributes` beside `file` lacks.

    All come at once, or two branches that wrote different kinds of file would conflict in it.
    """
    path = file.with_name(".gitattributes")
    lines = path.read_bytes().splitlines() if path.exists() else []
    patterns = [line.split()[:1] for line in lines]
    if lacking := [line for line in _ATTRIBUTES if line.split()[:1] not in patterns]:
        path.write_bytes(b"\n".join([*lines, *lacking, b""]))


def write_by_case(path: Path, top: Mapping[str, Any], key: str, cases: Mapping[str, Any]) -> None:
    """Write JSON that git can merge by keeping the lines of both sides, as `merge=union` does.

    Each key of `top` and each case is one line. A case's comma comes first, so that to add a case
    changes no other line, and a blank line keeps the changes of neighbours apart.
    """
    head = "".join(f"  {_json(name)}: {_json(value)},\n" for name, value in top.items())
    lines = [f"{_json(name)}: {_json(value)}\n\n" for name, value in cases.items()]
    body = "    " + "  , ".join(lines) if lines else ""
    write_atomically(path, f"{{\n{head}  {_json(key)}: {{\n\n{body}  }}\n}}\n")


def load_by_case(text: str, choose: Callable[[Any, Any], Any] = lambda _, later: later) -> Any:
    """Parse what `write_by_case` wrote, after any merge. `choose` settles a key that is twice."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for name, value in pairs:
            data[name] = choose(data[name], value) if name in data else value
        return data

    return json.loads(_SECOND_FIRST_LINE.sub(r"\1  , ", text), object_pairs_hook=once_each)


def read_document(
    path: Path,
    model: type[M],
    what: str,
    newest: int,
    fix: str,
    load: Callable[[str], Any] = json.loads,
) -> M:
    """Read a file as `model`, if its format is at most `newest`.

    Otherwise raise a SuiteError that calls the file `what` and suggests `fix`.
    """
    try:
        data = load(read_text(path, is_ours=True))
    except (ValueError, RecursionError) as error:
        where = Location(path, getattr(error, "lineno", 1))
        raise SuiteError(f"the {what} is not valid JSON", fix, where) from None
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise SuiteError(f'this is no {what}: it has no "format"', fix, Location(path, 1))
    if version > newest:
        problem = f"the {what} has format {version}, and this release reads {newest}"
        raise SuiteError(problem, "upgrade pytest-stageflow", Location(path, 1))
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"this is no {what}, or it is damaged at {'.'.join(map(str, first['loc']))}"
        raise SuiteError(problem, fix, Location(path)) from None
