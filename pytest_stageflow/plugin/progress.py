"""A line that says what the run is waiting for."""

import contextlib
import os
import sys
import threading
from collections.abc import Generator, Iterator

import pytest

from pytest_stageflow.core import clock
from pytest_stageflow.scheduling.broker import Broker, Progress

_REDRAW_SECONDS = 0.5
_QUIET_SECONDS_IN_A_LOG = 20.0
_ERASE_BELOW = "\x1b[J"
# Make room for a line below, write there with wrapping off, and return to where pytest was.
_BELOW = "\x1bD\x1bM\x1b7\x1bD\r\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


def _text(progress: Progress) -> str:
    from pytest_stageflow.core.data import count
    from pytest_stageflow.reports.wording.text import dollars

    facts = [f"{count(progress.done, 'call')} done", f"{progress.in_flight} in flight"]
    facts += [f"{progress.retries} retried", f"{dollars(progress.spent_usd)} spent"]
    if not progress.in_flight and (wait := progress.next_try - clock.monotonic()) >= 1:
        facts.append(f"waiting up to {wait:.0f} s")
    return f"stageflow: {', '.join(facts)}"


class ProgressLine:
    """A plugin of the main process. It redraws the line on a terminal, or adds it to a quiet log.

    Its thread starts with the first call, so a run with no suites gets none.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._lock = threading.RLock()  # held by whichever thread writes to the terminal
        self._stopped = threading.Event()
        self._is_drawn = False

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        try:
            # A copy, since pytest points the original at a file while an item runs.
            self._descriptor = os.dup(sys.stdout.fileno())
        except (OSError, ValueError, AttributeError):
            yield
            return
        self._broker.on_first_call = self._start
        try:
            yield
        finally:
            self._broker.on_first_call = lambda: None
            with self._lock:
                self._erase()
                self._stopped.set()
            os.close(self._descriptor)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with self.shown():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, object, object]:
        with self._lock:
            self._erase()
            self._last_output = clock.monotonic()
            return (yield)

    pytest_runtest_logreport = pytest_runtest_logstart  # pytest writes in both

    def _start(self) -> None:
        self._is_terminal = os.isatty(self._descriptor) and os.environ.get("TERM") != "dumb"
        self._last_output = clock.monotonic()
        threading.Thread(target=self._tick, name="stageflow-progress", daemon=True).start()

    def _tick(self) -> None:
        progress = self._broker.progress
        while not self._stopped.wait(_REDRAW_SECONDS):
            with self._lock:
                if not progress.is_waiting or self._stopped.is_set():
                    self._erase()
                elif self._is_terminal:
                    self._write(_BELOW.format(_text(progress)))
                    self._is_drawn = True
                elif clock.monotonic() - self._last_output >= _QUIET_SECONDS_IN_A_LOG:
                    self._write(f"\n{_text(progress)}\n")
                    self._last_output = clock.monotonic()

    def _erase(self) -> None:
        if self._is_drawn:
            self._write(_ERASE_BELOW)
            self._is_drawn = False

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, text.encode())
