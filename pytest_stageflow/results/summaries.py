"""A run's results: a summary for each suite, and every trial."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from pydantic import BaseModel, Field

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.results.calibration import Corrected, corrected
from pytest_stageflow.results.choosing import DEFAULT_MARGIN, Candidate, Choice, choose
from pytest_stageflow.results.comparisons import Comparison, compare
from pytest_stageflow.results.drift.adaptive import (
    Savings,
    fair_sample,
    further_repeats,
    savings_of,
)
from pytest_stageflow.results.drift.baselines import mean_cost, mean_latency
from pytest_stageflow.results.drift.branches import drift_on_branch
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.failure_groups import FailureGroup, failure_groups
from pytest_stageflow.results.faults import FaultSweep, faults_of
from pytest_stageflow.results.followups import PURPOSES
from pytest_stageflow.results.gates import Gate, coverage_gates, drift_gates, fault_gates, gates_of
from pytest_stageflow.results.grader_check import GraderCheck, grader_check_of
from pytest_stageflow.results.handoffs import Handoffs, handoffs_of
from pytest_stageflow.results.labels import LabelReport, label_report
from pytest_stageflow.results.model_calls import shortened
from pytest_stageflow.results.model_use import asked_no_model, counted_trials
from pytest_stageflow.results.records import (
    Calls,
    SuiteInfo,
    SuiteKey,
    TrialResult,
    by_case,
    by_key,
    by_suite,
)
from pytest_stageflow.results.rules import RuleSummary, rules_of
from pytest_stageflow.results.statistics import (
    Tally,
    effective_size,
    interval,
    pass_all_k,
    pass_at_k,
    tally,
)

FORMAT = 3  # the newest; a file has the lowest that can hold its run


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
    handoffs: Handoffs | None
    corrected: Corrected | None  # for the errors of a calibrated judge


class TrialCounts(Counts):
    cases: int
    interval: tuple[float, float] | None


class TagSummary(TrialCounts):
    id: str


class SuiteSummary(TrialCounts, SuiteInfo):
    """The figures of one suite, or of one of its variants."""

    pass_at_k: dict[str, float]
    pass_all_k: dict[str, float]
    flaky_cases: list[str]
    failed_grades_in_passing_trials: int
    trials_without_calls: int = 0  # in which a captured app asked no chat model
    cost_usd: float | None  # spent in this run, by targets, judges and extra trials
    calls: Calls
    saved: Savings | None = None  # by an adaptive run
    mean_cost_usd: float | None  # of one answer of the target, replayed or not
    mean_latency_ms: float | None
    graders: list[GraderSummary]
    tags: list[TagSummary] = Field(default_factory=list)  # the lowest pass rate first
    failure_groups: list[FailureGroup] = Field(default_factory=list)  # the largest first
    gates: list[Gate]
    drift: Drift | None
    comparison: Comparison | None = None  # with the first variant
    choice: Choice | None = None  # among all the variants, on the first one's summary
    rules: list[RuleSummary]
    grader_check: GraderCheck | None = None
    toothless_cases: list[str] = Field(default_factory=list)  # they passed on every wrong answer
    faults: FaultSweep | None = None

    def info(self) -> SuiteInfo:
        return SuiteInfo(**{name: getattr(self, name) for name in SuiteInfo.model_fields})


class RunRecord(BaseModel):
    """What happened in a run. `Results` adds the verdict that follows from it."""

    format: int = 1
    run_id: str
    started: str
    flags: list[str] = Field(default_factory=list)  # those that a rerun of a trial needs too
    # False when the run stopped early, so that the suites hold only some of their trials.
    complete: bool
    stopped_by: str | None = None  # such as "-x" or "Ctrl-C"
    missing_trials: int = 0  # selected, but with no result
    uncounted_cost_usd: float = 0.0  # of trials that ran ahead of a stop, and imports that failed
    deferred: bool = False  # gates and drift are left to a merge
    # In a deferred run, each selected suite's number of trials, even if none ran in this shard.
    planned: dict[str, int] = Field(default_factory=dict)
    strict: bool = False  # a verdict of `warn` fails the run, or the merge if gates are deferred
    failed_by_strict: bool = False  # that alone made the exit status 1
    failed_by_gap: bool = False  # every test passed, and gaps alone made it 1
    exit_status: int | None = None
    problems: list[str] = Field(default_factory=list)  # what failed the run, besides its tests
    suites: list[SuiteSummary]
    trials: list[TrialResult]
    extra_trials: list[TrialResult] = Field(default_factory=list)  # they count in no score

    @property
    def lowest_format(self) -> int:
        """Format 2 adds adaptive runs and kinds of extra trial; 3, faults and shortened calls."""
        formats = [2 if suite.adaptive else 1 for suite in self.suites]
        formats += [3 for suite in self.suites if suite.faults is not None]
        formats += [PURPOSES[trial.purpose].format for trial in self.extra_trials if trial.purpose]
        outputs = (trial.output for trial in (*self.trials, *self.extra_trials) if trial.output)
        if any(shortened(output) is not output for output in outputs):
            formats.append(3)
        return max(formats, default=1)

    @property
    def has_rules_to_gate(self) -> bool:
        return any(suite.rules and not suite.is_later_variant for suite in self.suites)


def _weighted_mean(values: Sequence[tuple[float, int]]) -> float | None:
    total = sum(weight for _, weight in values)
    return math.fsum(value * weight for value, weight in values) / total if total else None


def _counts(suite: SuiteInfo, items: Sequence[tuple[str, TrialResult | Grade]]) -> Counts:
    """Of trials or grades, each with its case. A case that ran once weighs as much as any other."""
    outcomes = Counter(item.outcome for _, item in items)
    weighted = [(item, suite.weight_of(case)) for case, item in items]
    passes = [(item.outcome == "passed", w) for item, w in weighted if item.outcome != "skipped"]
    scores = [(item.score, weight) for item, weight in weighted if item.score is not None]
    return Counts(
        passed=outcomes["passed"],
        failed=outcomes["failed"],
        errors=outcomes["error"],
        skipped=outcomes["skipped"],
        pass_rate=_weighted_mean(passes),
        mean_score=_weighted_mean(scores),
    )


def _grader_summaries(suite: SuiteInfo, trials: Sequence[TrialResult]) -> list[GraderSummary]:
    grades = ((trial.case, grade) for trial in trials for grade in trial.grades)
    groups = by_key(((g.id, g.type, g.weight, g.must_pass), (case, g)) for case, g in grades)
    return [_grader_summary(suite, own) for own in groups.values()]


def _grader_summary(suite: SuiteInfo, own: list[tuple[str, Grade]]) -> GraderSummary:
    grades = [grade for _, grade in own]
    first, counts = grades[0], _counts(suite, own)
    correction = None
    if (judge := suite.calibrations.get(first.id)) and (judged := counts.passed + counts.failed):
        outcomes = by_key((case, grade.outcome) for case, grade in own)
        tallies = [each for each in map(tally, outcomes.values()) if each[1]]
        correction = corrected(counts.passed / judged, effective_size(tallies), judge)
    return GraderSummary(
        id=first.id,
        type=first.type,
        weight=first.weight,
        must_pass=first.must_pass,
        labels=label_report(grades),
        handoffs=handoffs_of(grades),
        corrected=correction,
        **vars(counts),
    )


def _tallies(trials: Sequence[TrialResult]) -> list[Tally]:
    """By case. An error counts as a miss."""
    ran = by_case(trial for trial in trials if trial.outcome != "skipped")
    return [(sum(each.outcome == "passed" for each in own), len(own)) for own in ran.values()]


def _trial_counts(suite: SuiteInfo, trials: Sequence[TrialResult]) -> TrialCounts:
    counts, tallies = _counts(suite, [(trial.case, trial) for trial in trials]), _tallies(trials)
    confidence = None
    if counts.pass_rate is not None:
        size = len(tallies) if suite.adaptive else effective_size(tallies)
        confidence = interval(counts.pass_rate, size)
    return TrialCounts(**vars(counts), cases=len(tallies), interval=confidence)


def _tag_summaries(suite: SuiteInfo, trials: Sequence[TrialResult]) -> list[TagSummary]:
    groups = by_key((tag, trial) for trial in trials for tag in set(trial.tags))
    tags = [TagSummary(id=tag, **vars(_trial_counts(suite, own))) for tag, own in groups.items()]
    return sorted(tags, key=lambda tag: (tag.pass_rate is None, tag.pass_rate, -tag.cases, tag.id))


def summarise(
    suite: SuiteInfo, trials: Sequence[TrialResult], extras: Sequence[TrialResult], *, gated: bool
) -> SuiteSummary:
    """Work out a suite's figures. Gates and drift apply only if `gated`."""
    calls = Calls.sum_of(trial.calls for trial in (*trials, *extras))
    sweeps = [trial.faults for trial in trials if trial.faults is not None]
    trials_without_calls = sum(map(asked_no_model, trials))
    trials = counted_trials(suite, trials)
    tallies = _tallies(trials)
    ks = range(1, min((repeats for _, repeats in tallies), default=0) + 1)
    repeats = further_repeats(extras)  # they can show that a case is flaky, but enter no rate
    outcomes = by_key((trial.case, trial.outcome) for trial in (*trials, *repeats))
    passing = (trial for trial in trials if trial.outcome == "passed")
    gated = gated and not suite.is_only_compared
    drift = drift_on_branch(suite, trials, extras) if gated else None
    rules = rules_of(suite, [*trials, *repeats], extras)
    gates = [*gates_of(suite, fair_sample(suite, trials, repeats)), *drift_gates(suite, drift)]
    if not suite.is_later_variant:
        gates += coverage_gates(suite, rules)
    faults = faults_of(sweeps)
    gates += fault_gates(faults)
    is_cost_unknown = calls.unpriced or _has_unknown_cost(suite, trials)
    check = grader_check_of(suite, trials, extras)
    return SuiteSummary(
        **vars(suite),
        **vars(_trial_counts(suite, trials)),
        pass_at_k={str(k): pass_at_k(tallies, k) for k in ks},
        pass_all_k={str(k): pass_all_k(tallies, k) for k in ks},
        flaky_cases=[case for case, seen in outcomes.items() if {"passed", "failed"} <= set(seen)],
        failed_grades_in_passing_trials=sum(
            grade.outcome == "failed" for trial in passing for grade in trial.grades
        ),
        trials_without_calls=trials_without_calls,
        cost_usd=None if is_cost_unknown else calls.known_cost_usd,
        calls=calls,
        saved=savings_of(suite, trials, repeats),
        mean_cost_usd=mean_cost(trials),
        mean_latency_ms=mean_latency(trials),
        graders=_grader_summaries(suite, trials),
        tags=_tag_summaries(suite, trials),
        failure_groups=failure_groups(trials),
        gates=gates if gated else [],
        drift=drift,
        rules=rules,
        grader_check=check,
        faults=faults,
        toothless_cases=check.toothless_cases if check else [],
    )


def _has_unknown_cost(suite: SuiteInfo, trials: Sequence[TrialResult]) -> bool:
    """Without `capture`, an app's cost is known only if its answers state it.

    With it, an app of which no call was seen may have made them where capture cannot look.
    """
    seen = [trial.output.get("model_calls") for trial in trials if trial.output]
    if [] in seen and not any(trial.calls.total for trial in trials):
        return True
    return suite.has_unseen_calls and not all(map(_states_its_cost, trials))


def _states_its_cost(trial: TrialResult) -> bool:
    if trial.output:
        return trial.output["usage"]["cost_usd"] is not None
    # The app never ran, as past the cost cap. One that ran and crashed may have spent anything.
    return trial.outcome == "skipped" or trial.stopped


def summarise_all(
    suites: Iterable[SuiteInfo],
    trials: Iterable[TrialResult],
    extras: Iterable[TrialResult],
    *,
    gated: bool,
) -> list[SuiteSummary]:
    infos, groups, more = {suite.key: suite for suite in suites}, by_suite(trials), by_suite(extras)
    summaries = [summarise(infos[key], own, more[key], gated=gated) for key, own in groups.items()]
    # Models are compared on their own work: what an app took from its cache may be another's.
    for suite in summaries:
        if any(other.setup.model for other in summaries if other.path == suite.path):
            groups[suite.key] = [each for each in groups[suite.key] if not asked_no_model(each)]
    for suite in summaries:
        if suite.is_later_variant:
            first = suite.variants[0]
            suite.comparison = compare(first, groups[suite.path, first], groups[suite.key])
        elif gated:
            later = [each for each in summaries if each.path == suite.path and each is not suite]
            suite.choice = _choice([suite, *later], groups)
    return summaries


def _choice(
    variants: Sequence[SuiteSummary], trials: Mapping[SuiteKey, list[TrialResult]]
) -> Choice | None:
    """Made if the command line asks for it, or if the variants differ in their model."""
    margin = variants[0].margin
    if len(variants) == 1 or (margin is None and len({v.setup.model for v in variants}) == 1):
        return None
    entries = []
    for each in variants:
        candidate = Candidate(
            variant=each.variant or "",
            model=each.setup.model,
            cost_usd=each.mean_cost_usd,
            pass_rate=each.pass_rate,
            interval=each.interval,
        )
        entries.append((candidate, trials[each.key]))
    return choose(entries, DEFAULT_MARGIN if margin is None else margin)


def in_order(trials: Iterable[TrialResult], suites: Collection[SuiteInfo]) -> list[TrialResult]:
    """By file, variant, case and repeat, whichever worker or shard ran them."""
    variants = {(each.path, name): n for each in suites for n, name in enumerate(each.variants)}
    cases = {(each.path, name): n for each in suites for n, name in enumerate(each.all_cases)}
    return sorted(
        trials,
        key=lambda trial: (
            trial.path,
            variants.get((trial.path, trial.variant or ""), 0),
            cases.get((trial.path, trial.case), 0),
            trial.case,
            trial.mutated_rule or "",
            trial.mutator or "",
            trial.purpose or "",
            trial.repeat,
        ),
    )
