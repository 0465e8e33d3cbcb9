"""Our reading of litellm's price list, against litellm's own."""

import socket
import sys

import pytest
from harness import skip_on_old_litellm

from pytest_stageflow.calls.prices import MAPS_SEARCH, WEB_SEARCH, Bill, Tariff, Tokens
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
    skip_on_old_litellm("does not list all of these models")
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


def cost_at(host, model, **bill):
    return Tariff.at(f"https://{host}").cost(Bill(Tokens(1000, 100), **bill), model)


@pytest.mark.parametrize("host", ["a.cognitiveservices.azure.com", "a.services.ai.azure.com"])
@pytest.mark.parametrize("model", ["gpt-4o", "deepseek-r1", "gpt-4o-mini-2024-07-18.ft-1a2b"])
def test_each_of_azures_hosts_serves_every_model(host, model):
    assert cost_at(host, model) == cost_at("a.openai.azure.com", model)
    assert cost_at(host, model) > 0


@pytest.mark.parametrize(
    "bill",
    [
        {"tier": "ultrafast"},
        {"surcharges": ["fast"]},
        {"fees": {MAPS_SEARCH: 1}},
        {"runs": [("", Tokens(500, 50)), ("made-up", Tokens(500, 50))]},
    ],
    ids=lambda bill: next(iter(bill)),
)
def test_a_part_without_a_price_makes_the_cost_unknown(bill):
    assert cost_at("api.openai.com", "gpt-4o", **bill) is None


@pytest.mark.parametrize("model", ["ft:gpt-4o-made-up:acme::1", "mistral-7b", "gpt-oss:20b"])
def test_a_model_is_not_priced_as_one_with_a_like_name(model):
    assert cost_at("127.0.0.1", model) is None


def test_the_users_prices_win_over_a_stated_cost():
    tariff = Tariff(own_rates={"input_cost_per_token": 1, "output_cost_per_token": 2})
    assert tariff.cost(Bill(Tokens(10, 1), stated_usd=0.5), "gpt-4o") == 12


def test_a_listed_model_needs_no_second_list(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert cost_at("api.openai.com", "gpt-4.1-nano") > 0


def test_the_second_list_opens_no_connection(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert cost_at("api.anthropic.com", "claude-2.1") > 0


@pytest.mark.parametrize(
    ("host", "model"),
    [
        ("api.mistral.ai", "mistral-large-latest"),
        ("api.mistral.ai", "codestral-latest"),
        ("api.x.ai", "grok-4"),
        ("api.groq.com", "llama-3.3-70b-versatile"),
    ],
)
def test_an_id_that_one_company_serves_has_its_price_on_any_host(host, model):
    assert cost_at("127.0.0.1", model) == cost_at(host, model)
    assert cost_at(host, model) > 0


@pytest.mark.parametrize("model", ["mistral-small:latest", "llama-3.3-70b", "openai/gpt-oss-120b"])
def test_an_open_model_has_no_price_on_an_unknown_host(model):
    assert cost_at("127.0.0.1", model) is None


def test_a_model_that_always_searches_pays_for_each_search_that_it_reports():
    once = cost_at("api.openai.com", "gpt-4o-search-preview")
    assert cost_at("api.openai.com", "gpt-4o-search-preview", fees={WEB_SEARCH: 3}) > once
