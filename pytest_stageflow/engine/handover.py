"""Passing ended trials from the engine's loop to pytest's thread, so that the two take turns.

Side by side they would swap the GIL at every system call, which slows both.
"""

import asyncio
import contextlib
import queue
from collections.abc import Callable, Hashable

_PAUSE_PER_TRIAL = 0.005
_LONGEST_PAUSE = 0.25


class Handover:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._batch: list[Hashable] = []
        self._ready: set[Hashable] = set()
        self._awaited: Hashable = None
        # Not an Event, whose lock Ctrl-C can leave held.
        self._caught_up: queue.SimpleQueue[None] = queue.SimpleQueue()

    def offer(self, job: Hashable) -> None:
        """On the loop. What ends in one of its rounds is passed on together."""
        if not self._batch:
            asyncio.get_running_loop().call_soon(self._pass_on)
        self._batch.append(job)

    def _pass_on(self) -> None:
        batch, self._batch = self._batch, []
        while not self._caught_up.empty():
            self._caught_up.get()
        self._ready.update(batch)
        if self._awaited in batch:
            self._wake()
            if len(batch) > 1:  # or the loop is not busy, and a pause would only add to latencies
                with contextlib.suppress(queue.Empty):
                    self._caught_up.get(timeout=min(_PAUSE_PER_TRIAL * len(batch), _LONGEST_PAUSE))

    def take(self, job: Hashable) -> bool:
        """On pytest's thread. If the job has not been passed on, `wake` says when it is."""
        self._awaited = job
        if job in self._ready:
            self._ready.remove(job)
            self._awaited = None
            return True
        self.resume()
        return False

    def resume(self) -> None:
        if self._caught_up.empty():
            self._caught_up.put(None)
