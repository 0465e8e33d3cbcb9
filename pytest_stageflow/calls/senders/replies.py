"""The reply to one of our own requests, read as a captured one is, whichever client fetched it."""

from dataclasses import replace

from pytest_stageflow.calls.apis import openai_chat, openai_embeddings
from pytest_stageflow.calls.apis.fields import Data, get, objects_at
from pytest_stageflow.calls.apis.protocol import Api
from pytest_stageflow.calls.prices import Tariff
from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.store.keys import endpoints
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.calls.wire import ModelRequest, read_response

# What a chat message may hold that its server wants back: DeepSeek's, vLLM's, OpenRouter's and
# Gemini's names, and litellm's for the other APIs. Each goes back under the name it came with,
# since servers refuse other names.
_STATE = (
    *("reasoning_content", "reasoning", "reasoning_details", "extra_content"),
    *("thinking_blocks", "reasoning_items"),
)
# These prefixes name an API, behind which any provider may be.
_ANY_SERVER = ("openai", "custom_openai", "litellm_proxy")


def tariff_of(request: Request) -> Tariff:
    """The prices that hold for the request's model."""
    params = request.all_params
    own = {name: rate for name, rate in params.items() if "_cost" in name and rate is not None}
    if request.model.is_local:
        own = {"input_cost_per_token": 0, "output_cost_per_token": 0}
    url = get(params, "api_base", "base_url") or next(iter(endpoints(request.model)), "")
    provider, is_prefixed, _ = request.model.name.partition("/")
    if not is_prefixed or provider in _ANY_SERVER:
        return replace(Tariff.at(url), own_rates=own)
    return Tariff(provider, url, own)


def model_name(request: Request) -> str:
    """The model's name at its provider."""
    return request.model.name.split("/", 1)[-1].removeprefix("responses/")


def read_body(
    request: Request,
    body: Data,
    tariff: Tariff,
    api: Api = openai_chat,
    cost_header: str | None = None,
) -> Reply:
    """Raises AttemptError if the server did not finish the reply."""
    asked = {"model": model_name(request), "messages": request.messages, "tools": request.tools}
    if request.embed is not None:
        api, asked["input"] = openai_embeddings, request.embed
    response = read_response(ModelRequest(api, "", asked), 200, body, tariff, cost_header)
    if not response.is_whole:
        raise AttemptError("transient", response.problem, cost_usd=response.reply.cost_usd or 0.0)
    return response.reply


def prepare_next_turn(reply: Reply, request: Request, message: Data) -> None:
    """Notes what a conversation needs in order to go on after this chat message."""
    reply.finish_reason = reply.finish_reason or "stop"
    # With tools on offer, DeepSeek wants the reasoning of every turn, even if it is empty.
    if reply.tool_calls or request.tools:
        reply.carry = {
            key: message[key] for key in _STATE if message.get(key) not in (None, [], {})
        }
    # Gemini's OpenAI-compatible endpoint signs a tool call, and demands the signature back.
    for call, sent in zip(reply.tool_calls, objects_at(message, "tool_calls"), strict=False):
        if sent.get("extra_content"):
            call.carry = {"extra_content": sent["extra_content"]}
    follows_a_tool = request.messages[-1].get("role") == "tool"
    reply.is_silent = follows_a_tool and reply.is_empty and reply.finish_reason == "stop"
