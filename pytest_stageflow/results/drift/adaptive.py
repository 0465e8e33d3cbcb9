"""Adaptive runs: each case of the baseline runs once, and is repeated if the verdict needs it.

The cases that failed are the ones that get repeated, so a mean over all runs would be too high:
a first miss is diluted, while a first pass is not. Whatever is said of the whole suite therefore
rests on the first round alone, unless every case was repeated.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from pydantic import BaseModel

from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.results.drift.baselines import judged
from pytest_stageflow.results.drift.decisions import FEWEST_CASES, Evidence, pairs_by_grader
from pytest_stageflow.results.drift.evidence import evidence_by_case
from pytest_stageflow.results.drift.significance import mean_change, p_by_trials
from pytest_stageflow.results.records import SuiteInfo, TrialResult
from pytest_stageflow.results.statistics import Tally, interval, tally

# A first round that is further below the baseline, or as unlikely, has every case repeated. Both
# are milder than what makes a verdict inconclusive, so one round alone never leads to that.
_TELLING_DROP = 0.06
_TELLING_P = 0.1


class Savings(BaseModel):
    """What an adaptive run did not need."""

    needed: int  # the repeats that ran after the first round
    trials: int  # those that did not have to
    calls: int  # an estimate: each trial would have made as many as its case's first


def needed_repeats(suite: SuiteInfo, trials: Sequence[TrialResult], *, is_whole: bool) -> list[str]:
    """The cases whose other repeats must run. `trials` are the suite's tests.

    The engine asks, to run them. The verdict asks again, to see that they ran.
    """
    if not suite.adaptive or suite.baseline is None:
        return []
    trials = [trial for trial in trials if trial.xfail is None]
    first = evidence_by_case(suite, suite.baseline, (each for each in trials if each.repeat == 1))
    if _has_open_gate(suite, first.values(), trials, is_whole=is_whole):
        return list(first)
    return cases_to_repeat(first, is_whole=is_whole)


def cases_to_repeat(first: Mapping[str, Evidence], *, is_whole: bool) -> list[str]:
    """Those that drift needs: all if the suite may have dropped, or else those that may have."""
    if first and _may_have_dropped(first.values(), is_whole=is_whole):
        return list(first)
    return [name for name, case in first.items() if case.looks_worse]


def _may_have_dropped(first: Collection[Evidence], *, is_whole: bool) -> bool:
    pairs = [case.pair for case in first]
    by_grader = pairs_by_grader(first)
    if not is_whole or len(pairs) < FEWEST_CASES:
        # Few cases hide a drop, and a shard's small one may add to those of the other shards.
        return any(mean_change(own) < 0 for own in (pairs, *by_grader.values()))
    if mean_change(pairs) < -_TELLING_DROP or p_by_trials(pairs) <= _TELLING_P:
        return True
    shared = [own for own in by_grader.values() if len(own) > 1]
    return any(p_by_trials(own) <= _TELLING_P / len(shared) for own in shared)


def _has_open_gate(
    suite: SuiteInfo, first: Collection[Evidence], trials: Sequence[TrialResult], *, is_whole: bool
) -> bool:
    """Whether a floor on a rate is too close, or too high, for one round to show that it holds."""
    if not is_whole:  # the other shards may be close to it
        return suite.min_pass_rate is not None or bool(suite.grader_gates)
    if suite.min_pass_rate is not None:
        outcomes = [(trial.repeat, trial.checked_outcome) for trial in trials]
        if not _is_settled(suite.min_pass_rate, [case.before for case in first], outcomes):
            return True
    for name, floors in suite.grader_gates.items():
        before = [case.graders[name].before for case in first if name in case.graders]
        outcomes = [(trial.repeat, trial.outcome_of(name)) for trial in trials]
        # One miss can take the precision or recall of a rare class below any floor.
        has_label_floor = floors.min_precision is not None or floors.min_recall is not None
        floor = 1.0 if has_label_floor else floors.min_pass_rate or 0.0
        if not _is_settled(floor, before, outcomes):
            return True
    return False


def _is_settled(floor: float, before: list[Tally], outcomes: Sequence[tuple[int, str]]) -> bool:
    """Nothing has missed, in the baseline or now, or the rate's interval is above the floor."""
    every = [*before, tally(outcome for _, outcome in outcomes)]
    if all(passes == runs for passes, runs in every):
        return True
    passes, runs = tally(outcome for repeat, outcome in outcomes if repeat == 1)
    return runs > 0 and interval(passes / runs, runs)[0] + EPSILON >= floor


def further_repeats(extras: Iterable[TrialResult]) -> list[TrialResult]:
    """The repeats that an adaptive run found it needed, less any that were skipped."""
    return [each for each in extras if each.purpose == "repeat" and each.outcome != "skipped"]


def unrepeated(
    suite: SuiteInfo, trials: Iterable[TrialResult], repeats: Iterable[TrialResult]
) -> dict[str, int]:
    """How many repeats were left out, for each case that was judged and lacks some."""
    done = Counter(trial.case for trial in repeats)
    left = {
        trial.case: suite.all_cases[trial.case].repeats - 1 - done[trial.case]
        for trial in trials
        if suite.starts_once(trial.case) and trial.is_judged
    }
    return {name: number for name, number in left.items() if number > 0}


def fair_sample(
    suite: SuiteInfo, trials: Sequence[TrialResult], repeats: Sequence[TrialResult]
) -> list[TrialResult]:
    """The trials for gates and for tests of the whole suite: as many of each case."""
    gated = [trial for trial in trials if trial.xfail is None]
    if unrepeated(suite, gated, repeats):
        return [trial for trial in gated if trial.repeat == 1]
    return [*gated, *repeats]


def lacking_repeats(
    suite: SuiteInfo, trials: Sequence[TrialResult], repeats: Sequence[TrialResult]
) -> list[str]:
    """The cases whose repeats were needed, and were not all judged."""
    left_out = unrepeated(suite, trials, judged(repeats))
    if not left_out:
        return []
    return [name for name in needed_repeats(suite, trials, is_whole=True) if name in left_out]


def savings_of(
    suite: SuiteInfo, trials: Sequence[TrialResult], repeats: Sequence[TrialResult]
) -> Savings | None:
    if not suite.adaptive:
        return None
    unneeded = unrepeated(suite, trials, repeats)
    for name in lacking_repeats(suite, trials, repeats):
        unneeded.pop(name, None)
    calls = sum(trial.calls.total * unneeded.get(trial.case, 0) for trial in trials)
    return Savings(needed=len(repeats), trials=sum(unneeded.values()), calls=calls)
