"""The side of a run that gathers results: gates, files and the summary. Never in a worker."""

import json
import re
from collections.abc import Generator
from datetime import datetime, timezone
from typing import Any

import pytest

from pytest_stageflow.models.recordings import Entry, recording_path, update_recording
from pytest_stageflow.models.storage import write_atomically
from pytest_stageflow.plugin.gates import remember_failed_gates, report_failed_gates
from pytest_stageflow.plugin.options import report_path
from pytest_stageflow.plugin.run import Run
from pytest_stageflow.reports.files import keep_recent
from pytest_stageflow.reports.lines import Line
from pytest_stageflow.reports.terminal import summary_lines
from pytest_stageflow.reports.text import count, visible
from pytest_stageflow.reports.trial import grade_lines
from pytest_stageflow.results.records import SuiteInfo, TrialResult
from pytest_stageflow.results.summaries import Results, by_suite, summarise_all
from pytest_stageflow.results.verdicts import fails_run
from pytest_stageflow.suite.errors import SuiteError, relative

_Key = tuple[str, str, int]  # a trial's suite, case and repeat


class Reporting:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._config = run.config
        self._suites: dict[str, SuiteInfo] = {}
        self._trials: dict[_Key, tuple[int, TrialResult]] = {}
        self._replies: dict[_Key, dict[str, Any]] = {}
        self._cases: dict[str, set[str]] = {}
        self._results: Results | None = None
        self._notes: list[Line] = []

    def add(self, payload: str, report: pytest.TestReport | None) -> None:
        for entry in json.loads(payload):
            result = TrialResult.model_validate(entry["result"])
            key = (result.path, result.case, result.repeat)
            self._trials[key] = (entry["position"], result)
            self._replies[key] = entry.get("replies", {})
            if "suite" in entry:
                self._suites[result.path] = SuiteInfo.model_validate(entry["suite"])
            if "cases" in entry:
                self._cases[result.path] = set(entry["cases"])
            if report is not None:
                self._show_grades(result)

    def add_crash(self, report: pytest.TestReport) -> None:
        """Count the trial that a worker died in."""
        path, _, name = report.nodeid.partition("::")
        if found := re.fullmatch(r"(.*)\[r(\d+)\]", name):
            suite = self._suites.setdefault(path, SuiteInfo(id=path.rpartition("/")[2], path=path))
            case, repeat = found[1], int(found[2])
            result = TrialResult(
                suite=suite.id,
                path=path,
                case=case,
                repeat=repeat,
                outcome="error",
                reason="the worker crashed",
                nodeid=report.nodeid,
            )
            self._trials[path, case, repeat] = (0, result)

    def _show_grades(self, result: TrialResult) -> None:
        """With -vv, for the trials that get no failure text."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        is_shown_anyway = fails_run(result, self._suites[result.path].min_pass_rate)
        if terminal and self._config.get_verbosity() >= 2 and not is_shown_anyway:
            for line in grade_lines(result.grades):
                terminal.write_line(line)

    def _summarise(self, *, complete: bool) -> Results:
        ordered = sorted(self._trials.items(), key=lambda each: (each[0][0], each[1][0], each[0]))
        trials = [result for _, (_, result) in ordered]
        return Results(
            run_id=self._run.id,
            started=datetime.fromtimestamp(self._run.started, timezone.utc).isoformat(
                timespec="milliseconds"
            ),
            complete=complete,
            suites=summarise_all(self._suites, trials, gated=complete),
            trials=trials,
        )

    def conclude(self, session: pytest.Session) -> None:
        """Every item has run, so the gates apply."""
        self._results = self._summarise(complete=True)
        report_failed_gates(self._results, session)

    def finish(self, session: pytest.Session) -> None:
        is_whole = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        results = self._results = self._results or self._summarise(complete=is_whole)
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = self._status_of_green_run(results)
        if self._config.option.eval_record:
            self._write_recordings(results, session)
        results.exit_status = int(session.exitstatus)
        self._write_results(results, session)

    def _status_of_green_run(self, results: Results) -> pytest.ExitCode:
        if any(suite.errors for suite in results.suites):
            self._notes.append(Line("A test hid an error, which still fails the run.", "red"))
            return pytest.ExitCode.TESTS_FAILED
        is_unchecked = results.suites and not any(suite.ran for suite in results.suites)
        if is_unchecked and not self._run.has_passes:
            self._notes.append(Line("A run that checked nothing exits with 5.", "yellow"))
            return pytest.ExitCode.NO_TESTS_COLLECTED
        return pytest.ExitCode.OK

    def _write_recordings(self, results: Results, session: pytest.Session) -> None:
        for path, trials in by_suite(results.trials).items():
            entries = [
                Entry(case=trial.case, repeat=trial.repeat, key=key, reply=reply)
                for trial in trials
                for key, reply in self._replies.get((path, trial.case, trial.repeat), {}).items()
            ]
            whole = (each for each in trials if each.outcome in ("passed", "failed"))
            completed = {(each.case, each.repeat) for each in whole if not each.has_error}
            file = recording_path(self._config.rootpath / path, self._suites[path].id)
            try:
                total = update_recording(file, entries, completed, self._cases.get(path))
            except (OSError, SuiteError) as error:
                self._could_not_write(file, error, session)
            else:
                name = relative(file, self._config.invocation_params.dir)
                self._notes += [Line(f"recorded {count(total, 'call')} in {name}")] * bool(total)

    def _write_results(self, results: Results, session: pytest.Session) -> None:
        text = results.model_dump_json()
        if path := report_path(self._config, "eval_json"):
            try:
                write_atomically(path, text)
            except OSError as error:
                self._could_not_write(path, error, session)
        if results.trials:
            try:
                keep_recent(self._config.rootpath, results, text)
            except OSError as error:
                note = f"warning: this run is not kept in .stageflow/runs ({error.strerror})"
                self._notes.append(Line(note, "yellow"))

    def _could_not_write(self, path: Any, error: Exception, session: pytest.Session) -> None:
        why = getattr(error, "strerror", None) or str(error)
        self._notes.append(Line(visible(f"ERROR: {path} could not be written: {why}"), "red"))
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        # By now pytest has written its own list of failures.
        if self._results is not None:
            remember_failed_gates(self._results, self._config)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        errors = terminalreporter.stats.get("error", [])
        every = list(errors)
        errors[:] = self._one_for_each_cause(every)
        try:
            result = yield
        finally:
            errors[:] = every
        if self._results is not None and (self._results.trials or self._notes):
            terminalreporter.write_sep("=", "stageflow")
            for line in (*summary_lines(self._results), *self._notes):
                line.write_to(terminalreporter)
        return result

    def _one_for_each_cause(self, reports: list[Any]) -> list[Any]:
        """A wrong key errs in every trial, and is worth reading once."""
        causes = {
            trial.nodeid: trial.problem for _, trial in self._trials.values() if trial.stopped
        }
        firsts: dict[object, Any] = {}
        for report in reports:
            cause = causes.get(report.nodeid) if report.when == "setup" else None
            firsts.setdefault(cause or id(report), report)
        return list(firsts.values())
