"""A run's results: a summary for each suite, and every trial."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from pydantic import BaseModel

from pytest_stageflow.graders.grading import Grade
from pytest_stageflow.results.gates import Gate, gates_of
from pytest_stageflow.results.labels import LabelReport, label_report
from pytest_stageflow.results.records import Calls, SuiteInfo, TrialResult
from pytest_stageflow.results.statistics import Tally, interval, pass_all_k, pass_at_k

FORMAT = 1


class Counts(BaseModel):
    passed: int
    failed: int
    errors: int
    skipped: int
    pass_rate: float | None
    mean_score: float | None

    @property
    def ran(self) -> int:
        return self.passed + self.failed + self.errors


class GraderSummary(Counts):
    id: str
    type: str
    weight: float
    must_pass: bool
    labels: LabelReport | None


class SuiteSummary(Counts, SuiteInfo):
    variant: str | None = None
    cases: int
    interval: tuple[float, float] | None
    pass_at_k: dict[str, float]
    pass_all_k: dict[str, float]
    flaky_cases: list[str]
    failed_grades_in_passing_trials: int
    cost_usd: float | None
    calls: Calls
    graders: list[GraderSummary]
    gates: list[Gate]


class Results(BaseModel):
    format: int = FORMAT
    run_id: str
    started: str
    # False when the run stopped early, so that the suites hold only some of their trials.
    complete: bool
    exit_status: int | None = None
    suites: list[SuiteSummary]
    trials: list[TrialResult]


def _counts(items: Sequence[TrialResult] | Sequence[Grade]) -> Counts:
    outcomes = Counter(item.outcome for item in items)
    ran = len(items) - outcomes["skipped"]
    scores = [item.score for item in items if item.score is not None]
    return Counts(
        passed=outcomes["passed"],
        failed=outcomes["failed"],
        errors=outcomes["error"],
        skipped=outcomes["skipped"],
        pass_rate=outcomes["passed"] / ran if ran else None,
        mean_score=fmean(scores) if scores else None,
    )


def _grader_summaries(trials: Sequence[TrialResult]) -> list[GraderSummary]:
    groups: dict[tuple[str, str, float, bool], list[Grade]] = defaultdict(list)
    for trial in trials:
        for grade in trial.grades:
            groups[grade.id, grade.type, grade.weight, grade.must_pass].append(grade)
    return [
        GraderSummary(
            id=name,
            type=kind,
            weight=weight,
            must_pass=must_pass,
            labels=label_report(grades),
            **vars(_counts(grades)),
        )
        for (name, kind, weight, must_pass), grades in groups.items()
    ]


def summarise(suite: SuiteInfo, trials: Sequence[TrialResult], *, gated: bool) -> SuiteSummary:
    by_case: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        if trial.outcome != "skipped":
            by_case[trial.case].append(trial.outcome)
    tallies: list[Tally] = [(seen.count("passed"), len(seen)) for seen in by_case.values()]
    ks = range(1, min((repeats for _, repeats in tallies), default=0) + 1)
    counts, calls = _counts(trials), Calls.sum_of(trial.calls for trial in trials)
    passing = (trial for trial in trials if trial.outcome == "passed")
    return SuiteSummary(
        **vars(suite),
        **vars(counts),
        cases=len(tallies),
        interval=None if counts.pass_rate is None else interval(counts.pass_rate, len(tallies)),
        pass_at_k={str(k): pass_at_k(tallies, k) for k in ks},
        pass_all_k={str(k): pass_all_k(tallies, k) for k in ks},
        flaky_cases=[case for case, seen in by_case.items() if {"passed", "failed"} <= set(seen)],
        failed_grades_in_passing_trials=sum(
            grade.outcome == "failed" for trial in passing for grade in trial.grades
        ),
        cost_usd=None if calls.unpriced else calls.known_cost_usd,
        calls=calls,
        graders=_grader_summaries(trials),
        gates=gates_of(suite, trials) if gated else [],
    )


def by_suite(trials: Iterable[TrialResult]) -> dict[str, list[TrialResult]]:
    groups: dict[str, list[TrialResult]] = defaultdict(list)
    for trial in trials:
        groups[trial.path].append(trial)
    return groups


def summarise_all(
    suites: Mapping[str, SuiteInfo], trials: Iterable[TrialResult], *, gated: bool
) -> list[SuiteSummary]:
    return [summarise(suites[path], own, gated=gated) for path, own in by_suite(trials).items()]
