"""Each fault is in the API's own form, and only where a real server could give it."""

import json

import pytest

from pytest_stageflow.calls.routes import recognise
from pytest_stageflow.calls.types import Reply, ToolRequest
from pytest_stageflow.calls.wire import read_response, write_response
from pytest_stageflow.capture.probe import Step
from pytest_stageflow.engine.faults.breaking import faults_for

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
STREAMS = {
    "chat": ("/v1/chat/completions", CHAT | {"stream": True}),
    "responses": ("/v1/responses", {"model": "m", "input": "Hi", "stream": True}),
    "anthropic": ("/v1/messages", CHAT | {"stream": True}),
    "gemini": ("/v1beta/models/m:streamGenerateContent?alt=sse", CONTENTS),
}
TEXT = Reply(text="Refunded, unless on sale.")
REFUND = Reply(tool_calls=[ToolRequest.of("refund", {"order": 7, "cents": 1250}, "call_1")])


def broken(path, body, reply):
    request = recognise("POST", f"http://server{path}", json.dumps(body).encode())
    faults = faults_for(Step("", None, 1, request, write_response(request, reply)))
    responses = {fault.name: fault.response for fault in faults}
    return request, responses


def read(request, response):
    return read_response(request, response.status, response.body)


@pytest.mark.parametrize("api", STREAMS)
def test_a_stream_ends_in_its_text_with_no_finish_reason(api):
    request, responses = broken(*STREAMS[api], TEXT)
    cut = responses["stream_cut"]
    assert not read(request, cut).is_whole
    assert b"Refunded, un" in cut.body
    assert b"sale" not in cut.body


@pytest.mark.parametrize("api", STREAMS)
def test_the_other_faults_of_a_text(api):
    request, responses = broken(*STREAMS[api], TEXT)
    short, empty = (read(request, responses[name]).reply for name in ("length", "empty"))
    assert (short.text, short.finish_reason) == ("Refunded, un", "length")
    assert (empty.text, empty.finish_reason) == ("", "stop")
    assert [responses[name].status for name in ("429", "500", "dropped")] == [429, 500, 0]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_stream_ends_inside_a_number(api):
    request, responses = broken(*STREAMS[api], REFUND)
    cut = responses["arguments_cut"]
    assert b'cents\\": 12"' in cut.body
    assert b"1250" not in cut.body
    assert not read(request, cut).is_whole


@pytest.mark.parametrize(
    ("path", "body", "reply", "impossible"),
    [
        (*STREAMS["gemini"], REFUND, "arguments_cut"),
        ("/v1/messages", CHAT, REFUND, "length"),
        ("/v1/chat/completions", CHAT, TEXT, "stream_cut"),
        ("/v1/chat/completions", CHAT | {"tool_choice": "required"}, REFUND, "empty"),
    ],
)
def test_what_no_server_does_is_not_tried(path, body, reply, impossible):
    _, responses = broken(path, body, reply)
    assert "500" in responses
    assert impossible not in responses
