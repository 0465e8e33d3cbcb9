"""From trials to the counts that drift is decided on.

The engine, which chooses extra repeats, and the verdict both count here, so they cannot disagree.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pytest_stageflow.results.drift.decisions import Evidence
from pytest_stageflow.results.records import (
    Baseline,
    CaseInfo,
    CaseRecord,
    SuiteInfo,
    TrialResult,
    by_case,
)
from pytest_stageflow.results.statistics import Tally, tally


def evidence_by_case(
    suite: SuiteInfo,
    before: Baseline,
    trials: Iterable[TrialResult],
    extras: Iterable[TrialResult] = (),
) -> dict[str, Evidence]:
    """For each case that was judged both in the baseline and now, and is no xfail."""
    again = by_case(trial for trial in extras if trial.purpose == "suspect")
    return {
        name: evidence_of(before.cases[name], suite.all_cases.get(name), now, again[name])
        for name, now in by_case(trial for trial in trials if trial.xfail is None).items()
        if name in before.cases and any(trial.is_judged for trial in now)
    }


def evidence_of(
    before: CaseRecord,
    case: CaseInfo | None,
    now: Sequence[TrialResult],
    extra: Sequence[TrialResult],
) -> Evidence:
    """`now` must hold a trial that was judged."""
    graders_now, graders_extra = _grader_tallies(now), _grader_tallies(extra)
    graders = {
        name: Evidence(
            as_samples(old, case),
            as_samples(graders_now[name], case),
            graders_extra.get(name, (0, 0)),
        )
        for name, old in before.grader_tallies.items()
        if name in graders_now
    }
    return Evidence(
        as_samples(before.tally, case),
        as_samples(tally(trial.checked_outcome for trial in now), case),
        tally(trial.checked_outcome for trial in extra),
        graders,
    )


def as_samples(counts: Tally, case: CaseInfo | None) -> Tally:
    """One stored output is one sample of the app, however often it is graded."""
    if case is None or not case.has_one_output:
        return counts
    passes, repeats = counts
    return int(2 * passes > repeats), 1


def _grader_tallies(trials: Iterable[TrialResult]) -> dict[str, Tally]:
    outcomes = defaultdict(list)
    for trial in trials:
        for grade in trial.grades:
            if trial.is_judged and grade.outcome != "skipped":
                outcomes[grade.id].append(grade.outcome)
    return {name: tally(own) for name, own in outcomes.items()}
