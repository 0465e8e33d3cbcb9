"""pytest's own closing sections, made to agree with the stageflow summary under them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_stageflow.plugin.reporting.gates import SEE_THE_SUMMARY
from pytest_stageflow.reports.terminal.ending import Invocation
from pytest_stageflow.reports.wording.groups import first_of_each_case
from pytest_stageflow.reports.wording.text import one_line, visible, without_commands
from pytest_stageflow.results.checks import is_test_file
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.verdict.causes import cause_in
from pytest_stageflow.results.verdict.trial import made_a_gate_fail


def invocation_of(config: pytest.Config) -> Invocation:
    """What the summary needs to print a command that works where the run was started."""

    def locate(nodeid: str) -> str:
        path, separator, name = nodeid.partition("::")
        seen_from_here = os.path.relpath(config.rootpath / path, config.invocation_params.dir)
        return seen_from_here + separator + name

    return Invocation(locate=locate)


def has_shown_warning(terminal: Any, warning: str) -> bool:
    """Whether pytest's warnings summary holds this warning of a suite."""
    words = visible(warning.partition(": ")[2])
    reports = terminal.stats.get("warnings", []) if terminal.hasopt("w") else []
    return bool(words) and any(words in report.message for report in reports)


@contextmanager
def tidied(terminal: Any, results: Results) -> Iterator[None]:
    """For while pytest prints its failures. JUnit and its counts still have every report."""
    _mark_costly_xfails(terminal.stats.get("xfailed", []), results)
    _shorten_gates(terminal.stats.get("failed", []))
    _escape_ci_commands(terminal.stats, results)
    errors = terminal.stats.get("error", [])
    every = list(errors)
    errors[:] = _one_for_each_cause(every, results, verbose=terminal.config.get_verbosity() > 0)
    try:
        yield
    finally:
        errors[:] = every


def few_of_each_group(reports: list[Any], results: Results) -> list[Any]:
    """The failed tests that are worth reading in full: of a group, only the first few."""
    trials = {(trial.suite_key, trial.case, trial.repeat): trial for trial in results.trials}
    failed, hidden = {report.nodeid for report in reports}, set()
    for suite in results.suites:
        if is_test_file(suite):  # a test may have failed for a reason of its own too
            continue
        for group in suite.failure_groups:
            every = (trials[suite.key, case, repeat] for case, repeat in group.trials)
            own = [trial for trial in every if trial.nodeid in failed]
            shown = {trial.nodeid for trial in first_of_each_case(own)}
            hidden |= {trial.nodeid for trial in own} - shown
    return [report for report in reports if report.when != "call" or report.nodeid not in hidden]


def _mark_costly_xfails(reports: list[Any], results: Results) -> None:
    """A miss is reported as an xfail before the gates are known. `-rx` prints this reason."""
    suites = {suite.key: suite for suite in results.suites}
    reasons = {}
    for trial in results.trials:
        suite = suites[trial.suite_key]
        if made_a_gate_fail(trial, suite.gates, suite.drift):
            has_regressed = suite.drift is not None and suite.drift.verdict == "regressed"
            lead = "REGRESSED" if has_regressed else "MADE A GATE FAIL"
            reasons[trial.nodeid] = one_line(f"{lead}: {trial.reason}")
    for report in reports:
        if report.nodeid in reasons:
            report.wasxfail = reasons[report.nodeid]


def _shorten_gates(reports: list[Any]) -> None:
    """The verdict's causes repeat all but the first line."""
    for report in reports:
        if isinstance(report.longrepr, str) and report.longrepr.endswith(SEE_THE_SUMMARY):
            report.longrepr = report.longrepr.partition("\n")[0] + "\n" + SEE_THE_SUMMARY


def _escape_ci_commands(stats: dict[str, list[Any]], results: Results) -> None:
    """An app or a grader may have printed or logged a model's reply."""
    tests = {trial.nodeid for trial in results.trials}
    for reports in stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport) and report.sections and report.nodeid in tests:
                report.sections = [(name, without_commands(text)) for name, text in report.sections]


def _one_for_each_cause(reports: list[Any], results: Results, *, verbose: bool) -> list[Any]:
    """An error that many trials share is worth reading once.

    -v shows each trial's own exchange, except where it has none, as with a wrong key.
    """
    causes = {
        trial.nodeid: cause_in(trial.problem)
        for trial in results.trials
        if trial.stopped or (trial.outcome == "error" and not verbose)
    }
    firsts: dict[object, Any] = {}
    for report in reports:
        cause = causes.get(report.nodeid) if report.when == "setup" else None
        firsts.setdefault(cause or id(report), report)
    return list(firsts.values())
