"""The judges' grades in the order in which a person labels them, and their rows of a labels file.

Grades on which votes or repeats disagree teach the most, so some come first. They are also the
hardest, and rates from them would wrong the judge. So all grades are shuffled as well, and the page
marks as the random sample only the start of that order, as far as it is labelled without a hole.
"""

import json
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

from pytest_stageflow.core.data import digest
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.graders.builtin import pytest_stageflow_graders
from pytest_stageflow.graders.judges.asking import Judged
from pytest_stageflow.reports.html.suites import Numbers
from pytest_stageflow.reports.html.wording import View
from pytest_stageflow.results.checks import is_test_file
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import TrialResult

# No more, or a flaky suite would use up a person's patience before the sample had begun.
_MOST_PUT_FIRST = 20
_UNSEEN_BY_JUDGES = ("usage", "latency_ms", "files_before", "given_messages", "call_positions")
_WHAT_WAS_DONE = ("final_reply", "payload", "messages", "files")
_CALIBRATES_WITH = ("--eval-judge=", "--eval-env-file=", "--eval-max-cost=")
_DOUBTS = ("votes", "repeats")  # what disagrees, the more telling first

Graded = tuple[TrialResult, Grade]


@dataclass
class _Row:
    """One output to label, with the trials that gave it and got the same grade."""

    key: str  # the same in any report that has this grade, so that its mark is found again
    judged_by: str
    numbers: list[int]
    doubt: str | None = None


@cache
def _judged_types() -> set[str]:
    return {name for name, kind in pytest_stageflow_graders().items() if issubclass(kind, Judged)}


def _judged_grades(trial: TrialResult) -> list[Grade]:
    """Extra trials are left out: they ran on another prompt, or because their case had dropped."""
    if trial.purpose is not None or trial.output is None:
        return []
    decided = (grade for grade in trial.grades if grade.outcome in ("passed", "failed"))
    return [grade for grade in decided if grade.type in _judged_types()]


def queue_views(results: Results, numbers: Numbers) -> list[View]:
    """A queue for each judge of each suite file. Variants share one, as they do a calibration."""
    ids = {suite.path: suite.id for suite in results.suites if not is_test_file(suite)}
    groups: dict[tuple[str, str], list[Graded]] = defaultdict(list)
    for trial in results.trials:
        for grade in _judged_grades(trial) if trial.path in ids else ():
            groups[trial.path, grade.id].append((trial, grade))
    flags = [f.replace("eval-", "", 1) for f in results.flags if f.startswith(_CALIBRATES_WITH)]
    views: list[View] = []
    for (path, grader), graded in groups.items():
        rows = _shuffled_rows(graded, numbers, seed=f"{path} {grader}")
        doubted = [n for doubt in _DOUBTS for n, row in enumerate(rows) if row.doubt == doubt]
        file = re.sub(r"[^\w.-]+", "-", f"{ids[path]}.{grader}").strip(".-") + ".labels.csv"
        command = ["stageflow-eval", "calibrate", path, f"--grader={grader}", f"--labels={file}"]
        views.append(
            {
                "path": path,
                "grader": grader,
                "shuffled": [(row.key, row.judged_by, row.numbers, row.doubt) for row in rows],
                "first": doubted[:_MOST_PUT_FIRST],
                "file": file,
                "command": shlex.join([*command, *flags]),
            }
        )
    return views


def _shuffled_rows(graded: list[Graded], numbers: Numbers, seed: str) -> list[_Row]:
    """Trials are shuffled before equal ones are joined, so a common output tends to come early."""
    outcomes = defaultdict(set)
    for trial, grade in graded:
        outcomes[trial.variant, trial.case].add(grade.outcome)

    def place(each: Graded) -> str:
        return digest([seed, each[0].variant, each[0].case, each[0].repeat])

    rows: dict[str, _Row] = {}
    for trial, grade in sorted(graded, key=place):
        shown = [trial.input, trial.expected, _what_was_done(trial), grade.criteria]
        key = digest([trial.case, grade.outcome, *shown])[:16]
        row = rows.setdefault(key, _Row(key, grade.judged_by, []))
        row.numbers.append(numbers[trial.key])
        if grade.details and grade.details.get("votes_disagree"):
            row.doubt = "votes"
        elif row.doubt is None and len(outcomes[trial.variant, trial.case]) > 1:
            row.doubt = "repeats"
    return list(rows.values())


def _what_was_done(trial: TrialResult) -> str:
    output = trial.output or {}
    calls = [(each["name"], each["args"]) for each in output.get("tool_calls", [])]
    return json.dumps([calls, *map(output.get, _WHAT_WAS_DONE)])


def label_cells(trial: TrialResult) -> list[str] | None:
    """The input, the expected value and the whole output as JSON, if a judge graded the trial."""
    if not _judged_grades(trial):
        return None
    values = (trial.input, trial.expected, _whole_output(trial.output or {}))
    return ["" if value is None else json.dumps(value, ensure_ascii=False) for value in values]


def _whole_output(output: dict[str, Any]) -> dict[str, Any]:
    """Without what `Output` works out again, so that the reply is not there three times."""
    kept = {key: value for key, value in output.items() if key not in _UNSEEN_BY_JUDGES}
    said = [each["text"] for each in output.get("messages", []) if each["role"] == "assistant"]
    if kept.get("summary") == kept.get("final_reply"):
        kept.pop("summary", None)
    if said[-1:] == [kept.get("final_reply")]:
        del kept["final_reply"]
    return {key: value for key, value in kept.items() if value is not None}
