"""Puts each trial's verdict and results on its test report, for the main process to count."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.errors import Location
from pytest_stageflow.engine.trials import Finished, Trial, redacted
from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.link import Result
from pytest_stageflow.plugin.payloads import Payload, sources_of
from pytest_stageflow.plugin.running.executor import ENDED, Executor
from pytest_stageflow.plugin.running.items import TrialItem
from pytest_stageflow.plugin.running.planner import Planner
from pytest_stageflow.plugin.running.turns import may_be_skipped
from pytest_stageflow.plugin.state import PAYLOAD, RunState
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.reports.wording.trial import headline
from pytest_stageflow.results.checks import is_test_file
from pytest_stageflow.results.records import SuiteInfo, SuiteKey
from pytest_stageflow.results.verdict.trial import excuse

# On a test whose call of the `stageflow` fixture had a mistake in it.
COULD_NOT_CHECK = pytest.StashKey[bool]()
LATE_REPLIES = pytest.StashKey[dict[str, dict[str, dict[str, Any]]]]()  # as in `Payload`


class Outbox:
    """A plugin of each process that runs trials, used on pytest's thread."""

    def __init__(
        self, state: RunState, planner: Planner, executor: Executor, secrets: Secrets
    ) -> None:
        self._state = state
        self._planner = planner
        self._executor = executor
        self._secrets = secrets
        # A suite's description is large, so each process sends it only once.
        self._described: set[SuiteKey] = set()
        self._in_last_payload: set[SuiteKey] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if isinstance(item, TrialItem) and not may_be_skipped(item):
                item.note_selected()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, TrialItem) and not item.is_in_subtests:
            _show_verdict(item, call, report)
            if call.when == "setup" and item.finished is None and not report.passed:
                item.stash[ENDED] = [(item.trial, self._unrun(item.trial, call, report))]
        elif item.stash.get(COULD_NOT_CHECK, False) and hasattr(report, "wasxfail"):
            _undo_xfail(report)
        if isinstance(item, TrialItem) or ENDED in item.stash:
            self._hide_secrets(report)
        ended = item.stash.get(ENDED, [])
        if call.when == "teardown" and (ended or LATE_REPLIES in item.stash):
            payload = self._payload(item, ended)
            setattr(report, PAYLOAD, payload)
            if not self._state.is_worker:
                self._state.link.send(Result(payload))  # Ctrl-C may come before it is logged
        return report

    def _hide_secrets(self, report: pytest.TestReport) -> None:
        """What the app printed or logged, and a fixture's traceback, go into JUnit's file too."""
        report.sections = [(title, self._secrets.hide(text)) for title, text in report.sections]
        if (
            report.failed
            and (hidden := self._secrets.hide(report.longreprtext)) != report.longreprtext
        ):
            report.longrepr = hidden

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Only now, since a plugin that reruns a test drops the reports of the failed attempt.
        if PAYLOAD in vars(report):
            self._described |= self._in_last_payload

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield
        # Results are kept until here, since a plugin may run the item several times before.
        if ENDED in item.stash:
            del item.stash[ENDED]
        if isinstance(item, TrialItem):
            item.finished = item.failure = None
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # pluggy calls this before the inbox's hook, which was registered earlier.
        try:
            if self._state.interrupted_by and self._executor.engine is not None:
                self._send_unreported(session, self._executor.engine.unclaimed())
        finally:
            self._executor.close()

    def _send_unreported(self, session: pytest.Session, unclaimed: dict[Trial, Finished]) -> None:
        """After an interruption, send the trials that had ended but have no report."""
        self._described.clear()  # the report that described a suite may have been cut off
        for item in session.items:
            ended = item.stash.get(ENDED, None)
            if isinstance(item, TrialItem) and item.trial in unclaimed:
                ended = [(item.trial, unclaimed[item.trial])]
            if ended:
                self._state.link.send(Result(self._payload(item, ended)))
                self._described |= self._in_last_payload

    def _unrun(
        self, trial: Trial, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> Finished:
        """A trial that a mark or a fixture kept from running still counts."""
        cause = call.excinfo.value if call.excinfo else None
        missing = getattr(cause, "argname", "")
        if report.skipped:
            result = trial.result("skipped", str(getattr(cause, "msg", "")))
        elif missing:
            result = trial.result("error", f'fixture "{missing}" is missing')
        else:
            result = trial.result("error", f"a fixture failed: {type(cause).__name__}: {cause}")
        return Finished(redacted(result, self._secrets), {})

    def _payload(self, item: pytest.Item, ended: list[tuple[Trial, Finished]]) -> str:
        payload, is_recording = Payload(), item.config.option.eval_record
        payload.late_replies = item.stash.get(LATE_REPLIES, {})
        self._in_last_payload = set()
        if not self._described:
            payload.planned = self._planner.trial_counts(self._state.chosen_files)
        for trial, finished in ended:
            for result, replies, _ in (finished, *finished.extras):
                payload.ended.append(Finished(result, replies if is_recording else {}))
            finished.result.nodeid = item.nodeid
            key = trial.plan.info.key
            if key not in self._described and key not in self._in_last_payload:
                self._in_last_payload.add(key)
                payload.suites.append(trial.plan.info)
                if self._state.is_remote:
                    payload.sources |= sources_of(trial.plan)
            elif is_test_file(trial.plan.info):
                payload.suites.append(_news_of_check(trial))
        return payload.model_dump_json()


def _news_of_check(trial: Trial) -> SuiteInfo:
    """A check has gates and a case of its own. The rest of its suite has been sent before."""
    info, name = trial.plan.info, trial.own.case.id
    cases = {name: info.all_cases[name]} if info.all_cases else {}
    sent_before = dict.fromkeys(["baseline", "branch_baseline", "since_baseline"])
    return info.model_copy(update={"all_cases": cases, **sent_before})


def _undo_xfail(report: pytest.TestReport) -> None:
    """An xfail mark excuses no error."""
    report.outcome = "failed"
    del report.wasxfail


def _show_verdict(item: TrialItem, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    """Make pytest's outcome agree with the trial's: only a miss can be an expected failure."""
    raised = call.excinfo.value if call.excinfo else None
    was_marked = hasattr(report, "wasxfail") and not isinstance(raised, pytest.xfail.Exception)
    result = item.finished.result if item.finished else None
    if raised is not None and was_marked and (result is None or result.has_error):
        _undo_xfail(report)
    if result is None:
        return
    if raised is not None and raised is item.failure:
        info, where = item.trial.plan.info, item.trial.own.case.where or Location(item.path, 1)
        _compat.set_crash_line(report, headline(result, info.pass_threshold), where)
        reason = excuse(result, info)
        if reason is not None and not item.config.option.runxfail:
            report.outcome, report.wasxfail = "skipped", one_line(reason)
    elif call.when == "call" and report.passed and result.xfail and not item.config.option.runxfail:
        report.wasxfail = one_line(result.xfail)
