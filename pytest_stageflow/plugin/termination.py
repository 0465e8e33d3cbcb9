"""SIGTERM, as a cancelled CI job sends it, ends a run of trials as Ctrl-C does."""

import signal
import threading
from collections.abc import Callable, Generator

import pytest


class Termination:
    def __init__(self, is_trial: Callable[[str], bool]) -> None:
        self._is_trial = is_trial
        self._has_looked = False
        self._was_signalled = False

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._has_looked or not self._is_trial(nodeid):
            return
        self._has_looked = True
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        # `timeout` sends it twice, and the second must not cut the clean-up short.
        if not self._was_signalled:
            self._was_signalled = True
            raise KeyboardInterrupt

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if not self._was_signalled:
                self._restore()

    def pytest_unconfigure(self) -> None:
        self._restore()

    def _restore(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
