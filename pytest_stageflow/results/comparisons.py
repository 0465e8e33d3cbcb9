"""Two variants, or two runs, paired by case."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from pytest_stageflow.results.decisions import ALPHA
from pytest_stageflow.results.records import TrialResult, by_case
from pytest_stageflow.results.significance import Pair, change_interval, mean_change, p_of_drop
from pytest_stageflow.results.statistics import Tally, tally


class Comparison(BaseModel):
    against: str
    verdict: Literal["better", "worse", "unclear"]
    compared: int  # cases
    delta: float
    interval: tuple[float, float]
    worse_cases: list[str]  # the largest change first
    better_cases: list[str]


def _tallies(trials: Sequence[TrialResult]) -> dict[str, Tally]:
    every = {name: tally(t.checked_outcome for t in own) for name, own in by_case(trials).items()}
    return {name: counts for name, counts in every.items() if counts[1]}


def compare(
    name: str, first: Sequence[TrialResult], other: Sequence[TrialResult]
) -> Comparison | None:
    """`other` against `first`, which is called `name`. None if no case was judged in both."""
    before, now = _tallies(first), _tallies(other)
    cases = {case: Pair(before[case], counts) for case, counts in now.items() if case in before}
    if not (pairs := list(cases.values())):
        return None
    is_better = p_of_drop([pair.swapped() for pair in pairs]) <= ALPHA
    ordered = sorted(cases, key=lambda case: -abs(cases[case].change))
    return Comparison(
        against=name,
        verdict="better" if is_better else "worse" if p_of_drop(pairs) <= ALPHA else "unclear",
        compared=len(pairs),
        delta=mean_change(pairs),
        interval=change_interval(pairs),
        worse_cases=[case for case in ordered if cases[case].change < 0],
        better_cases=[case for case in ordered if cases[case].change > 0],
    )
