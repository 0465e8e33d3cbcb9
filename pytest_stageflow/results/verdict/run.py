"""The one verdict on a run. Every report words it, and the exit status follows from it."""

from collections.abc import Iterator, Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.results.records import TrialResult, by_suite
from pytest_stageflow.results.summaries import RunRecord, SuiteSummary
from pytest_stageflow.results.verdict.accounts import (
    adaptive_notes,
    missing_evidence,
    part_of,
    stated_gaps,
)
from pytest_stageflow.results.verdict.causes import VERDICTS, Cause, RunVerdict, gap
from pytest_stageflow.results.verdict.effects import fault_causes, live_writes
from pytest_stageflow.results.verdict.graders import grader_causes
from pytest_stageflow.results.verdict.trial import excuse, fails_run, made_a_gate_fail

OK, FAILED, NOTHING_CHECKED = 0, 1, 5  # pytest's exit statuses


def verdict_of(results: RunRecord) -> RunVerdict:
    found = list(_run_causes(results))
    trials, extras = by_suite(results.trials), by_suite(results.extra_trials)
    for suite in results.suites:
        for cause in _suite_causes(results, suite, trials[suite.key], extras[suite.key]):
            cause.path, cause.variant = suite.key
            found.append(cause)
    is_explained = any(cause.level == "fail" for cause in found)
    if results.exit_status is not None and not (_tests_passed(results) or is_explained):
        text = f"pytest exited with status {results.exit_status}, for a cause outside these trials"
        found.append(Cause(id="other_tests", verdict="failed", text=text))
    found += _shared_notes(results)
    found.sort(key=lambda cause: list(VERDICTS).index(cause.verdict))
    causes = [cause for cause in found if cause.level != "pass"]
    name = causes[0].verdict if causes else _green_verdict(results)
    notes = [cause for cause in found if cause.level == "pass"]
    return RunVerdict(id=name, level=VERDICTS[name], causes=causes, notes=notes)


def settle_exit_status(results: RunRecord, status: int, *, has_other_checks: bool) -> int:
    """Give the results their exit status, from the verdict and the `status` of the tests alone.

    `has_other_checks` says that tests besides the trials passed. That will do for a run whose
    trials the user skipped, but not for one that looked for their replies and found none.
    """
    results.exit_status = status
    if status != OK:
        return status
    verdict = verdict_of(results)
    if verdict.level == "fail":
        status = FAILED
        results.failed_by_gap = all(each.is_gap for each in verdict.causes if each.level == "fail")
    elif verdict.id == "nothing_checked" and (_lacked_replies(results) or not has_other_checks):
        status = NOTHING_CHECKED
    elif verdict.level == "warn" and results.strict and not results.deferred:
        # A shard is always amber, so it leaves strictness to the merge.
        status, results.failed_by_strict = FAILED, True
    results.exit_status = status
    return status


def _lacked_replies(results: RunRecord) -> bool:
    return not results.deferred and any(trial.lacks_reply for trial in results.trials)


def drift_verdict(suite: SuiteSummary) -> str | None:
    """The verdict that the comparison with the baseline leads to, if there is one."""
    if suite.drift is None:
        return None
    if suite.drift.is_saved or (suite.drift.verdict == "regressed" and suite.accepts_drift):
        return "regression_accepted"
    return suite.drift.verdict


def xfail_counts(results: RunRecord) -> tuple[int, int]:
    """Count the xfailed trials that made a gate fail, and those that did not."""
    suites = {suite.key: suite for suite in results.suites}
    pairs = [(trial, suites[trial.suite_key]) for trial in results.trials]
    xfailed = [(trial, suite) for trial, suite in pairs if excuse(trial, suite) is not None]
    costly = sum(made_a_gate_fail(trial, suite.gates, suite.drift) for trial, suite in xfailed)
    return costly, len(xfailed) - costly


def _tests_passed(results: RunRecord) -> bool:
    is_failed_by_us = results.failed_by_strict or results.failed_by_gap
    return results.exit_status in (OK, NOTHING_CHECKED) or is_failed_by_us


def _green_verdict(results: RunRecord) -> str:
    verdicts = {drift_verdict(suite) for suite in results.suites if not suite.is_later_variant}
    if not verdicts or None in verdicts:
        return "passed"  # one suite's baseline says nothing of the others
    return "improved" if verdicts == {"improved"} else "no_drift"


def _why_incomplete(results: RunRecord) -> str:
    text = "the run stopped early or is not whole"
    if results.stopped_by:
        text = f"the run stopped early, because of {results.stopped_by}"
    text += ", so no gate was applied"
    if missing := results.missing_trials:
        total = count(missing + len(results.trials), "trial")
        text += f"; {missing} of {total} {'is' if missing == 1 else 'are'} missing"
    return text


def _compared_nothing(results: RunRecord) -> bool:
    is_asked = any(flag.startswith("--eval-compare") for flag in results.flags)
    has_its_own_gap = any(suite.gaps for suite in results.suites)
    has_variants = any(suite.variants for suite in results.suites)
    return is_asked and not (has_variants or has_its_own_gap or results.deferred)


def _run_causes(results: RunRecord) -> Iterator[Cause]:
    if not results.complete:
        yield Cause(id="incomplete", verdict="stopped_early", text=_why_incomplete(results))
    if results.problems:
        text = "the run had a problem besides its tests"
        yield Cause(id="problems", verdict="failed", text=text, details=results.problems)
    if not any(suite.ran for suite in results.suites):
        yield Cause(id="no_trials", verdict="nothing_checked", text="no trial was graded")
    elif _compared_nothing(results):
        text = "--eval-compare reached no suite, so no model was compared"
        yield gap("nothing_compared", text, "run it on a suite whose target calls a model")
    sweeps = [suite.faults for suite in results.suites if suite.faults is not None]
    if sweeps and not any(sweep.tried or sweep.gaps for sweep in sweeps):
        text = "--eval-faults found no call to break"
        yield gap("no_faults", text, 'run it on a suite whose target has "capture: true"')
    if results.deferred:
        text = "gates and drift are NOT CHECKED here, but by stageflow-eval merge"
        yield Cause(id="deferred", verdict="gates_not_checked", text=text)


def _suite_causes(
    results: RunRecord,
    suite: SuiteSummary,
    trials: Sequence[TrialResult],
    extras: Sequence[TrialResult],
) -> Iterator[Cause]:
    yield from _drift_causes(suite)
    yield from _trial_causes(results, suite, trials)
    if suite.faults is not None:
        yield from fault_causes(suite.faults)
    gates = [gate for gate in suite.gates if not (gate.passed or gate.id == "faults")]
    if drift_verdict(suite) == "regressed":
        gates = [gate for gate in gates if gate.id != "drift"]
    if gates:
        text, details = f"{count(len(gates), 'gate')} failed", [gate.id for gate in gates]
        yield Cause(id="gates", verdict="gate_failed", text=text, details=details)
    yield from stated_gaps(suite, trials, extras)
    if results.complete and not results.deferred:
        yield from missing_evidence(suite, trials, extras)
        if suite.grader_check is not None and suite.ran:
            yield from grader_causes(suite.grader_check, extras)
    if results.complete and suite.ran and not (suite.errors or suite.is_later_variant):
        yield from adaptive_notes(suite)
    yield from live_writes([*trials, *extras])
    if suite.ran and (part := part_of(suite)):
        yield Cause(id="part", text=f"its rates and gates cover {part}")
    if advice := [warning for warning in suite.warnings if warning not in suite.gaps]:
        yield Cause(id="suite_warnings", text="", details=advice)


def _drift_causes(suite: SuiteSummary) -> Iterator[Cause]:
    if suite.drift and (verdict := drift_verdict(suite)) and VERDICTS[verdict] != "pass":
        text = "it dropped below its baseline"
        if verdict == "inconclusive":
            text = "the comparison with its baseline did not rule out a drop"
        yield Cause(id="drift", verdict=verdict, text=text, cases=suite.drift.regressed_cases)


def _trial_causes(
    results: RunRecord, suite: SuiteSummary, trials: Sequence[TrialResult]
) -> Iterator[Cause]:
    failed = [trial for trial in trials if trial.outcome == "failed" and fails_run(trial, suite)]
    if failed:
        name, verdict, what = "trials_failed", "failed", "failed"
        if _tests_passed(results):
            # pytest's own xfail mark excused them, or a test caught the miss of its own check.
            name, what = "misses_allowed", "failed, and pytest allowed it"
            verdict = "passed" if suite.passed or not suite.all_cases else "not_all_checked"
        yield _about(failed, name, verdict, what).with_reasons(trial.reason for trial in failed)
    if erred := [trial for trial in trials if trial.has_error]:
        cause = _about(erred, "trials_erred", "could_not_check", "erred")
        yield cause.with_reasons(trial.problem for trial in erred)


def _about(trials: Sequence[TrialResult], name: str, verdict: str, what: str) -> Cause:
    cases = list(dict.fromkeys(trial.case for trial in trials))
    text = f"{count(len(trials), 'trial')} {what}"
    return Cause(id=name, verdict=verdict, text=text, cases=cases)


def _shared_notes(results: RunRecord) -> Iterator[Cause]:
    """Each once, however many suites it touched."""
    skips = [trial.reason for trial in results.trials if trial.skip is not None]
    skips += [trial.reason for trial in results.extra_trials if trial.outcome == "skipped"]
    if skips:
        text = f"{count(len(skips), 'trial')} not checked"
        yield Cause(id="skipped", text=text).with_reasons(skips)
    advice = [text for trial in results.trials for text in trial.warnings if text not in trial.gaps]
    if advice:
        yield Cause(id="trial_warnings", text="").with_reasons(advice)
    if unpriced := sum(each.calls.unpriced for each in results.suites if not each.has_own_cap):
        text = f"{count(unpriced, 'call')} had no known price, so the cost cap does not cover them"
        yield Cause(id="unpriced", text=text)
