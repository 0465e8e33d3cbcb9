"""An app's import and its fixtures under `capture`. Either may want a key, a model or a tool."""

import sys
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.store.recordings import AT_IMPORT, read_recording, recording_path
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.for_functions import hold_before_import
from pytest_stageflow.capture.in_process.loop import APP_LOOP
from pytest_stageflow.capture.in_process.owners import RUN, App, Postponed, running_app, users_file
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.placeholders import placeholder_keys
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.errors import SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.options import parse
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.trials import Finished, calls_of
from pytest_stageflow.plugin.early_imports import is_offline
from pytest_stageflow.plugin.running.executor import ENDED
from pytest_stageflow.plugin.running.outbox import LATE_REPLIES
from pytest_stageflow.plugin.running.turns import EXTRA_TRIAL, TRIAL
from pytest_stageflow.plugin.running.wiring import parts_of
from pytest_stageflow.results.records import Calls
from pytest_stageflow.suite.loading import Suite, variants_of
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.python.captured import CapturedFunction
from pytest_stageflow.targets.python.target import PythonTarget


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
                self._opened = parts_of(self._config).executor.start().perform(self._open())
            return self._opened

    async def _open(self) -> TrialCapture:
        engine = parts_of(self._config).executor.start()
        client = engine.context(self.account.suite, self.account.recording).client
        if self.only_replays:
            client = client.replaying_only()
        return self._capturing.new_capture(client, self.account, None)

    def _close(self) -> None:
        account = self.account
        if self._opened is not None:
            parts_of(self._config).executor.start().perform(self._opened.close())
            self.refusal = self._opened.refusal
        account.used = {key: {**entry, AT_IMPORT: True} for key, entry in account.used.items()}
        if account.calls:
            account.warn("the app's import or fixtures call a model; one trial counts those calls")
        if problem := self.app.guard.report(account):
            self.refusal = self.refusal or TrialError(problem)


class AppFixtures:
    """A plugin of each process that has collected a captured function, used on pytest's thread."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._item: pytest.Item | None = None  # the trial that is being set up
        self._teardowns: list[Setup] = []  # those of the item that is being torn down
        self._is_engine_closed = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._is_engine_closed = True  # after Ctrl-C, fixtures are torn down only now

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._item = item if TRIAL in item.stash else None
        try:
            return (yield)
        finally:
            self._item = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if self._item is None:
            return (yield)
        plan, extra = self._item.stash[TRIAL].plan, self._item.stash.get(EXTRA_TRIAL, None)
        captured = getattr(plan.target, "captured", None)
        if not isinstance(captured, CapturedFunction):
            return (yield)

        def new_setup() -> Setup:
            if extra is None or extra.replays_from is None:
                return Setup(self._config, plan.suite, captured.capturing, plan.recording)
            # An extra trial that only replays does not repeat its fixtures' requests either.
            entries = dict(extra.replays_from)
            for each in self._teardowns:
                entries |= each.account.used
            return Setup(self._config, plan.suite, captured.capturing, entries, only_replays=True)

        setup, teardown = new_setup(), ExitStack()

        def begin_teardown() -> None:
            self._teardowns.append(new_setup())
            self._teardowns[-1].app.has_ended = self._is_engine_closed
            teardown.enter_context(self._teardowns[-1].watching())

        request.addfinalizer(teardown.close)  # finalizers run in reverse, around the fixture's own
        try:
            with setup.watching():
                return (yield)
        finally:
            request.addfinalizer(begin_teardown)
            captured.setups.append(setup.account)
            if setup.refusal is not None and setup.only_replays:
                raise setup.refusal  # which ends that trial alone
            captured.setup_refusal = captured.setup_refusal or setup.refusal

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            teardowns, self._teardowns = self._teardowns, []
            problems = [f"as a fixture was torn down: {t.refusal}" for t in teardowns if t.refusal]
            ended = item.stash.get(ENDED, []) if TRIAL in item.stash else []
            accounts = [each.account for each in teardowns if not each.only_replays]
            for account in accounts:
                is_own = ended and account.suite.path == ended[0][0].plan.suite.path
                if account.used and not is_own and self._config.option.eval_record:
                    by_suite = item.stash.setdefault(LATE_REPLIES, {})
                    by_suite.setdefault(account.suite.relative_path, {}).update(account.used)
            for trial, finished in ended[:1]:
                late = Account(trial.plan.suite, {}, 1, 0)
                for account in accounts:
                    if account.suite.path == trial.plan.suite.path:
                        late.take_over(account)
                problems += filter(None, [proxy.guard.report(late) for proxy in RUN.proxies])
                while RUN.late_refusals:
                    late.warn_of_gap(RUN.late_refusals.pop(0))
                self._add(finished, late, problems)
            if problems:
                pytest.fail(parts_of(self._config).secrets.hide(problems[0]), pytrace=False)

    def _add(self, finished: Finished, late: Account, problems: list[str]) -> None:
        """The result is sent with the teardown's report, so it can still change."""
        result, hide = finished.result, parts_of(self._config).secrets.hide
        finished.replies.update(late.used)
        result.calls = Calls.sum_of([result.calls, calls_of(late)])
        result.warnings = list(dict.fromkeys([*result.warnings, *hide(late.warnings)]))
        result.gaps = list(dict.fromkeys([*result.gaps, *hide(late.gaps)]))
        if problems and result.outcome != "error":
            result.outcome, result.reason, result.score = "error", hide(problems[0]), None


_NAME = "stageflow-app-fixtures"
# By module. Python imports one once, but each suite that uses it has to record its calls.
_STORED = pytest.StashKey[dict[str, dict[str, dict[str, Any]]]]()


def plan_with_hooks(
    config: pytest.Config,
    suite: Suite,
    make_plans: Callable[[], list[Plan]],
    *,
    may_pay: bool = True,
) -> list[Plan] | None:
    """Install the hooks for the rest of the run, and make the plans, which imports the app.

    Unless it `may_pay`, the import is given up at its first model call or write, and this gives
    None. Raises SuiteError if something was refused, even if the app went on without it.
    """
    hooks.install_for(config.add_cleanup, is_dry=config.option.eval_dry_run)
    APP_LOOP.is_on = True
    path = recording_path(suite.path, suite.id)
    entries = read_recording(path) if config.option.eval_cache in ("on", "only") else []
    recording = {entry.key: entry.reply for entry in entries}
    options = _options_of(suite)
    hold_before_import(options.tools.values(), suite.path)
    setup = Setup(config, suite, Capturing(options), recording)
    setup.app.postpones = not (may_pay or setup.app.guard.is_offline)
    if not config.pluginmanager.has_plugin(_NAME):
        config.pluginmanager.register(AppFixtures(config), _NAME)
    imported = set(sys.modules)
    try:
        with setup.watching():
            plans = make_plans()
    except Postponed:
        if setup.app.times_postponed == 1:
            return None  # Python has dropped the modules that it broke off
    except SuiteError:
        if not (setup.refusal or setup.app.times_postponed):
            raise
    if setup.app.times_postponed:  # the app has caught it, and gone on without the answer
        _forget_users_modules(set(sys.modules) - imported)
        return None
    if setup.refusal is not None:
        problem = f"as the app was imported: {setup.refusal}"
        raise SuiteError(problem, where=suite.place_of("target"))
    _hand_over(setup.account, plans, config.stash.setdefault(_STORED, {}))
    return plans


def _options_of(suite: Suite) -> CaptureOptions:
    given = [variant.spec.target.get("capture") for variant in variants_of(suite)]
    keys = next((each for each in given if isinstance(each, dict)), {})
    return parse(CaptureOptions, keys, suite.where)


def _forget_users_modules(names: set[str]) -> None:
    for name in names:
        if users_file(getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


def _hand_over(calls: Account, plans: list[Plan], stored: dict[str, Any]) -> None:
    """Have a trial of each plan record the import's calls, and one trial count them."""
    account = calls
    for plan in plans:
        if isinstance(plan.target, PythonTarget) and plan.target.captured is not None:
            used = stored.setdefault(getattr(plan.target.call, "__module__", ""), {})
            used |= calls.used
            plan.target.captured.setups.append(replace(account, used=dict(used)))
            account = Account(calls.suite, {}, 1, 0)
