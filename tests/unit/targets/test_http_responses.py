"""Event streams and NDJSON from the user's service."""

import json

import pytest

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.http.responses import read_response

SSE, LINES = "text/event-stream; charset=utf-8", "application/x-ndjson"
A, B = {"t": "a "}, {"t": "b"}
CHUNK = {"choices": [{"delta": {"content": "a b"}}]}
ANTHROPIC = [
    {"type": "message_start", "message": {"role": "assistant", "content": []}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"text": "a b"}},
    {"type": "message_stop"},
]
OLLAMA = [
    {"message": {"role": "assistant", "content": "a "}, "done": False},
    {"message": {"role": "assistant", "content": "b"}, "done": True},
]


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def lines(*events):
    return "\n".join(map(json.dumps, events))


def reply(text, kind, path, end=None):
    received = read_response(text, kind, path and DataPath.parse(path), end)
    return read_answer(received.answer).final_reply


@pytest.mark.parametrize(
    ("text", "kind", "path"),
    [
        (": hello\n\n" + sse(A, {"step": 1}, "ping", B, "[DONE]"), SSE, "t"),
        ("\ufeff" + sse(A, B).replace("\n", "\r\n"), SSE, "t"),
        (sse(A, B) + "data: [DONE]", SSE, "t"),
        (sse({"type": "reasoning-delta", "t": "hm"}, A, B), SSE, "t"),
        (sse("a", " b", "[DONE]") + "event: end\ndata: bye\n\n", SSE, None),
        (sse('"a"', '" b"'), SSE, None),
        (sse(CHUNK, "[DONE]"), SSE, None),
        (sse(*ANTHROPIC), SSE, None),
        (lines(A, {"error": None}, B), LINES, "t"),
        (lines(A, B), "application/json", "t"),
        (lines(*OLLAMA), LINES, None),
    ],
)
def test_a_whole_stream_is_joined(text, kind, path):
    assert reply(text, kind, path) == "a b"


@pytest.mark.parametrize(
    ("text", "kind", "path", "message"),
    [
        (sse(A, {"error": "overloaded"}, "[DONE]"), SSE, "t", "overloaded"),
        (sse("a") + "event: error\ndata: overloaded\n\n", SSE, None, "overloaded"),
        (sse(A) + "event: error\n\n", SSE, "t", "reported an error"),
        (sse(A) + 'data: {"t": "b', SSE, "t", "cut off"),
        (sse("a") + "data: b", SSE, None, "broke off"),
        (sse(CHUNK), SSE, "choices[0].delta.content", "broke off"),
        (sse(*ANTHROPIC[:-1]), SSE, None, "broke off"),
        (sse(A, B), SSE, None, '"t" would fit'),
        (sse(A, B), SSE, "text", '"t" would fit'),
        (sse("a") + "event: status\ndata: busy\n\n", SSE, None, "several names"),
        (lines(A) + '\n{"t": "b', LINES, "t", "cut off"),
        (lines(A, {"type": "error"}), LINES, None, "reported an error"),
        (lines(OLLAMA[0]), LINES, "message.content", "broke off"),
    ],
)
def test_a_part_is_never_taken_for_the_whole(text, kind, path, message):
    with pytest.raises(TrialError, match=message):
        reply(text, kind, path)


@pytest.mark.parametrize("last", [sse("over"), sse({"type": "over"}), "event: over\n\n"])
def test_a_stream_must_reach_the_end_that_the_suite_names(last):
    assert reply(sse(A, B) + last, SSE, "t", "over") == "a b"
    with pytest.raises(TrialError, match='"over" never came'):
        reply(sse(A, B), SSE, "t", "over")
