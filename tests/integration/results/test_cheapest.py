"""`--eval-compare`, and pass rates by tag."""

import pytest
from apps import app, point_apps_at
from harness import cases

BIG, SMALL, TINY = "openai/gpt-4o", "openai/gpt-4o-mini", "openai/gpt-4.1-nano"
TARGET = {"kind": "prompt", "model": BIG, "prompt": "{{ input }}"}
FLAGS = (f"--eval-compare={SMALL}", f"--eval-compare={TINY}", "--eval-margin=50")


@pytest.fixture
def three_models(project, server):
    project.suite(target=TARGET, dataset=cases(6), defaults={"gate_variants": True})
    server.answer = lambda call: "no idea" if "nano" in call.body["model"] else call.last


def test_the_cheapest_is_named_and_replays_keep_their_price(project, server, three_models):
    run = project.run(*FLAGS, "--eval-markdown=out.md")
    choice = run.results["suites"][0]["choice"]
    assert (run.status, choice["cheapest"], choice["margin"]) == (0, SMALL, 0.5)
    assert [(each["variant"], each["standing"]) for each in choice["candidates"]] == [
        (BIG, "first"),
        (SMALL, "within_margin"),
        (TINY, "cannot_tell"),
    ]
    for report in (run.text, (project.path / "out.md").read_text()):
        assert f"cheapest within 50 points: {SMALL}" in report
    server.calls.clear()
    assert project.run(*FLAGS).results["suites"][0]["choice"] == choice
    assert not server.calls
    assert "the data cannot tell" in project.run(*FLAGS[:2]).words


def test_shards_leave_the_choice_to_the_merge(project, three_models):
    for name, selection in (("a.json", "c0 or c1"), ("b.json", "not (c0 or c1)")):
        shard = project.run(*FLAGS, "--eval-defer-gates", "-k", selection)
        assert shard.results["suites"][0]["choice"] is None
        (project.path / "results.json").rename(project.path / name)
    merged = project.command("merge", "a.json", "b.json")
    assert merged.status == 0
    assert f"cheapest within 50 points: {SMALL}" in merged.words


def test_a_model_is_tried_on_the_first_of_the_suites_variants(project, server):
    variants = {"now": {"system": "Be brief.", "model": BIG}, "long": {"system": "Go on."}}
    project.suite(target=TARGET, variants=variants)
    run = project.run(FLAGS[0], FLAGS[0], f"--eval-compare={BIG}")
    assert [suite["variant"] for suite in run.results["suites"]] == ["now", "long", SMALL]
    (call,) = [call for call in server.calls if call.body["model"] == "gpt-4o-mini"]
    assert call.body["messages"][0]["content"] == "Be brief."
    assert "on which the suite runs already" in run.words


def test_a_captured_app_is_compared_and_a_rerun_keeps_the_flags(project, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    run = app(project, count=6).run(FLAGS[1], FLAGS[2])
    assert [suite["variant"] for suite in run.results["suites"]] == ["current", TINY]
    assert {call.body["model"] for call in server.calls} == {"gpt-4o-mini", "gpt-4.1-nano"}
    assert run.results["suites"][0]["choice"]["cheapest"] == TINY
    assert run.results["flags"] == [FLAGS[1], "--eval-margin=50"]


def test_a_target_that_is_out_of_reach_is_a_gap(project):
    project.suite(target={"kind": "recorded"}, dataset=cases(2, output="question"))
    run = project.run(FLAGS[0])
    assert (run.suite["variant"], run.results["verdict"]["id"]) == (None, "could_not_check")
    assert "--eval-compare does not reach this recorded target" in run.words


@pytest.mark.parametrize("flag", ["--eval-margin=-1", "--eval-margin=nan", "--eval-compare=a,b"])
def test_a_bad_value_is_refused(project, flag):
    assert project.run(flag).status == pytest.ExitCode.USAGE_ERROR


def test_rates_by_tag(project):
    dataset = [
        {"id": "a", "output": "question", "tags": ["en", "all", "all"]},
        {"id": "b", "output": "Frage", "tags": ["de", "all"]},
        {"id": "c", "output": "question", "tags": ["fr"], "skip": "later"},
    ]
    project.suite(target={"kind": "recorded"}, dataset=dataset)
    run = project.run("--eval-markdown=out.md")
    rates = [(tag["id"], tag["cases"], tag["pass_rate"]) for tag in run.suite["tags"]]
    assert rates == [("de", 1, 0), ("all", 2, 0.5), ("en", 1, 1), ("fr", 0, None)]
    assert run.suite["tags"][1]["interval"] == run.suite["interval"]
    assert "de 0/1 passed 0% (95% interval 0-95%)" in run.words
    assert "| `de` | 1 | 0/1 | 0% (0-95%) |" in (project.path / "out.md").read_text()
