"""Calls through litellm, which runs in a process of its own wherever that changes no result.

There it takes neither pytest's time nor its interpreter lock, and xdist's workers share it.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders.api_keys import given_key
from pytest_stageflow.calls.senders.base import Provider
from pytest_stageflow.calls.senders.frozen_dates import FrozenDates
from pytest_stageflow.calls.senders.litellm_calls import LiteLLM
from pytest_stageflow.calls.senders.litellm_process import LiteLLMProcess
from pytest_stageflow.calls.senders.litellm_replies import read_reply
from pytest_stageflow.calls.senders.mocks import is_network_changed, mock_in_use
from pytest_stageflow.calls.store.keys import provider_of
from pytest_stageflow.calls.types import Reply, Request


def must_stay_in_process() -> bool:
    """Whether another process would miss what the user has set up in this one."""
    return os.name != "posix" or "litellm" in sys.modules or is_network_changed()


class LiteLLMProvider(Provider):
    """Sends requests through litellm. Those with the same `run_secret` share its process."""

    def __init__(self, redact: Callable[[str], str], run_secret: str = "") -> None:
        super().__init__(redact)
        self._secret = run_secret or os.urandom(16).hex()
        self._in_process = LiteLLM()
        self._process: LiteLLMProcess | None = None
        self._can_start_process = True
        self._has_loaded = False
        self._frozen_dates = FrozenDates()
        self._in_turn = asyncio.Lock()

    def _litellm(self) -> LiteLLM | LiteLLMProcess:
        """Chosen for each call, since a fixture may import litellm or limit the network."""
        if self._can_start_process and not must_stay_in_process():
            try:
                if self._process is None or not self._process.is_open:
                    self._process = LiteLLMProcess(self._secret)
                return self._process
            except OSError:  # such as a temporary folder whose path is too long for a socket
                self._can_start_process = False
        self._frozen_dates.allow()
        return self._in_process

    async def load(self) -> None:
        # A trial that comes just as litellm has loaded would overtake those that waited for it.
        async with self._in_turn:
            if not self._has_loaded:
                with contextlib.suppress(AttemptError):  # `call` raises it, where it is retried
                    await self._litellm().load()
                self._has_loaded = True

    async def call(self, request: Request, seconds: float) -> Reply:
        # The process may have died since `load`. Its start is no part of a call's time.
        await self._litellm().load()
        return await super().call(request, seconds)

    async def close(self) -> None:
        self._frozen_dates.restore()
        if self._process is not None:
            await self._process.close()
        await self._in_process.close()

    def mock_in_use(self, request: Request) -> str | None:
        return mock_in_use(request.all_params)

    async def _run(self, method: str, *arguments: Any) -> Any:
        litellm = self._litellm()
        if litellm is self._in_process:
            # A deep copy: litellm changes what it is given, and messages are in later cache keys.
            arguments = json.loads(json.dumps(arguments))
        return await litellm.run(method, *arguments)

    async def _takes_schema(self, name: str) -> bool:
        return bool(await self._run("takes_schema", name))

    async def _embed(self, request: Request, seconds: float) -> Reply:
        response = await self._run("embed", _arguments(request, seconds) | {"input": request.embed})
        return read_reply(response, {}, request)

    async def _complete(self, request: Request, body: dict[str, Any], seconds: float) -> Reply:
        is_openais_api = provider_of(request.model) in ("openai", "azure")
        arguments = _arguments(request, seconds) | body
        response, sent = await self._run("complete", arguments, is_openais_api)
        return read_reply(response, sent, request)


def _arguments(request: Request, seconds: float) -> dict[str, Any]:
    model = request.model
    # Retries are ours alone: only we know the run's limits.
    ours = {"model": model.name, "num_retries": 0, "max_retries": 0, "timeout": seconds}
    arguments = {**request.all_params, **ours}
    if model.is_local:
        arguments["model"] = f"local/{model.local_folder or model.name.removeprefix('local/')}"
    if model.api_base:
        arguments["api_base"] = model.api_base
    if key := given_key(request):
        arguments["api_key"] = key
    return arguments
