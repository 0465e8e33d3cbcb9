"""Waiting for a slot on behalf of an app, which may itself be what keeps the slots taken."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.capture.exchanges import Passage
from pytest_stageflow.core import clock
from pytest_stageflow.scheduling.leases import Slot

_PATIENCE_SECONDS = 1.0


class Slots:
    """One trial's slots. A `TrialCapture` owns it, and uses it on the engine's loop.

    An app may open a stream and read it only after its next call, or make a blocking call on an
    event loop on which other calls are in flight. If such a call waited for room, it would wait for
    ever. So after a second it goes ahead, as far as the cost cap allows.
    """

    def __init__(self, client: Client, account: Account) -> None:
        self.passages: set[Passage] = set()  # those that have not ended
        self.is_in_the_way: Callable[[], bool] = bool  # whether an earlier trial waits for this one
        self._client = client
        self._account = account
        self._waiting = 0
        self._waited: tuple[float, float | None] = (0.0, None)  # seconds, and since when more

    def seconds_waited(self) -> float:
        """For how long some call of the trial has been waiting. Any thread may ask."""
        seconds, since = self._waited
        return seconds if since is None else seconds + clock.monotonic() - since

    async def take(
        self, stack: AsyncExitStack, endpoint: str, key: str, *, blocks_a_loop: bool
    ) -> Slot:
        """A slot that is held until the stack closes. Raises ModelDownError at the cost cap."""

        async def ask(*, is_urgent: bool) -> Slot:
            slot = self._client.slot(self._account, endpoint, key, is_urgent=is_urgent)
            return await stack.enter_async_context(slot)

        asking = asyncio.ensure_future(ask(is_urgent=False))
        try:
            with self.counted_as_waiting():
                while not asking.done():
                    await asyncio.wait([asking], timeout=_PATIENCE_SECONDS)
                    may_be_stuck = blocks_a_loop or self._has_idle_stream() or self.is_in_the_way()
                    if may_be_stuck and not asking.done():
                        asking.cancel()
                        return await ask(is_urgent=True)
                return asking.result()
        finally:
            asking.cancel()

    @contextmanager
    def counted_as_waiting(self) -> Iterator[None]:
        """The time in this block does not count against the app's timeout."""
        self._waiting += 1
        self._waited = self.seconds_waited(), clock.monotonic()
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._waited = self.seconds_waited(), None

    def _has_idle_stream(self) -> bool:
        since = clock.monotonic() - _PATIENCE_SECONDS / 2
        return any(each.status and each.last_activity < since for each in self.passages)
