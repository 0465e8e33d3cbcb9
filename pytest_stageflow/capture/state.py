"""What the calls of one trial share."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.capture.exchanges import CapturedCall
from pytest_stageflow.capture.history import ServerHistory
from pytest_stageflow.capture.placeholders import keys_in_env_files
from pytest_stageflow.capture.probe import Probe
from pytest_stageflow.capture.replay.lookup import RecordedCalls, compared
from pytest_stageflow.capture.replay.order import FinishOrder
from pytest_stageflow.capture.replay.stored import Aliases
from pytest_stageflow.capture.slots import Slots
from pytest_stageflow.core import clock
from pytest_stageflow.core.data import digest


class Failure(NamedTuple):
    problem: str
    entry: dict[str, Any] | None  # with which a replay fails in the same way


@dataclass(eq=False)
class TrialState:
    """The part of a `TrialCapture` that its calls use. It lives on the engine's loop."""

    client: Client
    account: Account
    recorded: RecordedCalls
    aliases: Aliases
    case_input: Any = None
    history: ServerHistory = field(default_factory=ServerHistory)
    probe: Probe | None = None  # has the fault that this trial is to meet

    def __post_init__(self) -> None:
        self.input_id = digest(repr(self.case_input))[:12]
        self.slots = Slots()
        self.order = FinishOrder()
        self.calls: list[CapturedCall] = []  # in the order in which they were asked, once closed
        self.failures: dict[str, Failure] = {}  # of calls that no retry made good, by cache key
        # By signature, the numbers that are taken, each with its request as the app made it.
        self.samples: defaultdict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self.replaced: Counter[str] = Counter()  # the calls that another provider got, by key
        self.sending: set[asyncio.Task[Any] | None] = set()  # those that wait for a response
        self.is_closed = False
        self._started = clock.monotonic()

    def now_ms(self) -> float:
        return (clock.monotonic() - self._started) * 1000

    def as_matched(self, data: dict[str, Any]) -> dict[str, Any]:
        """JSON data without what differs in each run: paths, and whatever `ignore` matches."""
        return compared(self.aliases.in_request(data), self.recorded.ignore)

    @cached_property
    def keys_in_env_files(self) -> list[str]:
        suite = self.account.suite
        return keys_in_env_files({suite.settings.root, suite.path.parent})
