"""The progress line, kept out of the way of pytest's own output."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_stageflow.scheduling.broker import Broker

if TYPE_CHECKING:
    from pytest_stageflow.reports.terminal.progress import Ticker


class ProgressLine:
    """A plugin of the main process that owns the ticker's thread.

    The ticker starts with the first call, so a run with no suites gets no thread.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._ticker: Ticker | None = None

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        try:
            # A copy, since pytest points the original at a file while an item runs.
            descriptor = os.dup(sys.stdout.fileno())
        except (OSError, ValueError, AttributeError):
            yield
            return
        self._broker.on_first_call = lambda: self._start(descriptor)
        try:
            yield
        finally:
            self._broker.on_first_call = lambda: None
            if self._ticker is not None:
                self._ticker.stop()
            os.close(descriptor)

    def _start(self, descriptor: int) -> None:
        from pytest_stageflow.reports.terminal.progress import Ticker

        self._ticker = Ticker(self._broker.progress, descriptor)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, object, object]:
        if self._ticker is None:
            return (yield)
        with self._ticker.out_of_the_way():
            return (yield)

    pytest_runtest_logreport = pytest_runtest_logstart  # pytest writes in both

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with self.shown():
            return (yield)
