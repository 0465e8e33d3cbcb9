"""Which trials may start before their items do.

Only an unbroken stretch of trials runs ahead, so nothing is in flight while another test has
patched a module or the environment.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import pytest

from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.running.turns import TRIAL, socket_marks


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
