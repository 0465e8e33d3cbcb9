"""What the main process and xdist's workers tell each other as a worker starts and ends."""

from typing import Any

import pytest

from pytest_stageflow.plugin.inbox import Inbox
from pytest_stageflow.plugin.link import Hub
from pytest_stageflow.plugin.options import is_suite, is_trial
from pytest_stageflow.plugin.state import RunState

DIST_EACH = "--dist=each runs a trial in every worker, and only one would count: use --dist=load"


class Controller:
    """A plugin of the main process. Its hooks are called only if xdist starts workers."""

    def __init__(self, config: pytest.Config, state: RunState, hub: Hub, inbox: Inbox) -> None:
        self._config = config
        self._state = state
        self._hub = hub
        self._inbox = inbox
        self._suite_files: set[str] | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel, spec = node.gateway.newchannel(), node.gateway.spec
        self._hub.connect_worker(node.gateway.id, channel)
        node.workerinput["stageflow_channel"] = channel
        node.workerinput["stageflow_state"] = {
            "id": self._state.id,
            "secret": self._state.secret,
            "references": self._state.references,
            "dist": self._config.option.dist,
            "is_remote": bool(spec.chdir or not spec.popen),
        }

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from pytest_stageflow.plugin.scheduler import DeepQueues

        return DeepQueues(config, log) if config.option.dist == "load" else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._state.selected = ids
        # The first moment at which the main process knows of trials, and no test has started yet.
        if self._config.option.dist == "each" and any(is_trial(each, self._config) for each in ids):
            raise pytest.UsageError(DIST_EACH)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._hub.disconnect(node.gateway.id)
        theirs = getattr(node, "workeroutput", {}).get("stageflow_suites")
        if theirs is None:
            return
        if self._suite_files is None:
            self._suite_files = set(_suite_files(self._config))
        differing = self._suite_files.symmetric_difference(theirs)
        if differing:
            self._inbox.load_aggregator().differing |= differing


def send_suite_files(config: Any) -> None:
    """In a remote worker, which would pass over a new suite unnoticed if its checkout were old."""
    config.workeroutput["stageflow_suites"] = _suite_files(config)


def _suite_files(config: pytest.Config) -> list[str]:
    from pytest_stageflow.readers.files import walk

    root = config.rootpath
    return [path.relative_to(root).as_posix() for path in walk(root) if is_suite(path, config)]
