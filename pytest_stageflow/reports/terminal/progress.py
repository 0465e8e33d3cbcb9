"""A line that says what the run is waiting for."""

import contextlib
import os
import threading
from collections.abc import Iterator

from pytest_stageflow.core import clock
from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.text import dollars
from pytest_stageflow.scheduling.broker import Progress

_REDRAW_SECONDS = 0.5
_QUIET_SECONDS_IN_A_LOG = 20.0
_ERASE_BELOW = "\x1b[J"
# Make room for a line below, write there with wrapping off, and return to where pytest was.
_BELOW = "\x1bD\x1bM\x1b7\x1bD\r\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


def progress_text(progress: Progress) -> str:
    facts = [f"{count(progress.done, 'call')} done", f"{progress.in_flight} in flight"]
    facts += [f"{progress.retries} retried", f"{dollars(progress.spent_usd)} spent"]
    if not progress.in_flight and (wait := progress.next_try - clock.monotonic()) >= 1:
        facts.append(f"waiting up to {wait:.0f} s")
    return f"stageflow: {', '.join(facts)}"


class Ticker:
    """Shows the progress line: redrawn in place on a terminal, or added to a quiet log.

    The plugin makes one in the main process. It draws from a daemon thread of its own, and pytest's
    thread must write inside `out_of_the_way`, which takes the same lock.
    """

    def __init__(self, progress: Progress, descriptor: int) -> None:
        self._progress = progress
        self._descriptor = descriptor
        self._is_terminal = os.isatty(descriptor) and os.environ.get("TERM") != "dumb"
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._is_drawn = False
        self._last_output = clock.monotonic()
        threading.Thread(target=self._tick, name="stageflow-progress", daemon=True).start()

    @contextlib.contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        """Erase the line, and keep it away while the caller writes to the terminal."""
        with self._lock:
            self._erase()
            self._last_output = clock.monotonic()
            yield

    def stop(self) -> None:
        with self.out_of_the_way():
            self._stopped.set()

    def _tick(self) -> None:
        while not self._stopped.wait(_REDRAW_SECONDS):
            with self._lock:
                if self._progress.is_waiting and not self._stopped.is_set():
                    self._draw()
                else:
                    self._erase()

    def _draw(self) -> None:
        if self._is_terminal:
            self._write(_BELOW.format(progress_text(self._progress)))
            self._is_drawn = True
        elif clock.monotonic() - self._last_output >= _QUIET_SECONDS_IN_A_LOG:
            self._write(f"\n{progress_text(self._progress)}\n")
            self._last_output = clock.monotonic()

    def _erase(self) -> None:
        if self._is_drawn:
            self._write(_ERASE_BELOW)
            self._is_drawn = False

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, text.encode())
