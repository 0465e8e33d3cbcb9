"""The calls to litellm itself, with JSON data in and out, so that they run in either process.

litellm's own process imports this file and little else of ours, so that it starts quickly.
"""

import asyncio
import contextlib
import inspect
import json
import os
from importlib import import_module
from typing import Any

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.core.threads import in_thread

Data = dict[str, Any]

# Set only while litellm is imported, and only where the user has not set them.
IMPORT_ENVIRONMENT = {
    # Without these two, litellm fetches lists from GitHub.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In its default mode litellm loads a `.env`, which could move the endpoint after the
    # cache key was made from it.
    "LITELLM_MODE": "PRODUCTION",
}
_CALLBACK_SECONDS = 2


def import_litellm() -> Any:
    """Import litellm so that it fetches nothing, then or later."""
    added = {name: value for name, value in IMPORT_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        import litellm

        # Newer releases load a list of beta headers on first use, and keep it. That use has to
        # come while the variable is set.
        with contextlib.suppress(ImportError):
            import_module("litellm.anthropic_beta_headers_manager").get_provider_name("anthropic")
    finally:
        for name in added:
            os.environ.pop(name, None)
    litellm.suppress_debug_info = True
    return litellm


class LiteLLM:
    """litellm in this process, on one event loop. `run` calls the methods below it by name."""

    def __init__(self) -> None:
        self._loading: asyncio.Task[Any] | None = None
        self._litellm: Any = None
        self._local: Any = None

    async def close(self) -> None:
        """Close litellm's connections, and undo what local models changed."""
        if self._local is not None:
            self._local.close()
        if self._litellm is not None:
            with contextlib.suppress(Exception):
                await self._litellm.close_litellm_async_clients()
                clients = self._litellm.in_memory_llm_clients_cache
                # Older releases leave the clients of OpenAI's SDK open.
                for client in list(clients.cache_dict.values()):
                    if inspect.iscoroutinefunction(getattr(client, "close", None)):
                        await client.close()
                clients.flush_cache()

    async def load(self) -> None:
        """Import litellm on a thread, once, so that the loop goes on meanwhile."""
        if self._litellm is None:
            self._loading = self._loading or asyncio.create_task(in_thread(import_litellm))
            try:
                self._litellm = await asyncio.shield(self._loading)
            except Exception as error:
                problem = f"litellm cannot be imported: {error!r:.240}"
                fix = "run pip check, or upgrade litellm and pydantic"
                raise AttemptError("down", problem, fix) from None

    async def run(self, method: str, *arguments: Any) -> Any:
        await self.load()
        return await getattr(self, method)(*arguments)

    async def takes_schema(self, name: str) -> bool:
        return bool(self._litellm.supports_response_schema(name))

    async def embed(self, arguments: Data) -> Data:
        self._register_local(arguments["model"])
        return _as_data(await self._litellm.aembedding(**arguments))

    async def complete(self, arguments: Data, is_openais_api: bool) -> tuple[Data, Data]:
        """litellm's response, and the body that the server sent, as far as litellm shows it."""
        self._register_local(arguments["model"])
        keeper = _BodyKeeper()
        may_use_responses = is_openais_api and self._may_use_responses_api(arguments)
        has_callback = may_use_responses and "success_callback" not in arguments
        if has_callback:
            arguments["success_callback"] = [keeper.keep_late]
        response = await self._litellm.acompletion(**arguments, logger_fn=keeper.keep)
        if has_callback and not keeper.body:  # litellm drops that API's refusal and its status
            await keeper.wait_for_callback()
        return _as_data(response), keeper.body

    def _register_local(self, name: str) -> None:
        if name.startswith("local/") and self._local is None:
            from pytest_stageflow.calls.senders.local import LocalProvider  # imports litellm

            self._local = LocalProvider()

    def _may_use_responses_api(self, arguments: Data) -> bool:
        name = arguments["model"]
        listed = self._litellm.model_cost.get(name.rpartition("/")[2], {})
        # litellm also chooses that API for some reasoning models, if tools are on offer.
        reasons_with_tools = bool(arguments.get("tools") and listed.get("supports_reasoning"))
        return "responses/" in name or listed.get("mode") == "responses" or reasons_with_tools


def _as_data(response: Any) -> Data:
    # litellm fills its types loosely, and pydantic would warn of that.
    data: Data = response.model_dump(warnings=False)
    hidden = response._hidden_params
    stated = (hidden.get("additional_headers") or {}).get("llm_provider-x-litellm-response-cost")
    return data | {"response_cost": hidden.get("response_cost"), "proxy_cost": stated}


class _BodyKeeper:
    """Keeps one call's response body, as litellm's `logger_fn`. litellm calls it on any thread.

    `body` stays empty where litellm does not log it. For the Responses API it only does so in a
    success callback, after the call has returned.
    """

    def __init__(self) -> None:
        self.body: Data = {}
        self._is_called_back = asyncio.Event()

    async def keep_late(self, details: Data, *_: Any, **__: Any) -> None:
        """As litellm's `success_callback`, which runs on the caller's loop."""
        if not self.body:
            self.keep(details)
        self._is_called_back.set()

    async def wait_for_callback(self) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._is_called_back.wait(), _CALLBACK_SECONDS)

    def keep(self, details: Data) -> None:
        logged = details.get("original_response")
        if isinstance(logged, str):
            with contextlib.suppress(ValueError):
                logged = json.loads(logged)
        if isinstance(logged, dict):
            self.body = logged
