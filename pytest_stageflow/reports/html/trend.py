"""A suite's pass rate over the kept runs."""

from collections.abc import Iterator, Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.html.wording import View, moment, rate_view
from pytest_stageflow.reports.wording.text import two_places
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.store.runs import KeptRun, KeptSuite

Suite = KeptSuite | SuiteSummary


def trend_view(suite: SuiteSummary, results: Results, earlier: Sequence[KeptRun]) -> list[View]:
    points = [
        _point(run, point, suite)
        for run in earlier
        for point in run.suites
        if point.path == suite.path and point.variant == suite.variant
    ]
    return [*points, _point(results, suite, suite)]


def _point(run: KeptRun | Results, suite: Suite, now: SuiteSummary) -> View:
    return {
        "when": moment(run.started),
        "rate": rate_view(suite.pass_rate, suite.interval),
        "apart": ", ".join([*_shortfalls(run, suite), *_differences(suite, now)]),
        "cells": [f"{suite.passed}/{suite.ran}", two_places(suite.mean_score)],
    }


def _shortfalls(run: KeptRun | Results, suite: Suite) -> Iterator[str]:
    """Why the run's rate is not that of the whole suite."""
    tests = sum(case.repeats for case in suite.all_cases.values())
    if not run.complete:
        yield "stopped early"
    if suite.cases < len(suite.all_cases):
        yield f"{suite.cases} of {count(len(suite.all_cases), 'case')}"
    elif suite.ran < tests and not suite.adaptive:
        yield f"{suite.ran} of {count(tests, 'trial')}"
    if suite.errors:
        yield count(suite.errors, "error")


def _differences(suite: Suite, now: SuiteSummary) -> Iterator[str]:
    """Why it measured something else than this run. An edited prompt is what a trend is for."""
    if suite.setup.model != now.setup.model:
        yield f"on {suite.setup.model or 'another model'}"
    if suite.setup.graders != now.setup.graders:
        yield "other graders or judge"
    if _tasks(suite) != _tasks(now):
        yield "other cases"


def _tasks(suite: Suite) -> set[str]:
    return {case.task_fingerprint or case.fingerprint for case in suite.all_cases.values()}
