"""Outputs that a user has labelled as passes and fails, to calibrate a judge with."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pytest_stageflow.core.cases import Case, read_case
from pytest_stageflow.core.data import show, truth_of
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.core.output import Output
from pytest_stageflow.readers.files import format_of, require_file
from pytest_stageflow.suite.datasets import TABLE_SUFFIXES, Source, read_rows

_LABELS = {"pass": True, "passed": True, "fail": False, "failed": False}
_WAYS_TO_CHOOSE = ("random", "disagreement", "hand")


class Labelled(NamedTuple):
    """One row of a labels file."""

    case: Case  # it holds the output
    should_pass: bool
    # False for a row that was picked out, as for being hard. In the rates it would wrong the judge.
    is_in_sample: bool = True
    transcript: Output | None = None  # the whole output, where the row has more than the reply
    # From the report: whether the grade that was marked had passed, and a fingerprint of its judge.
    had_passed: bool | None = None
    judged_by: str | None = None


def read_labelled(path: Path, cases: Sequence[Case], grader: str | None = None) -> list[Labelled]:
    """Read a labels file. A row with no input takes that of the suite's case with its id."""
    is_table = format_of(require_file(path)) in (*TABLE_SUFFIXES, ".parquet")
    source = Source(path=path.name, columns={"label": "metadata.label"} if is_table else {})
    given = read_rows(path, source)
    known = {case.id: case for case in cases}
    names = {key.lower() for case in cases if isinstance(case.input, dict) for key in case.input}
    has_inputs = any(case.input for case in cases)
    labelled = []
    for where, row in given:
        if isinstance(row, dict) and not is_table:
            own = row["metadata"] if isinstance(row.get("metadata"), dict) else {}
            row = {key: row[key] for key in row if key != "label"} | {"metadata": {**own, **row}}
        case = read_case(row, where)
        if has_inputs and isinstance(case.input, dict) and (is_table or "input" not in row):
            case.input = _without_notes(case, names, case.id in known)
        label = _label(case)
        marked = _LABELS.get(str(_metadata(case, "judged")).strip().lower())
        judged_by = _metadata(case, "judged_by")
        labelled.append(
            Labelled(case, label, _is_in_sample(case), _transcript(case), marked, judged_by)
        )
        _check_grader(case, grader)
    names_cases = any(each.case.id in known for each in labelled)
    labelled = [each._replace(case=_completed(each.case, known, names_cases)) for each in labelled]
    _check_sample(labelled, path)
    return labelled


def _check_sample(rows: list[Labelled], path: Path) -> None:
    kinds = {row.should_pass for row in rows if row.is_in_sample}
    if not kinds:
        problem = "no row was chosen at random, so the rates would be biased"
        raise SuiteError(problem, "go on labelling in the report's order", Location(path))
    if len(kinds) == 1:
        which = "label" if all(row.is_in_sample for row in rows) else "label in the random sample"
        problem = f"every {which} is a {'pass' if True in kinds else 'fail'}"
        raise SuiteError(problem, "label outputs of both kinds", Location(path))


def _metadata(row: Case, key: str) -> Any:
    """Also under a header such as "Chosen by": to pass over that would bias the rates unseen."""
    for name, value in row.metadata.items():
        if re.sub(r"[\s-]+", "_", str(name).lower()) == key:
            return value
    return None


def _is_in_sample(row: Case) -> bool:
    way = str(_metadata(row, "chosen_by") or "").strip().lower() or "random"
    if way not in _WAYS_TO_CHOOSE:
        problem = f"metadata.chosen_by cannot be {show(way, 60)}"
        raise SuiteError(problem, suggest(way, _WAYS_TO_CHOOSE), row.where)
    return way == "random"


def _check_grader(row: Case, grader: str | None) -> None:
    """A label says what one grader should find, and would mislead about another."""
    meant = _metadata(row, "for_grader")
    if grader is not None and meant is not None and str(meant) != grader:
        problem = f"the row is labelled for the grader {show(meant, 60)}"
        raise SuiteError(problem, "name that grader, or correct metadata.for_grader", row.where)


def _transcript(row: Case) -> Output | None:
    given = _metadata(row, "whole_output")
    if given is None:
        return None
    fix = "restore it, or empty metadata.whole_output to have the judge see the output alone"
    try:
        output = Output.model_validate(given)
    except ValidationError:
        raise SuiteError("metadata.whole_output is not an output", fix, row.where) from None
    if given.get("final_reply") == "":
        output.final_reply = ""  # or an earlier message would stand in for it
    if output.final_reply and output.final_reply != row.output:
        raise SuiteError("the output is not the reply in metadata.whole_output", fix, row.where)
    return output


def _without_notes(row: Case, inputs: set[str], has_case: bool) -> dict[str, Any]:
    """Other columns, such as a labeller's notes, must not reach the judge as input."""
    others = [key for key in row.input if key.lower() not in inputs]
    if others and not has_case and len(others) == len(row.input):
        fix = f'call it "input", or "metadata.{others[0]}" if the judge is not to see it'
        raise SuiteError(f'the suite\'s cases have no input "{others[0]}"', fix, row.where)
    kept: dict[str, Any] = type(row.input)({k: v for k, v in row.input.items() if k not in others})
    return kept


def _label(row: Case) -> bool:
    given = row.metadata.get("label") if isinstance(row.metadata, dict) else None
    if (label := _LABELS.get(str(given).strip().lower(), truth_of(given))) is None:
        problem = "the label is missing" if given is None else f"the label is {show(given, 60)}"
        raise SuiteError(problem, 'write "pass" or "fail"', row.where)
    return label


def _completed(row: Case, known: dict[str, Case], names_cases: bool) -> Case:
    """The row, with the keys that it lacks filled from the suite's case of the same id."""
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
