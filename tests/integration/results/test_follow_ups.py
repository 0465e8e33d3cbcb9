"""A follow-up is one function: its trials count in no score, and its result reaches the verdict."""

from dataclasses import replace

import pytest
from harness import desk

from pytest_stageflow.results.followups import FollowUpResult


class Sweep(FollowUpResult):
    name: str = "sweep"
    outcomes: list[str]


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
        return Sweep(outcomes=[result.outcome for result in await context.run([trial])])

    return replay


def test_a_trial_replays_from_the_entries_that_it_is_given(follow_with):
    run = follow_with(replay_from(lambda context: context.replies))
    (sweep, *_) = Sweep.among(FollowUpResult(**each) for each in run.suite["follow_ups"])
    assert sweep.outcomes == ["passed"]


def test_neither_the_cache_nor_the_model_answers_what_the_entries_lack(follow_with):
    run = follow_with(replay_from(lambda _: {}))
    assert run.suite["follow_ups"][0]["outcomes"] == ["error"]
    assert run.suite["pass_rate"] == 1


def test_a_failure_fails_the_run_and_leaves_the_score(follow_with):
    async def fail(_):
        return Sweep(outcomes=[], failures=["it refunded twice"])

    run = follow_with(fail)
    assert run.status == 1
    assert "it refunded twice" in run.text
    assert run.suite["pass_rate"] == 1


def test_a_gap_keeps_the_run_from_being_green(follow_with):
    async def give_up(_):
        return Sweep(outcomes=[], gaps=["no fault could be tried"])

    run = follow_with(give_up)
    assert run.status == 1
    assert "no fault could be tried" in run.text
