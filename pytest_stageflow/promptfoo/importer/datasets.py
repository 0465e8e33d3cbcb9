"""A suite's `dataset`: the user's own files where they can be read as they are, else new cases."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from pytest_stageflow.core.cases import CASE_KEYS
from pytest_stageflow.core.data import plain
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.importers.drafts import Keys
from pytest_stageflow.promptfoo.importer.config import Config
from pytest_stageflow.promptfoo.importer.nunjucks import as_javascript_text
from pytest_stageflow.promptfoo.importer.tables import assertion_from_cell, read_table
from pytest_stageflow.promptfoo.importer.tests import Test
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.suite.datasets import read_dataset


@dataclass
class Row:
    """A test with its graders: those that come from `defaultTest`, and its own."""

    test: Test
    defaults: list[Keys] = field(default_factory=list)
    own: list[Keys] = field(default_factory=list)
    skip: str | None = None


def slug(text: str, width: int = 40) -> str:
    words = re.sub(r"[^\w.]+", "-", text.lower()).strip("-.")
    if len(words) > width:
        words = words[: width + 1].rpartition("-")[0] or words[:width]
    return words


def dataset_of(config: Config, rows: list[Row]) -> list[Any]:
    """Rows' `defaults` must have been moved, to the suite or to `own`."""
    dataset: list[Any] = []
    numbers: dict[str, int] = {}
    taken: set[str] = set()
    for file, group in groupby(rows, lambda row: row.test.file):
        members = list(group)
        is_plain = not any(row.own or row.skip for row in members)
        source = _source(config, file, members, taken) if file and is_plain else None
        if source is not None:
            dataset.append(source)
        else:
            dataset += [_case(row, _free_id(row.test, numbers, taken)) for row in members]
    return dataset


def _free_id(test: Test, numbers: dict[str, int], taken: set[str]) -> str:
    words = " ".join(as_javascript_text(value)[:80] for value in test.vars.values())
    name = slug(test.settings.get("description") or words) or "case"
    if test.is_stand_in:
        name = "not-imported"
    found = name
    while found in taken:
        numbers[name] = numbers.get(name, 1) + 1
        found = f"{name}-{numbers[name]}"
    taken.add(found)
    return found


def _case(row: Row, id: str) -> Keys:
    test = row.test
    case = {
        "id": id,
        "title": test.settings.get("description"),
        "input": test.vars,
        "metadata": test.metadata or None,
        "output": plain(test.settings.get("providerOutput")),
        "skip": row.skip,
        "graders": row.own or None,
    }
    return {key: value for key, value in case.items() if value is not None}


def _source(config: Config, file: Path, rows: list[Row], taken: set[str]) -> Any:
    """The file as a dataset, if reading it so gives just these inputs."""
    name = config.relative(file)
    columns = _columns(file, rows)
    source = {"path": name, "columns": columns} if columns else name
    try:
        with collecting_warnings([]) as warnings:
            cases = read_dataset(source, Location(config.output / "suite.yaml", 1))
    except SuiteError:
        return None
    found = [(case.input, case.metadata or {}, case.output) for case in cases]
    wanted = [(r.test.vars, r.test.metadata, r.test.settings.get("providerOutput")) for r in rows]
    ids = {case.id for case in cases}
    if warnings or found != wanted or ids & taken:
        return None
    taken |= ids
    return source


def _columns(file: Path, rows: list[Row]) -> dict[str, str]:
    if file.suffix.lower() != ".csv":
        has_titles = any("description" in row.test.settings for row in rows)
        return {"vars": "input"} | ({"description": "title"} if has_titles else {})
    header = list(read_table(file)[0][1])
    special = {"__description": "title", "__providerOutput": "output", "__expected": "expected"}
    has_input = "input" in map(str.lower, header)
    columns = {}
    for name in header:
        if name in special:
            columns[name] = special[name]
        elif name.startswith("__metadata:"):
            columns[name] = name.replace("__metadata:", "metadata.")
        elif has_input or name.lower() in CASE_KEYS:
            columns[name] = f"input.{name}"
    return columns


def column_grader(config: Config, rows: list[Row]) -> Keys | None:
    """One grader for a table's `__expected`, if the table is all there is and its cells are alike.

    The rows lose their own graders to it, so that the table can stay the dataset.
    """
    file = rows[0].test.file
    if file is None or file.suffix.lower() != ".csv" or any(r.test.file != file for r in rows):
        return None
    cells = [row.get("__expected", "") for _, row in read_table(file)]
    if len(cells) != len(rows) or "expected" in rows[0].test.vars:
        return None
    kind = assertion_from_cell(cells[0])["type"]
    if kind == "equals":
        shared: Keys = {"type": "reference"}
        checks = [[{"path": "final_reply", "op": "equals", "value": cell}] for cell in cells]
        replaced = [{"id": kind, "type": "field", "checks": each} for each in checks]
    elif kind in ("contains", "icontains") and all(c.startswith(f"{kind}:") for c in cells):
        rest = {"ignore_case": True} if kind == "icontains" else {}
        value = f'{{{{ expected.removeprefix("{kind}:") | trim }}}}'
        shared = {"type": "contains", "value": value, **rest}
        replaced = [{**shared, "value": cell.partition(":")[2].strip()} for cell in cells]
    else:
        return None
    if [row.own for row in rows] != [[each] for each in replaced]:
        return None
    if _source(config, file, rows, set()) is None:
        return None
    for row in rows:
        row.own = []
    return shared
