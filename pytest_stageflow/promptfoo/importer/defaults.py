"""What promptfoo adds to a hosted provider's settings, and takes out, before it sends them."""

import re
from typing import Any

from pytest_stageflow.core.errors import Location
from pytest_stageflow.promptfoo.importer.config import Config

_LIKE_OPENAI = """
    aimlapi alibaba azure azureopenai cerebras cloudflare-ai deepseek docker fireworks github
    helicone openai openrouter perplexity togetherai
""".split()  # noqa: SIM905
_ADD_NOTHING = ("google", "ollama", "palm")
_REASONS = re.compile(r"[:/](o[134]|gpt-5|codex-mini)")
_REFUSES_TEMPERATURE = re.compile(r"claude-(opus-4-[78]|(opus|sonnet|fable|mythos)-5)(?!\d)")


def as_sent(provider: str, given: dict[str, Any], config: Config, where: Location) -> Any:
    """The settings with promptfoo's defaults, and without those that it does not send."""
    host = provider.partition(":")[0]
    named = f"{provider}:{given.get('model', '')}"
    defaults: dict[str, Any] = {}
    unsent: list[str] = []
    if host == "anthropic":
        defaults, unsent = _for_claude(named, given)
    elif host in _LIKE_OPENAI and (given.get("isReasoningModel") or _REASONS.search(named)):
        unsent = ["temperature", "max_tokens"]
    elif host in _LIKE_OPENAI:
        defaults = {} if given.get("omitDefaults") else {"temperature": 0, "max_tokens": 1024}
        if host == "openai":
            unsent = ["max_completion_tokens", "reasoning_effort"]
        elif "max_completion_tokens" in given:
            defaults.pop("max_tokens", None)
    elif host not in _ADD_NOTHING and not {"temperature", "max_tokens"} <= given.keys():
        problem = f"promptfoo's own temperature and max_tokens for {host} are not carried over"
        config.note(problem, where, "set both in params")
    for key in unsent:
        if key in given:
            config.note(f"{key} is left out, as promptfoo does for this model", where)
    return defaults | {key: value for key, value in given.items() if key not in unsent}


def _for_claude(model: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    thinking = given.get("thinking")
    thinks = isinstance(thinking, dict) and thinking.get("type") != "disabled"
    thinks_unasked = thinking is None and re.search(r"claude-(opus|fable|mythos)-5", model)
    defaults = {"max_tokens": 2048 if thinks or thinks_unasked else 1024}
    if thinks or "top_p" in given or _REFUSES_TEMPERATURE.search(model):
        return defaults, ["temperature"]
    return defaults | {"temperature": 0}, []
