"""Watching an app's import, or one of its fixtures. Either may want a key, a model or a tool."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.store.recordings import AT_IMPORT
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.owners import App, running_app
from pytest_stageflow.capture.placeholders import placeholder_keys
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.errors import SkipTrialError, TrialError
from pytest_stageflow.plugin.early_imports import is_offline
from pytest_stageflow.plugin.running.wiring import EXECUTOR
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.targets.capturing import Capturing


class Setup:
    """One import, or one fixture's setup or teardown. The engine starts only if a call needs it.

    If it `only_replays`, it is offline even though the run is live.
    """

    def __init__(
        self,
        config: pytest.Config,
        suite: Suite,
        capturing: Capturing,
        recording: Mapping[str, Any],
        *,
        only_replays: bool = False,
    ) -> None:
        self.account = Account(suite, recording, 1, 0)
        self.refusal: TrialError | SkipTrialError | None = None
        self.only_replays = only_replays
        guard = Guard(capturing.options, is_offline=only_replays or is_offline(config.option))
        self.app = App(guard, self._capture, is_setup=True)
        self._config = config
        self._capturing = capturing
        self._opened: TrialCapture | None = None
        self._lock = threading.Lock()  # the app may call from several threads

    @contextmanager
    def watching(self) -> Iterator[None]:
        hooks.watch_for_filler(self.account)
        withholds = is_offline(self._config.option)
        keys = self._capturing.recorded_keys(self.account.recording) if withholds else []
        try:
            with placeholder_keys(keys, withholds=withholds), running_app(self.app):
                yield
        finally:
            self.app.close()
            self._close()

    def _capture(self) -> TrialCapture:
        with self._lock:
            if self._opened is None:
                self._opened = self._config.stash[EXECUTOR].start().perform(self._open())
            return self._opened

    async def _open(self) -> TrialCapture:
        engine = self._config.stash[EXECUTOR].start()
        client = engine.context(self.account.suite, self.account.recording).client
        if self.only_replays:
            client = client.replaying_only()
        return self._capturing.new_capture(client, self.account, None)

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
