"""The cheapest variant that is shown to be within a margin of the first."""

import random

import pytest

from pytest_stageflow.reports.wording.choices import choice_notes
from pytest_stageflow.results.choosing import Candidate, choose, lowest_change
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.statistics import Z


def entry(name, cost, passes=60, *, cases=60, repeats=1, miss="failed"):
    trials = [
        TrialResult(
            suite="s", path="s", case=f"c{n}", repeat=r, outcome="passed" if n < passes else miss
        )
        for n in range(cases)
        for r in range(repeats)
    ]
    rate = min(1, passes / cases)
    return Candidate(variant=name, model=name, cost_usd=cost, pass_rate=rate, interval=None), trials


@pytest.mark.parametrize(
    ("entries", "cheapest"),
    [
        ([entry("a", 9), entry("b", 5), entry("c", 1)], "c"),
        ([entry("a", 9), entry("b", 5), entry("c", 1, 30)], "b"),
        ([entry("a", 9), entry("b", 5), entry("c", 1, 56)], "b"),
        ([entry("a", 9), entry("b", 1, 56)], None),
        ([entry("a", 9), entry("b", 1, 30)], "a"),
        ([entry("a", 1), entry("b", 9)], "a"),
        ([entry("a", 1), entry("b", 1)], "a"),
        ([entry("a", 9), entry("b", None), entry("c", 5)], "c"),
        ([entry("a", 9), entry("b", None)], None),
        ([entry("a", None), entry("b", 5, 30)], None),
        ([entry("a", None), entry("b", 5)], "b"),
        ([entry("a", 9, 0), entry("b", 1, 0)], None),
        ([entry("a", 9), entry("b", 1, 45, miss="error")], None),
        ([entry("a", 9, 45, miss="error"), entry("b", 1, 45)], None),
        ([entry("a", 9), entry("b", 1, 0, miss="skipped")], None),
        ([entry("a", 9, cases=5, repeats=50), entry("b", 1, cases=5, repeats=50)], None),
        ([entry("a", 9, cases=34), entry("b", 1, cases=34)], None),
        ([entry("a", 9, cases=35), entry("b", 1, cases=35)], "b"),
    ],
)
def test_the_choice(entries, cheapest):
    choice = choose(entries, 0.1)
    assert choice.cheapest == cheapest
    assert ("cannot tell" in choice_notes(choice)[0]) == (cheapest is None)


def test_with_losses_alone_the_bound_is_wilsons():
    assert lowest_change([0] * 50, Z) == pytest.approx(-(Z**2) / (50 + Z**2))
    assert lowest_change([-1] * 10 + [0] * 90, Z) == pytest.approx(-0.1744, abs=1e-4)
    assert lowest_change([-1] * 5, Z) == -1


@pytest.mark.parametrize(("cases", "repeats"), [(20, 1), (40, 1), (100, 1), (40, 3), (100, 3)])
@pytest.mark.parametrize("chances", [[(1, 0.9)], [(0.7, 0.6)], [(0.9, 0.9)] * 8 + [(0.9, 0)]])
def test_a_variant_at_the_margin_is_seldom_shown_to_be_within_it(cases, repeats, chances):
    draw = random.Random(1)

    def change():
        before, now = draw.choice(chances)
        return sum((draw.random() < now) - (draw.random() < before) for _ in range(repeats))

    runs = ([change() / repeats for _ in range(cases)] for _ in range(300))
    assert sum(lowest_change(changes, Z) >= -0.1 for changes in runs) / 300 <= 0.05
