"""What keeps a trial from running ahead of its item, so that trials take turns."""

import os
import socket
import sys
import time
from collections.abc import Generator
from typing import Any

import pytest

from pytest_stageflow.calls.senders.litellm_calls import IMPORT_ENVIRONMENT
from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY
from pytest_stageflow.engine.trials import Trial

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
