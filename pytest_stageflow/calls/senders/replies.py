"""What is read from the body of a reply in the same way, whichever client fetched it."""

from typing import Any

from pytest_stageflow.calls.messages.fields import Data
from pytest_stageflow.calls.types import Reply, Request

# What a chat message may hold that its server wants back: DeepSeek's, vLLM's, OpenRouter's and
# Gemini's names, and those of a litellm proxy. Each goes back under the name it came with, since
# servers refuse other names.
_CHAT_STATE = (
    *("reasoning_content", "reasoning", "reasoning_details", "extra_content"),
    *("thinking_blocks", "reasoning_items"),
)


def reasoning_state(message: Data) -> Data:
    """What must go back with this message of the assistant's in later requests."""
    # An empty `reasoning_content` counts: DeepSeek refuses a turn that lacks the key.
    return {name: message[name] for name in _CHAT_STATE if message.get(name) not in (None, [], {})}


def call_state(call: Data) -> Data:
    """Gemini's OpenAI-compatible endpoint signs a tool call, and demands the signature back."""
    return {"extra_content": call["extra_content"]} if call.get("extra_content") else {}


def needs_state(reply: Reply, request: Request) -> bool:
    """With tools on offer, DeepSeek wants the reasoning of every turn, even one with no call."""
    return bool(reply.tool_calls or request.tools)


def is_silent(reply: Reply, request: Request) -> bool:
    """Whether the model chose to say nothing after a tool's result."""
    follows_a_tool = request.messages[-1].get("role") == "tool"
    return follows_a_tool and reply.is_empty and reply.finish_reason == "stop"


def encodable(text: str | None) -> str:
    """Replaces lone surrogates, which JSON can carry but UTF-8 cannot."""
    return (text or "").encode(errors="replace").decode()


def given_rates(params: Data) -> list[Any]:
    """The prices of a token in and a token out that the user set, or None for each."""
    return [params.get(f"{side}_cost_per_token") for side in ("input", "output")]


def given_cost(params: Data, tokens_in: int, tokens_out: int) -> float | None:
    """The cost at the user's prices, if both are set."""
    rate_in, rate_out = given_rates(params)
    if rate_in is None or rate_out is None:
        return None
    return float(rate_in * tokens_in + rate_out * tokens_out)
