"""Which trial a service's request belongs to."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.exchanges import Decision, HttpRequest, refusal
from pytest_stageflow.capture.trial import TrialCapture

_PASS_IT_ON = "have the service copy the traceparent header of each request to those that it makes"
_TAKING_TURNS = f"trials take turns, since a request came without their trace id; {_PASS_IT_ON}"
_STRAY = (
    "the service made a request that belongs to no running trial, so it was refused; "
    "have it finish its calls before it answers"
)


@dataclass(eq=False)
class _Visitor:
    capture: TrialCapture
    account: Account
    has_traced_call: bool = False


class Router:
    """Ties calls to trials by their `traceparent` header. A service owns it, on the engine's loop.

    Trials take turns until one has shown that the service passes the header on, and again for good
    once a call comes without it. While they do, a call belongs to the only trial that is running.
    """

    def __init__(self) -> None:
        self.start_up: TrialCapture | None = None  # gets the calls until the service listens
        self.unreported: list[str] = []  # gaps that came up while no trial was running
        self._running: dict[str, _Visitor] = {}  # by trace id
        self._waiting: list[_Visitor] = []
        self._ended: set[str] = set()
        self._passes_header_on: bool | None = None
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def trial(self, capture: TrialCapture, account: Account) -> AsyncIterator[str]:
        """Wait until the trial may use the service, and give the header for its requests."""
        visitor, trace_id = _Visitor(capture, account), secrets.token_hex(16)
        self._waiting.append(visitor)
        try:
            while not self._passes_header_on and (self._running or self._waiting[0] is not visitor):
                await self._changed.wait()
        finally:
            self._waiting.remove(visitor)
            self._wake()
        self._running[trace_id] = visitor
        # Under -x a later trial's calls are held back, while an earlier one may need its turn.
        capture.slots.blocks_earlier_trial = lambda: any(
            each.account.order < account.order for each in self._waiting
        )
        while self.unreported:
            account.warn_of_gap(self.unreported.pop())
        try:
            yield f"00-{trace_id}-{secrets.token_hex(8)}-01"
        finally:
            del self._running[trace_id]
            self._ended.add(trace_id)
            if self._passes_header_on is None and visitor.has_traced_call:
                self._passes_header_on = True
            if self._passes_header_on is False and account.suite.concurrency > 1:
                account.warn(_TAKING_TURNS)
            self._wake()

    async def decide(self, request: HttpRequest) -> Decision:
        """Hand the request to the capture of its trial."""
        trace_id = _trace_id(request)
        if trace_id in self._running:
            self._running[trace_id].has_traced_call = True
            return await self._running[trace_id].capture.decide(request)
        if self.start_up is not None:
            return await self.start_up.decide(request)
        if trace_id in self._ended or not self._running:
            self.note_gap(_STRAY)
            return refusal(_STRAY)
        self._passes_header_on = False
        first, *others = (each.capture for each in self._running.values())
        for capture in others:
            capture.note_untied(_PASS_IT_ON)
            request.untied = _PASS_IT_ON
        return await first.decide(request)

    def note_gap(self, problem: str) -> None:
        """Keep the run from being green, through the trials that are running or the next."""
        for visitor in self._running.values():
            visitor.account.warn_of_gap(problem)
        if not self._running and problem not in self.unreported:
            self.unreported.append(problem)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _trace_id(request: HttpRequest) -> str:
    return request.header("traceparent").partition("-")[2].partition("-")[0]
