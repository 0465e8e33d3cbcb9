"""Results that workers had finished, but the main process had not counted, at an interruption."""

import threading

_WAIT_SECONDS = 1.0


class Leftovers:
    """Filled from execnet's threads. A result is the text of a `Payload`."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._expected: set[str] = set()
        self._results: dict[str, None] = {}

    def expect(self, worker: str) -> None:
        with self._changed:
            self._expected.add(worker)

    def hand_in(self, worker: str, results: list[str]) -> None:
        with self._changed:
            self._results |= dict.fromkeys(results)
            self._expected.discard(worker)
            self._changed.notify_all()

    def note_arrival(self, result: str) -> None:
        """Its report now waits in xdist's queue, which nobody reads after Ctrl-C."""
        with self._changed:
            self._results[result] = None

    def note_counted(self, result: str) -> None:
        with self._changed:
            self._results.pop(result, None)

    def collect(self) -> list[str]:
        """A worker that is stuck in a test is not waited for. Its replies are in the cache."""
        with self._changed:
            self._changed.wait_for(lambda: not self._expected, _WAIT_SECONDS)
            return list(self._results)
