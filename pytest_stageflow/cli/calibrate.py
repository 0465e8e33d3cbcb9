"""`stageflow-eval calibrate`: measure a judge against outputs that the user has labelled."""

from __future__ import annotations

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_stageflow.cli.common import add_model_options, show, spending, whole_path, with_suite
from pytest_stageflow.core.data import count
from pytest_stageflow.core.errors import relative
from pytest_stageflow.reports.wording.lines import Line, warning, wrapped

if TYPE_CHECKING:
    from pytest_stageflow.plugin.workbench import Workbench


def add_to(commands: Any) -> None:
    parser = commands.add_parser("calibrate", help="measure a judge against your own labels")
    add_model_options(parser, "--judge", "as --eval-judge")
    add = parser.add_argument
    add("--grader", metavar="ID", required=True, help="a grader that asks a judge")
    add("--labels", metavar="FILE", required=True, type=whole_path, help="rows of output and label")
    parser.set_defaults(run=lambda options: with_suite(options, partial(_calibrate, options)))


def _calibrate(options: argparse.Namespace, bench: Workbench) -> int:
    from pytest_stageflow.engine import calibrating
    from pytest_stageflow.reports.wording.calibration import (
        calibration_lines,
        disagreement_lines,
        picked_lines,
    )
    from pytest_stageflow.store.calibrations import save_calibration
    from pytest_stageflow.store.documents import CALIBRATION_SUFFIX
    from pytest_stageflow.suite.labelled import read_labelled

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
