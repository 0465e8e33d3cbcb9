"""The product's own decision code, on seeded simulations and against SciPy."""

import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_stageflow.results.calibration import Calibration, corrected
from pytest_stageflow.results.drift.adaptive import cases_to_repeat
from pytest_stageflow.results.drift.decisions import Evidence, decide, repeats_wanted
from pytest_stageflow.results.drift.significance import (
    Pair,
    change_interval,
    p_by_cases,
    p_by_trials,
    p_of_drop,
)

RUNS = 1000
tallies = st.integers(1, 6).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))
pairs = st.builds(Pair, tallies, tallies)


def chances_of(rng, cases, lowest):
    """Half of the cases always pass."""
    return [1.0] * (cases // 2) + [rng.uniform(lowest, 1) for _ in range(cases - cases // 2)]


def run_case(rng, chances, repeats):
    """The trials' tally, then each grader's. A trial may miss one of several graders."""
    grades = [[rng.random() < chance for chance in chances] for _ in range(repeats)]
    passes = sum(sum(trial) >= 0.8 * len(trial) for trial in grades)
    return [(passes, repeats), *((sum(column), repeats) for column in zip(*grades, strict=True))]


def evidence_of(before, now, extra):
    whole, *graders = map(Evidence, before, now, extra)
    return whole._replace(graders={str(number): each for number, each in enumerate(graders)})


def added(tallies, more):
    return [(a[0] + b[0], a[1] + b[1]) for a, b in zip(tallies, more, strict=True)]


def with_extras(rng, before, now, chances, cases):
    extra = [(0, 0)] * len(now)
    while wanted := repeats_wanted(evidence_of(before, now, extra), cases):
        extra = added(extra, run_case(rng, chances, wanted))
    return evidence_of(before, now, extra)


def simulate_run(rng, old, new, repeats, *, extras, adaptive):
    """One baseline and one run: the verdict, and the calls that the run made."""
    cases, none = len(old), [(0, 0)] * (len(old[0]) + 1)
    before = {name: run_case(rng, old[name], repeats[0]) for name in old}
    now = {name: run_case(rng, new[name], 1 if adaptive else repeats[1]) for name in old}
    sample = {name: evidence_of(before[name], now[name], none) for name in old}
    repeated = cases_to_repeat(sample, is_whole=True) if adaptive else []
    for name in repeated:
        now[name] = added(now[name], run_case(rng, new[name], repeats[1] - 1))
    evidence = {name: evidence_of(before[name], now[name], none) for name in old}
    if len(repeated) == cases:
        sample = evidence
    if extras:
        evidence = {n: with_extras(rng, before[n], now[n], new[n], cases) for n in old}
    decision = decide(evidence, cases, sample)
    calls = sum(case.now[1] for case in evidence.values())
    if not decision.has_overall_drop:
        calls += sum(case.extra[1] for case in evidence.values())
    return decision.verdict, calls


def simulate(
    change,
    *,
    cases=40,
    graders=1,
    repeats=(3, 3),
    lowest=0.5,
    runs=RUNS,
    extras=True,
    adaptive=False,
):
    """How often the verdict is "regressed", and the mean calls as a share of the planned trials.

    `change` gives the first grader's new chances. The other graders keep theirs.
    """
    rng, ends = random.Random(1), []
    for _ in range(runs):
        before = [chances_of(rng, cases, lowest) for _ in range(graders)]
        now = [change(before[0]), *before[1:]]
        old, new = (dict(enumerate(zip(*each, strict=True))) for each in (before, now))
        ends.append(simulate_run(rng, old, new, repeats, extras=extras, adaptive=adaptive))
    verdicts, calls = zip(*ends, strict=True)
    shares = {
        word: verdicts.count(word) / runs for word in ("regressed", "inconclusive", "improved")
    }
    print(*(f"{word} {share:.1%}," for word, share in shares.items()), f"calls {fmean(calls):.1f}")
    return shares["regressed"], fmean(calls) / (cases * repeats[1]), shares["improved"]


def one_breaks(chances):
    return [0, *chances[1:]]


def all_drop_by_a_fifth(chances):
    return [chance - 0.2 for chance in chances]


def all_break(chances):
    return [0] * len(chances)


def all_halve(chances):
    return [chance / 2 for chance in chances]


def test_an_unchanged_suite_seldom_alarms_and_costs_little_more():
    alarms, calls, _ = simulate(list)
    assert alarms <= 0.03
    assert calls <= 1.25


def test_an_adaptive_run_of_it_needs_half_the_calls():
    alarms, calls, rises = simulate(list, adaptive=True)
    assert alarms <= 0.03
    assert calls <= 0.5 * 1.07  # a full run's share, with its extra repeats
    assert rises <= 0.025  # repeating only the misses would make the suite look better


@pytest.mark.slow
def test_five_unchanged_graders_seldom_alarm():
    assert simulate(list, graders=5)[0] <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        {"cases": 3},
        {"cases": 5},
        {"cases": 400, "runs": 200},
        {"repeats": (3, 10)},
        {"lowest": 0},
        {"extras": False},
        {"extras": False, "graders": 5},
        {"adaptive": True, "graders": 5, "runs": 200},
        {"adaptive": True, "cases": 10, "runs": 200},
        {"adaptive": True, "extras": False, "runs": 200},
    ],
    ids=str,
)
def test_other_unchanged_suites_seldom_alarm(shape):
    assert simulate(list, **shape)[0] < 0.05


@pytest.mark.parametrize(
    ("change", "shape", "least"),
    [
        (one_breaks, {}, 0.98),
        (all_drop_by_a_fifth, {}, 0.945),
        (one_breaks, {"graders": 5, "runs": 200}, 0.98),
        (all_drop_by_a_fifth, {"graders": 5, "runs": 200}, 0.7),
        (all_break, {"cases": 3}, 0.98),
        (all_break, {"cases": 5, "extras": False}, 0.98),
        (all_halve, {"cases": 5}, 0.5),
        (one_breaks, {"extras": False}, 0.05),
        (one_breaks, {"adaptive": True}, 0.99),
        (all_drop_by_a_fifth, {"adaptive": True}, 0.93),
        (one_breaks, {"adaptive": True, "graders": 5, "runs": 200}, 0.98),
        (all_drop_by_a_fifth, {"adaptive": True, "graders": 5, "runs": 200}, 0.6),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
@pytest.mark.slow
def test_a_real_drop_is_caught(change, shape, least):
    assert simulate(change, **shape)[0] >= least


ALWAYS, NEVER, MOSTLY, SELDOM = (3, 3), (0, 3), (2, 3), (1, 3)


def verdict_of(*cases):
    return decide({str(number): case for number, case in enumerate(cases)}, len(cases)).verdict


@pytest.mark.parametrize("steady", [0, 35])
@pytest.mark.parametrize("falling", [3, 5])
def test_a_collapse_is_proven_on_few_cases(falling, steady):
    cases = [Evidence(MOSTLY, NEVER)] * falling + [Evidence(NEVER, NEVER)] * steady
    assert verdict_of(*cases) == "regressed"


def test_a_few_more_falls_than_rises_are_no_drop_of_the_suite():
    assert p_of_drop([Pair(ALWAYS, NEVER)] * 7 + [Pair(NEVER, ALWAYS)] * 4) > 0.025


@pytest.mark.parametrize("steady", [8, 400])
def test_a_break_with_no_extra_repeats_is_judged_by_the_noise_around_it(steady):
    broken, flaky = Evidence(ALWAYS, NEVER), Evidence(SELDOM, MOSTLY)
    rest = [Evidence(ALWAYS, ALWAYS)] * steady
    assert verdict_of(broken, *rest) == "regressed"
    assert verdict_of(broken, flaky, *rest) == "inconclusive"
    assert verdict_of(broken, broken, flaky, flaky, *rest) == "inconclusive"
    assert verdict_of(broken, broken, broken, *[flaky] * 4, *rest) == "regressed"


def test_a_grader_that_skips_the_extra_repeats_does_not_ask_for_ever():
    case = Evidence(ALWAYS, ALWAYS, graders={"cites": Evidence(ALWAYS, NEVER)})
    assert repeats_wanted(case, 8) > 0
    assert repeats_wanted(case._replace(extra=(27, 27)), 8) == 0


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
