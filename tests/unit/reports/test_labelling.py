"""The order in which a judge's grades are offered for labels."""

from collections import Counter
from dataclasses import replace

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.core.output import Output
from pytest_stageflow.reports.html.labelling import queue_views
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import SuiteInfo, TrialResult
from pytest_stageflow.results.summaries import summarise_all


def judged(case, outcome="passed", repeat=1, reply="Hello", details=None):
    grade = Grade(id="kind", type="rubric", outcome=outcome, details=details)
    output = Output(final_reply=reply).data()
    where = {"suite": "s", "path": "s.eval.yaml", "case": case, "repeat": repeat}
    return TrialResult(**where, outcome=outcome, output=output, grades=[grade])


def queue(trials, run_id="1"):
    suites = summarise_all([SuiteInfo(id="s", path="s.eval.yaml")], trials, [], gated=False)
    results = Results(run_id=run_id, started="", complete=True, suites=suites, trials=trials)
    (view,) = queue_views(results, {trial.key: n for n, trial in enumerate(trials)})
    return view


TRIALS = [
    judged("flaky"),
    judged("flaky", "failed", repeat=2, reply="No"),
    judged("split", details={"votes_disagree": True}),
    judged("plain"),
]


def test_split_votes_come_first_and_then_repeats_that_disagree():
    view = queue([*TRIALS, judged("plain", repeat=2), judged("erred", "error")])
    assert [view["shuffled"][n][3] for n in view["first"]] == ["votes", "repeats", "repeats"]
    assert sorted(sorted(numbers) for _, _, numbers, _ in view["shuffled"]) == [
        [0],
        [1],
        [2],
        [3, 4],
    ]


def test_a_disputed_grade_is_as_likely_as_any_to_be_drawn():
    suites = ([replace(each, case=f"{each.case}{n}") for each in TRIALS] for n in range(400))
    drawn = Counter(queue(trials)["shuffled"][0][2][0] for trials in suites)
    assert all(70 < drawn[number] < 130 for number in range(4))
