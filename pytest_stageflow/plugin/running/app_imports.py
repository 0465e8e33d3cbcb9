"""Setting up an app that is under `capture`. Its import or fixtures may want a key, or a model."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.store.recordings import AT_IMPORT, read_recording, recording_path
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.owners import App, running_app
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.placeholders import keys_to_make_up, placeholder_keys
from pytest_stageflow.capture.replay.lookup import RecordedCalls
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.errors import SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.options import parse
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.plugin.running.executor import Executor
from pytest_stageflow.plugin.running.turns import TRIAL
from pytest_stageflow.plugin.running.wiring import EXECUTOR
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.targets.python.captured import CapturedFunction
from pytest_stageflow.targets.python.target import PythonTarget

_NAME = "stageflow-app-setup"


def plan_with_hooks(
    config: pytest.Config, suite: Suite, make_plans: Callable[[], list[Plan]]
) -> list[Plan]:
    """Install the hooks for the rest of the run, and make the plans, which imports the app."""
    setup = config.pluginmanager.get_plugin(_NAME)
    if setup is None:
        setup = AppSetup(config)
        config.pluginmanager.register(setup, _NAME)
    # A run inside a test, as with pytester, must leave the outer run its hooks.
    if not hooks.are_installed():
        hooks.install()
        config.add_cleanup(hooks.uninstall)
    return setup.import_app(suite, make_plans)


class AppSetup:
    """A plugin of each process that has collected a captured function, used on pytest's thread."""

    def __init__(self, config: pytest.Config) -> None:
        self._executor = config.stash[EXECUTOR]
        self._reads_recording = config.option.eval_cache in ("on", "only")
        self._needs_no_key = config.option.eval_cache == "only" or config.option.eval_dry_run
        self._keys: dict[str, list[str]] = {}  # those to make up, by suite
        # By module. Python imports one once, but each suite that uses it has to record its calls.
        self._stored: dict[str, dict[str, dict[str, Any]]] = {}
        self._plan: Plan | None = None  # of the trial that is being set up

    def import_app(self, suite: Suite, make_plans: Callable[[], list[Plan]]) -> list[Plan]:
        """Raises SuiteError if a call was refused, even if the app went on without it."""
        path = recording_path(suite.path, suite.id)
        entries = read_recording(path) if self._reads_recording else []
        recording = {entry.key: entry.reply for entry in entries}
        self._keys[suite.relative_path] = keys_to_make_up(recording) if self._needs_no_key else []
        calls = _SetupCalls(self._executor, suite, recording)
        try:
            with self._watching(calls):
                plans = make_plans()
        finally:
            if calls.refusal is not None:
                problem = f"as the app was imported: {calls.refusal}"
                raise SuiteError(problem, where=suite.place_of("target"))
        account = calls.account
        for plan in plans:
            if isinstance(plan.target, PythonTarget) and plan.target.captured is not None:
                used = self._stored.setdefault(getattr(plan.target.call, "__module__", ""), {})
                used |= calls.account.used
                plan.target.captured.setups.append(replace(account, used=dict(used)))
                account = Account(suite, {}, 1, 0)  # the calls are counted once
        return plans

    @contextmanager
    def _watching(self, calls: "_SetupCalls") -> Iterator[None]:
        keys = self._keys[calls.account.suite.relative_path]
        guard = Guard(calls.options, is_offline=self._needs_no_key)
        app = App(guard, calls.capture, is_setup=True)
        try:
            with placeholder_keys(keys), running_app(app):
                yield
        finally:
            app.has_ended = True
            calls.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._plan = item.stash[TRIAL].plan if TRIAL in item.stash else None
        try:
            return (yield)
        finally:
            self._plan = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self) -> Generator[None, object, object]:
        plan = self._plan
        captured: CapturedFunction | None = getattr(plan and plan.target, "captured", None)
        if plan is None or not isinstance(captured, CapturedFunction):
            return (yield)
        calls = _SetupCalls(self._executor, plan.suite, plan.recording)
        try:
            with self._watching(calls):
                return (yield)
        finally:
            captured.setups.append(calls.account)
            captured.setup_refusal = captured.setup_refusal or calls.refusal


class _SetupCalls:
    """The capture for one import or fixture. The engine is started only if a call needs it."""

    def __init__(self, executor: Executor, suite: Suite, recording: dict[str, Any]) -> None:
        self.account = Account(suite, recording, 1, 0)
        self.refusal: TrialError | SkipTrialError | None = None
        keys = suite.spec.target.get("capture")
        self.options = parse(CaptureOptions, keys if isinstance(keys, dict) else {}, suite.where)
        self._executor = executor
        self._capture: TrialCapture | None = None
        self._lock = threading.Lock()  # the app may call from several threads

    def capture(self) -> TrialCapture:
        with self._lock:
            if self._capture is None:
                self._capture = self._executor.start().perform(self._open())
            return self._capture

    async def _open(self) -> TrialCapture:
        suite, recording = self.account.suite, self.account.recording
        client = self._executor.start().context(suite, recording).client
        return TrialCapture(
            client, self.account, RecordedCalls(recording, self.options.ignore), None
        )

    def close(self) -> None:
        if self._capture is None:
            return
        self._executor.start().perform(self._capture.close())
        self.refusal, account = self._capture.refusal, self.account
        account.used = {key: {**entry, AT_IMPORT: True} for key, entry in account.used.items()}
        if account.calls:
            account.warn("the app's import or fixtures call a model; one trial counts those calls")
