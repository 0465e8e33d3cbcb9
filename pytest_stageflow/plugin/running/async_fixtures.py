"""Async fixtures, whose values often work only on the event loop that made them."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from pytest_stageflow.core.threads import RealTimeLoop
from pytest_stageflow.plugin import _compat
from pytest_stageflow.targets.context import Surroundings

# pytest's definition of each fixture that an item uses, by name.
Definitions = Mapping[str, Sequence[pytest.FixtureDef[Any]]]
_WIDEST_FIRST = ("session", "package", "module", "class", "function")


def _is_async(fixture: pytest.FixtureDef[Any]) -> bool:
    return inspect.iscoroutinefunction(fixture.func) or inspect.isasyncgenfunction(fixture.func)


def _async_among(definitions: Definitions) -> list[pytest.FixtureDef[Any]]:
    return [fixture for chain in definitions.values() for fixture in chain if _is_async(fixture)]


def _belongs_to_pytest_asyncio(fixture: pytest.FixtureDef[Any], config: pytest.Config) -> bool:
    if not hasattr(config.option, "asyncio_mode"):
        return False
    mode = config.option.asyncio_mode or config.getini("asyncio_mode")
    return mode == "auto" or _compat.is_marked_for_pytest_asyncio(fixture)


def need_anyio(definitions: Definitions, config: pytest.Config) -> bool:
    """Whether there is an async fixture that only anyio's plugin would run."""
    fixtures = _async_among(definitions)
    return any(not _belongs_to_pytest_asyncio(fixture, config) for fixture in fixtures)


@pytest.fixture(scope="session", name="anyio_backend")
def asyncio_backend() -> str:
    """Stands in for anyio's own fixture, which would run each test once for every backend."""
    return "asyncio"


@dataclass
class _Home:
    """Where an async fixture was last set up."""

    loop: asyncio.AbstractEventLoop | None = None  # None under trio
    changed_variables: dict[contextvars.ContextVar[Any], Any] = field(default_factory=dict)

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        with contextlib.suppress(RuntimeError):
            self.loop = asyncio.get_running_loop()
        before = contextvars.copy_context()
        yield
        for variable, value in contextvars.copy_context().items():
            if variable not in before or before[variable] is not value:
                self.changed_variables[variable] = value


def _observed(function: Callable[..., Any], home: _Home) -> Callable[..., Any]:
    """The same fixture function, which also fills in `home`."""

    @functools.wraps(function)
    async def returning(*args: Any, **named: Any) -> Any:
        with home.observing():
            return await function(*args, **named)

    @functools.wraps(function)
    async def yielding(*args: Any, **named: Any) -> AsyncIterator[Any]:
        values = function(*args, **named)
        with home.observing():
            first = await anext(values)
        yield first
        async for extra in values:  # runs the teardown; a second value is the fixture's mistake
            yield extra

    return yielding if inspect.isasyncgenfunction(function) else returning


def _close(loop: asyncio.AbstractEventLoop) -> None:
    """End the tasks that the app left running."""
    if left := asyncio.all_tasks(loop):
        for task in left:
            task.cancel()
        loop.run_until_complete(asyncio.wait(left, timeout=1))
    loop.close()


class AsyncFixtures:
    """A plugin that sees where trials' async fixtures run, whichever plugin runs them.

    Each process that runs trials has one, which is used on pytest's thread.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._watched: set[pytest.FixtureDef[Any]] = set()
        self._homes: dict[pytest.FixtureDef[Any], _Home] = {}
        self._own_loop: asyncio.AbstractEventLoop | None = None

    def open_own_loop(self) -> None:
        """Call this at collection, since a loop needs sockets, which a test may have disabled."""
        if self._own_loop is None:
            self._own_loop = RealTimeLoop()
            self._config.add_cleanup(functools.partial(_close, self._own_loop))

    def on_this_thread(self, surroundings: Surroundings) -> Surroundings:
        """Have async code run on the thread that made the plain fixtures, as sync code does."""
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            return surroundings  # Playwright's sync fixtures keep a loop running here
        return replace(surroundings, loop=surroundings.loop or self._own_loop)

    def watch(self, definitions: Definitions) -> None:
        """Call this at collection, since an ordinary test may be the first to set a fixture up."""
        self._watched.update(_async_among(definitions))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef not in self._watched:
            return (yield)
        home = self._homes[fixturedef] = _Home()
        with _compat.fixture_function_replaced(fixturedef, _observed(fixturedef.func, home)):
            return (yield)

    def surroundings(self, definitions: Definitions, asked: Mapping[str, Any]) -> Surroundings:
        """What an item's fixtures have set up. `asked` has the values that its target takes."""
        used = [fixture for fixture in _async_among(definitions) if fixture in self._homes]
        used.sort(key=lambda fixture: _WIDEST_FIRST.index(fixture.scope))
        variables = contextvars.copy_context()
        for fixture in used:
            # pytest-asyncio copies a fixture's context variables to pytest's thread. anyio doesn't.
            if not _belongs_to_pytest_asyncio(fixture, self._config):
                for variable, value in self._homes[fixture].changed_variables.items():
                    variables.run(variable.set, value)
        if not used:
            return Surroundings(asked, variables)
        # The loop of the narrowest fixture that the target takes, or else of the narrowest of all.
        chosen = ([fixture for fixture in used if fixture.argname in asked] or used)[-1]
        loop = self._homes[chosen].loop
        elsewhere = [fixture for fixture in used if self._homes[fixture].loop is not loop]
        warning = ""
        if loop is None:
            warning = (
                f'async code runs on asyncio, and the fixture "{chosen.argname}" does not; '
                'have anyio_backend return "asyncio"'
            )
        elif elsewhere:
            warning = (
                f'async code runs on the event loop of the fixture "{chosen.argname}", and '
                f'"{elsewhere[0].argname}" has another; give both the same loop_scope'
            )
        return Surroundings(asked, variables, loop, warning)
