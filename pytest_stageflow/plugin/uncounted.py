"""Results that were finished, but that the main process had not counted, at an interruption."""

import contextlib
import threading

_SILENT_SECONDS = 1.0


class Uncounted:
    """Filled from execnet's threads. A result is the text of a `Payload`."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._results: dict[str, None] = {}
        self._awaited: set[str] = set()

    def expect(self, process: str) -> None:
        with self._changed:
            self._awaited.add(process)

    def stop_expecting(self, process: str) -> None:
        with self._changed:
            self._awaited.discard(process)
            self._changed.notify_all()

    def add(self, result: str) -> None:
        with self._changed:
            self._results[result] = None
            self._changed.notify_all()

    def discard(self, result: str) -> None:
        with self._changed:
            self._results.pop(result, None)

    def collect(self) -> tuple[list[str], list[str]]:
        """The results, and the processes that may have had more.

        Waits while results keep coming, but not for a stuck worker or after a second Ctrl-C.
        """
        with self._changed:
            with contextlib.suppress(KeyboardInterrupt):
                while self._awaited and self._changed.wait(_SILENT_SECONDS):
                    pass
            return list(self._results), sorted(self._awaited)
