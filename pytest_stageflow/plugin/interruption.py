"""Ending a run promptly on Ctrl-C, or on SIGTERM, as a cancelled CI job sends it."""

import signal
import threading
from collections.abc import Generator

import pytest

from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.imports import import_whole
from pytest_stageflow.plugin.options import is_trial
from pytest_stageflow.plugin.state import RunState


class Interruption:
    """A plugin of every process. From the first trial on, it treats SIGTERM as Ctrl-C."""

    def __init__(self, config: pytest.Config, state: RunState) -> None:
        self._config = config
        self._state = state
        self._has_seen_trial = False
        self._was_signalled = False

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._has_seen_trial or not is_trial(nodeid, self._config):
            return
        self._has_seen_trial = True
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._interrupt)
        if not self._state.is_worker:
            # Loaded while the first trial runs, so that Ctrl-C does not have to wait for it.
            import_whole("pytest_stageflow.plugin.reporting.aggregator")

    def _interrupt(self, *_: object) -> None:
        # `timeout` sends it twice, and the second must not cut the clean-up short.
        if not self._was_signalled:
            self._was_signalled = True
            raise KeyboardInterrupt

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._state.interrupted_by = self._cause(excinfo.value)
        # This stops the workers too: the signal may have reached the main process alone.
        self._state.broker.stop("interruption")
        _compat.drop_frames_without_line(excinfo)
        if not self._config.option.fulltrace:
            # pytest shows one line, but takes a second to find each frame's source among litellm's.
            _compat.shorten_traceback(excinfo)

    def _cause(self, error: BaseException) -> str:
        if self._was_signalled:
            return "SIGTERM"
        if isinstance(error, pytest.exit.Exception):
            return "pytest.exit"
        # pytest and xdist raise subclasses whose text is the cause: "1 error during collection".
        is_plain = type(error) is KeyboardInterrupt or not str(error)
        return "Ctrl-C" if is_plain else str(error)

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
