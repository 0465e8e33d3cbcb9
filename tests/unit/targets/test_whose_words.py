"""Only the assistant's words in a stream are the answer, and an app's own events are understood."""

import json

import pytest

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.answers import cut_short_in, with_reports_explained
from pytest_stageflow.targets.http.responses import read_response

SSE, PLAIN = "text/event-stream", "text/plain"
DATA_STREAM = """\
f:{"messageId":"m"}
9:{"toolCallId":"c1","toolName":"track","args":{"order":7}}
a:{"toolCallId":"c1","result":{"state":"Shipped"}}
g:"Hm."
0:"Ask the "
0:"courier."
d:{"finishReason":"length"}
"""


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def read(text, kind, path=None):
    return read_answer(read_response(text, kind, path and DataPath.parse(path), None).answer)


def test_the_ai_sdks_data_stream_has_a_reply():
    assert read(DATA_STREAM, PLAIN).final_reply == "Ask the courier."


def test_it_has_tool_calls():
    (call,) = read(DATA_STREAM, PLAIN).tool_calls
    assert (call.name, call.args, call.status) == ("track", {"order": 7}, "ok")


def test_it_says_that_it_was_cut_off():
    assert "token limit" in cut_short_in(read_response(DATA_STREAM, PLAIN, None, None).parts)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('0:"a"\n3:"overloaded"\n', "overloaded"),
        ('0:"a"\n0:"b', "cut off"),
        (DATA_STREAM.partition("\nd:")[0] + "\n", "broke off"),
        ('{"type": "tool_result", "t": "x"}\n{"type": "token", "say": "a"}\n', '"say" would fit'),
    ],
)
def test_what_is_no_whole_answer_is_refused(text, problem):
    with pytest.raises(TrialError, match=problem):
        read(text, PLAIN)


@pytest.mark.parametrize(
    "other",
    [
        {"item": {"type": "user_message", "text": "x"}},
        {"item": {"role": "human", "text": "x"}},
        {"type": "TOOL_CALL_ARGS", "item": {"text": "x"}},
        {"type": "tool-output-available", "item": {"text": "x"}},
        {"item": {"type": "ToolMessageChunk", "text": "x"}},
    ],
)
@pytest.mark.parametrize("kind", [SSE, PLAIN])
def test_the_words_of_others_are_left_out(other, kind):
    said = {"type": "message_to_user", "item": {"text": "No."}}
    assert read(sse(other, said), kind, "item.text").final_reply == "No."


def test_the_suggested_path_is_not_that_of_the_question():
    with pytest.raises(TrialError, match='"said" would fit'):
        read(sse({"type": "user", "text": "Move me"}, {"said": "No."}), SSE)


@pytest.mark.parametrize(("reported", "is_explained"), [("track", True), ("refund", False)])
def test_an_apps_event_is_explained_by_a_captured_call_of_its_name(reported, is_explained):
    own = read_answer(
        {"reply": "No.", "events": [{"id": "e", "type": "tool_call", "content": reported}]}
    )
    captured = own.model_copy(
        update={"tool_calls": Output(tool_calls=[{"name": "track"}]).tool_calls}
    )
    assert own.reading.why_calls_are_unseen
    assert (not with_reports_explained(captured, own).reading.why_calls_are_unseen) == is_explained
