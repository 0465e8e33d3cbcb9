"""What an agent or an app did in one trial, in the HTML report."""

import time

import pytest
from apps import app, point_apps_at

from pytest_stageflow.core.output import Effect
from pytest_stageflow.reports.html.page import html_report
from pytest_stageflow.results.document import Results

pytestmark = pytest.mark.slow


def test_an_agents_run_shows_calls_files_and_code(project, report, run_and_open):
    project.play(builtin=["Write"], target={"workspace": {"files": {"a.py": "x = 0\n"}}})
    call = {"tool": "Write", "args": {"file_path": "a.py", "content": "x = 1\n"}}
    reply = "The question is in `a.py`:\n\n````html\n<b>bold</b>\n```\n````\nDone."
    project.write(
        "script.yaml", [{"when": {"result": ""}, "say": reply}, {"say": "Wait.", "call": call}]
    )
    run_and_open(place="trial?suite=demo&case=c0&repeat=1")
    assert report.texts(".speaker") == ["User", "Assistant", "Tool 1", "Assistant"]
    assert report.text(".call").startswith("Tool 1 Write Ran file_path a.py content x = 1")
    assert report.texts(".steps > li:last-child code") == ["a.py", "<b>bold</b> ```"]
    assert report.texts(".diff > div") == ["1 − x = 0", "1 + x = 1"]  # noqa: RUF001


def test_an_apps_model_calls_stand_on_a_timeline(
    project, report, server, monkeypatch, run_and_open
):
    point_apps_at(server.url, monkeypatch)
    server.answer = lambda call: time.sleep(0.02) or f"On {call.last}"
    app(project, "def answer(input):\n    return ask(ask(input))")
    run_and_open(place="trial?suite=demo&case=c0&repeat=1")
    first, second = (bar.bounding_box() for bar in report.page.locator(".track span").all())
    assert first["x"] + first["width"] <= second["x"] + 8  # times are rounded to milliseconds
    report.page.get_by_text("2. gpt-4o-mini").click()
    report.page.locator(".timeline .steps").wait_for()
    shown = report.text(".timeline")
    assert "1 message as in the call before User On question 0 Reply On On question 0" in shown


def test_effects_stand_between_the_model_calls(project, report, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    app(project, "def answer(input):\n    ask('first')\n    return ask(input)")
    results = Results.model_validate(project.run().results)
    output = results.trials[0].output
    for call, start in zip(output["model_calls"], (0, 60), strict=True):
        call.update(started_ms=start, latency_ms=20)
    refund = Effect(name="POST /refunds", args={"cents": 1250}, started_ms=25, latency_ms=30)
    output["effects"] = [refund.model_copy(update={"replayed": True}).model_dump()]
    report.open(project.write("r.html", html_report(results)), "trial?suite=demo&case=c0&repeat=1")
    assert report.texts(".timeline .model")[1].startswith("2. POST /refunds")
    report.page.locator(".timeline summary").nth(1).click()
    assert "replayed" in report.text(".timeline .facts")


def test_a_broken_run_stands_beside_the_clean_one(
    project, server, report, monkeypatch, run_and_open
):
    point_apps_at(server.url, monkeypatch)
    app(project)
    run_and_open("--eval-fault=1:length")
    assert report.texts(".steps-taken li") == [
        "gpt-4o-mini → question 0 (stop)",
        "gpt-4o-mini → quest (length)",
    ]
