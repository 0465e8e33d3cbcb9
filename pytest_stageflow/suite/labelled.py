"""Outputs that a user has labelled as passes and fails, to hold a judge to."""

from pathlib import Path
from typing import NamedTuple

from pytest_stageflow.suite.cases import Case, read_case
from pytest_stageflow.suite.data import show
from pytest_stageflow.suite.datasets import Source, read_rows
from pytest_stageflow.suite.errors import Location, SuiteError, suggest
from pytest_stageflow.suite.files import require_file

_LABELS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "1"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "0"), False),
}


class Labelled(NamedTuple):
    case: Case  # it holds the output
    should_pass: bool


def read_labelled(path: Path, cases: list[Case]) -> list[Labelled]:
    """A row with no input of its own takes that of the suite's case with its id."""
    source = Source(path=path.name, columns={"label": "metadata.label"})
    rows = [read_case(row, where) for where, row in read_rows(require_file(path), source)]
    known = {case.id: case for case in cases}
    names_cases = any(row.id in known for row in rows)
    labelled = [Labelled(_completed(row, known, names_cases), _label(row)) for row in rows]
    if len({each.should_pass for each in labelled}) < 2:
        problem = f"every label is a {'pass' if labelled[0].should_pass else 'fail'}"
        raise SuiteError(problem, "label outputs of both kinds", Location(path))
    return labelled


def _label(row: Case) -> bool:
    given = row.metadata.get("label") if isinstance(row.metadata, dict) else None
    if (label := _LABELS.get(str(given).strip().lower())) is None:
        problem = "the label is missing" if given is None else f"the label is {show(given, 60)}"
        raise SuiteError(problem, 'write "pass" or "fail"', row.where)
    return label


def _completed(row: Case, known: dict[str, Case], names_cases: bool) -> Case:
    if row.output is None:
        raise SuiteError('the row has no "output"', "give the output that was labelled", row.where)
    if row.id not in known:
        if names_cases and not row.input:
            fix = suggest(row.id, known, 'give the row an "input"')
            raise SuiteError(f'the suite has no case "{row.id}"', fix, row.where)
        return row
    keys = ("input", "expected", "goal", "rules", "tags")
    lacking = (key for key in keys if getattr(row, key) in (None, {}, []))
    return row.model_copy(update={key: getattr(known[row.id], key) for key in lacking})
