"""The real SDKs make the requests that are read, and parse the responses that are written."""

import base64
import json

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from google.genai import errors, types

from pytest_stageflow.calls import wire
from pytest_stageflow.calls.apis.protocol import Tool
from pytest_stageflow.calls.routes import recognise
from pytest_stageflow.calls.tool_steps import tool_steps
from pytest_stageflow.calls.types import Reply, ToolRequest

URL = "http://127.0.0.1:9"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Which"}}}
FUNCTION = {"name": "weather", "description": "Forecast", "parameters": SCHEMA}
PNG = b"\xfb\xff\xfe picture"
BASE64 = base64.b64encode(PNG).decode()
IMAGE_URL = f"data:image/png;base64,{BASE64}"
REPLY = Reply(
    text="Un momento\u2028☀",
    tool_calls=[
        ToolRequest(id="a", name="weather", arguments='{"city": "Lima"}'),
        ToolRequest(id="b", name="weather", arguments='{"city": "Oslo"}'),
    ],
    finish_reason="tool_calls",
    model="other",
    tokens_in=11,
    tokens_out=7,
)
PARSED = (REPLY.text, [{"city": "Lima"}, {"city": "Oslo"}])


class Server:
    """A transport that answers with the given replies, and keeps each call as it was read."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.calls = []
        self.client = httpx2.Client(transport=httpx2.MockTransport(self.answer), trust_env=False)

    def answer(self, sent, library=httpx2):
        request = recognise(sent.method, str(sent.url), sent.content)
        reply = self.replies.pop(0)
        if isinstance(reply, Reply):
            written = wire.write_response(request, reply)
        else:
            written = (
                reply if isinstance(reply, wire.HttpResponse) else wire.write_error(request, *reply)
            )
        self.sent = request, written
        self.calls.append((request, wire.read_response(request, written.status, written.body)))
        headers = {"content-type": written.content_type}
        return library.Response(written.status, headers=headers, content=written.body)

    def openai(self):
        return openai.OpenAI(api_key="made-up", base_url=f"{URL}/v1", http_client=self.client)

    def google(self):
        transport = httpx.MockTransport(lambda sent: self.answer(sent, httpx))
        client = httpx.Client(transport=transport, trust_env=False)
        options = types.HttpOptions(base_url=URL, httpx_client=client)
        return genai.Client(api_key="made-up", vertexai=False, http_options=options)


def ask_chat(server, stream):
    image = {"type": "image_url", "image_url": {"url": IMAGE_URL}}
    call = {"id": "x", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    arguments = {
        "model": "first",
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "text", "text": "Rain?"}, image]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "x", "content": "dry"},
        ],
        "tools": [{"type": "function", "function": {**FUNCTION, "strict": True}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
        "max_completion_tokens": 50,
    }
    chat = server.openai().chat.completions
    if stream:
        with chat.stream(**arguments, stream_options={"include_usage": True}) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = chat.create(**arguments).choices[0].message
    return message.content, [json.loads(call.function.arguments) for call in message.tool_calls]


def ask_responses(server, stream):
    image = {"type": "input_image", "image_url": IMAGE_URL}
    arguments = {
        "model": "first",
        "instructions": "Be brief",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Rain?"}, image]},
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"type": "function_call", "call_id": "x", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "x", "output": "dry"},
        ],
        "tools": [{"type": "function", **FUNCTION}],
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}},
        "max_output_tokens": 50,
    }
    if stream:
        with server.openai().responses.stream(**arguments) as events:
            response = events.get_final_response()
    else:
        response = server.openai().responses.create(**arguments)
        openai.types.responses.Response.model_validate_json(server.sent[1].body)
    return response.output_text, [json.loads(item.arguments) for item in response.output[1:]]


def ask_anthropic(server, stream):
    source = {"type": "base64", "media_type": "image/png", "data": BASE64}
    question = [{"type": "text", "text": "Rain?"}, {"type": "image", "source": source}]
    call = {"type": "tool_use", "id": "x", "name": "weather", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "x", "content": "dry"}
    arguments = {
        "model": "first",
        "system": [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": question},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ],
        "tools": [{"name": "weather", "description": "Forecast", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "weather"},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 50,
    }
    client = anthropic.Anthropic(api_key="made-up", base_url=URL, http_client=server.client)
    if stream:
        with client.messages.stream(**arguments) as events:
            message = events.get_final_message()
    else:
        message = client.messages.create(**arguments)
        anthropic.types.Message.model_validate_json(server.sent[1].body)
    return message.content[0].text, [block.input for block in message.content[1:]]


def ask_gemini(server, stream):
    image = types.Part.from_bytes(data=PNG, mime_type="image/png")
    result = {"function_response": {"name": "weather", "response": {"result": "dry"}}}
    forced = {"mode": "ANY", "allowed_function_names": ["weather"]}
    arguments = {
        "model": "first",
        "contents": [
            types.Content(role="user", parts=[types.Part(text="Rain?"), image]),
            types.Content(role="model", parts=[{"function_call": {"name": "weather", "args": {}}}]),
            types.Content(role="user", parts=[result]),
        ],
        "config": {
            "system_instruction": "Be brief",
            "tools": [{"function_declarations": [FUNCTION]}],
            "tool_config": {"function_calling_config": forced},
            "response_mime_type": "application/json",
            "response_schema": json.loads(json.dumps(SCHEMA)),
            "max_output_tokens": 50,
        },
    }
    client = server.google()
    if stream:
        (response,) = client.models.generate_content_stream(**arguments)
    else:
        response = client.models.generate_content(**arguments)
    text = response.candidates[0].content.parts[0].text
    return text, [call.args for call in response.function_calls]


each_api = pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_anthropic, ask_gemini])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def request_of(ask):
    server = Server(REPLY)
    ask(server, False)
    return server.sent[0]


@each_api
@streamed_or_not
def test_the_sdk_and_our_reader_both_get_the_reply_that_was_written(ask, stream):
    server = Server(REPLY)
    assert ask(server, stream) == PARSED
    ((request, response),) = server.calls
    assert (request.model, request.streams) == ("first", stream)
    assert response.reply == REPLY
    assert response.problem == ""


@each_api
def test_a_request_reads_the_same_in_every_api(ask):
    request = request_of(ask)
    said = [(message.role, message.text) for message in request.messages]
    assert said == [("system", "Be brief"), ("user", "Rain?"), ("assistant", ""), ("tool", "")]
    assert request.tools == [Tool("weather", "Forecast", SCHEMA)]


@each_api
def test_an_edit_reaches_each_text_and_nothing_else(ask):
    request = request_of(ask)
    before = request.content.decode()
    edited = request.with_texts(lambda text: f"<{text}>").content.decode()
    for text in ("Be brief", "Rain?", "dry", "Forecast", "Which"):
        assert edited.count(f"<{text}>") == 1
        edited = edited.replace(f"<{text}>", text)
    assert edited == before == request.content.decode()
    moved = request.with_model("second")
    assert recognise("POST", moved.url, moved.content).model == "second"
    assert "first" not in moved.url + moved.content.decode()


@each_api
def test_a_request_has_the_same_chat_form_in_every_api(ask):
    chat = request_of(ask).as_chat()
    system, user, assistant, result = chat.messages
    assert system == {"role": "system", "content": "Be brief"}
    assert user["content"][1] == {"type": "image_url", "image_url": {"url": IMAGE_URL}}
    (call,) = assistant["tool_calls"]
    assert call["function"] == {"name": "weather", "arguments": "{}"}
    assert (result["role"], result["tool_call_id"]) == ("tool", call["id"])
    assert "dry" in result["content"]
    assert chat.tools[0]["function"].items() >= FUNCTION.items()
    assert chat.params.pop("response_format")["json_schema"]["schema"] == SCHEMA
    forced = {"type": "function", "function": {"name": "weather"}}
    assert chat.params == {"max_tokens": 50, "tool_choice": forced}


@each_api
@streamed_or_not
def test_an_error_is_raised_by_the_sdk_with_its_message(ask, stream):
    server = Server((400, "not in the recording"))
    kinds = (openai.BadRequestError, anthropic.BadRequestError, errors.ClientError)
    with pytest.raises(kinds, match="not in the recording"):
        ask(server, stream)
    assert server.calls[0][1].problem == "HTTP 400: not in the recording"


@each_api
@streamed_or_not
def test_a_response_that_is_cut_anywhere_is_not_whole_and_not_free(ask, stream):
    server = Server(REPLY)
    ask(server, stream)
    request, written = server.sent
    content = written.body.removesuffix(b"data: [DONE]\n\n").rstrip()
    ends_of_events = [at for at in range(len(content)) if content[:at].endswith(b"\n\n")]
    for length in [*range(0, len(content), 37), *ends_of_events]:
        response = wire.read_response(request, 200, content[:length])
        assert not response.is_whole, content[:length]
        assert response.reply.tokens_in > 0


@each_api
@pytest.mark.parametrize("reason", ["stop", "length", "content_filter"])
def test_finish_reasons_survive_every_api(ask, reason):
    request = request_of(ask)
    written = wire.write_response(request, Reply(text="So", finish_reason=reason))
    response = wire.read_response(request, 200, written.body)
    assert (response.reply.finish_reason, response.is_whole) == (reason, True)


def test_results_are_found_in_a_loop_that_googles_sdk_runs():
    def weather(city: str) -> str:
        """Forecast"""
        return f"sun in {city}"

    server = Server(REPLY, Reply(text="Sunny"))
    client = server.google()
    client.chats.create(model="first", config={"tools": [weather]}).send_message("Rain?")
    results = [json.loads(step.result.text) for step in tool_steps(server.calls)]
    assert results == [{"result": "sun in Lima"}, {"result": "sun in Oslo"}]


def test_embeddings_are_read_as_the_sdks_read_them():
    rows = [{"index": 0, "embedding": "AACAPwAAAEA="}]
    bodies = [{"data": rows, "usage": {"prompt_tokens": 3}}, {"embeddings": [{"values": [1, 2]}]}]
    server = Server(
        *[wire.HttpResponse(200, "application/json", json.dumps(b).encode()) for b in bodies]
    )
    parsed = server.openai().embeddings.create(model="text-embedding-3-small", input="Rain?")
    client = server.google()
    client.models.embed_content(model="gemini-embedding-001", contents="Rain?")
    assert server.calls[0][1].reply.tokens_in == 3
    for request, response in server.calls:
        assert request.is_embedding
        assert [message.text for message in request.messages] == ["Rain?"]
        assert response.reply.vectors == [parsed.data[0].embedding] == [[1.0, 2.0]]
        assert response.reply.cost_usd > 0
        assert "embedding" not in request.with_model("second").content.decode()
