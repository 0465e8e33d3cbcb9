"""Was and now: two answers are said to be the same only if all of them is."""

import pytest

from pytest_stageflow.core.output import Output, ToolCall
from pytest_stageflow.reports.html.changes import changes_view
from pytest_stageflow.results.drift.answers import WasAndNow, best_answer
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.records import SuiteInfo, TrialResult
from pytest_stageflow.results.summaries import summarise

SAME = "The reply and the tool calls are as they were."


def trial(note):
    output = Output(tool_calls=[ToolCall(name="send", args={"note": note})]).data()
    return TrialResult(suite="s", path="s", case="c", repeat=1, outcome="passed", output=output)


def notes_on(old, new):
    suite = summarise(SuiteInfo(id="s", path="s"), [], [], gated=False)
    both = WasAndNow(case="c", was=best_answer([trial(old)]), now=best_answer([trial(new)]))
    suite.drift = Drift(verdict="regressed", was_and_now=[both])
    return changes_view(suite)["answers"][0]["notes"]


@pytest.mark.parametrize("length", [300, 30_000])
def test_calls_that_differ_late_are_not_as_they_were(length):
    assert SAME not in notes_on("x" * length + "a", "x" * length + "b")


def test_long_calls_that_are_equal_are():
    assert notes_on("x" * 30_000, "x" * 30_000) == [SAME]
