"""All that leans on xdist's private parts: deep queues, and a worker's look at its own."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_stageflow.plugin.run import RUN

_DEEPEST = 1000


class DeepQueues(LoadScheduling):  # type: ignore[misc]
    """Hands out trials early, since a worker can run ahead only over what it has been given."""

    def schedule(self) -> None:
        super().schedule()
        self._top_up(self.nodes)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        self._top_up([node])
        super().check_schedule(node, duration)

    @cached_property
    def _trials(self) -> set[int]:
        files = [nodeid.partition("::")[0] for nodeid in self.collection]
        suites = set(filter(self.config.stash[RUN].is_trial, set(files)))
        return {index for index, file in enumerate(files) if file in suites}

    def _top_up(self, nodes: list[Any]) -> None:
        if not self.pending or self.pending[0] not in self._trials:
            return
        depth = min(math.ceil(len(self._trials) / self.numnodes), _DEEPEST)
        for node in nodes:
            queued = len(self.node2pending[node])
            if not node.shutting_down and queued <= depth // 2:
                batch = self.pending[: depth - queued]
                others = (n for n, index in enumerate(batch) if index not in self._trials)
                self._send_tests(node, next(others, len(batch)))


class WorkerQueue:
    """The items that this worker has been given. If xdist changes, there seem to be none."""

    def __init__(self, session: pytest.Session) -> None:
        self._items = session.items
        plugins = session.config.pluginmanager.get_plugins()
        self._worker: Any = next((each for each in plugins if _is_interactor(each)), None)

    def _indices(self) -> list[Any]:
        try:
            with self._worker.torun.lock() as queued:
                return [self._worker.nextitem_index, *queued]
        except (AttributeError, TypeError):
            return []

    def version(self) -> object:
        """Changes when more items arrive."""
        return self._indices()[-1:]

    def after(self, item: pytest.Item) -> Iterator[pytest.Item]:
        return (self._items[index] for index in self._indices() if isinstance(index, int))


def _is_interactor(plugin: object) -> bool:
    return type(plugin).__name__ == "WorkerInteractor"
