"""A suite's trials against its baseline."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, Field

from pytest_stageflow.results.baselines import baseline_of
from pytest_stageflow.results.changes import changed_setup, large_changes
from pytest_stageflow.results.decisions import CaseStatus, DriftVerdict, Evidence, decide
from pytest_stageflow.results.records import Baseline, SuiteInfo, TrialResult, by_case
from pytest_stageflow.results.significance import cases_to_tell, change_interval, mean_change
from pytest_stageflow.results.statistics import Tally, mean_rate, tally


class CaseChange(BaseModel):
    """A case whose pass rate moved. Each tally is passes and repeats."""

    case: str
    before: Tally
    now: Tally
    extra: Tally
    change: float
    status: CaseStatus
    graders: list[str]  # those that fail more often now


class Drift(BaseModel):
    verdict: DriftVerdict
    compared: int = 0
    baseline_pass_rate: float | None = None  # over the compared cases
    pass_rate: float | None = None
    delta: float | None = None
    interval: tuple[float, float] | None = None
    is_broad: bool = False  # the suite as a whole dropped, not only some cases
    regressed_cases: list[str] = Field(default_factory=list)
    regressed_graders: list[str] = Field(default_factory=list)
    moved: list[CaseChange] = Field(default_factory=list)  # the worst first
    cases_needed: int | None = None
    changed: list[str] = Field(default_factory=list)
    new_cases: list[str] = Field(default_factory=list)
    left_cases: list[str] = Field(default_factory=list)
    xfailed_cases: list[str] = Field(default_factory=list)  # in the baseline, but not compared
    warnings: list[str] = Field(default_factory=list)
    errors: int = 0
    unchecked: str | None = None  # why extra repeats could not be run, which fails the run
    must_pass_failures: list[str] = Field(
        default_factory=list
    )  # in extra repeats; these fail it too
    answers: int = 0  # the compared trials
    replayed: int = 0


def drift_of(
    suite: SuiteInfo, before: Baseline, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> Drift:
    gated = [trial for trial in trials if trial.xfail is None]
    extras = _unseen([trial for trial in extras if trial.purpose == "suspect"], trials)
    now, again = baseline_of(suite, gated), by_case(extras)
    evidence = {
        name: Evidence(
            before.cases[name].tally,
            record.tally,
            tally(trial.checked_outcome for trial in again.get(name, ())),
        )
        for name, record in now.cases.items()
        if name in before.cases
    }
    drift = _decided(evidence, before, now) if evidence else Drift(verdict="inconclusive")
    drift.new_cases = [name for name in by_case(trials) if name not in before.cases]
    drift.left_cases = [name for name in before.cases if name not in suite.all_cases]
    drift.changed = changed_setup(before, now)
    drift.changed += [f"case {name} (added)" for name in drift.new_cases]
    drift.changed += [f"case {name} (removed)" for name in drift.left_cases]
    drift.warnings = list(large_changes(before, now, list(evidence)))
    drift.errors = sum(trial.has_error for trial in gated)
    drift.unchecked = next((trial.problem for trial in extras if trial.has_error), None)
    drift.must_pass_failures = [f"{g} in {t.name}" for t in extras for g in t.must_pass_failures]
    if (
        drift.errors or drift.unchecked or drift.must_pass_failures
    ) and drift.verdict != "regressed":
        drift.verdict = "inconclusive"
    drift.xfailed_cases = [
        name for name in by_case(t for t in trials if t.xfail is not None) if name in before.cases
    ]
    compared = [trial for trial in gated if trial.case in evidence]
    drift.answers, drift.replayed = len(compared), sum(trial.replayed for trial in compared)
    return drift


def _unseen(extras: list[TrialResult], trials: Sequence[TrialResult]) -> list[TrialResult]:
    """A shard may have replayed, as an extra, a trial that another shard ran."""
    outputs = {(trial.case, trial.repeat): trial.output for trial in trials}
    return [each for each in extras if outputs.get((each.case, each.repeat), {}) != each.output]


def _decided(evidence: dict[str, Evidence], before: Baseline, now: Baseline) -> Drift:
    decision = decide(evidence, len(before.cases))
    pairs = [case.pair for case in evidence.values()]
    moved = [
        CaseChange(
            case=name,
            **case._asdict(),
            change=case.pair.change,
            status=decision.statuses[name],
            graders=_worse_graders(name, before, now),
        )
        for name, case in sorted(evidence.items(), key=lambda each: each[1].pair.change)
        if case.pair.change
    ]
    regressed = [each for each in moved if each.status == "regressed"]
    dropped = [each for each in moved if each.change < 0]
    blamed = Counter(
        g for each in (dropped if decision.is_broad else regressed) for g in each.graders
    )
    delta = mean_change(pairs)
    return Drift(
        verdict=decision.verdict,
        compared=len(pairs),
        baseline_pass_rate=mean_rate([pair.before for pair in pairs]),
        pass_rate=mean_rate([pair.now for pair in pairs]),
        delta=delta,
        interval=change_interval(pairs),
        is_broad=decision.is_broad,
        regressed_cases=[each.case for each in regressed],
        regressed_graders=[name for name, _ in blamed.most_common()],
        moved=moved,
        cases_needed=cases_to_tell(pairs) if decision.lacks_cases else None,
    )


def _worse_graders(case: str, before: Baseline, now: Baseline) -> list[str]:
    old, new = before.cases[case], now.cases[case]
    return [
        name
        for name, times in new.failed_grades.items()
        if times / new.repeats > old.failed_grades.get(name, 0) / old.repeats
    ]
