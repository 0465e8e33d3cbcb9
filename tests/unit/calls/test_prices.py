"""Our reading of litellm's price list, against litellm's own."""

import pytest

from pytest_stageflow.calls.prices import Bill, Tariff, Tokens
from pytest_stageflow.calls.senders.litellm_calls import import_litellm

# The hosts are only looked up in a table.
MODELS = [
    ("openai", "gpt-4o", "api.openai.com"),
    ("openai", "gpt-4o-mini", "127.0.0.1"),
    ("openai", "gpt-5.4", "api.openai.com"),
    ("azure", "gpt-4o", "mine.openai.azure.com"),
    ("anthropic", "claude-sonnet-4-5", "api.anthropic.com"),
    ("vertex_ai", "claude-sonnet-4-5@20250929", "aiplatform.googleapis.com"),
    ("vertex_ai", "gemini-2.5-pro", "us-central1-aiplatform.googleapis.com"),
    ("gemini", "gemini-2.5-pro", "generativelanguage.googleapis.com"),
    ("gemini", "gemini-2.5-flash", "127.0.0.1"),
    ("deepseek", "deepseek-chat", "api.deepseek.com"),
]
COUNTS = [
    Tokens(1000, 200),
    Tokens(1000, 200, cached=600, reasoning=150),
    Tokens(200_000, 200),
    Tokens(200_001, 200),
    Tokens(300_000, 200, cached=250_000, reasoning=150),
]
WRITES = [
    Tokens(1000, 200, cached=100, cache_write=500),
    Tokens(300_000, 200, cached=100, cache_write=500, cache_write_1h=300),
]


def litellms_cost(provider, model, tokens, tier):
    litellm = import_litellm()
    written = {
        "ephemeral_5m_input_tokens": tokens.cache_write - tokens.cache_write_1h,
        "ephemeral_1h_input_tokens": tokens.cache_write_1h,
    }
    usage = litellm.Usage(
        prompt_tokens=tokens.input,
        completion_tokens=tokens.output,
        total_tokens=tokens.input + tokens.output,
        reasoning_tokens=tokens.reasoning,
        prompt_tokens_details={
            "cached_tokens": tokens.cached,
            "cache_creation_tokens": tokens.cache_write,
            "cache_creation_token_details": written,
        },
    )
    sides = litellm.cost_per_token(
        f"{provider}/{model}",
        tokens.input,
        tokens.output,
        custom_llm_provider=provider,
        usage_object=usage,
        service_tier=tier or None,
    )
    return sum(sides)


def test_costs_equal_litellms():
    ours, theirs = {}, {}
    for provider, model, host in MODELS:
        for tokens in COUNTS + (WRITES if "claude" in model else []):
            for tier in ("", "flex", "priority") if provider == "openai" else ("",):
                row = (provider, model, tokens, tier)
                ours[row] = Tariff.at(f"https://{host}").cost(Bill(tokens, tier=tier), model)
                theirs[row] = litellms_cost(*row)
    assert ours == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("model", "host"),
    [("made-up", "api.openai.com"), ("gpt-4o", "api.groq.com"), ("ollama/llama3", ""), ("", "")],
)
def test_an_unknown_price_is_not_zero(model, host):
    assert Tariff.at(f"https://{host}").cost(Bill(Tokens(1000, 200)), model) is None
