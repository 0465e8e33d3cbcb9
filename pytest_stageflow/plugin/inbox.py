"""Takes results off test reports, in the main process, and hands them to the aggregator."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.imports import import_whole
from pytest_stageflow.plugin.link import Hub
from pytest_stageflow.plugin.options import is_trial, report_paths
from pytest_stageflow.plugin.state import PAYLOAD, RunState

if TYPE_CHECKING:
    from pytest_stageflow.plugin.reporting.aggregator import Aggregator


class Inbox:
    """A plugin of the main process. It is in every run, so it loads the aggregator only on need."""

    def __init__(self, config: pytest.Config, state: RunState, hub: Hub) -> None:
        self._config = config
        self._state = state
        self._hub = hub
        self._aggregator: Aggregator | None = None
        self._failures = 0
        self._has_passes = False

    def load_aggregator(self) -> Aggregator:
        if self._aggregator is None:
            import_whole("pytest_stageflow.plugin.reporting.aggregator")
            from pytest_stageflow.plugin.reporting.aggregator import Aggregator

            self._aggregator = Aggregator(self._config, self._state)
        return self._aggregator

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and is_trial(report.nodeid, self._config):
            # A suite's mistake has had its secrets hidden, and a crash's traceback has not.
            error = "" if hasattr(report.longrepr, "reprcrash") else report.longreprtext
            self.load_aggregator().uncollected[report.nodeid] = error

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_from_serializable(self, data: dict[str, Any]) -> None:
        # The report now waits in xdist's queue, which nobody reads after Ctrl-C.
        if PAYLOAD in data:
            self._hub.keep(data[PAYLOAD])

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = vars(report).pop(PAYLOAD, None)
        if payload:
            self.load_aggregator().add(payload, is_reported=True)
            self._hub.forget(payload)
        elif _compat.is_worker_crash(report) and is_trial(report.nodeid, self._config):
            self.load_aggregator().add_crash(report)
        if report.when == "call" and report.passed:
            self._has_passes = True
        self._failures += report.failed
        if 0 < (self._config.option.maxfail or 0) <= self._failures:
            self._state.broker.stop("failures")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        # Later than this, a failed gate would be printed but leave the exit status at 0.
        if self._aggregator is not None:
            self._aggregator.apply_gates(session)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._state.interrupted_by:
            payloads, silent = self._hub.uncounted()
            for payload in payloads:
                self.load_aggregator().add(payload, is_reported=False)
            if silent:
                self.load_aggregator().add_silent(silent)
        option = self._config.option
        if option.collectonly or option.eval_dry_run:
            return
        if (
            self._aggregator is not None
            or report_paths(self._config)
            or option.eval_save_baseline
            or option.eval_min_rule_coverage is not None
        ):
            self.load_aggregator().finish(session, has_passes=self._has_passes)
