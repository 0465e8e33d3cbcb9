"""The cheapest variant that is shown to be about as good as the first."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal

from pydantic import BaseModel

from pytest_stageflow.results.records import TrialResult, by_case

DEFAULT_MARGIN = 0.1
_ERROR_RATE = 0.05  # of naming any variant that is worse by more than the margin

Standing = Literal["first", "within_margin", "beyond_margin", "cannot_tell"]


class Candidate(BaseModel):
    """One variant: a point in a plot of quality against cost."""

    variant: str
    model: str | None
    cost_usd: float | None
    pass_rate: float | None
    interval: tuple[float, float] | None
    standing: Standing = "cannot_tell"
    compared: int = 0  # cases that it and the first both ran
    bounds: tuple[float, float] | None = None  # of its pass rate less the first's


class Choice(BaseModel):
    margin: float
    cheapest: str | None  # None if the data cannot tell
    candidates: list[Candidate]  # in the suite's order of variants


def lowest_change(changes: Sequence[float], z: float) -> float:
    """The lower end of Tango's score interval for a paired difference in pass rates.

    A Wald interval will not do here. When no case differs, it would clear a margin of 10 points
    with 18 cases, which a model that is 10 points worse gets through 15% of the time.
    """
    cases, total = len(changes), math.fsum(changes)
    # With repeats a case changes by a fraction. These counts keep the mean, and spread no less.
    differing = max(math.fsum(change**2 for change in changes), abs(total))
    losses = (differing - total) / 2

    def is_ruled_out(change: float) -> bool:
        linear = (2 * cases - total) * change - differing
        constant = -losses * change * (1 - change)
        root = math.sqrt(max(0.0, linear**2 - 8 * cases * constant))
        loss_rate = (root - linear) / (4 * cases)  # the likeliest, given this change
        variance = cases * (2 * loss_rate + change * (1 - change))
        return total - cases * change > z * math.sqrt(max(0.0, variance))

    low, high = -1.0, total / cases
    while high - low > 1e-9:
        middle = (low + high) / 2
        if is_ruled_out(middle):
            low = middle
        else:
            high = middle
    return low


def _rates(trials: Sequence[TrialResult], *, errors_pass: bool) -> dict[str, float]:
    passing = ("passed", "error") if errors_pass else ("passed",)
    ran = by_case(trial for trial in trials if trial.outcome != "skipped")
    return {
        case: fmean(trial.checked_outcome in passing for trial in own) for case, own in ran.items()
    }


def _changes(first: Sequence[TrialResult], other: Sequence[TrialResult]) -> list[float]:
    """By case, and at their worst for `other`: its errors fail, and those of `first` pass."""
    before, now = _rates(first, errors_pass=True), _rates(other, errors_pass=False)
    return [rate - before[case] for case, rate in now.items() if case in before]


def _cheapest(candidates: Sequence[Candidate]) -> str | None:
    first, *others = candidates
    prices = {each.variant: each.cost_usd for each in candidates if each.cost_usd is not None}
    first_price = prices.get(first.variant, math.inf)
    cheaper = [each for each in others if prices.get(each.variant, math.inf) < first_price]
    shown = [each.variant for each in cheaper if each.standing == "within_margin"]
    if shown:
        return min(shown, key=prices.__getitem__)
    if first.cost_usd is None or not first.pass_rate:
        return None
    # The first is the answer only if nothing that may cost less is still in the running.
    rivals = cheaper + [each for each in others if each.cost_usd is None]
    return first.variant if all(each.standing == "beyond_margin" for each in rivals) else None


def choose(entries: Sequence[tuple[Candidate, Sequence[TrialResult]]], margin: float) -> Choice:
    """Hold each later variant to the first, by a paired test of non-inferiority on cases."""
    (first, first_trials), *others = entries
    first.standing = "first"
    # Each variant is one more chance of a lucky pass, so they share the error rate (Bonferroni).
    z = NormalDist().inv_cdf(1 - _ERROR_RATE / max(2, len(others)))
    for other, trials in others:
        if not (changes := _changes(first_trials, trials)):
            continue
        low, high = lowest_change(changes, z), -lowest_change(_changes(trials, first_trials), z)
        other.compared, other.bounds = len(changes), (low, high)
        if high < -margin:
            other.standing = "beyond_margin"
        elif low >= -margin and other.pass_rate:  # to match a first that never passes shows nothing
            other.standing = "within_margin"
    candidates = [candidate for candidate, _ in entries]
    return Choice(margin=margin, cheapest=_cheapest(candidates), candidates=candidates)
