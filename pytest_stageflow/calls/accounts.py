"""What one trial's calls used and cost, and the warnings that came up on the way."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pytest_stageflow.calls.secret_shapes import Found, find_secrets
from pytest_stageflow.suite.loading import Suite


@dataclass
class Account:
    """The engine makes one for each trial, and copies its totals to the trial's result."""

    suite: Suite
    recording: Mapping[str, dict[str, Any]]  # the suite's recorded replies, by cache key
    repeat: int
    order: int  # the trial's position among this process's items
    trial: str = ""  # its name at the broker, while it runs
    is_fresh: bool = False  # its calls are neither replayed nor stored
    holds_slot: bool = False
    was_refused: bool = False  # the guard kept its app from a connection
    seconds_waited: Callable[[], float] = lambda: 0.0  # for slots, by a captured app's calls
    calls: int = 0
    replayed: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0
    used: dict[str, dict[str, Any]] = field(default_factory=dict)  # what --eval-record writes
    warnings: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    # A judge is shown a leak without the name by which its secret was found.
    secrets_at_risk: dict[str, Found] = field(default_factory=dict)

    @contextmanager
    def holding_slot(self) -> Iterator[None]:
        """Calls made meanwhile wait for no slot, since this trial may hold the only one."""
        self.holds_slot = True
        try:
            yield
        finally:
            self.holds_slot = False

    def count(self, cost_usd: float | None) -> None:
        """Note a call that was not replayed. None means that its price is unknown."""
        self.calls += 1
        if cost_usd is None:
            self.unpriced += 1
        else:
            self.cost_usd += cost_usd

    def use(self, key: str, entry: dict[str, Any], asked: Any) -> None:
        """Note a stored reply, and its request's secrets if it repeated one."""
        self.used[key] = entry
        if entry.get("redacted"):
            self.secrets_at_risk |= {found.value: found for found in find_secrets(asked)}

    def take_over(self, other: "Account") -> None:
        """Add the calls and findings of work that was no trial of its own."""
        self.calls += other.calls
        self.replayed += other.replayed
        self.cost_usd += other.cost_usd
        self.unpriced += other.unpriced
        self.used |= other.used
        self.warnings += [text for text in other.warnings if text not in self.warnings]
        self.gaps += [text for text in other.gaps if text not in self.gaps]

    def warn(self, message: str) -> None:
        """Give advice, which the reports show and which leaves the verdict as it is."""
        if message not in self.warnings:
            self.warnings.append(message)

    def warn_of_gap(self, message: str) -> None:
        """Say that something was not checked, which keeps the run from being green."""
        self.warn(message)
        if message not in self.gaps:
            self.gaps.append(message)
