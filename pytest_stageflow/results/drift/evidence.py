"""From trials to the counts that drift is decided on.

The engine, which chooses extra repeats, and the verdict both count here, so they cannot disagree.
"""

from collections.abc import Iterable

from pytest_stageflow.results.drift.decisions import Evidence
from pytest_stageflow.results.records import (
    Baseline,
    CaseInfo,
    CaseRecord,
    SuiteInfo,
    TrialResult,
    by_case,
    grades_by_id,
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
        name: _evidence(before.cases[name], suite.all_cases.get(name), now, again[name])
        for name, now in by_case(trial for trial in trials if trial.xfail is None).items()
        if name in before.cases and any(trial.is_judged for trial in now)
    }


def _evidence(
    before: CaseRecord, case: CaseInfo | None, now: list[TrialResult], extra: list[TrialResult]
) -> Evidence:
    graders_now, graders_extra = grader_tallies(now), grader_tallies(extra)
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


def grader_tallies(trials: Iterable[TrialResult]) -> dict[str, Tally]:
    """Of the graders that decided in a trial that was judged, sorted by id."""
    grades = grades_by_id(trial for trial in trials if trial.is_judged)
    tallies = {name: tally(grade.outcome for grade in grades[name]) for name in sorted(grades)}
    return {name: counts for name, counts in tallies.items() if counts[1]}
