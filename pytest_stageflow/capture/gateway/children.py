"""On a replay, the model calls of a function's child processes, which were never recorded."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.wire import recognise, write_error
from pytest_stageflow.capture.exchanges import Decision, HttpRequest
from pytest_stageflow.capture.gateway.environment import replay_keys
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.errors import TrialError

_NOT_RECORDED = (
    "a child process of the app called a model, and such calls are not recorded\n"
    '  fix: run the app as a "command" target, where they are'
)


class ChildCalls:
    """Refuses them, at a gateway that starts with the first child.

    A trial owns it, on the engine's loop, and closes it when the app has ended.
    """

    def __init__(self, capture: TrialCapture, account: Account) -> None:
        self._capture = capture
        self._account = account
        self._loop = asyncio.get_running_loop()
        self._stack = AsyncExitStack()
        self._opening: asyncio.Task[dict[str, str]] | None = None

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """A child's environment. For any thread but the engine's."""
        variables = asyncio.run_coroutine_threadsafe(self._variables(), self._loop).result()
        return {**given, **replay_keys([], given), **variables}

    async def aclose(self) -> None:
        if self._opening is not None:
            await asyncio.wait([self._opening])
        await self._stack.aclose()

    async def _variables(self) -> dict[str, str]:
        self._opening = self._opening or asyncio.create_task(self._open())
        return await self._opening

    async def _open(self) -> dict[str, str]:
        from pytest_stageflow.capture.gateway.server import Gateway  # aiohttp is slow to import

        gateway = Gateway(self._decide, self._account.warn_of_gap, os.environ, may_forward=False)
        await self._stack.enter_async_context(gateway)
        return gateway.variables

    async def _decide(self, request: HttpRequest) -> Decision:
        if recognise(request.method, request.url, request.body) is None:
            return None
        self._capture.refusal = self._capture.refusal or TrialError(_NOT_RECORDED)
        return write_error(None, 400, f"pytest-stageflow: {_NOT_RECORDED}")
