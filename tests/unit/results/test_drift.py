"""Drift, worked out from a baseline and trials."""

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.results.drift.baselines import baseline_of
from pytest_stageflow.results.drift.changes import large_changes
from pytest_stageflow.results.drift.comparison import drift_of
from pytest_stageflow.results.records import Baseline, CaseRecord, SuiteInfo, TrialResult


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
