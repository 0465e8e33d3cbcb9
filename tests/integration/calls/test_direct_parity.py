"""The direct client against litellm, whose cache it shares: same request, reply and faults."""

import asyncio
import json
import os

import pytest
from harness import skip_on_old_litellm
from loopback import OPENAI, RESET, Fail, Raw
from provider_shapes import gemini_quota_error

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders.direct import DirectSender
from pytest_stageflow.calls.senders.litellm_calls import import_litellm
from pytest_stageflow.calls.senders.through_litellm import LiteLLMSender
from pytest_stageflow.calls.types import Request
from pytest_stageflow.suite.direct import SERVICES, obstacle
from pytest_stageflow.suite.spec import ModelSpec

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüß dich"}]
CLOSED = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": CLOSED}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
AFTER_TOOL = [
    *HELLO,
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "hm"},
    {"role": "tool", "tool_call_id": "c1", "content": "done"},
]
PDF = {"filename": "document.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}
ATTACHMENTS = [
    {"type": "text", "text": "What is this?"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}},
    {"type": "file", "file": PDF},
]
MODELS = [
    *(OPENAI, "gpt-4o", "openai/unlisted", "openai/o3-mini", "openai/gpt-5-mini"),
    *("groq/openai/gpt-oss-120b", "cerebras/gpt-oss-120b", "openrouter/openai/gpt-4o"),
    *("hosted_vllm/Qwen/Qwen3-8B", "lm_studio/qwen", "litellm_proxy/team-model"),
]
ASKED = {
    "chat": {"params": {"max_tokens": 50, "seed": 1}},
    "tools": {"tools": TOOLS, "messages": AFTER_TOOL},
    "schema": {"schema": CLOSED},
    "open schema": {"schema": {"type": "object"}},
    "attachments": {"messages": [{"role": "user", "content": ATTACHMENTS}]},
}
HEADERS = ("authorization", "openai-organization", "openai-project", "x-team")


def completion(message=None, *, choice=None, **more):
    message = {"role": "assistant", "content": "Hi", **(message or {})}
    choices = [{"index": 0, "message": message, "finish_reason": "stop", **(choice or {})}]
    usage = {"prompt_tokens": 2000, "completion_tokens": 50, "total_tokens": 2050}
    body = {"id": "1", "object": "chat.completion", "model": "gpt-4o-mini", "usage": usage}
    return Raw(json.dumps(body | {"choices": choices} | more).encode())


def usage(**details):
    return {"prompt_tokens": 2000, "completion_tokens": 50, "total_tokens": 2050, **details}


@pytest.fixture
def both(server):
    """What each client sent and what came of it, litellm first."""
    skip_on_old_litellm("asks in other words than the direct client")

    async def through(provider, request):
        server.calls.clear()
        await provider.load()
        try:
            result = (await provider.call(request, 10)).model_dump(exclude={"latency_ms"})
            result["cost_usd"] = result["cost_usd"] and round(result["cost_usd"], 12)
        except AttemptError as error:
            result = (error.kind, error.fix, error.retry_after, error.is_garbled)
        finally:
            await provider.close()
        sent = [(c.path, c.body, [c.headers.get(name) for name in HEADERS]) for c in server.calls]
        assert sent, result
        return sent, result

    def run(name=OPENAI, messages=HELLO, **asked):
        for service in SERVICES.values():
            os.environ[service.address_variables[-1]] = f"{server.url}/v1"
            os.environ[service.key_variable] = f"made-up-{service.key_variable.lower()}"
        request = Request(ModelSpec(name=name), messages, **asked)
        assert obstacle(name, request.all_params, has_tools=bool(request.tools)) is None
        clients = (LiteLLMSender(str), DirectSender(str))
        return [asyncio.run(through(client, request)) for client in clients]

    return run


@pytest.mark.parametrize("asked", ASKED)
@pytest.mark.parametrize("name", MODELS)
def test_each_service_gets_the_same_request(both, server, name, asked):
    server.answer = lambda call: {"city": "Lima"}
    theirs, ours = both(name, **ASKED[asked])
    assert ours == theirs
    assert "Lima" in ours[1]["text"]


@pytest.mark.parametrize(
    "params",
    [
        {"temperature": 0, "top_p": 0.5, "stop": ["x"], "presence_penalty": 1, "user": "u"},
        {"top_k": 5, "min_p": 0.1, "chat_template_kwargs": {"enable_thinking": False}},
        {"extra_body": {"grammar": "root"}, "extra_headers": {"X-Team": "evals"}},
        {"api_key": "made-up-in-params", "organization": "org-1", "temperature": None},
        {"response_format": {"type": "json_object"}, "logprobs": True, "top_logprobs": 2},
        {"input_cost_per_token": 0.001, "output_cost_per_token": 0.002},
        {"input_cost_per_token": 0, "output_cost_per_token": 0},
        {"input_cost_per_token": 0.001},
    ],
    ids=lambda params: "+".join(params),
)
def test_parameters(both, params):
    theirs, ours = both(params=params)
    assert ours == theirs


def test_openais_variables(both, server):
    os.environ.update(OPENAI_ORGANIZATION="org-1", OPENAI_PROJECT_ID="project-1")
    os.environ["OPENAI_BASE_URL"] = f"{server.url}/wins/"
    theirs, ours = both()
    assert ours == theirs
    assert server.calls[0].path == "/wins/chat/completions"


REPLIES = {
    "calls": completion({"content": None, "tool_calls": [CALL]}),
    "signed call": completion({"tool_calls": [CALL | {"extra_content": {"google": "sig"}}]}),
    "broken arguments": completion(
        {"tool_calls": [CALL | {"function": {"name": "f", "arguments": "{oops"}}]}
    ),
    "reasoning": completion({"content": "\nHi", "reasoning_content": "hm"}),
    "vllm's reasoning": completion({"content": "\nHi", "reasoning": "hm"}),
    "think block": completion({"content": "<think>hm</think>\n\nHi"}),
    "refusal": completion({"content": None, "refusal": "No."}),
    "silence": completion({"content": ""}),
    "lone surrogate": completion({"content": "a\ud83d"}),
    **{
        f"finish {reason}": completion(choice={"finish_reason": reason})
        for reason in ("length", "content_filter", "eos", "abort", "novel", None)
    },
    "dated model": completion(model="gpt-4o-2024-05-13"),
    "unlisted model": completion(model="mine"),
    "cached tokens": completion(usage=usage(prompt_tokens_details={"cached_tokens": 1024})),
    "priority": completion(service_tier="priority"),
    "no usage": completion(usage=None),
    "no choices": completion(choices=[]),
    "error in a choice": completion(choice={"error": {"message": "overloaded"}}),
}


@pytest.mark.parametrize("reply", REPLIES)
def test_replies_are_read_alike(both, server, reply):
    server.answer = lambda call: REPLIES[reply]
    theirs, ours = both(messages=AFTER_TOOL, tools=TOOLS)
    assert ours == theirs


def test_openrouter_states_the_cost(both, server):
    server.answer = lambda call: completion(usage=usage(cost=0.25))
    theirs, ours = both("openrouter/openai/gpt-4o")
    assert ours == theirs
    assert ours[1]["cost_usd"] == 0.25


FAULTS = {
    **{str(status): Fail(status) for status in (400, 401, 402, 403, 404, 408, 409, 422, 500, 503)},
    "flagged": Fail(403, "flagged by moderation"),
    "retry-after": Fail(429, headers={"Retry-After": "7"}),
    "retry-after-ms": Fail(429, headers={"retry-after-ms": "250"}),
    "long wait": Fail(429, headers={"Retry-After": "900"}),
    "wait in words": Fail(429, "Please try again in 1.5s"),
    "no quota": Fail(429, "You exceeded your current quota", code="insufficient_quota"),
    "daily quota": Fail(429, body=[gemini_quota_error("RequestsPerDay", "20s")]),
    "no model": Fail(400, "model_not_found"),
    "reset": RESET,
    "html": Raw(b"<html>Sign in</html>", "text/html"),
    "cut off": Raw(b'{"choices": [{"mess'),
    "error with 200": Raw(b'{"error": {"message": "overloaded"}}'),
    "error beside half an answer": completion(error={"message": "upstream closed"}),
    "rate limit with 200": Raw(b'{"error": {"message": "slow down", "code": 429}}'),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_mean_the_same(both, server, fault):
    server.answer = lambda call: FAULTS[fault]
    theirs, ours = both()
    assert ours == theirs
    assert isinstance(ours[1], tuple)


def test_a_refused_schema_is_asked_for_in_the_next_way(both, server):
    refusal = Fail(400, "response_format is not supported")
    server.answer = lambda call: refusal if "response_format" in call.body else "{}"
    theirs, ours = both(schema=CLOSED)
    assert ours == theirs
    assert len(server.calls) == 3


@pytest.mark.parametrize("vectors", [[[1.0, 0.0], [0.5, 0.5]], [[1.0, 0.0]]], ids=["all", "few"])
def test_embeddings(both, server, vectors):
    server.answer = lambda call: vectors
    theirs, ours = both("openai/text-embedding-3-small", embed=["a", "b"], params={"dimensions": 2})
    assert ours == theirs


@pytest.mark.parametrize("provider", ["groq", "cerebras"])
def test_the_providers_own_addresses_are_litellms(provider):
    *_, address = import_litellm().get_llm_provider(f"{provider}/any")  # it makes no request
    assert SERVICES[provider].address == address
