"""The product's own decision code, on seeded simulations and against SciPy."""

import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_stageflow.results.calibration import Calibration, corrected
from pytest_stageflow.results.decisions import Evidence, decide, repeats_wanted
from pytest_stageflow.results.significance import Pair, change_interval, p_by_cases, p_by_trials
from pytest_stageflow.results.statistics import interval

RUNS = 1000
tallies = st.integers(1, 6).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))
pairs = st.builds(Pair, tallies, tallies)


def draw(rng, chance, repeats):
    return sum(rng.random() < chance for _ in range(repeats)), repeats


def simulate(change, *, cases=40, repeats=(3, 3), lowest=0.5, runs=RUNS, extras=True):
    """How often the verdict is "regressed", and the mean share of extra calls."""
    rng, verdicts, extra = random.Random(1), [], []
    for _ in range(runs):
        before = [1.0] * (cases // 2) + [rng.uniform(lowest, 1) for _ in range(cases - cases // 2)]
        evidence = {}
        for number, (old, new) in enumerate(zip(before, change(before), strict=True)):
            case = Evidence(draw(rng, old, repeats[0]), draw(rng, new, repeats[1]))
            while extras and (wanted := repeats_wanted(case, cases)):
                passes = draw(rng, new, wanted)[0]
                case = case._replace(extra=(case.extra[0] + passes, case.extra[1] + wanted))
            evidence[str(number)] = case
        verdicts.append(decide(evidence, cases).verdict)
        extra.append(sum(case.extra[1] for case in evidence.values()) / (cases * repeats[1]))
    red, amber = (verdicts.count(word) / runs for word in ("regressed", "inconclusive"))
    print(f"regressed {red:.1%}, inconclusive {amber:.1%}, extra calls {fmean(extra):.1%}")
    return red, fmean(extra)


def test_an_unchanged_suite_seldom_alarms_and_costs_little_more():
    alarms, extra = simulate(list)
    assert alarms <= 0.05
    assert extra <= 0.25


@pytest.mark.parametrize(
    "shape",
    [{"cases": 5}, {"cases": 400, "runs": 200}, {"repeats": (3, 10)}, {"lowest": 0}],
    ids=str,
)
def test_other_unchanged_suites_seldom_alarm(shape):
    assert simulate(list, **shape)[0] <= 0.05


def test_it_is_the_extra_repeats_that_keep_false_alarms_down():
    assert simulate(list, extras=False)[0] > 0.05


def test_one_case_going_from_always_to_never_is_caught():
    assert simulate(lambda chances: [0, *chances[1:]])[0] >= 0.95


def test_every_case_dropping_by_a_fifth_is_caught():
    assert simulate(lambda chances: [chance - 0.2 for chance in chances])[0] >= 0.90


@pytest.mark.parametrize("cases", [5, 10, 40])
def test_the_interval_covers_the_true_rate(cases):
    rng = random.Random(1)
    kinds = [
        (0.875, lambda: rng.choice([1, rng.uniform(0.5, 1)])),
        (0.5, rng.random),
        (0.7, lambda: rng.betavariate(0.7, 0.3)),
        (0.95, lambda: 0.95),
    ]
    for truth, chance in kinds:
        rates = (fmean(draw(rng, chance(), 3)[0] / 3 for _ in range(cases)) for _ in range(RUNS))
        covered = fmean(low <= truth <= high for low, high in (interval(r, cases) for r in rates))
        print(f"{cases} cases, true rate {truth}: covered {covered:.1%}")
        assert covered >= 0.93


@pytest.mark.parametrize("cases", [5, 6, 7, 8, 10, 15, 20, 40, 100])
def test_it_covers_it_too_where_each_case_always_or_never_passes(cases):
    """The hardest kind of suite, worked out exactly at each true rate."""
    intervals = [interval(passes / cases, cases) for passes in range(cases + 1)]
    for truth in (number / 100 for number in range(1, 100)):
        chances = stats.binom.pmf(range(cases + 1), cases, truth)
        pairs = zip(chances, intervals, strict=True)
        assert sum(chance for chance, (low, high) in pairs if low <= truth <= high) >= 0.93


@given(pairs)
def test_one_case_is_fishers_exact_test(pair):
    table = [[passes, repeats - passes] for passes, repeats in pair]
    assert p_by_trials([pair]) == pytest.approx(stats.fisher_exact(table, "greater").pvalue)


@given(st.lists(pairs, min_size=2, max_size=8))
def test_the_test_by_cases_is_the_paired_permutation_test(cases):
    changes = [round(pair.change * 60) for pair in cases]
    exact = stats.permutation_test(
        [changes], lambda x, axis: x.sum(axis), permutation_type="samples", alternative="less"
    )
    assert p_by_cases(cases) == pytest.approx(exact.pvalue)


def test_large_suites_agree_with_the_exact_answer():
    cases = [Pair((1, 1), (0, 1))] * 1550 + [Pair((0, 1), (1, 1))] * 1450
    exact = stats.binom.cdf(1450, 3000, 0.5)
    assert (p_by_cases(cases), p_by_trials(cases)) == pytest.approx((exact, exact), rel=0.01)


def test_the_interval_of_a_difference_is_that_of_agresti_and_min():
    cases = [Pair((1, 1), (0, 1))] * 40 + [Pair((0, 1), (1, 1))] * 20 + [Pair((1, 1), (1, 1))] * 100
    assert change_interval(cases) == pytest.approx((-0.21602, -0.03090), abs=1e-5)


def test_the_corrected_rate_is_that_of_lee_et_al():
    counts = {"true_positives": 180, "false_negatives": 20}
    judge = Calibration(fingerprint="", judge="", true_negatives=140, false_positives=60, **counts)
    found = corrected(0.4, 1000, judge)
    assert (found.pass_rate, *found.interval) == pytest.approx((0.167, 0.056, 0.263), abs=5e-4)
    assert judge.kappa == pytest.approx(0.6)
