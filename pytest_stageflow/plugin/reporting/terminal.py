"""The stageflow summary, and pytest's own closing sections, made to agree with it."""

import os
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest

from pytest_stageflow.plugin.reporting.gates import SEE_THE_SUMMARY
from pytest_stageflow.reports.terminal.summary import summary_lines
from pytest_stageflow.reports.wording.groups import first_of_each_case
from pytest_stageflow.reports.wording.lines import Line
from pytest_stageflow.reports.wording.text import one_line, visible, without_commands
from pytest_stageflow.results.checks import is_test_file
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.verdict.causes import cause_in
from pytest_stageflow.results.verdict.trial import made_a_gate_fail


class Summary:
    """A plugin of the main process, once the results are settled."""

    def __init__(self, config: pytest.Config, results: Results, notes: list[Line]) -> None:
        self._config = config
        self._results = results
        self._notes = notes
        self._failed: list[Any] = []  # every failed report, while pytest is shown fewer

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        """pytest prints fewer reports. JUnit and pytest's counts still have them all."""
        results, stats = self._results, terminalreporter.stats
        verbose = self._config.get_verbosity() > 0
        self._failed = stats.get("failed", [])
        _mark_costly_xfails(stats.get("xfailed", []), results)
        _shorten_gates(self._failed)
        _escape_ci_commands(stats, results)
        if self._failed and not verbose:
            stats["failed"] = _few_of_each_group(self._failed, results)
        errors = stats.get("error", [])
        every = list(errors)
        errors[:] = _one_for_each_cause(every, results, verbose=verbose)
        outcome = yield
        errors[:] = every
        if results.trials or results.problems or results.failed_by_strict or self._notes:
            terminalreporter.write_sep("=", "stageflow")
            shown = partial(_has_shown_warning, terminalreporter)
            for line in summary_lines(results, self._notes, self._locate, shown, verbose=verbose):
                line.write_to(terminalreporter)
        if results.failed_by_gap:  # or pytest's last line would be green, and count only passes
            stats["unchecked"] = [cause for cause in results.verdict.causes if cause.is_gap]
        return outcome

    @pytest.hookimpl(specname="pytest_terminal_summary", tryfirst=True)
    def pytest_terminal_summary_after_failures(self, terminalreporter: Any) -> None:
        """pytest has printed its failures in full. Its short summary gives each one a line."""
        if self._failed:
            terminalreporter.stats["failed"] = self._failed

    def _locate(self, nodeid: str) -> str:
        """The test's name in a command that works where the run was started."""
        path, separator, name = nodeid.partition("::")
        here = self._config.invocation_params.dir
        return os.path.relpath(self._config.rootpath / path, here) + separator + name


def _has_shown_warning(terminal: Any, warning: str) -> bool:
    """Whether pytest's warnings summary holds this warning of a suite."""
    words = visible(warning.partition(": ")[2])
    reports = terminal.stats.get("warnings", []) if terminal.hasopt("w") else []
    return bool(words) and any(words in report.message for report in reports)


def _few_of_each_group(reports: list[Any], results: Results) -> list[Any]:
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
