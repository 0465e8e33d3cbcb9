"""Which trials may start before their items do, and what makes trials take turns instead.

Only an unbroken stretch of trials runs ahead, so nothing is in flight while another test has
patched a module or the environment.
"""

import os
import socket
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import pytest

from pytest_stageflow.calls.senders.litellm_calls import IMPORT_ENVIRONMENT
from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.plugin import _compat

# On each item that is a trial.
TRIAL = pytest.StashKey[Trial]()
# On such an item, once its per-test fixtures are set up afresh: the trial that they are for.
EXTRA_TRIAL = pytest.StashKey[Trial]()

_PER_TEST_SCOPES = ("function", "class")
_SETS_ENVIRONMENT = pytest.StashKey[list[str]]()
_SOCKET_MARKS = ("disable_socket", "enable_socket", "allow_hosts")
# These change when litellm is imported, which happens on another thread.
_LITELLM_VARIABLES = {*IMPORT_ENVIRONMENT, "TIKTOKEN_CACHE_DIR"}

SOCKET_WARNING = "trials run one at a time, since pytest-socket's limits last for one test"


def fixture_warning(names: list[str]) -> str:
    quoted = ", ".join(f'"{name}"' for name in names)
    if len(names) == 1:
        cause = f"the fixture {quoted} is set up for each test; give it a wider scope"
    else:
        cause = f"the fixtures {quoted} are set up for each test; give them a wider scope"
    return f"trials run one at a time, since {cause}"


def is_per_test(fixture: pytest.FixtureDef[Any], item: pytest.Function) -> bool:
    """Whether the fixture sets something up that is gone when the item ends."""
    return fixture.scope in _PER_TEST_SCOPES and not _is_idle(fixture, item)


def _is_idle(fixture: pytest.FixtureDef[Any], item: pytest.Function) -> bool:
    """Some plugins give every test autouse fixtures that do nothing until the plugin is used."""
    if fixture.argname in item.obj.__signature__.parameters:
        return False
    plugin = str(fixture.func.__module__).partition(".")[0]
    if plugin == "pytest_django":
        return "django.conf" not in sys.modules
    if plugin == "pytest_flask":
        return "app" not in item.fixturenames
    if plugin == "pytest_playwright":
        return "playwright" not in item.fixturenames
    if plugin in ("pytest_recording", "pytest_vcr"):
        is_marked = any(mark.name in ("vcr", "block_network") for mark in item.iter_markers())
        return not is_marked and not item.config.getoption("block_network", False)
    return False


def are_sockets_limited() -> bool:
    """pytest-socket lifts its limits between tests, when a trial that ran ahead could get out."""
    parts = (socket.socket, socket.socket.connect)
    return any(getattr(part, "__module__", None) == "pytest_socket" for part in parts)


def socket_marks(item: pytest.Item) -> list[pytest.Mark]:
    return [mark for mark in item.iter_markers() if mark.name in _SOCKET_MARKS]


def environment_fixtures(item: pytest.Item) -> list[str]:
    """The item's per-test fixtures that have changed an environment variable or the clock."""
    return list(dict.fromkeys(item.stash.get(_SETS_ENVIRONMENT, [])))


class EnvironmentWatch:
    """A plugin that notes which per-test fixtures change the environment or the clock."""

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope not in _PER_TEST_SCOPES or TRIAL not in request.node.stash:
            return (yield)
        before = _environment()
        value = yield
        if _environment() != before:
            request.node.stash.setdefault(_SETS_ENVIRONMENT, []).append(fixturedef.argname)
        return value


def _environment() -> tuple[object, ...]:
    names = [name for name in os.environ if name not in _LITELLM_VARIABLES]
    # Trials that run ahead set and unset placeholder keys.
    names = [name for name in names if os.environ.get(name) not in (None, "", PLACEHOLDER_KEY)]
    # freezegun swaps `time.time`, and breaks a call on another thread when it swaps it back.
    return {name: os.environ.get(name) for name in names}, time.time


class LookAhead:
    """Reads the queue of items that this process has yet to run. The executor owns it."""

    def __init__(self, *, is_worker: bool) -> None:
        self._is_worker = is_worker
        self._worker: Any = None
        self._positions: dict[pytest.Item, int] = {}
        # The end of the queue when it was last read. Only a worker's queue grows.
        self._last_seen: list[Any] | None = None
        self._conftest_of = cache(_nearest_conftest)

    def reset(self) -> None:
        """A new stretch of trials begins, so the queue must be read again."""
        self._last_seen = None

    def trials(self, current: pytest.Item) -> Iterator[Trial]:
        """The trials that may overlap with the current one, if the queue has changed."""
        marks = socket_marks(current)
        for item in self._items_if_changed(current):
            if TRIAL not in item.stash or not self._may_overlap(current, item):
                return
            if socket_marks(item) != marks:
                return
            if not may_be_skipped(item):
                yield item.stash[TRIAL]

    def _items_if_changed(self, current: pytest.Item) -> Iterable[pytest.Item]:
        items, indices = current.session.items, []
        if self._is_worker:
            self._worker = self._worker or _compat.find_worker(current.config)
            indices = _compat.queued_indices(self._worker)
        if indices[-1:] == self._last_seen:
            return ()
        self._last_seen = indices[-1:]
        if self._is_worker:
            return (items[index] for index in indices if isinstance(index, int))
        if not self._positions:
            self._positions = {item: index for index, item in enumerate(items)}
        return islice(items, self._positions.get(current, len(items)) + 1, None)

    def _may_overlap(self, current: pytest.Item, item: pytest.Item) -> bool:
        """Whether the item's trial can do with the fixtures that are set up for the current one."""
        ours, theirs = current.stash[TRIAL].plan, item.stash[TRIAL].plan
        if ours is theirs:
            return True
        if item.parent is current.parent:  # variants of one suite
            same_fixtures = ours.fixture_names == theirs.fixture_names
            return same_fixtures and ours.runs_user_code == theirs.runs_user_code
        if ours.runs_user_code or theirs.runs_user_code:
            return False
        return self._conftest_of(item.path) == self._conftest_of(current.path)


def _nearest_conftest(suite: Path) -> Path | None:
    """Suites under one conftest have the same fixtures and hooks."""
    files = (folder / "conftest.py" for folder in suite.parents)
    return next((path for path in files if path.is_file()), None)


def may_be_skipped(item: pytest.Item) -> bool:
    """Whether a mark may keep the item from running. A condition given as text counts as true."""
    for mark in item.iter_markers():
        conditions = mark.args or (mark.kwargs.get("condition", True),)
        if mark.name == "skip" or (mark.name == "skipif" and any(conditions)):
            return True
        if mark.name == "xfail" and not mark.kwargs.get("run", True):
            return True
    return False
