"""A suite's trials, reduced to the counts that a later run is compared with."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from pytest_stageflow.results.drift.app_fingerprints import add_app_fingerprints, changed_in_app
from pytest_stageflow.results.drift.changes import large_changes
from pytest_stageflow.results.drift.evidence import grader_tallies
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
    return [trial for trial in trials if trial.is_judged]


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
    graders = grader_tallies(trials).items()
    return CaseRecord(
        passed=sum(trial.outcome == "passed" for trial in trials),
        repeats=len(trials),
        fingerprint=case.fingerprint if case else "",
        task_fingerprint=case.task_fingerprint if case else "",
        decided_grades={name: runs for name, (_, runs) in graders},
        failed_grades={name: runs - passes for name, (passes, runs) in graders if passes < runs},
        cost_usd=_rough(mean_cost(trials)),
        latency_ms=_rough(mean_latency(trials)),
        tool_calls=round(fmean(len(trial.in_output("tool_calls") or ()) for trial in trials), 1),
    )


def baseline_of(suite: SuiteInfo, trials: Iterable[TrialResult]) -> Baseline:
    counted = judged(trials)
    own = by_case(counted)
    cases = {name: _record(own[name], suite.all_cases.get(name)) for name in own}
    add_app_fingerprints(cases, own)
    models = {trial.in_output("model") for trial in counted}
    versions = {trial.in_output("program_version") for trial in counted}
    return Baseline(
        setup=suite.setup,
        resolved_models=sorted(filter(None, models)),
        program_versions=sorted(filter(None, versions)),
        cases=cases,
    )


def _keep_latencies(old: Baseline, new: Baseline) -> None:
    """No two runs take the same time, and saving what has not changed must change no line."""
    if "latency_ms" in large_changes(old, new, [name for name in new.cases if name in old.cases]):
        return
    for name, record in new.cases.items():
        was = old.cases.get(name)
        if was is None or was.latency_ms is None:
            continue
        if was.model_dump(exclude={"latency_ms"}) == record.model_dump(exclude={"latency_ms"}):
            record.latency_ms = was.latency_ms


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
    kept = {}
    if old is not None:
        earlier = with_current_ids(old, suite.all_cases)
        left = suite.all_cases.keys() - whole.keys()
        kept = {name: each for name, each in earlier.cases.items() if name in left}
        _keep_latencies(earlier, new)
    # Cases that are kept were measured on the old set-up, so later runs must list what changed.
    skipped = {trial.case for trial in trials if trial.outcome == "skipped"}
    base = old if old and kept.keys() - skipped else new
    return base.model_copy(update={"cases": dict(sorted((kept | whole).items()))})


def mixed_models(old: Baseline, suite: SuiteInfo, trials: Sequence[TrialResult]) -> str | None:
    """The change of model, if saving these trials would leave cases of the other in the file."""
    earlier, new = with_current_ids(old, suite.all_cases), updated(None, suite, trials)
    skipped = {trial.case for trial in trials if trial.skip is not None}
    if not (earlier.cases.keys() & suite.all_cases.keys()) - new.cases.keys() - skipped:
        return None
    if old.setup.model != new.setup.model:
        return f"model {old.setup.model or 'none'} -> {new.setup.model or 'none'}"
    in_app = changed_in_app(earlier, new)
    return next((each for each in in_app if each.startswith("the app's model")), None)
