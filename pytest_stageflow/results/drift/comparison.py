"""A suite's trials against its baseline."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pydantic import BaseModel, Field

from pytest_stageflow.results.drift.adaptive import fair_sample, further_repeats, lacking_repeats
from pytest_stageflow.results.drift.answers import WasAndNow, worst_answer
from pytest_stageflow.results.drift.app_fingerprints import PROMPT_CHANGED
from pytest_stageflow.results.drift.apps import app_changes, app_edits, is_whole
from pytest_stageflow.results.drift.baselines import baseline_of, judged
from pytest_stageflow.results.drift.changes import changed_setup, large_changes
from pytest_stageflow.results.drift.decisions import (
    CaseStatus,
    Decision,
    DriftVerdict,
    Evidence,
    decide,
)
from pytest_stageflow.results.drift.evidence import evidence_by_case
from pytest_stageflow.results.drift.significance import cases_to_tell, change_interval, mean_change
from pytest_stageflow.results.drift.symptoms import Blame, blame_of
from pytest_stageflow.results.failure_groups import traits_of_drop
from pytest_stageflow.results.records import Baseline, SuiteInfo, TrialResult, by_case
from pytest_stageflow.results.snapshots import Edit, SinceBaseline
from pytest_stageflow.results.statistics import Tally, mean_rate


class CaseChange(BaseModel):
    """A case whose pass rate moved. Each tally is passes and repeats."""

    case: str
    before: Tally
    now: Tally
    extra: Tally
    change: float
    status: CaseStatus
    graders: list[str]  # those that fail more often now


class GraderChange(BaseModel):
    """A grader that passes less often, on one case or over all of its cases."""

    grader: str
    case: str | None  # None: over all of its cases
    before: Tally
    now: Tally
    extra: Tally = (0, 0)
    status: CaseStatus


class Drift(BaseModel):
    """How a suite's run compares with its baseline."""

    verdict: DriftVerdict
    compared: int = 0
    baseline_pass_rate: float | None = None  # over the compared cases
    pass_rate: float | None = None
    delta: float | None = None
    interval: tuple[float, float] | None = None
    is_saved: bool = False  # it dropped from another branch's baseline, and its own has the drop
    is_broad: bool = False  # the suite as a whole dropped, not only some cases
    regressed_cases: list[str] = Field(default_factory=list)
    regressed_graders: list[str] = Field(default_factory=list)
    moved: list[CaseChange] = Field(default_factory=list)  # the worst first
    dropped_graders: list[GraderChange] = Field(default_factory=list)
    # They decided on a compared case in the baseline, are still in the suite, and now never did.
    silent_graders: list[str] = Field(default_factory=list)
    cases_without_grader_counts: int = 0  # in the baseline, so only their trials were compared
    renamed_cases: dict[str, str] = Field(default_factory=dict)  # the former id, by the id now
    cases_needed: int | None = None
    changed: list[str] = Field(default_factory=list)
    edits: list[Edit] = Field(default_factory=list)
    edits_unknown: str | None = None  # what is wrong with the baseline's snapshot
    was_and_now: list[WasAndNow] = Field(default_factory=list)  # the worst case first
    traits: list[str] = Field(default_factory=list)  # of the cases that dropped, as a whole
    blame: Blame | None = None  # with --eval-blame, if it regressed
    new_cases: list[str] = Field(default_factory=list)
    left_cases: list[str] = Field(default_factory=list)
    xfailed_cases: list[str] = Field(default_factory=list)  # in the baseline, but not compared
    warnings: list[str] = Field(default_factory=list)
    errors: int = 0
    unchecked: str | None = None  # why extra repeats could not be run, which fails the run
    must_pass_failures: list[str] = Field(default_factory=list)  # in extra repeats; fail the run
    # In an adaptive run: the cases whose other repeats were needed, and did not run.
    lacking_repeats: list[str] = Field(default_factory=list)
    answers: int = 0  # the compared trials
    replayed: int = 0


def drift_of(
    suite: SuiteInfo, before: Baseline, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> Drift:
    repeats = further_repeats(extras)
    gated = [trial for trial in (*trials, *repeats) if trial.xfail is None]
    extras = _unseen([trial for trial in extras if trial.purpose == "suspect"], trials)
    now = baseline_of(suite, gated)
    sampled = fair_sample(suite, trials, repeats)  # all that are gated, unless the run is adaptive
    evidence = evidence_by_case(suite, before, gated, extras)
    sample = evidence_by_case(suite, before, sampled) if suite.adaptive else evidence
    drift = Drift(verdict="inconclusive")
    if evidence:
        lacking = lacking_repeats(suite, trials, repeats)
        decision = decide(evidence, len(before.cases), sample, lacking)
        drift = _described(decision, evidence, sample, before, now)
        drift.lacking_repeats = lacking
    drift.new_cases = [name for name in by_case(trials) if name not in before.cases]
    drift.left_cases = [name for name in before.cases if name not in suite.all_cases]
    drift.changed = changed_setup(before, now)
    drift.changed += [f"case {name} (added)" for name in drift.new_cases]
    drift.changed += [f"case {name} (removed)" for name in drift.left_cases]
    drift.renamed_cases = before.former_ids
    drift.cases_without_grader_counts = sum(
        before.cases[name].decided_grades is None for name in evidence
    )
    if drift.cases_without_grader_counts and drift.verdict != "regressed":
        likely = _likely_grader_drops(suite, before, sampled)
        drift.dropped_graders += likely
        if likely:
            drift.verdict = "inconclusive"
    compared = [trial for trial in gated if trial.case in evidence]
    drift.silent_graders = _silent_graders(before, compared)
    drift.warnings = list(large_changes(before, now, list(evidence)).values())
    drift.errors = sum(trial.has_error for trial in gated if trial.purpose is None)
    extras = [*repeats, *extras]  # no test fails for these, so the drift gate must
    drift.unchecked = next((trial.problem for trial in extras if trial.has_error), None)
    drift.must_pass_failures = [f"{g} in {t.name}" for t in extras for g in t.must_pass_failures]
    is_in_doubt = drift.errors or drift.unchecked or drift.must_pass_failures
    if (is_in_doubt or drift.silent_graders) and drift.verdict != "regressed":
        drift.verdict = "inconclusive"
    drift.xfailed_cases = [
        name for name in by_case(t for t in trials if t.xfail is not None) if name in before.cases
    ]
    drift.answers, drift.replayed = len(compared), sum(trial.replayed for trial in compared)
    if suite.blames and drift.verdict == "regressed":
        findings = [finding for trial in trials for finding in trial.blame or ()]
        drift.blame = blame_of(findings, drift.regressed_cases)
    if suite.since_baseline is not None:
        _add_texts(drift, suite.since_baseline, by_case(judged(compared)), evidence)
        in_app = app_edits(app_changes(suite, trials))
        # An earlier release's snapshot has the text that `ignore` matches, which is no edit.
        is_older = not any(is_whole(each.sent) for each in suite.since_baseline.answers.values())
        if is_older and PROMPT_CHANGED not in drift.changed:
            in_app = [e for e in in_app if not (e.key or "").startswith(("app.system", "app.user"))]
        drift.edits = drift.edits + in_app
    return drift


def _add_texts(
    drift: Drift,
    since: SinceBaseline,
    trials: Mapping[str, list[TrialResult]],
    evidence: Mapping[str, Evidence],
) -> None:
    drift.edits, drift.edits_unknown = since.edits, since.problem
    dropped = [each.case for each in drift.moved if each.change < 0]
    dropped += [each.case for each in drift.dropped_graders if each.case is not None]
    # A grader may have dropped over the whole suite, on cases that still pass.
    graders = {each.grader for each in drift.dropped_graders if each.case is None}
    for case in trials:
        own = evidence[case].graders
        if any(own[name].pair.change < 0 for name in graders if name in own):
            dropped.append(case)
    drift.was_and_now = [
        WasAndNow(case=case, was=since.answers[case], now=worst_answer(trials[case]))
        for case in dict.fromkeys(dropped)
        if case in since.answers
    ]
    answers = [(both.was.text, both.now.text) for both in drift.was_and_now]
    every = [trial for own in trials.values() for trial in own]
    drift.traits = list(traits_of_drop(answers, {both.case for both in drift.was_and_now}, every))


def _likely_grader_drops(
    suite: SuiteInfo, before: Baseline, trials: Sequence[TrialResult]
) -> list[GraderChange]:
    """Drops from a baseline that counts only each grader's failures.

    The grader may have skipped the other trials, where this takes it to have passed them. So a
    drop is a suspicion, never a regression.
    """
    assumed = before.model_copy(update={"cases": {}})
    for name, record in before.cases.items():
        if record.decided_grades is None:
            decided = dict.fromkeys(before.setup.graders, record.repeats)
            assumed.cases[name] = record.model_copy(update={"decided_grades": decided})
    evidence = evidence_by_case(suite, assumed, trials)
    return [
        change.model_copy(update={"status": "suspect"})
        for change in _dropped_graders(decide(evidence, len(before.cases)), evidence, evidence)
        if change.case is None and change.status == "regressed"
    ]


def _silent_graders(before: Baseline, compared: Sequence[TrialResult]) -> list[str]:
    expected, decided = set(), set()
    for trial in compared:
        for grade in trial.grades:
            if grade.outcome != "skipped":
                decided.add(grade.id)
            elif grade.id in (before.cases[trial.case].decided_grades or ()):
                expected.add(grade.id)
    return sorted(expected - decided)


def _unseen(extras: list[TrialResult], trials: Sequence[TrialResult]) -> list[TrialResult]:
    """A shard may have replayed, as an extra, a trial that another shard ran."""
    outputs = {(trial.case, trial.repeat): trial.output for trial in trials}
    return [each for each in extras if outputs.get((each.case, each.repeat), {}) != each.output]


def _described(
    decision: Decision,
    evidence: dict[str, Evidence],
    sample: dict[str, Evidence],
    before: Baseline,
    now: Baseline,
) -> Drift:
    """Single cases are described from `evidence`, and the whole suite from `sample`."""
    pairs = [case.pair for case in sample.values()]
    moved = [
        CaseChange(
            case=name,
            before=case.before,
            now=case.now,
            extra=case.extra,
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
    graders = list(_dropped_graders(decision, evidence, sample))
    proven = [each.grader for each in graders if each.status == "regressed"]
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
        regressed_graders=list(dict.fromkeys([*proven, *dict(blamed.most_common())])),
        dropped_graders=graders,
        moved=moved,
        cases_needed=cases_to_tell(pairs) if decision.lacks_cases else None,
    )


def _dropped_graders(
    decision: Decision, evidence: dict[str, Evidence], sample: dict[str, Evidence]
) -> Iterator[GraderChange]:
    """Each grader's drop over all its cases, and its breaks that no case's status already shows."""
    for grader, found in decision.graders.items():
        if found.overall != "noise":
            own = [case.graders[grader] for case in sample.values() if grader in case.graders]
            yield GraderChange(
                grader=grader,
                case=None,
                before=_total(each.before for each in own),
                now=_total(each.now for each in own),
                status=found.overall,
            )
        if found.overall == "regressed":
            continue
        for name, status in found.broken.items():
            if status != "noise" and decision.statuses[name] not in (status, "regressed"):
                counts = evidence[name].graders[grader]
                yield GraderChange(
                    grader=grader,
                    case=name,
                    before=counts.before,
                    now=counts.now,
                    extra=counts.extra,
                    status=status,
                )


def _total(tallies: Iterable[Tally]) -> Tally:
    passes, repeats = zip(*tallies, strict=True)
    return sum(passes), sum(repeats)


def _worse_graders(case: str, before: Baseline, now: Baseline) -> list[str]:
    old, new = before.cases[case], now.cases[case]
    return [
        name
        for name, times in new.failed_grades.items()
        if times / new.repeats > old.failed_grades.get(name, 0) / old.repeats
    ]
