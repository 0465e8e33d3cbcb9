"""Responses as servers write them, and the tool calls that a run of them adds up to."""

import json

import pytest

from pytest_stageflow.calls import wire
from pytest_stageflow.calls.prices import Tokens
from pytest_stageflow.calls.routes import recognise
from pytest_stageflow.calls.tool_steps import tool_steps

USER = {"role": "user", "content": "Hi"}
QUESTION = {"role": "user", "parts": [{"text": "Hi"}]}


def request(path, **body):
    return recognise("POST", f"http://127.0.0.1:9{path}", json.dumps(body).encode())


CHAT = request("/v1/chat/completions", model="gpt-4o", messages=[USER], stream=True)
RESPONSES = request("/v1/responses", model="gpt-4o", input="Hi")
ANTHROPIC = request("/v1/messages", model="m", messages=[USER])
GEMINI = request("/v1/models/g:streamGenerateContent", contents=[QUESTION])


def read(asked, data):
    return wire.read_response(asked, 200, json.dumps(data).encode())


def read_stream(asked, *events):
    lines = [event if isinstance(event, str) else json.dumps(event) for event in events]
    body = ": waiting\r\n\r\n" + "".join(f"data: {line}\r\n\r\n" for line in lines)
    return wire.read_response(asked, 200, body.encode())


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def candidate(*parts, reason="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}]}


def test_a_stream_without_usage_is_not_free():
    response = read_stream(CHAT, chunk(content="Hel"), chunk("stop", content="lo"), "[DONE]")
    assert (response.reply.text, response.is_whole) == ("Hello", True)
    assert response.reply.tokens_out == 2
    assert response.reply.cost_usd > 0


@pytest.mark.parametrize("second_index", [1, 0])
def test_streamed_calls_keep_their_arguments_as_written(second_index):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x"'}},
        {"index": 0, "function": {"arguments": ":1}"}},
        {"index": second_index, "id": "b", "function": {"name": "g"}},
        {"index": second_index, "function": {"arguments": "{oops"}},
    ]
    reply = read_stream(CHAT, *[chunk(tool_calls=[p]) for p in pieces], chunk("stop")).reply
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    assert calls == [("f", '{"x":1}'), ("g", "{oops")]


def test_a_refusal_is_a_whole_reply():
    response = read_stream(CHAT, chunk(refusal="I can"), chunk("stop", refusal="not"))
    assert (response.reply.text, response.problem) == ("I cannot", "")


def test_geminis_json_array_is_a_stream():
    thought = {"text": "Hm", "thought": True}
    begun = candidate(thought, {"text": "Hel"}, reason=None)
    response = read(GEMINI, [begun, candidate({"text": "lo"})])
    assert (response.reply.text, response.is_whole) == ("Hello", True)
    assert not read(GEMINI, [begun]).is_whole
    assert isinstance(json.loads(wire.write_response(GEMINI, response.reply).body), list)


@pytest.mark.parametrize(
    ("asked", "events", "named"),
    [
        (CHAT, [chunk(content="So"), {"error": {"message": "busy"}}, "[DONE]"], "busy"),
        (CHAT, [chunk("error", content="So"), "[DONE]"], '"error"'),
        (CHAT, ["[DONE]"], "no choices"),
        (CHAT, [chunk("stop", tool_calls=[{"id": "a"}])], "names no tool"),
        (RESPONSES, [{"type": "error", "message": "busy"}], "busy"),
        (RESPONSES, [{"type": "response.failed", "response": {"status": "failed"}}], "failed"),
        (ANTHROPIC, [{"type": "error", "error": {"message": "Overloaded"}}], "Overloaded"),
        (GEMINI, [candidate(reason="MALFORMED_FUNCTION_CALL")], "MALFORMED"),
    ],
)
def test_a_failure_inside_a_200_is_not_whole(asked, events, named):
    assert named in read_stream(asked, *events).problem


@pytest.mark.parametrize("asked", [CHAT, RESPONSES, ANTHROPIC, GEMINI])
@pytest.mark.parametrize("body", [b"", b"{}", b"[]", b"null", b"<html>Sign in", b"\xff\x00"])
def test_what_is_no_reply_is_not_whole(asked, body):
    assert not wire.read_response(asked, 200, body).is_whole


def test_each_apis_counts_become_totals_and_their_parts():
    chat = {
        "prompt_tokens": 100,
        "completion_tokens": 30,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 20},
    }
    anthropic = {
        "input_tokens": 40,
        "cache_read_input_tokens": 60,
        "output_tokens": 30,
        "output_tokens_details": {"thinking_tokens": 20},
    }
    gemini = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 20,
    }
    expected = Tokens(input=100, output=30, cached=60, reasoning=20)
    assert CHAT.api.read({"usage": chat}).bill.tokens == expected
    assert ANTHROPIC.api.read({"usage": anthropic}).bill.tokens == expected
    assert GEMINI.api.read({"usageMetadata": gemini}).bill.tokens == expected


def results(*calls):
    steps = tool_steps((asked, read(asked, data)) for asked, data in calls)
    return [step.result and step.result.text for step in steps]


POLL = {"functionCall": {"name": "poll", "args": {}}}


def polled(*answers):
    contents = [QUESTION]
    for answer in answers:
        result = {"functionResponse": {"name": "poll", "response": answer}}
        contents += [{"role": "model", "parts": [POLL]}, {"role": "user", "parts": [result]}]
    return request("/v1/models/g:generateContent", contents=contents)


def test_like_calls_without_ids_are_told_from_an_example_and_from_each_other():
    assert results(
        (polled("example"), candidate(POLL)),
        (polled("example", "one"), candidate(POLL)),
        (polled("example", "one", "two"), candidate(POLL)),
    ) == ["one", "two", None]


def test_an_examples_result_does_not_answer_a_call_that_never_ran():
    asked = polled("example")
    assert results((asked, candidate(POLL)), (asked, candidate({"text": "So"}))) == [None]


def test_results_are_found_when_the_app_drops_old_messages():
    calls = [(polled(), candidate(POLL)), (polled("one"), candidate(POLL))]
    assert results(*calls, (polled("two"), candidate({"text": "So"}))) == ["one", "two"]


def test_results_are_found_after_previous_response_id_and_for_hosted_tools():
    search = {"type": "file_search_call", "id": "fs", "status": "completed", "results": "found"}
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "a", "output": "done"}
    later = request("/v1/responses", model="m", previous_response_id="r", input=[result])
    first = {"output": [search, call]}
    assert results((RESPONSES, first), (later, {"output": []})) == ["found", "done"]
    assert [call.name for call in read(RESPONSES, first).reply.tool_calls] == ["f"]


def test_an_item_that_cannot_be_read_does_not_pass_for_an_empty_reply():
    assert "unknown kind" in read(RESPONSES, {"output": [{"type": "new", "content": "So"}]}).problem


def test_a_search_that_ends_after_a_pause_ran_once():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": "found"}
    paused = {"content": [search], "stop_reason": "pause_turn"}
    resumed = request("/v1/messages", model="m", messages=[USER, {"role": "assistant", **paused}])
    assert results((ANTHROPIC, paused), (resumed, {"content": [found]})) == ["found"]
    assert read(ANTHROPIC, paused).reply.tool_calls == []


def test_a_tool_that_groq_streams_twice_ran_once():
    begun = {"index": 0, "type": "search", "arguments": "{}"}
    events = [
        chunk(executed_tools=[begun]),
        chunk("stop", executed_tools=[begun | {"output": "A"}]),
    ]
    (call,) = read_stream(CHAT, *events).reply.hosted_calls
    assert call.result_summary == "A"


def test_a_blank_function_call_in_a_stream_is_no_call():
    response = read_stream(CHAT, chunk("stop", content="So", function_call={"name": ""}))
    assert response.problem == ""
    assert response.reply.tool_calls == []


def test_geminis_arguments_are_joined_from_their_pieces():
    pieces = [
        {"jsonPath": "$.to.city", "stringValue": "Li", "willContinue": True},
        {"jsonPath": "$.to.city", "stringValue": "ma"},
        {"jsonPath": "$.seats[0]['row no']", "numberValue": 0},
        {"jsonPath": "$.seats[1].aisle", "boolValue": False},
        {"jsonPath": "$.note", "nullValue": "NULL_VALUE"},
    ]
    calls = [
        {"name": "book", "willContinue": True},
        *({"partialArgs": [piece], "willContinue": True} for piece in pieces),
        {},
        {"name": "pay", "args": {"cents": 5}},
    ]
    reply = read_stream(GEMINI, *(candidate({"functionCall": call}) for call in calls)).reply
    seats = [{"row no": 0}, {"aisle": False}]
    assert [(call.name, call.args) for call in reply.tool_calls] == [
        ("book", {"to": {"city": "Lima"}, "seats": seats, "note": None}),
        ("pay", {"cents": 5}),
    ]


def test_tools_that_a_request_adds_on_the_way_are_offered_and_edited():
    tool = {"type": "function", "name": "refund", "description": "pay back"}
    added = {"type": "additional_tools", "role": "developer", "tools": [tool]}
    asked = request("/v1/responses", model="m", input=[USER, added]).with_texts(str.upper)
    assert [(each.name, each.description) for each in asked.tools] == [("refund", "PAY BACK")]
    assert asked.as_chat().tools[0]["function"]["name"] == "refund"


def test_a_spoken_reply_has_its_text_in_a_stream_too():
    events = [chunk(audio={"transcript": "Good "}), chunk("stop", audio={"transcript": "day."})]
    assert read_stream(CHAT, *events).reply.text == "Good day."


@pytest.mark.parametrize("asked", [CHAT, RESPONSES, ANTHROPIC, GEMINI], ids=lambda it: it.api.NAME)
def test_a_proxys_header_is_the_cost_in_every_api(asked):
    assert wire.read_response(asked, 200, b"{}", cost_header="0.5").reply.cost_usd == 0.5


@pytest.mark.parametrize("header", ["0", "None", "", "-1", "nan", "inf"])
def test_a_header_that_states_no_cost_leaves_the_list_price(header):
    response = wire.read_response(CHAT, 200, b"{}", cost_header=header)
    assert response.reply.cost_usd == read(CHAT, {}).reply.cost_usd


def test_an_open_model_has_groqs_price_if_the_response_is_groqs():
    response = chunk("stop", content="So") | {"model": "openai/gpt-oss-120b"}
    asked = request("/v1/chat/completions", model="fast", messages=[USER], stream=True)
    assert read_stream(asked, response).reply.cost_usd is None
    assert read_stream(asked, response | {"x_groq": {"id": "req_1"}}).reply.cost_usd > 0
