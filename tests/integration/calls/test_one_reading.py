"""One table of responses goes through litellm, the direct client, capture and `recorded`."""

import json
import shutil
import sys
from typing import NamedTuple

import pytest
from harness import REPOSITORY, skip_on_old_litellm
from loopback import Fail, Raw

# List prices of a million tokens in and out: gpt-4o-mini 0.15 and 0.6, gpt-5 1.25 and 10,
# claude-sonnet-4-6 3 and 15, claude-opus-4-6 5 and 25, gemini-2.5-flash 0.3 and 2.5.
MINI, GPT5, SONNET, FLASH = 0.00021, 0.00225, 0.0045, 0.00055  # for 1,000 in and 100 out
USER = {"role": "user", "content": "Hi"}
APP = """
    import json, urllib.request

    def answer(input):
        request = urllib.request.Request(input["url"], json.dumps(input["body"]).encode())
        urllib.request.urlopen(request).read()
        return "Done."
"""


class Row(NamedTuple):
    body: dict
    cost: float | None
    text: str = "Yes."
    calls: tuple = ()  # each as (name, arguments, status)
    tokens: tuple = (1000, 100)


def chat(model="gpt-4o-mini", usage=None, *, tier="default", **message):
    said = {"role": "assistant", "content": "Yes.", **message}
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    return {
        "id": "1",
        "object": "chat.completion",
        "model": model,
        "service_tier": tier,
        "choices": [{"index": 0, "message": said, "finish_reason": "stop"}],
        "usage": counts | (usage or {}),
    }


def responses(*items):
    text = {"type": "output_text", "text": "Yes.", "annotations": []}
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "gpt-5",
        "status": "completed",
        "output": [*({"status": "completed"} | item for item in items), said | {"content": [text]}],
        "usage": {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100},
    }


def anthropic(*blocks, model="claude-sonnet-4-6", reason="end_turn", **usage):
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": list(blocks) or [text("Yes.")],
        "stop_reason": reason,
        "usage": {"input_tokens": 1000, "output_tokens": 100} | usage,
    }


def gemini(*parts, model="gemini-2.5-flash", usage=None, **candidate):
    content = {"role": "model", "parts": [*parts, {"text": "Yes."}]}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
    return {
        "candidates": [{"content": content, "finishReason": "STOP", **candidate}],
        "usageMetadata": counts | (usage or {}),
        "modelVersion": model,
    }


def text(said, **more):
    return {"type": "text", "text": said, **more}


def run_of(kind, tokens_in, tokens_out, **more):
    return {"type": kind, "input_tokens": tokens_in, "output_tokens": tokens_out, **more}


CITED = {"citations": [{"type": "char_location", "cited_text": "21", "document_index": 0}]}
ASKED = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "a"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
QUERIES = {"queries": ["a", "b"]}
GROUNDED = {"webSearchQueries": ["a", "b"]}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
AUDIO_IN = {"prompt_tokens_details": {"audio_tokens": 400}}

TABLE = {
    "a call": Row(chat(tool_calls=[ASKED]), MINI, calls=[("f", {"a": 1}, "not_run")]),
    "a blank call": Row(chat(function_call={"name": "", "arguments": ""}, refusal=""), MINI),
    "a refusal": Row(chat(content=None, refusal="No."), MINI, "No."),
    "thoughts": Row(chat(content="<think>Hm.</think>\n\nYes."), MINI),
    "a stated cost": Row(chat(usage={"cost": 0.03}), 0.03),
    "a stated cost of nothing": Row(chat(usage={"cost": 0}), 0),
    "a fee and the provider's bill": Row(
        chat(usage={"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}),
        1.01,
    ),
    "cached input": Row(chat(usage={"prompt_tokens_details": {"cached_tokens": 1000}}), 0.000135),
    "the priority tier": Row(chat("gpt-4o", tier="priority"), 0.00595),
    "a fine-tuned model": Row(chat("ft:gpt-4o-mini-2024-07-18:acme::9abc"), 0.00042),
    "audio": Row(chat("gpt-audio", AUDIO_IN), 0.0015 + 0.0128 + 0.001),
    "audio that has no rate": Row(chat(usage=AUDIO_IN), None),
    "an unlisted model": Row(chat("mine"), None),
    "a tool that Groq ran": Row(
        chat(executed_tools=[{"index": 0, "type": "python", "arguments": "{}", "output": "2"}]),
        None,
        calls=[("python", {}, "ok")],
    ),
    "OpenAI's web search": Row(
        responses(
            {"type": "web_search_call", "id": "a", "action": {"type": "search", "query": "q"}},
            {"type": "web_search_call", "id": "b", "action": {"type": "open_page", "url": "u"}},
        ),
        GPT5 + 0.01,
        calls=[
            ("web_search", {"action": {"type": "search", "query": "q"}}, "ok"),
            ("web_search", {"action": {"type": "open_page", "url": "u"}}, "ok"),
        ],
    ),
    "OpenAI's file search": Row(
        responses({"type": "file_search_call", "id": "a", **QUERIES}),
        GPT5 + 0.0025,
        calls=[("file_search", QUERIES, "ok")],
    ),
    "OpenAI's tool search": Row(
        responses(
            {"type": "tool_search_call", "id": "a", "execution": "server", "arguments": {}},
            {"type": "tool_search_output", "id": "b", "execution": "server", "tools": []},
        ),
        GPT5,
        calls=[("tool_search", {"arguments": {}}, "ok")],
    ),
    "a tool search for the app to run": Row(
        responses({"type": "tool_search_call", "id": "a", "call_id": "c", "execution": "client"}),
        GPT5,
        calls=[("tool_search", {}, "not_run")],
    ),
    "an image from a model that is not named": Row(
        responses({"type": "image_generation_call", "id": "a", "result": "aW1n"}),
        None,
        calls=[("image_generation", {}, "ok")],
    ),
    "a cited passage": Row(
        anthropic(text("It lasts "), text("21 days", **CITED), text(".")),
        SONNET,
        "It lasts 21 days.",
    ),
    "Anthropic's web search": Row(
        anthropic(
            text("So."), SEARCH, FOUND, text("Yes."), server_tool_use={"web_search_requests": 1}
        ),
        SONNET + 0.01,
        "So.\nYes.",
        [("web_search", {"q": "a"}, "ok")],
    ),
    "a pause": Row(
        anthropic(text("Yes."), SEARCH, reason="pause_turn"),
        SONNET,
        calls=[("web_search", {"q": "a"}, "not_run")],
    ),
    "compaction and an advisor": Row(
        anthropic(
            iterations=[
                run_of("compaction", 9000, 200),
                run_of("advisor_message", 2000, 40, model="claude-opus-4-6"),
                run_of("message", 1000, 100),
            ]
        ),
        0.03 + 0.011 + SONNET,
        tokens=(12_000, 340),
    ),
    "inference in the US": Row(anthropic(inference_geo="us"), SONNET * 1.1),
    "a retired model": Row(anthropic(model="claude-3-opus-20240229"), 0.0225),
    "Google's search": Row(
        gemini(groundingMetadata=GROUNDED), FLASH + 0.035, calls=[("google_search", QUERIES, "ok")]
    ),
    "Google's search, shown twice": Row(
        gemini(
            {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "id": "s", "args": QUERIES}},
            {"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB", "id": "s", "response": {}}},
            model="gemini-3-flash-preview",
            groundingMetadata=GROUNDED,
        ),
        0.0008 + 2 * 0.014,
        calls=[("google_search", QUERIES, "ok")],
    ),
    "Gemini's URL context": Row(
        gemini(urlContextMetadata={"urlMetadata": [{"retrievedUrl": "u"}]}),
        FLASH,
        calls=[("url_context", {"urls": ["u"]}, "ok")],
    ),
    "Gemini's file search": Row(
        gemini(groundingMetadata={"groundingChunks": [{"retrievedContext": {"text": "So."}}]}),
        FLASH,
        calls=[("file_search", {}, "ok")],
    ),
    "Gemini's audio": Row(
        gemini(usage={"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 1000}]}), 0.00125
    ),
    "Gemini's image": Row(
        gemini(
            model="gemini-2.5-flash-image",
            usage={"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 100}]},
        ),
        0.0033,
    ),
}


def api_of(body):
    """litellm's prefix for the body's API, and the path and request that an app would send."""
    model = body.get("model") or body["modelVersion"]
    if "candidates" in body:
        asked = {"contents": [{"parts": [{"text": "Hi"}]}]}
        return f"gemini/{model}", f"/v1beta/models/{model}:generateContent", asked
    if "output" in body:
        return f"openai/responses/{model}", "/v1/responses", {"model": model, "input": "Hi"}
    asked = {"model": model, "messages": [USER]}
    if "choices" in body:
        return f"openai/{model}", "/v1/chat/completions", asked
    return f"anthropic/{model}", "/v1/messages", asked


def calls_in(output):
    return [(call["name"], call["args"], call["status"]) for call in output["tool_calls"]]


def facts(output, said):
    usage = output["usage"]
    return said, calls_in(output), (usage["tokens_in"], usage["tokens_out"]), usage["cost_usd"]


def expected(row):
    return row.text, list(row.calls), row.tokens, pytest.approx(row.cost)


NEWER_PRICES = ("audio", "inference in the US")
CLIENTS = [("litellm", name) for name in TABLE]
CLIENTS += [("direct", name) for name, row in TABLE.items() if "choices" in row.body]


@pytest.mark.parametrize(("client", "name"), CLIENTS)
def test_a_prompts_call(bench, server, client, name):
    row = TABLE[name]
    if name in NEWER_PRICES:
        skip_on_old_litellm("has no such price, so the cost is unknown")
    server.answer = lambda call: Raw(json.dumps(row.body).encode())
    model = {"name": api_of(row.body)[0], "api_base": server.url, "client": client}
    bench.suite(target={"kind": "prompt", "model": model, "prompt": "Hi"})
    output = bench.run().output
    assert facts(output, output["final_reply"]) == expected(row)


@pytest.mark.parametrize("is_newer", [False, True])
def test_a_captured_call(project, server, is_newer):
    if is_newer:
        skip_on_old_litellm("has no such price, so the cost is unknown")
    rows = [row for name, row in TABLE.items() if (name in NEWER_PRICES) == is_newer]
    server.answer = lambda call: Raw(json.dumps(rows[call.body["row"]].body).encode())
    dataset = []
    for number, row in enumerate(rows):
        _, path, asked = api_of(row.body)
        dataset.append({"input": {"url": server.url + path, "body": asked | {"row": number}}})
    project.write("app.py", APP)
    project.suite(target={"kind": "python", "call": "app:answer", "capture": True}, dataset=dataset)
    outputs = [trial["output"] for trial in project.run().trials]
    read = [facts(output, output["model_calls"][0]["reply"]) for output in outputs]
    assert read == [expected(row) for row in rows]


@pytest.mark.parametrize("name", TABLE)
def test_a_recorded_response(bench, name):
    row = TABLE[name]
    bench.suite(target={"kind": "recorded"}, dataset=[{"output": row.body}])
    output = bench.run().output
    assert output["final_reply"] == row.text
    assert calls_in(output) == list(row.calls)


@pytest.mark.parametrize("kind", ["prompt", "agent"])
def test_a_tool_that_the_server_ran_is_replayed(project, server, kind):
    body = TABLE["a tool that Groq ran"].body
    server.answer = lambda call: Raw(json.dumps(body).encode())
    words = {"prompt": "Hi"} if kind == "prompt" else {"instructions": "Help."}
    target = {"kind": kind, "model": "openai/gpt-4o-mini", **words}
    project.suite(target=target, graders=[{"type": "tool_calls", "must_call": ["python"]}])
    project.run("--eval-record")
    assert project.run("--eval-cache=only").outcomes == {"passed": 1}
    assert len(server.calls) == 1


def test_a_schema_that_litellm_asks_for_through_a_tool_is_the_reply(bench, server):
    used = {"type": "tool_use", "id": "t", "name": "json_tool_call", "input": {"city": "Lima"}}
    body = anthropic(used, model="claude-3-haiku-20240307", reason="tool_use")
    server.answer = lambda call: Raw(json.dumps(body).encode())
    model = {"name": "anthropic/claude-3-haiku-20240307", "api_base": server.url}
    model["params"] = {"response_format": {"type": "json_schema", "json_schema": {"schema": CITY}}}
    bench.suite(target={"kind": "prompt", "model": model, "prompt": "Hi"})
    output = bench.run().output
    assert output["payload"] == {"city": "Lima"}
    assert output["tool_calls"] == []


@pytest.mark.parametrize("client", ["litellm", "direct"])
def test_a_proxys_header_is_the_cost(bench, server, client):
    server.answer = lambda call: Fail(200, headers={"x-litellm-response-cost": "0.5"}, body=chat())
    model = {"name": "litellm_proxy/team", "api_base": server.url, "client": client}
    bench.suite(target={"kind": "prompt", "model": model, "prompt": "Hi"})
    assert bench.run().output["usage"]["cost_usd"] == 0.5


def suite_of_an_app(project, server, stream=False, **keys):
    project.write("app.py", APP)
    asked = {
        "url": f"{server.url}/v1/chat/completions",
        "body": api_of(chat())[2] | {"stream": stream},
    }
    target = {"kind": "python", "call": "app:answer", "capture": True, **keys}
    project.suite(target=target, dataset=[{"input": asked}])


def test_a_proxys_header_is_the_cost_of_a_captured_call_and_of_its_replay(project, server):
    server.answer = lambda call: Fail(200, headers={"X-LiteLLM-Response-Cost": "0.5"}, body=chat())
    suite_of_an_app(project, server)
    for flag in ("--eval-record", "--eval-cache=only"):
        assert project.run(flag).trials[0]["output"]["usage"]["cost_usd"] == 0.5


def test_a_tool_that_a_replacements_server_ran_is_a_call(project, server):
    row = TABLE["a tool that Groq ran"]
    server.answer = lambda call: Raw(json.dumps(row.body).encode())
    model = {"name": "openai/gpt-4o", "api_base": server.url, "client": "direct"}
    suite_of_an_app(project, server, model=model)
    assert calls_in(project.run().trials[0]["output"]) == list(row.calls)


def test_a_stream_is_not_stored_without_the_tool_that_its_server_ran(project, server):
    ran = [{"index": 0, "type": "python", "arguments": "{}", "output": "2"}]
    delta = {"content": "It is sk-proj-" + "a1B2c3D4e5F6g7H8" * 3, "executed_tools": ran}
    event = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
    server.answer = lambda call: Raw(f"data: {json.dumps(event)}\n\n".encode())
    suite_of_an_app(project, server, stream=True)
    assert "so it is not cached or recorded" in project.run().words
    assert calls_in(project.run().trials[0]["output"]) == [("python", {}, "ok")]


def test_the_stored_sample_has_its_hosted_call_and_its_stated_cost(project):
    shutil.copytree(REPOSITORY / "tests/formats/hosted-1", project.path, dirs_exist_ok=True)
    for name in ("app", "prompt"):
        (project.path / f"{name}.yaml").rename(project.path / f"{name}.eval.yaml")
    outputs = [trial["output"] for trial in project.run("--eval-cache=only").trials]
    assert [calls_in(output) for output in outputs] == 2 * [[("python", {}, "ok")]]
    assert [output["usage"]["cost_usd"] for output in outputs] == [0.5, 0.5]


def test_a_price_that_was_registered_with_litellm_counts(bench, server, monkeypatch):
    server.answer = lambda call: Raw(json.dumps(chat()).encode())
    bench.suite(dataset=[{"input": "so that litellm is imported"}])
    bench.run()
    known = sys.modules["litellm"].model_cost
    rates = {"input_cost_per_token": 0.001, "output_cost_per_token": 0.002}
    monkeypatch.setitem(known, "gpt-4o-mini", known["gpt-4o-mini"] | rates)
    bench.suite()
    assert bench.run().output["usage"]["cost_usd"] == pytest.approx(1.2)
