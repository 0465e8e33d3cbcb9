"""A follow-up is one function: its trials count in no score, and its result reaches the verdict."""

from dataclasses import replace

import pytest
from harness import desk

from pytest_stageflow.results.faults import FaultFinding, FaultSweep, RunSketch


@pytest.fixture
def follow_with(project, monkeypatch):
    desk(project, count=1)

    def follow_with(follow_up):
        monkeypatch.setattr("pytest_stageflow.plugin.running.executor.check_graders", follow_up)
        return project.run()

    return follow_with


def replay_from(entries_of):
    async def replay(context):
        trial = replace(context.trial, purpose="suspect", replays_from=entries_of(context))
        await context.run([trial])

    return replay


def test_a_trial_replays_from_the_entries_that_it_is_given(follow_with):
    run = follow_with(replay_from(lambda context: context.replies))
    assert run.results["extra_trials"][0]["outcome"] == "passed"


def test_neither_the_cache_nor_the_model_answers_what_the_entries_lack(follow_with):
    run = follow_with(replay_from(lambda _: {}))
    assert run.results["extra_trials"][0]["outcome"] == "error"
    assert run.suite["pass_rate"] == 1


def test_a_failure_fails_the_run_and_leaves_the_score(follow_with):
    sketch = RunSketch(calls=[], answer="")
    place = {"where": "app.py:7", "fault": "500", "case": "c0", "repeat": 1, "call": 1}
    finding = FaultFinding(
        kind="wrote_twice", seen="", faults=[], cases=[], clean=sketch, broken=sketch, **place
    )

    async def fail(context):
        context.result.faults = FaultSweep(tried=1, findings=[finding])

    run = follow_with(fail)
    assert run.status == 1
    assert "wrote_twice at app.py:7" in run.text
    assert run.suite["pass_rate"] == 1


def test_a_gap_keeps_the_run_from_being_green(follow_with):
    async def give_up(context):
        context.result.add_gap("no fault could be tried")

    run = follow_with(give_up)
    assert run.status == 1
    assert "no fault could be tried" in run.text


def test_only_the_last_trial_gets_the_suites_results_however_often_it_asks(follow_with):
    seen = []

    async def count(context):
        await context.suite_results()
        seen.append([result.repeat for result in await context.suite_results()])

    repeats = [trial["repeat"] for trial in follow_with(count).trials]
    assert list(filter(None, seen)) == [repeats]
