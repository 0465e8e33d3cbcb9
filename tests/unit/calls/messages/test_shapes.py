"""Answers in each API's shape, as data and as the SDKs' own objects."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from message_samples import (
    ARGS,
    ASK,
    CHAT_CALL,
    CHAT_RESULT,
    DONE,
    EXCHANGES,
    FUNCTION,
    LANGCHAIN,
    RESPONSE_OBJECTS,
    RESPONSES,
    RESPONSES_DONE,
    TOOL_RESULT,
    TOOL_USE,
    asks_for,
    assistant,
    text,
)
from pydantic import BaseModel, Field

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.graders.judges.asking import transcript


def assert_refunds(answer):
    output = read_answer(answer)
    assert [(call.name, call.args) for call in output.tool_calls] == [("refund", ARGS)]
    assert output.final_reply == "Done."
    assert output.reading.why_calls_are_unseen == ""
    json.dumps(output.data())
    return output


def assert_whole_exchange(answer):
    output = assert_refunds(answer)
    said = [(message.role, message.text, message.turn) for message in output.messages]
    assert said == [("user", "Refund 7.", 1), ("assistant", "Done.", 1)]
    assert output.tool_calls[0].status == "ok"
    assert "sent" in output.tool_calls[0].result_summary


@pytest.mark.parametrize("api", EXCHANGES)
def test_an_exchange_reads_the_same_in_every_shape(api):
    assert_whole_exchange(EXCHANGES[api])
    assert_whole_exchange({"messages": EXCHANGES[api]})


@pytest.mark.parametrize("api", RESPONSE_OBJECTS)
def test_a_response_object_is_read_and_stays_the_payload(api):
    output = assert_refunds(RESPONSE_OBJECTS[api])
    assert output.payload == (None if api == "anthropic" else RESPONSE_OBJECTS[api])


def test_openai_objects():
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    completion = ChatCompletion.construct(**RESPONSE_OBJECTS["chat"])
    response = Response.construct(**RESPONSE_OBJECTS["responses"])
    for answer in (completion, completion.choices[0].message, completion.model_dump(), response):
        assert_refunds(answer)
    assert_whole_exchange([ASK, *response.output])


def test_a_run_of_pydantic_ai():
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def refund(order: int):
        return "sent"

    parts = iter([ToolCallPart("refund", ARGS), TextPart("Done.")])
    agent = Agent(FunctionModel(lambda *_: ModelResponse([next(parts)])), tools=[refund])
    result = asyncio.run(agent.run("Refund 7."))
    for answer in (result, result.all_messages(), json.loads(result.all_messages_json())):
        assert_whole_exchange(answer)
    assert read_answer(result).payload["output"] == "Done."


def test_langchain_objects_and_their_dumps():
    from langchain_core.load import dumpd
    from langchain_core.messages import AIMessage, convert_to_messages, messages_to_dict

    chat = convert_to_messages(LANGCHAIN)
    chat[1].content = [TOOL_USE]  # as ChatAnthropic leaves it
    chat[1].additional_kwargs = {"tool_calls": CHAT_CALL["tool_calls"]}
    dumps = [message.model_dump() for message in chat]
    for answer in (chat, {"messages": chat}, dumps, messages_to_dict(chat), dumpd(chat)):
        assert_whole_exchange(answer)
    broken = AIMessage("", invalid_tool_calls=[{"name": "refund", "args": "{order", "id": "c"}])
    assert [(call.name, call.args) for call in read_answer(broken).tool_calls] == [
        ("refund", "{order")
    ]


def test_tools_that_the_provider_runs_are_calls():
    search = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"q": "x"}}
    novel = {"type": "clock_call", "id": "k", "call_id": "k1"}
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = assistant(
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": failure},
    )
    code = [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"outcome": "OUTCOME_OK"}}]
    answer = [search, novel, RESPONSES_DONE, blocks, {"role": "model", "parts": code}]
    assert [(call.name, call.status) for call in read_answer(answer).tool_calls] == [
        ("web_search", "ok"),
        ("clock", "not_run"),
        ("web_search", "error"),
        ("code_execution", "ok"),
    ]


def test_results_without_ids_go_to_calls_by_name_and_then_in_order():
    calls = [{"functionCall": {"name": name}} for name in "aba"]
    results = [{"functionResponse": {"name": n, "response": i}} for i, n in enumerate("baa")]
    output = read_answer([{"role": "model", "parts": calls}, {"role": "user", "parts": results}])
    assert [call.result_summary for call in output.tool_calls] == ["1", "0", "2"]


def test_an_earlier_reply_does_not_answer_a_turn_that_ends_on_a_tools_result():
    assert read_answer([ASK, DONE, ASK, CHAT_CALL, CHAT_RESULT]).final_reply == ""


def test_a_refusal_is_the_reply():
    part = {"type": "refusal", "refusal": "No."}
    for answer in ({"role": "assistant", "content": None, "refusal": "No."}, assistant(part)):
        assert read_answer(answer).final_reply == "No."


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": {"role": "assistant", "content": ""}}]},
        {"object": "response", "output": RESPONSES[:1]},
        {"candidates": [{"finishReason": "SAFETY"}]},
    ],
)
def test_a_response_with_nothing_in_it_is_no_answer(response):
    assert read_answer(response).is_empty


@pytest.mark.parametrize(
    "answer",
    [
        [asks_for({"id": "c1"}), DONE],
        [asks_for("refund"), DONE],
        DONE | {"tool_calls": "refund"},
        assistant({"type": "tool_use", "input": {}}),
        {"choices": [{"message": asks_for({"function": {"arguments": "{}"}})}]},
        {"role": "model", "parts": [{"functionCall": {"args": {}}}]},
        {"type": "ai", "content": "Done.", "invalid_tool_calls": [{"name": None, "args": "{"}]},
    ],
)
def test_a_call_that_names_no_tool_is_an_error(answer):
    with pytest.raises(TrialError, match="names no tool"):
        read_answer(answer)


@pytest.mark.parametrize(
    "answer",
    [
        {"reply": "Done.", "trace": {"steps": [TOOL_USE]}},
        {"reply": "Done.", "toolCalls": ["refund"]},
        {"output": "Done.", "intermediate_steps": [[{"tool": "refund", "tool_input": {}}, "ok"]]},
        {"agent": {"messages": LANGCHAIN}},
        {"choices": [{"delta": CHAT_CALL}]},
        {"choices": [{"message": DONE}, {"message": CHAT_CALL}]},
        [CHAT_CALL, {"role": "critic", "content": "Hmm."}],
        assistant(text("Done."), {"type": "remote_tool_use", "id": "1", "name": "refund"}),
        json.dumps([CHAT_CALL, DONE]),
        f"<tool_call>{json.dumps(FUNCTION)}</tool_call>",
    ],
)
def test_a_call_in_an_unknown_place_is_noticed(answer):
    assert "looks like a tool call" in read_answer(answer).reading.why_calls_are_unseen


@pytest.mark.parametrize(
    "data",
    [
        {"choices": ["tea", "coffee"], "message": "Pick one."},
        {"candidates": [{"name": "Ada", "content": "A CV."}]},
        {"messages": ["Hello", "Bye"], "output": [1, 2]},
        {"answer": "Paris", "messages": [ASK]},
        {"title": "A dialogue", "messages": [ASK, DONE]},
        {"type": "ai", "content": "An essay.", "confidence": 0.9},
        {"type": "phone_call", "call_id": "7", "tool_calls": 0},
        {"role": "model", "name": "Ada"},
        {"type": "function", "function": {"name": "refund", "parameters": {}}},
        [{"role": "user", "name": "Ada"}],
        [text("A heading"), {"type": "image", "url": "a.png"}],
        [{"text": "A note."}],
        {"object": "response", "output": "Fine."},
        {"executable_code": "print(1)"},
        [],
    ],
)
def test_ordinary_data_stays_data(data):
    output = read_answer(data)
    assert (output.payload, output.final_reply, output.tool_calls) == (data, "", [])
    assert output.reading.why_calls_are_unseen == ""


def test_a_model_with_a_hidden_cycle_is_data_and_an_open_cycle_is_an_error():
    class Node(BaseModel):
        name: str
        parent: object = Field(None, exclude=True)

    node, loop = Node(name="a"), []
    node.parent = node
    loop.append(loop)
    assert read_answer(node).payload == {"name": "a"}
    with pytest.raises(TrialError, match="not text, JSON data or an Output"):
        read_answer(loop)


def test_an_apps_own_data_still_shows_the_calls_in_its_messages():
    output = read_answer({"verdict": "refunded", "messages": EXCHANGES["chat"]})
    assert (output.final_reply, output.payload["verdict"]) == ("", "refunded")
    assert [call.name for call in output.tool_calls] == ["refund"]


def test_what_a_tool_returns_is_not_taken_for_a_call():
    logs = {"tool_calls": [{"name": "other", "args": {}}]}
    assert_refunds([CHAT_CALL, CHAT_RESULT | {"content": logs}, DONE])


def test_judges_see_a_transcript_in_the_words_that_recordings_hold():
    chat = [
        {"role": "system", "content": "Be brief."},
        ASK,
        assistant(text("One"), text("moment."), TOOL_USE),
        {"role": "user", "content": [TOOL_RESULT | {"is_error": True}, text("And?")]},
        {"role": "assistant", "content": [{"city": "Graz"}]},
    ]
    assert transcript(read_answer(chat)).splitlines() == [
        '{"user": "Refund 7."}',
        '{"tool_call": "refund", "arguments": {"order": 7}, "outcome": "ran", "result": "sent"}',
        '{"assistant": "One\\nmoment."}',
        '{"user": "And?"}',
        '{"assistant": "[{\\"city\\": \\"Graz\\"}]"}',
    ]


def test_judges_are_not_shown_the_response_beside_its_transcript():
    chat = [ASK, CHAT_CALL]
    assert transcript(read_answer({"messages": chat})) == transcript(read_answer(chat))


def places_in(data):
    keys = list(data) if isinstance(data, dict) else range(len(data))
    for key in keys:
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places_in(data[key])


@given(st.sampled_from([*EXCHANGES.values(), *RESPONSE_OBJECTS.values()]), st.data())
def test_a_damaged_answer_is_read_or_refused_and_never_crashes(sample, draws):
    answer = json.loads(json.dumps(sample))
    places = list(places_in(answer))
    holder, key = places[draws.draw(st.integers(0, len(places) - 1))]
    holder[key] = draws.draw(st.sampled_from([None, 1, "x", [], [1], {}, {"a": 1}]))
    try:
        json.dumps(read_answer(answer).data())
    except TrialError as error:
        problem = str(error)
    else:
        return
    assert "names no tool" in problem
