"""A suite's trials, reduced to the counts that a later run is compared with."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from pytest_stageflow.results.drift.app_marks import add_app_marks
from pytest_stageflow.results.drift.renames import with_current_ids
from pytest_stageflow.results.model_use import counted_trials
from pytest_stageflow.results.records import (
    Baseline,
    CaseInfo,
    CaseRecord,
    SuiteInfo,
    TrialResult,
    by_case,
)
from pytest_stageflow.results.statistics import mean_of_known


def judged(trials: Iterable[TrialResult]) -> list[TrialResult]:
    return [trial for trial in trials if trial.checked_outcome in ("passed", "failed")]


def mean_cost(trials: Iterable[TrialResult]) -> float | None:
    """What one answer costs when it is not replayed."""
    return mean_of_known(each.output["usage"]["cost_usd"] for each in trials if each.output)


def mean_latency(trials: Iterable[TrialResult]) -> float | None:
    """Of the answers that were graded. What a target had done before an error has no latency."""
    return mean_of_known(
        each.output["latency_ms"] for each in trials if each.output and each.grades
    )


def _rough(value: float | None) -> float | None:
    """Two digits, so that saving again does not change every line."""
    return None if value is None else float(f"{value:.2g}")


def _record(trials: Sequence[TrialResult], case: CaseInfo | None) -> CaseRecord:
    grades = [grade for trial in trials for grade in trial.grades]
    decided = Counter(grade.id for grade in grades if grade.outcome in ("passed", "failed"))
    failed = Counter(grade.id for grade in grades if grade.outcome == "failed")
    return CaseRecord(
        passed=sum(trial.outcome == "passed" for trial in trials),
        repeats=len(trials),
        fingerprint=case.fingerprint if case else "",
        task_fingerprint=case.task_fingerprint if case else "",
        decided_grades=dict(sorted(decided.items())),
        failed_grades=dict(sorted(failed.items())),
        cost_usd=_rough(mean_cost(trials)),
        latency_ms=_rough(mean_latency(trials)),
        tool_calls=round(fmean(len(_of(trial, "tool_calls") or ()) for trial in trials), 1),
    )


def _of(trial: TrialResult, key: str) -> Any:
    return (trial.output or {}).get(key)


def baseline_of(suite: SuiteInfo, trials: Iterable[TrialResult]) -> Baseline:
    counted = judged(trials)
    own = by_case(counted)
    cases = {name: _record(own[name], suite.all_cases.get(name)) for name in own}
    add_app_marks(cases, own)
    return Baseline(
        setup=suite.setup,
        resolved_models=sorted({name for each in counted if (name := _of(each, "model"))}),
        program_versions=sorted({v for each in counted if (v := _of(each, "program_version"))}),
        cases=cases,
    )


def updated(old: Baseline | None, suite: SuiteInfo, trials: Sequence[TrialResult]) -> Baseline:
    """The old baseline with each case replaced whose repeats all ran.

    Other cases are left alone, since a rerun of only the failed repeats is a biased sample.
    """
    new = baseline_of(suite, counted_trials(suite, trials))
    whole = {
        name: record
        for name, record in new.cases.items()
        if record.repeats == suite.all_cases[name].repeats
    }
    earlier = with_current_ids(old, suite.all_cases).cases.items() if old else ()
    kept = {name: each for name, each in earlier if name in suite.all_cases and name not in whole}
    # Cases that are kept were measured on the old set-up, so later runs must list what changed.
    skipped = {trial.case for trial in trials if trial.outcome == "skipped"}
    base = old if old and kept.keys() - skipped else new
    return base.model_copy(update={"cases": dict(sorted((kept | whole).items()))})
