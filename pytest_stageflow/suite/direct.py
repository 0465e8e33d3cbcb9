"""Which models and parameters the direct client takes. Checked here, before any call is made."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.model_list import listed, listed_under


class Service(NamedTuple):
    """An OpenAI-compatible provider, with the variables that litellm reads for it."""

    address: str  # empty for a server that users run themselves
    address_variables: tuple[str, ...]
    key_variable: str
    prefixes_model: bool = False  # litellm reports the model that answered as `provider/model`


SERVICES = {
    "openai": Service(
        "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY"
    ),
    "groq": Service("https://api.groq.com/openai/v1", ("GROQ_API_BASE",), "GROQ_API_KEY"),
    "cerebras": Service(
        "https://api.cerebras.ai/v1", ("CEREBRAS_API_BASE",), "CEREBRAS_API_KEY", True
    ),
    "openrouter": Service(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_BASE",), "OPENROUTER_API_KEY"
    ),
    "hosted_vllm": Service("", ("HOSTED_VLLM_API_BASE",), "HOSTED_VLLM_API_KEY"),
    "lm_studio": Service("", ("LM_STUDIO_API_BASE",), "LM_STUDIO_API_KEY", True),
    "litellm_proxy": Service("", ("LITELLM_PROXY_API_BASE",), "LITELLM_PROXY_API_KEY", True),
}
# litellm has hundreds of parameters of its own, some of them credentials. So only these are sent.
BODY_PARAMS = frozenset(
    """
    temperature top_p max_tokens max_completion_tokens seed stop presence_penalty frequency_penalty
    logit_bias logprobs top_logprobs response_format tools tool_choice parallel_tool_calls
    reasoning_effort verbosity service_tier user prompt_cache_key dimensions
    top_k min_p repetition_penalty chat_template_kwargs
    """.split()  # noqa: SIM905
)
_CLIENT_PARAMS = frozenset(
    """
    api_base base_url api_key organization extra_headers extra_body
    input_cost_per_token output_cost_per_token
    """.split()  # noqa: SIM905
)
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?\b")
_USE_LITELLM = 'remove "client: direct"'


def split_id(name: str) -> tuple[str, str]:
    """The provider, which is empty if nothing tells it, and the model's name at that provider."""
    if "/" in name:
        provider, _, model = name.partition("/")
        return provider, model
    return listed(name).get("litellm_provider", ""), name


def gpt_version(model: str) -> tuple[int, int]:
    """Such as (5, 4) for `gpt-5.4-mini`, and (0, 0) for other families."""
    found = _GPT_VERSION.match(model.removeprefix("ft:"))
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def obstacle(name: str, params: Mapping[str, Any], *, has_tools: bool = False) -> SuiteError | None:
    """Why the direct client cannot make this call, or None if it can."""
    provider, model = split_id(name)
    if provider not in SERVICES:
        ids = ", ".join(f"{each}/" for each in SERVICES)
        fix = f"{_USE_LITELLM}, or give an id that starts with one of {ids}"
        return SuiteError(f"the direct client cannot call {name}", fix)
    mode = listed_under(provider, model).get("mode")
    if model.startswith("responses/") or mode in ("responses", "completion"):
        problem = f"the direct client speaks Chat Completions, which {name} does not"
        return SuiteError(problem, _USE_LITELLM)
    for param in params:
        if param not in BODY_PARAMS and param not in _CLIENT_PARAMS:
            fix = f"put it under extra_body if it is for the server, or {_USE_LITELLM}"
            return SuiteError(f'the direct client does not take the parameter "{param}"', fix)
    if provider == "openai" and (has_tools or "tools" in params) and _reasons(model, params):
        problem = f"{name} takes tools together with reasoning only in the Responses API"
        return SuiteError(problem, f"{_USE_LITELLM}, or set reasoning_effort: none")
    return None


def _reasons(model: str, params: Mapping[str, Any]) -> bool:
    """Whether it is one of the models, from GPT-5.4 on, that refuse tools while they reason."""
    effort = params.get("reasoning_effort")
    if effort is None:
        return gpt_version(model) >= (5, 6)  # earlier ones reason only when asked to
    return gpt_version(model) >= (5, 4) and effort != "none"
