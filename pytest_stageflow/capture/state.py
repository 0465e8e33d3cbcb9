"""What the calls of one trial share."""

import asyncio
from typing import Any

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.capture.exchanges import CapturedCall, Passage
from pytest_stageflow.capture.history import ServerHistory
from pytest_stageflow.capture.jobs import Job
from pytest_stageflow.capture.replay.lookup import RecordedCalls
from pytest_stageflow.capture.replay.store import ReplayStore
from pytest_stageflow.capture.slots import Slots
from pytest_stageflow.core import clock

ENDED = "the trial has ended"


class TrialState:
    """The part of a `TrialCapture` that its calls use. It lives on the engine's loop."""

    def __init__(self, client: Client, account: Account, recorded: RecordedCalls) -> None:
        self.client = client
        self.account = account
        self.store = ReplayStore(client, account, recorded)
        self.slots = Slots()
        self.history = ServerHistory()
        self.calls: list[CapturedCall] = []  # in the order in which they were asked, once closed
        self.failures: dict[str, str] = {}  # of calls that no retry made good, by cache key
        self.is_closed = False
        self._sending: set[asyncio.Task[Any] | None] = set()
        self._started = clock.monotonic()

    def now_ms(self) -> float:
        return (clock.monotonic() - self._started) * 1000

    async def let_out(self, job: Job, call: CapturedCall, passage: Passage) -> bool:
        """Have the interceptor send the request, and wait for its end. False if the app gave up."""
        call.sent_ms = self.now_ms()
        if self.is_closed or not job.answer(passage):
            return False
        self._sending.add(asyncio.current_task())
        self.slots.passages.add(passage)
        try:
            await asyncio.wrap_future(passage.ended)
        finally:
            self.slots.passages.remove(passage)
        call.latency_ms = self.now_ms() - call.sent_ms
        return True
