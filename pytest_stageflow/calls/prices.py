"""What a call costs, by litellm's price list. Read without importing litellm, which is slow."""

import re
from dataclasses import dataclass
from typing import Any

from pytest_stageflow.core.model_list import listed, listed_under

_LONG_CONTEXT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
# The end of a host's name, and litellm's name for the provider behind it.
_PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
    "aiplatform.googleapis.com": "vertex_ai",
    ".rep.googleapis.com": "vertex_ai",
    ".openai.azure.com": "azure",
    ".cognitiveservices.azure.com": "azure",
    ".services.ai.azure.com": "azure_ai",
    "openrouter.ai": "openrouter",
    "ai-gateway.vercel.sh": "vercel_ai_gateway",
    "api.cerebras.ai": "cerebras",
    "api.deepinfra.com": "deepinfra",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks_ai",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.perplexity.ai": "perplexity",
    "api.together.ai": "together_ai",
    "api.together.xyz": "together_ai",
    "api.x.ai": "xai",
}


@dataclass(frozen=True)
class Tokens:
    """A call's token counts. `input` and `output` are totals, and the others are parts of them."""

    input: int = 0
    output: int = 0
    cached: int = 0  # input that was read from the provider's prompt cache
    cache_write: int = 0  # input that was written to it
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour
    reasoning: int = 0  # output that was spent on thinking


def cost_usd(model: str, host: str, tokens: Tokens, service_tier: str = "") -> float | None:
    """The list price of the tokens, or None if the list has none for this model at this host.

    At a host that is not a known provider's, such as a proxy, the model's name alone decides.
    Fees for hosted tools, and higher rates for audio and for some regions, are not included.
    """
    return _cost(_entry(model, host), tokens, service_tier)


def cost_at(
    provider: str, model: str, tokens: Tokens, service_tier: str = "", *, own_rates: dict[str, Any]
) -> float | None:
    """As `cost_usd`, by litellm's name for the provider. Prices in `own_rates` win."""
    own = {name: rate for name, rate in own_rates.items() if name.endswith("_cost_per_token")}
    return _cost(listed_under(provider, model) | own, tokens, service_tier)


def _cost(entry: dict[str, Any], tokens: Tokens, service_tier: str) -> float | None:
    rates = _rates(entry, tokens.input, service_tier)
    per_input = rates.get("input_cost_per_token") or 0.0
    per_output = rates.get("output_cost_per_token") or 0.0
    if not (per_input or per_output):
        return None  # the list also has 0 for models that are billed in some other way
    per_write = rates.get("cache_creation_input_token_cost") or per_input
    per_long_write = rates.get("cache_creation_input_token_cost_above_1hr") or per_write
    return float(
        max(tokens.input - tokens.cached - tokens.cache_write, 0) * per_input
        + tokens.cached * rates.get("cache_read_input_token_cost", per_input)
        + (tokens.cache_write - tokens.cache_write_1h) * per_write
        + tokens.cache_write_1h * per_long_write
        + max(tokens.output - tokens.reasoning, 0) * per_output
        + tokens.reasoning * (rates.get("output_cost_per_reasoning_token") or per_output)
    )


def provider_at(host: str) -> str | None:
    """litellm's name for the provider whose own host this is."""
    return next((name for end, name in _PROVIDERS.items() if host.endswith(end)), None)


def _entry(model: str, host: str) -> dict[str, Any]:
    provider = provider_at(host)
    if provider is None:
        if listed(model):
            return listed(model)
        provider, _, model = model.partition("/") if "/" in model else ("gemini", "", model)
    return listed_under(provider, model)


def _rates(entry: dict[str, Any], tokens_in: int, service_tier: str) -> dict[str, Any]:
    """The rates for this call, under their plain names. A long prompt raises those of all of it."""
    rates = {name: rate for name, rate in entry.items() if rate is not None}
    for tier in entry.get("tiered_pricing") or []:
        if "range" in tier and tokens_in > tier["range"][0]:
            rates.update(tier)
    limits = [match for match in map(_LONG_CONTEXT.fullmatch, entry) if match]
    passed = [(int(match[2]), match[1]) for match in limits if tokens_in > int(match[2]) * 1000]
    _, length = max(passed, default=(0, ""))
    speed = f"_{service_tier}" if service_tier else ""
    for suffix in filter(None, (speed, length, length + speed)):
        special = [name for name in entry if name.endswith(suffix) and entry[name] is not None]
        rates.update({name.removesuffix(suffix): entry[name] for name in special})
    return rates
