"""Waiting for a slot on behalf of an app, which may itself be what keeps the slots taken."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from pytest_stageflow.calls.call import SlotWait
from pytest_stageflow.capture.exchanges import PassThrough
from pytest_stageflow.core import clock
from pytest_stageflow.scheduling.leases import Slot

_PATIENCE_SECONDS = 1.0


class Slots:
    """One trial's slots. A `TrialCapture` owns it, and uses it on the engine's loop.

    An app may open a stream and read it only after its next call, or make a blocking call on an
    event loop on which other calls are in flight. If such a call waited for room, it would wait for
    ever. So after a second it goes ahead, as far as the cost cap allows.
    """

    def __init__(self) -> None:
        self.in_flight: set[PassThrough] = set()
        self.blocks_earlier_trial: Callable[[], bool] = lambda: False
        self._waiting = 0
        self._waited: tuple[float, float | None] = (0.0, None)  # seconds, and since when more

    def seconds_waited(self) -> float:
        """For how long some call of the trial has been waiting. Any thread may ask."""
        seconds, since = self._waited
        return seconds if since is None else seconds + clock.monotonic() - since

    @asynccontextmanager
    async def take(
        self, ask: Callable[[bool], SlotWait], *, blocks_a_loop: bool
    ) -> AsyncIterator[Slot]:
        """Hold the slot that `ask` gives. Raises ModelDownError at the cost cap."""
        async with AsyncExitStack() as stack:
            asking = asyncio.ensure_future(stack.enter_async_context(ask(False)))
            try:
                with self.counted_as_waiting():
                    if await self._is_answered(asking, blocks_a_loop=blocks_a_loop):
                        slot = asking.result()
                    else:
                        asking.cancel()
                        slot = await stack.enter_async_context(ask(True))
            finally:
                asking.cancel()
            yield slot

    async def _is_answered(self, asking: asyncio.Future[Slot], *, blocks_a_loop: bool) -> bool:
        """Wait for the broker's answer. False if the wait may be a deadlock."""
        while not asking.done():
            await asyncio.wait([asking], timeout=_PATIENCE_SECONDS)
            if blocks_a_loop or self._has_idle_stream() or self.blocks_earlier_trial():
                break
        return asking.done()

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
        return any(each.status and each.last_activity < since for each in self.in_flight)
