"""What the calls of one trial share."""

import asyncio
from typing import Any, NamedTuple

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.capture.exchanges import CapturedCall, CapturedEffect, Passage
from pytest_stageflow.capture.history import ServerHistory
from pytest_stageflow.capture.jobs import Job
from pytest_stageflow.capture.replay.order import FinishOrder
from pytest_stageflow.capture.replay.store import ReplayStore
from pytest_stageflow.capture.slots import Slots
from pytest_stageflow.core import clock

ENDED = "the trial has ended"
GAVE_UP = "the app gave up before the call was sent"


class Failure(NamedTuple):
    problem: str
    entry: dict[str, Any] | None  # with which a replay fails in the same way


class TrialState:
    """The part of a `TrialCapture` that its calls use. It lives on the engine's loop."""

    def __init__(
        self, client: Client, account: Account, store: ReplayStore, history: ServerHistory
    ) -> None:
        self.client = client
        self.account = account
        self.store = store
        self.slots = Slots()
        self.history = history
        self.calls: list[CapturedCall] = []  # in the order in which they were asked, once closed
        self.effects: list[CapturedEffect] = []
        self.order = FinishOrder()
        self.failures: dict[str, Failure] = {}  # of calls that no retry made good, by cache key
        self.is_closed = False
        self._sending: set[asyncio.Task[Any] | None] = set()
        self._started = clock.monotonic()

    def now_ms(self) -> float:
        return (clock.monotonic() - self._started) * 1000

    async def let_out(self, job: Job, call: CapturedCall, passage: Passage) -> None:
        """Have the interceptor send the request, and wait for its end."""
        call.sent_ms = self.now_ms()
        if self.is_closed or not job.answer(passage):
            passage.end(GAVE_UP)
            return
        self._sending.add(asyncio.current_task())
        self.slots.passages.add(passage)
        try:
            await asyncio.wrap_future(passage.ended)
        finally:
            self.slots.passages.remove(passage)
        call.latency_ms = self.now_ms() - call.sent_ms
