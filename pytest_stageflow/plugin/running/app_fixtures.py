"""The fixtures of a function under `capture`, and what goes on after its trial has a result."""

from collections.abc import Generator
from contextlib import ExitStack

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.in_process.owners import RUN
from pytest_stageflow.engine.trials import Finished, calls_of
from pytest_stageflow.plugin.running.app_setup import Setup
from pytest_stageflow.plugin.running.executor import ENDED
from pytest_stageflow.plugin.running.turns import EXTRA_TRIAL, TRIAL
from pytest_stageflow.plugin.running.wiring import SECRETS
from pytest_stageflow.results.records import Calls
from pytest_stageflow.targets.python.captured import CapturedFunction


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
            for trial, finished in ended[:1]:
                late = Account(trial.plan.suite, {}, 1, 0)
                for each in teardowns:
                    if each.account.suite.path == trial.plan.suite.path and not each.only_replays:
                        late.take_over(each.account)
                problems += filter(None, [proxy.guard.report(late) for proxy in RUN.proxies])
                while RUN.late_refusals:
                    late.warn_of_gap(RUN.late_refusals.pop(0))
                self._add(finished, late, problems)
            if problems:
                pytest.fail(self._config.stash[SECRETS].hide(problems[0]), pytrace=False)

    def _add(self, finished: Finished, late: Account, problems: list[str]) -> None:
        """The result is sent with the teardown's report, so it can still change."""
        result, hide = finished.result, self._config.stash[SECRETS].hide
        finished.replies.update(late.used)
        result.calls = Calls.sum_of([result.calls, calls_of(late)])
        result.warnings = list(dict.fromkeys([*result.warnings, *hide(late.warnings)]))
        result.gaps = list(dict.fromkeys([*result.gaps, *hide(late.gaps)]))
        if problems and result.outcome != "error":
            result.outcome, result.reason, result.score = "error", hide(problems[0]), None
