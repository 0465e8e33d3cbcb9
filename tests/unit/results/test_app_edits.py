"""What an app sent, in each API: finding the edits, and undoing them in a request."""

import json

import pytest

from pytest_stageflow.calls.routes import recognise
from pytest_stageflow.capture.exchanges import CapturedCall
from pytest_stageflow.capture.sent import parts_sent
from pytest_stageflow.core.output import ToolCall
from pytest_stageflow.engine.app_edits import RequestUndoer
from pytest_stageflow.results.drift.apps import app_edits, step_changes, why_not_restored

QUESTION = "What does the long blue sofa cost?"
BODIES = {
    "/v1/messages": lambda word: {
        "model": "m",
        "system": [{"type": "text", "text": "Be kind."}, {"type": "text", "text": word}],
        "messages": [{"role": "user", "content": f"{word}: {QUESTION}"}],
        "tools": [{"name": word, "description": "Looks.", "input_schema": {}}],
    },
    "/v1/responses": lambda word: {"model": word, "instructions": word, "input": QUESTION},
    "/v1beta/models/m:generateContent": lambda word: {
        "contents": [{"role": "user", "parts": [{"text": f"{QUESTION}\n{word}"}]}],
        "generationConfig": {"stopSequences": [word], word: 1},
    },
    "/v1/embeddings": lambda word: {"model": "m", "input": [f"{word}: {QUESTION}"]},
}


def request(path, word):
    return recognise("POST", f"http://127.0.0.1{path}", json.dumps(BODIES[path](word)).encode())


def sent(*requests, tools=()):
    calls = [CapturedCall(None, request=each) for each in requests]
    return parts_sent(calls, tools, QUESTION, [], dict)


@pytest.mark.parametrize("path", BODIES)
def test_undoing_every_edit_gives_the_old_request(path):
    old, now = request(path, "Quote"), request(path, "Hide")
    steps = step_changes(sent(old), sent(now))
    assert RequestUndoer(steps, app_edits({"case": steps}), QUESTION)(now).body == old.body


def test_another_field_of_the_input_is_an_edit():
    given = {"old": "The first of two texts.", "new": "The second of two texts."}
    old, now = (request("/v1/embeddings", given[name]) for name in given)
    sides = ([CapturedCall(None, request=each)] for each in (old, now))
    steps = step_changes(*(parts_sent(calls, [], given, [], dict) for calls in sides))
    assert RequestUndoer(steps, app_edits({"case": steps}), given)(now).body == old.body


def test_calls_in_another_order_are_no_edit():
    first, second = (request("/v1/responses", word) for word in ("Plan", "Check"))
    assert app_edits({"case": step_changes(sent(first, second), sent(second, first))}) == []


def test_a_template_after_an_embedding_is_the_first_step():
    embedding = request("/v1/embeddings", "query")
    old, now = (sent(embedding, request("/v1/messages", word)) for word in ("Quote", "Hide"))
    assert "app.user" in [edit.key for edit in app_edits({"case": step_changes(old, now)})]


def test_a_tool_that_returns_something_else_is_not_the_old_setup():
    asked = request("/v1/responses", "Plan")
    old, now = (sent(asked, tools=[ToolCall(name="look", result_summary=r)]) for r in "12")
    assert "the tool look returns something else" in why_not_restored(old, now)


def test_an_older_snapshot_is_compared_in_the_parts_that_it_has():
    old = {"app.system": "Quote", "app.user": QUESTION, "app.model": "Hide"}
    now = sent(request("/v1/responses", "Hide"))
    assert [edit.key for edit in app_edits({"case": step_changes(old, now)})] == ["app.system"]
    assert "only a part" in why_not_restored(old, now)
