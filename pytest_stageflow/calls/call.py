"""What the pipeline needs to know of a call, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.retries import Endpoint
from pytest_stageflow.scheduling.leases import Slot

T = TypeVar("T")
SlotWait = AbstractAsyncContextManager[Slot]
RECORD = "run with --eval-record, and commit the result"


class Miss(NamedTuple):
    """Why a call cannot be replayed, and what the user can do about it."""

    problem: str
    fix: str = RECORD


@dataclass(frozen=True)
class Sent(Generic[T]):
    """How one attempt at a call ended."""

    result: T
    cost_usd: float | None = 0.0  # None if the price is not known
    outcome: Literal["answered", "rate_limited", "failed", "unused"] = "answered"
    entry: dict[str, Any] | None = None  # what to store, if a rerun may be given it
    gap: str = ""  # why the answer is not to be trusted; it is then not stored


def mock_gap(mock: str) -> str:
    """The gap for a call that a test's mock answered. `mock` says which."""
    problem = f"{mock}, so no model answered as asked: a mocked reply is not cached or recorded"
    return f"{problem}; remove the mock, or use a scripted/ model"


class Call(ABC, Generic[T]):
    """One call, which `Client.perform` takes to its result, a `T`. It is used once.

    A kind of call gives its key, a way to send it, and a way to explain a miss. The pipeline
    decides whether it is replayed, refused or sent, and counts and stores it.
    """

    account: Account
    key: str  # under which its reply is stored
    runs_model = True  # if not, it is free, and is not counted among the model calls
    is_cached = True  # if not, only a recording keeps its reply
    asked: Any = None  # its request as JSON data, whose secrets the reply may repeat

    def stored_request(self) -> dict[str, Any]:
        """The `request` of its entry, if that has one. The cache then does without it."""
        return {}

    def stored_keys(self) -> Iterable[str]:
        """Where to look for its reply, in order. A call that has to be sent gives none."""
        return [self.key]

    def fits(self, entry: Mapping[str, Any]) -> bool:
        """Whether an entry under one of those keys does answer it."""
        return True

    @abstractmethod
    async def replay(self, key: str, entry: dict[str, Any]) -> T:
        """The result that a stored entry gives."""

    @abstractmethod
    def explain_miss(self) -> Miss:
        """For a run that only replays."""

    @abstractmethod
    async def estimate(self) -> Sent[T]:
        """For a dry run: its price, with filler in place of an answer."""

    @abstractmethod
    async def connect(self) -> Endpoint:
        """Get ready to send it, and say where it goes."""

    def wait_for_slot(self, ask: Callable[[bool], SlotWait]) -> SlotWait:
        """`ask` is told whether the call is urgent, which lets it go above the run's limits."""
        return ask(False)

    @abstractmethod
    async def send(self) -> Sent[T]:
        """Make one attempt. Raises AttemptError if the pipeline is to decide on a retry."""
