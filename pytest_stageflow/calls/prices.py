"""What a call costs: what the server says, or else the list price of all that it used.

Rates come from litellm's list, which is read without importing litellm. That list drops retired
models and lacks some fees, and only then is genai-prices imported, for the data that it bundles.
"""

import contextlib
import functools
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from pytest_stageflow.core.model_list import listed, listed_under

Rates = dict[str, Any]  # an entry of litellm's list, in dollars for one token or one use

# The rates that hosted tools are billed at.
WEB_SEARCH = "search_context_cost_per_query"
MAPS_SEARCH = "google_maps_grounding_cost_per_query"
FILE_SEARCH = "file_search_cost_per_query"
CODE_SESSION = "code_interpreter_cost_per_session"
UNLISTED = "unlisted"  # no list has this one, so the cost is unknown

_INPUT, _OUTPUT = "input_cost_per_token", "output_cost_per_token"
_AUDIO = "input_cost_per_audio_token"
_LONG_CONTEXT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_DEARER_TIERS = ("priority", "fast", "ultrafast")
_ALWAYS_SEARCHES = re.compile("search-(preview|api)|sonar")
_BILLS_ONE_SEARCH = re.compile("gemini-[12]")  # however many queries a call made
# `ft:BASE:owner:name:id` at OpenAI, and `BASE.ft-id` at Azure.
_FINE_TUNED = re.compile(r"ft:([^:]+)(?::.*)?|(.+)\.ft-.+")
# Ids that only one company serves, on any host. An open model's name says nothing of its price.
_SELLERS = {
    "claude": "anthropic",
    "gemini": "gemini",
    r"gpt-\d|o\d": "openai",
    "grok-[3-9]": "xai",
    r"[a-z]+tral-[\w-]*latest$": "mistral",  # Ollama's tags end in `:latest`
    r"llama-[\d.]+-\d+b-(versatile|instant)$": "groq",
    r"openai\.gpt-\d": "bedrock_mantle",
    "accounts/fireworks/models/": "fireworks_ai",
}
_GENAI_RATES = {
    "input_mtok": _INPUT,
    "output_mtok": _OUTPUT,
    "cache_read_mtok": "cache_read_input_token_cost",
    "cache_write_mtok": "cache_creation_input_token_cost",
    "cache_write_1h_mtok": "cache_creation_input_token_cost_above_1hr",
    "input_audio_mtok": _AUDIO,
    "cache_audio_read_mtok": "cache_read_input_audio_token_cost",
    "output_audio_mtok": "output_cost_per_audio_token",
    "output_image_mtok": "output_cost_per_image_token",
    "web_searches_kcount": WEB_SEARCH,
    "storage_searches_kcount": FILE_SEARCH,
}
# litellm's name for each provider, and the ends of its hosts' names.
_HOSTS = {
    "openai": ("api.openai.com",),
    "anthropic": ("api.anthropic.com",),
    "gemini": ("generativelanguage.googleapis.com",),
    "vertex_ai": ("aiplatform.googleapis.com", ".rep.googleapis.com"),
    "azure": (".openai.azure.com", ".cognitiveservices.azure.com", ".api.cognitive.microsoft.com"),
    "azure_ai": (".ai.azure.com",),
    "bedrock_mantle": (".api.aws",),
    "openrouter": ("openrouter.ai",),
    "vercel_ai_gateway": ("ai-gateway.vercel.sh",),
    "cerebras": ("api.cerebras.ai",),
    "crusoe": (".crusoecloud.com",),
    "deepinfra": ("api.deepinfra.com",),
    "deepseek": ("api.deepseek.com",),
    "fireworks_ai": ("api.fireworks.ai",),
    "groq": ("api.groq.com",),
    "huggingface": ("router.huggingface.co",),
    "mistral": ("api.mistral.ai",),
    "perplexity": ("api.perplexity.ai",),
    "together_ai": ("api.together.ai", "api.together.xyz"),
    "xai": ("api.x.ai",),
    "zai": ("api.z.ai",),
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
    audio_in: int = 0
    cached_audio: int = 0  # a part of both `cached` and `audio_in`
    audio_out: int = 0
    image_out: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass
class Bill:
    """What a response says that the call used."""

    tokens: Tokens = field(default_factory=Tokens)
    # If the server ran models several times: each run's model, if named, and its share of `tokens`.
    runs: list[tuple[str, Tokens]] = field(default_factory=list)
    fees: dict[str, int] = field(default_factory=dict)  # uses of hosted tools, by their rate
    tier: str = ""
    surcharges: list[str] = field(default_factory=list)  # Anthropic's "us" and "fast"
    stated_usd: float | None = None
    seller: str = ""  # the provider, if the response gives it away


@dataclass(frozen=True)
class Tariff:
    """Whose prices hold. With no `provider`, as at a proxy, the bill or the model's id says."""

    provider: str = ""
    url: str = field(default="", repr=False)
    own_rates: Mapping[str, Any] = field(default_factory=dict)  # the user's, which win

    @classmethod
    def at(cls, url: str) -> "Tariff":
        return cls(provider_at(urlsplit(url).hostname or "") or "", url)

    @property
    def is_own(self) -> bool:
        """Whether the user gave both prices of a token."""
        return _INPUT in self.own_rates and _OUTPUT in self.own_rates

    def cost(self, bill: Bill, *names: str) -> float | None:
        """The cost of a call to the first of these models that is listed.

        It is None if any part of the bill has no price, since the rest would be too low.
        """
        if self.is_own and not (self.own_rates[_INPUT] or self.own_rates[_OUTPUT]):
            return 0.0
        if bill.stated_usd is not None and not self.is_own:
            return bill.stated_usd
        if bill.seller and not self.provider:
            return replace(self, provider=bill.seller).cost(bill, *names)
        model = next(filter(self.lists, names), "")
        for asks_genai in (False, True):
            with contextlib.suppress(KeyError):  # a rate is missing
                return self._total(bill, model, asks_genai=asks_genai)
        return None

    def lists(self, model: str) -> bool:
        """Whether there are rates for the model's tokens."""
        return bool(model) and bool(self._from_litellm(model) or self._from_genai(model))

    def _total(self, bill: Bill, model: str, *, asks_genai: bool) -> float:
        def rates_of(name: str) -> Rates:
            further = self._from_genai(name) if asks_genai else {}
            return {**further, **self._from_litellm(name), **self.own_rates}

        total = 0.0
        for name, tokens in bill.runs or [("", bill.tokens)]:
            if self.is_own:
                total += _token_cost({_AUDIO: self.own_rates[_INPUT], **self.own_rates}, tokens)
                continue
            rates = _rates_for(rates_of(name or model), tokens.input, bill.tier)
            if "gemini" in model:  # its audio has a rate only if that differs from text's
                rates.setdefault(_AUDIO, rates[_INPUT])
            cost = _token_cost(rates, tokens)
            for surcharge in bill.surcharges:
                cost *= rates["provider_specific_entry"][surcharge]
            total += cost
        fees = {rate: uses for rate, uses in bill.fees.items() if uses}
        if WEB_SEARCH in fees and _BILLS_ONE_SEARCH.search(model):
            fees[WEB_SEARCH] = 1
        if _ALWAYS_SEARCHES.search(model):
            fees.setdefault(WEB_SEARCH, 1)
        for rate, uses in fees.items():
            price = (listed(f"{self.provider or 'openai'}/container") | rates_of(model))[rate]
            total += uses * (max(price.values()) if isinstance(price, dict) else price)
        return total

    def _from_litellm(self, model: str) -> Rates:
        model = model.removeprefix("models/")
        provider = self.provider or _seller_of(model)
        if tuned := _FINE_TUNED.fullmatch(model):
            entry = listed(f"ft:{tuned[1] or tuned[2]}")
        elif provider.startswith("azure"):  # each of its hosts serves the other's models too
            entry = listed_under("azure", model) or listed_under("azure_ai", model)
        elif self.provider:
            entry = listed_under(provider, model)
        elif provider:  # a proxy may also know the id as another host spells it
            entry = listed(model) or listed_under(provider, model)
        else:
            provider, _, name = model.partition("/")
            entry = listed(model) or listed_under(provider, name)
        # The list also has 0 for models that are billed in some other way.
        is_priced = entry.get(_INPUT) or entry.get(_OUTPUT) or entry.get("tiered_pricing")
        return {_OUTPUT: 0.0, **entry} if is_priced else {}

    def _from_genai(self, model: str) -> Rates:
        provider, model = self.provider, model.removeprefix("models/")
        if provider == "huggingface":  # the path names the company that runs the model
            provider += "_" + urlsplit(self.url).path.strip("/").partition("/")[0]
        elif provider in ("", "openai"):
            model = model.rpartition("/")[2]
            provider = _seller_of(model)
        elif provider not in _HOSTS:
            return {}
        is_wanted = provider and not _FINE_TUNED.fullmatch(model)
        return _genai_rates(provider.removesuffix("_ai"), model) if is_wanted else {}


def provider_at(host: str) -> str | None:
    """litellm's name for the provider whose own host this is."""
    return next((name for name, ends in _HOSTS.items() if host.endswith(ends)), None)


def _seller_of(model: str) -> str:
    return next((seller for start, seller in _SELLERS.items() if re.match(start, model)), "")


@functools.cache
def _genai_rates(provider: str, model: str) -> Rates:
    import genai_prices  # it takes 0.3 s, and fetches nothing unless `UpdatePrices` is started

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider)
    except LookupError:
        return {}
    rates: Rates = {}
    for theirs, ours in _GENAI_RATES.items():
        price: Any = getattr(found.model_price, theirs, None)
        units = 1e6 if theirs.endswith("_mtok") else 1e3
        if price is not None:
            rates[ours] = float(getattr(price, "base", price)) / units
        for step in getattr(price, "tiers", ()):
            rates[f"{ours}_above_{step.start // 1000}k_tokens"] = float(step.price) / units
    return {_OUTPUT: 0.0, **rates} if rates.get(_INPUT) else {}


def _rates_for(entry: Rates, tokens_in: int, tier: str) -> Rates:
    """The rates for this call, under their plain names. A long prompt raises those of all of it."""
    entry = {name: rate for name, rate in entry.items() if rate is not None}
    if tier in _DEARER_TIERS and f"{_INPUT}_{tier}" not in entry:
        raise KeyError(tier)
    rates = dict(entry)
    for step in entry.get("tiered_pricing", []):
        if "range" in step and tokens_in > step["range"][0]:
            rates.update(step)
    limits = [match for match in map(_LONG_CONTEXT.fullmatch, entry) if match]
    passed = [(int(match[2]), match[1]) for match in limits if tokens_in > int(match[2]) * 1000]
    _, length = max(passed, default=(0, ""))
    speed = f"_{tier}" if tier else ""
    for suffix in filter(None, (speed, length, length + speed)):
        special = [name for name in entry if name.endswith(suffix)]
        rates.update({name.removesuffix(suffix): entry[name] for name in special})
    return rates


def _token_cost(rates: Rates, tokens: Tokens) -> float:
    """Raises KeyError for audio or images that have no rate, since they cost more than text."""
    per_input: float = rates[_INPUT]
    per_output: float = rates[_OUTPUT]
    per_read: float = rates.get("cache_read_input_token_cost", per_input)
    per_write = rates.get("cache_creation_input_token_cost") or per_input
    per_long_write: float = rates.get("cache_creation_input_token_cost_above_1hr", 2 * per_input)
    new_audio = tokens.audio_in - tokens.cached_audio
    said_otherwise = tokens.reasoning + tokens.audio_out + tokens.image_out
    cost = (
        max(tokens.input - tokens.cached - tokens.cache_write - new_audio, 0) * per_input
        + (tokens.cached - tokens.cached_audio) * per_read
        + tokens.cached_audio * rates.get("cache_read_input_audio_token_cost", per_read)
        + (tokens.cache_write - tokens.cache_write_1h) * per_write
        + tokens.cache_write_1h * per_long_write
        + max(tokens.output - said_otherwise, 0) * per_output
        + tokens.reasoning * (rates.get("output_cost_per_reasoning_token") or per_output)
    )
    media = {
        _AUDIO: new_audio,
        "output_cost_per_audio_token": tokens.audio_out,
        "output_cost_per_image_token": tokens.image_out,
    }
    return float(cost + sum(count * rates[name] for name, count in media.items() if count))
