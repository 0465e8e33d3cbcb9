"""The calls to litellm, which is imported on the first cache miss and nowhere else."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from pytest_stageflow.calls.senders.base import STAND_IN_KEY, Provider, named_key
from pytest_stageflow.calls.senders.frozen_dates import FrozenDates
from pytest_stageflow.calls.senders.litellm_replies import BodyKeeper, read_reply, read_usage
from pytest_stageflow.calls.senders.mocks import mock_in_use
from pytest_stageflow.calls.store.keys import provider_of
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.suite.spec import ModelSpec

# Set only while litellm is imported, and only where the user has not set them.
IMPORT_ENVIRONMENT = {
    # Without these two, litellm fetches lists from GitHub.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In its default mode litellm loads a `.env`, which could move the endpoint after the
    # cache key was made from it.
    "LITELLM_MODE": "PRODUCTION",
}
# For these providers litellm will not call without a key, whatever the address.
_KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "custom_openai": ("CUSTOM_OPENAI_API_KEY", "OPENAI_API_KEY"),
    "litellm_proxy": ("LITELLM_PROXY_API_KEY", "OPENAI_API_KEY"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY", "PALM_API_KEY"),
}


def _import_litellm() -> Any:
    """Import litellm so that it fetches nothing, then or later."""
    added = {name: value for name, value in IMPORT_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        import litellm
        from litellm import anthropic_beta_headers_manager

        # litellm loads its list of beta headers on first use, and keeps it. That use has to
        # come while the variable is set.
        anthropic_beta_headers_manager.get_provider_name("anthropic")
    finally:
        for name in added:
            os.environ.pop(name, None)
    litellm.suppress_debug_info = True
    return litellm


class LiteLLMProvider(Provider):
    """Sends requests through litellm."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__(redact)
        self._loading: asyncio.Task[Any] | None = None
        self._litellm: Any = None
        self._local: Any = None
        self._frozen_dates = FrozenDates()

    async def load(self) -> None:
        """Import litellm on a thread, once, so that other trials go on meanwhile."""
        self._frozen_dates.allow()
        if self._litellm is None:
            self._loading = self._loading or asyncio.create_task(in_thread(_import_litellm))
            self._litellm = await asyncio.shield(self._loading)

    async def close(self) -> None:
        """Close litellm's connections, and undo what `load` and local models changed."""
        self._frozen_dates.restore()
        if self._local is not None:
            self._local.close()
        if self._litellm is not None:
            with contextlib.suppress(Exception):
                await self._litellm.close_litellm_async_clients()
                self._litellm.in_memory_llm_clients_cache.flush_cache()

    def mock_in_use(self, request: Request) -> str | None:
        return mock_in_use(request.all_params)

    async def _list_price(self, model: ModelSpec, tokens_in: int, tokens_out: int) -> float | None:
        await self.load()
        try:
            return sum(self._litellm.cost_per_token(model.name, tokens_in, tokens_out)) or None
        except Exception:  # litellm has no narrower type for a model that is not in its list
            return None

    def _takes_schema(self, name: str) -> bool:
        return bool(self._litellm.supports_response_schema(name))

    def _arguments(self, request: Request, seconds: float) -> dict[str, Any]:
        model = request.model
        # Retries are ours alone: only we know the run's limits.
        ours = {"model": model.name, "num_retries": 0, "max_retries": 0, "timeout": seconds}
        arguments = {**request.all_params, **ours}
        if model.is_local:
            from pytest_stageflow.calls.senders.local import LocalProvider  # imports litellm

            self._local = self._local or LocalProvider()
            arguments["model"] = f"local/{model.local_folder or model.name.removeprefix('local/')}"
        if model.api_base:
            arguments["api_base"] = model.api_base
        if key := named_key(model):
            arguments["api_key"] = key
        elif "api_base" in arguments and "api_key" not in arguments and self._lacks_key(model):
            arguments["api_key"] = STAND_IN_KEY
        return arguments

    def _lacks_key(self, model: ModelSpec) -> bool:
        provider = provider_of(model)
        if provider not in _KEY_VARIABLES:
            return False
        in_code = (getattr(self._litellm, name, None) for name in ("api_key", f"{provider}_key"))
        return not any(in_code) and not any(map(os.environ.get, _KEY_VARIABLES[provider]))

    async def _embed(self, request: Request, seconds: float) -> Reply:
        arguments = self._arguments(request, seconds)
        response = await self._litellm.aembedding(input=request.embed, **arguments)
        rows = sorted(response.data, key=lambda row: row["index"])
        return Reply(vectors=[row["embedding"] for row in rows], **read_usage(response, request))

    async def _complete(self, request: Request, body: dict[str, Any], seconds: float) -> Reply:
        # A deep copy: litellm changes what it is given, and messages are part of later cache keys.
        arguments = json.loads(json.dumps(self._arguments(request, seconds) | body))
        keeper = BodyKeeper()
        has_callback = self._may_use_responses_api(request) and "success_callback" not in arguments
        if has_callback:
            arguments["success_callback"] = [keeper.keep_late]
        response = await self._litellm.acompletion(**arguments, logger_fn=keeper.keep)
        if has_callback and not keeper.body:  # litellm drops that API's refusal and its status
            await keeper.wait_for_callback()
        return read_reply(response, keeper.body, request)

    def _may_use_responses_api(self, request: Request) -> bool:
        name = request.model.name
        if provider_of(request.model) not in ("openai", "azure"):
            return False
        listed = self._litellm.model_cost.get(name.rpartition("/")[2], {})
        # litellm also chooses that API for some reasoning models, if tools are on offer.
        reasons_with_tools = bool(request.tools and listed.get("supports_reasoning"))
        return "responses/" in name or listed.get("mode") == "responses" or reasons_with_tools
