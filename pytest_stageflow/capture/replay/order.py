"""The order in which calls that were in flight together ended.

An app that joins results as they come builds its next request in that order. A replay would answer
in the order of asking, so each stored call names the one that ended just before it.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

# The app needs a moment to take one response in before the next comes.
_SHORTEST_PAUSE_MS = 2
_LONGEST_PAUSE_MS = 100
_PATIENCE_SECONDS = 1.0  # for a call that the app may no longer make


class FinishOrder:
    """One trial's, on the engine's loop."""

    def __init__(self) -> None:
        self._latest: tuple[str, float] = ("", 0.0)  # its key, and when it ended in this run
        self._ended: dict[str, float] = {}  # by key, when each ended as it was recorded
        self._changed = asyncio.Event()

    def ended_since(self, asked_ms: float) -> str | None:
        """The key of the last call that ended while one that was asked at this time waited."""
        key, ended_ms = self._latest
        return key if key and ended_ms > asked_ms else None

    def note_end(self, key: str, entry: Mapping[str, Any], now_ms: float) -> None:
        self._latest = key, now_ms
        self._ended[key] = _ended_ms(entry)
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_for_turn(self, entry: Mapping[str, Any]) -> None:
        earlier = entry.get("after")
        if earlier is None:
            return
        while earlier not in self._ended:
            try:
                await asyncio.wait_for(self._changed.wait(), _PATIENCE_SECONDS)
            except asyncio.TimeoutError:
                return
        pause_ms = _ended_ms(entry) - self._ended[earlier]
        await asyncio.sleep(min(max(pause_ms, _SHORTEST_PAUSE_MS), _LONGEST_PAUSE_MS) / 1000)


def _ended_ms(entry: Mapping[str, Any]) -> float:
    return float(entry.get("started_ms", 0) + entry.get("latency_ms", 0))
