"""`stageflow-eval calibrate`: measure a judge against outputs that the user has labelled."""

import argparse
from collections import Counter
from pathlib import Path

from pytest_stageflow.cli.common import show, spending, with_suite
from pytest_stageflow.core.data import count
from pytest_stageflow.core.errors import relative
from pytest_stageflow.engine import calibrating
from pytest_stageflow.plugin.workbench import Workbench
from pytest_stageflow.reports.wording.calibration import (
    calibration_lines,
    disagreement_lines,
    picked_lines,
)
from pytest_stageflow.reports.wording.lines import Line, warning, wrapped
from pytest_stageflow.store.calibrations import save_calibration
from pytest_stageflow.store.documents import CALIBRATION_SUFFIX
from pytest_stageflow.suite.labelled import read_labelled


@with_suite
def run(options: argparse.Namespace, bench: Workbench) -> int:
    plan = bench.plan(options.suite)
    judges = calibrating.judges_named(options.grader, plan)
    rows = read_labelled(options.labels, plan.suite.cases, options.grader)
    calibrating.check_rows(judges, rows, plan)
    if any(case.input for case in plan.suite.cases) and not all(row.case.input for row in rows):
        text = "rows with no input and no case's id are judged without the input that a run gives"
        show(warning(text))
    marked = [row for row in rows if row.had_passed is not None]
    if stale := sum(not calibrating.has_marked_grade(row, judges) for row in marked):
        text = "marked on another judge or rubric, or on one that the file does not name"
        show(wrapped(f"Judging {count(stale, 'row')} again: ", text))
    context = bench.context(plan.suite)
    grades = bench.perform(calibrating.judge_rows(judges, rows, context))
    show(disagreement_lines(rows, grades))
    # Rates over the rows that happened to be readable would flatter the judge.
    errors = Counter(grade.reason for grade in grades if grade.outcome == "error")
    for problem, times in errors.most_common():
        show(wrapped(f"ERROR in {count(times, 'row')}: ", bench.advised(problem), "red"))
    judge = calibrating.calibration_of(judges, rows, grades)
    if errors or not (judge.positives and judge.negatives):
        show(spending(context.account))
        show([Line("Not every row was judged: nothing is saved.", "red")])
        return 1
    file = plan.suite.file_beside(CALIBRATION_SUFFIX)
    save_calibration(file, options.grader, judge)
    show([*calibration_lines(options.grader, judge), *picked_lines(rows, grades)])
    show(spending(context.account))
    only = f", for runs with --eval-judge={options.judge}" if options.judge else ""
    show(wrapped("saved in ", relative(file, Path.cwd()) + only))
    return 0
