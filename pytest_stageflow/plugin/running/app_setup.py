"""Watching an app's import, or one of its fixtures. Either may want a key, a model or a tool."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.store.recordings import AT_IMPORT
from pytest_stageflow.capture.gateway.proxy import Proxy
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.owners import RUN, App, running_app
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.placeholders import placeholder_keys
from pytest_stageflow.capture.replay.lookup import RecordedCalls
from pytest_stageflow.capture.tools.calls import Tools
from pytest_stageflow.capture.trial import CaptureSetup, TrialCapture
from pytest_stageflow.core.errors import SkipTrialError, TrialError
from pytest_stageflow.plugin.early_imports import is_offline
from pytest_stageflow.plugin.running.wiring import EXECUTOR
from pytest_stageflow.suite.loading import Suite


class Setup:
    """One import, or one fixture's setup or teardown. The engine starts only if a call needs it.

    If it `only_replays`, it is offline even though the run is live.
    """

    def __init__(
        self,
        config: pytest.Config,
        suite: Suite,
        options: CaptureOptions,
        recording: Mapping[str, Any],
        *,
        only_replays: bool = False,
    ) -> None:
        self.account = Account(suite, recording, 1, 0)
        self.refusal: TrialError | SkipTrialError | None = None
        self.only_replays = only_replays
        guard = Guard(options, is_offline=only_replays or is_offline(config.option))
        self.app = App(guard, self._capture, Proxy(guard, "a child process"), is_setup=True)
        self._config = config
        self._options = options
        self._opened: TrialCapture | None = None
        self._lock = threading.Lock()  # the app may call from several threads

    @contextmanager
    def watching(self, keys: list[str]) -> Iterator[None]:
        """`keys` are the variables to make up if the run is offline."""
        hooks.watch_for_filler(self.account)
        withholds = is_offline(self._config.option)
        try:
            with placeholder_keys(keys, withholds=withholds), running_app(self.app):
                yield
        finally:
            self.app.has_ended = True
            self._close()

    def _capture(self) -> TrialCapture:
        with self._lock:
            if self._opened is None:
                self._opened = self._config.stash[EXECUTOR].start().perform(self._open())
            return self._opened

    async def _open(self) -> TrialCapture:
        account = self.account
        client = (
            self._config.stash[EXECUTOR].start().context(account.suite, account.recording).client
        )
        if self.only_replays:
            client = client.replaying_only()
        recorded = RecordedCalls(account.recording, self._options.ignore)
        return TrialCapture(
            client, account, recorded, None, CaptureSetup(Tools(self._options.tools))
        )

    def _close(self) -> None:
        account = self.account
        if self._opened is not None:
            self._config.stash[EXECUTOR].start().perform(self._opened.close())
            self.refusal = self._opened.refusal
        account.used = {key: {**entry, AT_IMPORT: True} for key, entry in account.used.items()}
        if account.calls:
            account.warn("the app's import or fixtures call a model; one trial counts those calls")
        if problem := self.app.guard.report(account):
            self.refusal = self.refusal or TrialError(problem)
        if self.app.proxy.is_open:  # a process that it started may go on to serve the trials
            RUN.proxies.append(self.app.proxy)
