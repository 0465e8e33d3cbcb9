"""A captured app's trial says something of a model only if that model answered in it."""

import pytest
from apps import app, echo, point_apps_at
from harness import cases, fails
from loopback import Fail

OTHER = "--eval-model=openai/gpt-4o"
BAN = {"type": "tool_calls", "must_not_call": ["refund"]}
FALLS_BACK = """
    def answer(input):
        try:
            return ask(input)
        except Exception:
            return "Sorry, no answer to " + input
"""
# The first case reaches the model, and the others are answered in the app.
ASKS_FOR_ONE = """
    def answer(input):
        return ask(input) if input.endswith(" 0") else input
"""


@pytest.fixture(autouse=True)
def _provider(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = echo


def causes(run):
    return [cause["id"] for cause in run.results["verdict"]["causes"]]


def test_only_the_trial_whose_calls_failed_is_an_error(project, server):
    server.answer = lambda call: Fail(404) if call.last.endswith("1") else echo(call)
    run = app(project, FALLS_BACK, count=3).run()
    assert [trial["outcome"] for trial in run.trials] == ["passed", "error", "passed"]
    assert "every call of gpt-4o-mini failed" in run.trials[1]["reason"]


def test_an_apps_own_second_model_may_answer_for_its_first(project, server):
    server.answer = lambda call: Fail(404) if call.body["model"] == "gpt-4o-mini" else echo(call)
    code = FALLS_BACK.replace('"Sorry, no answer to " + input', 'ask(input, model="spare")')
    assert app(project, code).run().status == 0


def test_the_apps_second_model_does_not_answer_for_the_one_under_test(project, server):
    server.answer = lambda call: Fail(404) if call.body["model"] == "gpt-4o" else echo(call)
    code = FALLS_BACK.replace('"Sorry, no answer to " + input', 'ask(input, model="spare")')
    run = app(project, code, capture={"models": ["gpt-4o-mini"]}).run(OTHER)
    assert run.trial["outcome"] == "error"


def test_a_case_that_needs_no_model_passes_and_is_counted(project):
    run = app(project, ASKS_FOR_ONE, count=3).run("--eval-strict")
    assert run.status == 0
    assert run.suite["trials_without_calls"] == 2
    assert "2 of 3 trials made no model call" in run.words


def test_a_replaced_model_gets_no_pass_that_it_had_no_part_in(project):
    run = app(project, ASKS_FOR_ONE, count=3).run(OTHER)
    assert run.suite["passed"] == 1
    assert run.results["verdict"]["id"] == "not_all_checked"


def test_an_adaptive_run_repeats_by_the_trials_that_the_verdict_counts(project, server):
    code = ASKS_FOR_ONE.replace('input.endswith(" 0")', "int(input.split()[1]) < 4")
    app(project, code, count=80, defaults={"repeats": 2}).run("--eval-save-baseline")
    fails(server, 0, times=1)
    assert project.run(OTHER, "--eval-adaptive").suite["drift"]["lacking_repeats"] == []


def test_a_model_is_not_recommended_for_what_the_app_answered(project):
    run = app(project, ASKS_FOR_ONE, count=40).run("--eval-compare=openai/gpt-4.1-nano")
    assert run.results["suites"][0]["choice"]["cheapest"] is None


def test_a_cached_answer_is_no_repeat(project):
    code = "import functools\n@functools.cache\ndef answer(input):\n    return ask(input)"
    app(project, code, defaults={"repeats": 3, "concurrency": 1})
    run = project.run("--eval-save-baseline")
    assert "repeats_without_calls" in causes(run)
    assert "fix: turn off the app's own cache" in run.words
    assert not (project.path / "demo.baseline.json").exists()


def test_a_run_with_a_gap_is_not_accepted(project):
    app(project, "def answer(input):\n    return input").run()
    printed = project.command("accept", "demo.eval.yaml")
    assert printed.status == 2
    assert "no model answered" in printed.words


def test_a_selection_that_needs_no_model_is_amber(project):
    run = app(project, ASKS_FOR_ONE, count=2).run("-k", "c1")
    assert causes(run) == ["no_model_calls"]
    assert run.status == 0


def test_a_ban_passes_where_the_models_calls_were_seen(project):
    assert app(project, graders=[BAN]).run("--eval-strict").status == 0


def test_a_ban_is_not_proven_by_cases_that_reached_no_model(project):
    dataset = cases(2)
    dataset[1]["graders"] = [BAN]
    run = app(project, ASKS_FOR_ONE, dataset=dataset).run()
    assert causes(run) == ["no_tool_calls"]
    assert run.status == 1


@pytest.mark.parametrize(
    ("flags", "expected"), [([], []), (["--eval-max-cost=1"], ["cap_not_kept"])]
)
def test_an_unpriced_call_is_a_gap_only_under_the_users_own_cap(project, flags, expected):
    code = "def answer(input):\n    return ask(input, model='our-own')"
    assert causes(app(project, code).run(*flags)) == expected


def test_other_tests_do_not_make_up_for_replies_that_are_missing(project):
    app(project).write("test_unit.py", "def test_unit():\n    pass")
    assert project.run("--eval-cache=only", "--eval-on-miss=skip").status == 5
