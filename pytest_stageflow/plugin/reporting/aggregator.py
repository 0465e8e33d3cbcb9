"""Gathers the results of all trials, then applies gates and writes files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

import pytest

from pytest_stageflow.calls.store.recordings import recording_path
from pytest_stageflow.plugin.options import is_trial, report_paths
from pytest_stageflow.plugin.payloads import Payload, differing_sources
from pytest_stageflow.plugin.reporting.flags import flags_to_repeat
from pytest_stageflow.plugin.reporting.gates import report_failed_gates
from pytest_stageflow.plugin.reporting.terminal import Summary
from pytest_stageflow.plugin.state import RunState
from pytest_stageflow.reports.files import keep_recent, write_reports
from pytest_stageflow.reports.saving import save_baselines, save_recordings
from pytest_stageflow.reports.wording.lines import Line, listing, warning
from pytest_stageflow.reports.wording.trial import grade_lines
from pytest_stageflow.results.checks import is_test_file, keep_checks_not_run, pool
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.gates import NO_RULES_TO_COVER
from pytest_stageflow.results.records import SuiteInfo, SuiteKey, TrialResult
from pytest_stageflow.results.summaries import in_order, summarise_all
from pytest_stageflow.results.verdict.run import settle_exit_status
from pytest_stageflow.results.verdict.trial import fails_run


def _stop_cause(session: pytest.Session, state: RunState) -> str | None:
    """In our own or pytest's words, since reports do not set it off as a user's text."""
    most = session.config.option.maxfail
    if most and session.testsfailed >= most:
        return "-x" if most == 1 else f"--maxfail={most}"
    if session.exitstatus == pytest.ExitCode.INTERNAL_ERROR:
        return "an internal error"
    return state.interrupted_by


def _missing_trials(session: pytest.Session, state: RunState, ended: Sequence[TrialResult]) -> int:
    """Of suites only: how many checks a test would have made is not known before it runs."""
    selected = state.selected or [item.nodeid for item in session.items]
    by_file = Counter(nodeid.partition("::")[0] for nodeid in selected)
    by_file.subtract(trial.nodeid.partition("::")[0] for trial in ended)
    return sum(
        left for path, left in by_file.items() if left > 0 and is_trial(path, session.config)
    )


_TRIAL_NAME = re.compile(r"(?P<case>.*)\[(?:(?P<variant>.*)-)?r(?P<repeat>\d+)\]")


class Aggregator:
    """The main process's inbox owns it, and calls it on pytest's thread."""

    def __init__(self, config: pytest.Config, state: RunState) -> None:
        self._config = config
        self._state = state
        self._suites: dict[SuiteKey, SuiteInfo] = {}
        self._trials: dict[Any, TrialResult] = {}
        self._replies: dict[Any, dict[str, Any]] = {}
        self._planned: dict[str, int] = {}
        self.differing: set[str] = set()  # files of which a worker has another version, or none
        self.uncollected: dict[str, str] = {}  # the error, by the suite's path
        self._results: Results | None = None
        self._notes: list[Line] = []

    def add(self, text: str, *, is_reported: bool) -> None:
        """Count a payload. One that is not reported was rescued after an interruption."""
        payload = Payload.model_validate_json(text)
        for suite in payload.suites:
            known = self._suites.get(suite.key)
            if known is not None and is_test_file(suite):
                pool(suite, known)
            self._suites[suite.key] = suite
        self._planned |= payload.planned
        self.differing.update(differing_sources(payload.sources, self._config.rootpath))
        for ended in payload.ended:
            if not is_reported and ended.result.key in self._trials:
                continue  # pytest has counted it, as its worker's crash
            self._trials[ended.result.key] = ended.result
            if self._config.option.eval_record:
                self._replies[ended.result.key] = ended.replies
            if is_reported and ended.result.purpose is None:
                self._show_grades(ended.result)
        for path, replies in payload.late_replies.items():
            own = [key for key, trial in self._trials.items() if trial.path == path]
            for key in own[:1]:
                self._replies.setdefault(key, {}).update(replies)

    def add_silent(self, workers: list[str]) -> None:
        text = f"{listing(workers)} did not answer in time, so finished trials may be missing here"
        self._notes += warning(text)

    def add_crash(self, report: pytest.TestReport) -> None:
        """Count the trial that a worker died in."""
        path, _, name = report.nodeid.partition("::")
        found = _TRIAL_NAME.fullmatch(name)
        if found:
            unknown = SuiteInfo(id=path.rpartition("/")[2], path=path, variant=found["variant"])
            suite = self._suites.setdefault(unknown.key, unknown)
            result = TrialResult(
                suite=suite.id,
                path=path,
                variant=suite.variant,
                case=found["case"],
                repeat=int(found["repeat"]),
                outcome="error",
                reason="the worker crashed",
                nodeid=report.nodeid,
            )
            self._trials[result.key] = result

    def _show_grades(self, result: TrialResult) -> None:
        """With -vv, for the trials that get no failure text."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        is_shown_anyway = fails_run(result, self._suites[result.suite_key])
        if terminal and self._config.get_verbosity() >= 2 and not is_shown_anyway:
            for line in grade_lines(result.grades):
                Line(line).write_to(terminal)

    def _summarise(self, *, complete: bool) -> Results:
        suites, deferred = self._suites.values(), self._config.option.eval_defer_gates
        every = in_order(self._trials.values(), suites)
        trials = [trial for trial in every if trial.purpose is None]
        extras = [trial for trial in every if trial.purpose is not None]
        for suite in () if deferred else suites:
            keep_checks_not_run(suite, trials)
        started = datetime.fromtimestamp(self._state.started, timezone.utc)
        return Results(
            run_id=self._state.id,
            started=started.isoformat(timespec="milliseconds"),
            flags=flags_to_repeat(self._config),
            complete=complete,
            deferred=deferred,
            planned=self._planned,
            strict=self._config.option.eval_strict,
            suites=summarise_all(suites, trials, extras, gated=complete and not deferred),
            trials=trials,
            extra_trials=extras,
        )

    def apply_gates(self, session: pytest.Session) -> None:
        """Every item has run, so the gates apply."""
        self._results = self._summarise(complete=True)
        report_failed_gates(self._results, session)

    def finish(self, session: pytest.Session, *, has_passes: bool) -> None:
        """Settle the exit status and write the files. `has_passes` covers ordinary tests too."""
        codes, option, root = pytest.ExitCode, self._config.option, self._config.rootpath
        # `pytest.exit` may choose any status.
        has_good_status = session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED)
        is_whole = has_good_status and not self._state.interrupted_by
        results = self._results or self._summarise(complete=is_whole)
        if not results.complete:
            results.stopped_by = _stop_cause(session, self._state)
            results.missing_trials = _missing_trials(session, self._state, results.trials)
        results.problems += self._problems(results, is_green=session.exitstatus == codes.OK)
        results.uncounted_cost_usd = self._uncounted_cost(results)
        if option.eval_record:
            self._notes += save_recordings(results, self._replies, root)
        if option.eval_save_baseline and not self.differing:
            self._notes += save_baselines(results, root)
            self._notes += self._stale_recordings(results)
        has_other_checks = has_passes or not results.suites
        settle_exit_status(results, int(session.exitstatus), has_other_checks=has_other_checks)
        write_reports(results, report_paths(self._config), root)
        if results.exit_status not in (None, session.exitstatus):
            session.exitstatus = codes(results.exit_status or 0)
        # Or `stageflow-eval report` would take an earlier run for the one that could not start.
        if results.trials or results.exit_status:
            self._notes += keep_recent(root, results)
        self._config.pluginmanager.register(Summary(self._config, results, self._notes))

    def _uncounted_cost(self, results: Results) -> float:
        counted = sum(suite.calls.known_cost_usd for suite in results.suites)
        more = self._state.broker.progress.spent_usd - counted
        has_lost_work = not results.complete or self.uncollected
        return more if has_lost_work and more > 1e-6 else 0.0

    def _stale_recordings(self, results: Results) -> Iterator[Line]:
        option, root = self._config.option, self._config.rootpath
        files = (recording_path(root / suite.path, suite.id) for suite in results.suites)
        is_live = option.eval_cache in ("off", "refresh") and not option.eval_record
        if is_live and any(file.exists() for file in files):
            text = "the recordings hold other answers than this baseline; add --eval-record"
            yield from warning(text)

    def _problems(self, results: Results, *, is_green: bool) -> list[str]:
        option, problems = self._config.option, []
        if is_green and any(suite.errors for suite in results.suites):
            problems.append("a test hid an error, which still fails the run")
        for path, error in sorted(self.uncollected.items()):
            problems.append(f"could not be collected: {path}\n{error}".strip())
        if self.differing:
            names = listing(sorted(self.differing))
            problems.append(f"a worker's copy differs from the file here: {names}")
        if results.complete and not (results.has_rules_to_gate or results.deferred):
            if option.eval_min_rule_coverage is not None:
                problems.append(NO_RULES_TO_COVER)
            if option.eval_mutate:
                self._notes.append(
                    Line("No suite that ran has rules, so nothing was mutated.", "yellow")
                )
        return problems
