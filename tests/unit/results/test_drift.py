"""Drift, worked out from a baseline and trials."""

from pytest_stageflow.core.app_use import AppUse
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.results.drift.baselines import baseline_of
from pytest_stageflow.results.drift.changes import large_changes
from pytest_stageflow.results.drift.comparison import drift_of
from pytest_stageflow.results.records import (
    Baseline,
    CaseInfo,
    CaseRecord,
    Setup,
    SuiteInfo,
    TrialResult,
)
from pytest_stageflow.results.summaries import summarise


def test_a_grader_that_stops_deciding_is_not_no_drift():
    def trial(outcome):
        grades = [Grade(id="kind", outcome="passed"), Grade(id="grounded", outcome=outcome)]
        return TrialResult(suite="s", path="s", case="a", repeat=1, outcome="passed", grades=grades)

    suite = SuiteInfo(id="s", path="s")
    drift = drift_of(suite, baseline_of(suite, [trial("passed")]), [trial("skipped")], [])
    assert (drift.verdict, drift.silent_graders) == ("inconclusive", ["grounded"])


def test_latency_is_warned_of_only_if_most_cases_show_it():
    def warnings(*runs):
        records = [[CaseRecord(passed=1, repeats=1, latency_ms=ms) for ms in run] for run in runs]
        before, now = (Baseline(cases=dict(zip("abcd", run, strict=True))) for run in records)
        return list(large_changes(before, now, "abcd").values())

    usual, one_stall = [800] * 4, [700, 900, 800, 9000]
    assert warnings(usual, one_stall) == warnings(one_stall, usual) == []
    assert warnings([20] * 4, [400] * 4) == []
    assert warnings(usual, [800, 2400, 2400, 2400]) == [
        "latency a trial rose from 800 ms to 2000 ms"
    ]
    assert warnings([2000] * 4, usual) == ["latency a trial fell from 2000 ms to 800 ms"]


def test_a_case_may_have_repeats_though_its_first_trial_is_not_counted():
    def trial(case, repeat, chat_calls, **more):
        more |= {"outcome": "passed", "app": AppUse(chat_calls=chat_calls)}
        return TrialResult(suite="s", path="s", case=case, repeat=repeat, **more)

    suite = SuiteInfo(
        id="s",
        path="s",
        adaptive=True,
        setup=Setup(model="replacement"),
        all_cases=dict.fromkeys("ab", CaseInfo(repeats=2, fingerprint="")),
        baseline=Baseline(cases=dict.fromkeys("ab", CaseRecord(passed=2, repeats=2))),
    )
    repeats = [trial(case, 2, 1, purpose="repeat") for case in "ab"]
    summary = summarise(suite, [trial("a", 1, 1), trial("b", 1, 0)], repeats, gated=True)
    assert (summary.passed, summary.flaky_cases, summary.drift.verdict) == (1, [], "no_drift")
