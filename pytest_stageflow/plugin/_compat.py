"""Every use of a private name of pytest, pytest-xdist or pytest-asyncio.

When a release of one of them breaks the plugin, look here first. `docs/architecture.md` lists these
names, and a test holds that list to this file.
"""

import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from pytest_stageflow.core.errors import Location

# The cache key under which pytest keeps the node ids for `--lf`.
LAST_FAILED = "cache/lastfailed"


class ModuleWithoutSource(pytest.Module):
    """A `Module` for a file that is not Python, which pytest must not try to import."""

    def _getobj(self) -> types.ModuleType:
        module = types.ModuleType(self.path.name)
        module.__file__ = str(self.path)
        return module


def stop_rewriting(manager: pytest.PytestPluginManager, package: str) -> None:
    """Have Python import the package's further modules itself, without assertion rewriting."""
    getattr(manager.rewrite_hook, "_must_rewrite", set()).discard(package)


def fixture_info(module: Any, function: Callable[..., None]) -> Any:
    """The fixtures that `function` needs as a test of `module`, for `Function(fixtureinfo=...)`."""
    return module.session._fixturemanager.getfixtureinfo(module, function, None)


def fixtures_used(item: pytest.Function) -> Any:
    """pytest's definitions of each fixture that the item uses, by name. The last one applies."""
    return item._fixtureinfo.name2fixturedefs


def direct_fixture_names(item: pytest.Function) -> tuple[str, ...]:
    """The item's arguments and autouse fixtures, without those that they ask for in turn."""
    return item._fixtureinfo.initialnames


def fixtures_in(info: Any) -> Any:
    """Like `fixtures_used`, for what `fixture_info` returned."""
    return info.name2fixturedefs


def fixtures_named(name: str, module: pytest.Module) -> Any:
    """The definitions of a fixture that the module can see. The last one applies."""
    return module.session._fixturemanager.getfixturedefs(name, module)


def add_fixture(module: pytest.Module, name: str, fixture: object) -> None:
    """Define a fixture for this module only."""
    setattr(module.obj, name, fixture)
    module.session._fixturemanager.parsefactories(module)


def set_up_again(item: pytest.Function) -> None:
    """Tear the item's per-test fixtures down, and set them up afresh. This calls `item.setup`."""
    # tmp_path's teardown looks for a report.
    ended = pytest.CallInfo.from_call(lambda: None, "setup")
    item.ihook.pytest_runtest_makereport(item=item, call=ended)
    state: Any = item.session._setupstate
    try:
        state.teardown_exact(item.parent)
    finally:
        item._initrequest()
        state.setup(item)


@contextmanager
def fixture_function_replaced(fixture: Any, function: Callable[..., Any]) -> Iterator[None]:
    """Have pytest call `function` in place of the fixture's own, which is meant to be final."""
    original, fixture.func = fixture.func, function
    try:
        yield
    finally:
        fixture.func = original


def is_marked_for_pytest_asyncio(fixture: pytest.FixtureDef[Any]) -> bool:
    """Whether the fixture was made with `@pytest_asyncio.fixture`."""
    return hasattr(fixture.func, "_force_asyncio_fixture")


def skip_at_item(reason: str) -> BaseException:
    """A skip that is reported at the item's file, and not at the line of ours that raises it."""
    return pytest.skip.Exception(reason, _use_item_location=True)


def set_crash_line(report: pytest.TestReport, message: str, where: Location) -> None:
    """Set what the short summary and `--tb=line` show of a failure."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        crash.message, crash.path, crash.lineno = message, str(where.path), where.line


def shorten_traceback(excinfo: Any) -> None:
    """Keep pytest from looking up the source of each frame."""
    excinfo.getrepr = partial(excinfo.getrepr, style="line")


def drop_frames_without_line(excinfo: Any) -> None:
    """A signal can land on an instruction that belongs to no line, and pytest crashes on that."""
    excinfo.traceback = excinfo.traceback.filter(
        lambda entry: entry._rawentry.tb_lineno is not None
    )


def is_worker_crash(report: pytest.TestReport) -> bool:
    """Whether xdist made up this report, for the item that a worker died in."""
    return str(report.when) == "???"


def send_tests(scheduler: Any, node: Any, count: int) -> None:
    """Have xdist's scheduler give a worker the next `count` pending items."""
    scheduler._send_tests(node, count)


def find_worker(config: pytest.Config) -> Any:
    """xdist's plugin that receives this worker's items, or None."""
    plugins = config.pluginmanager.get_plugins()
    return next((each for each in plugins if type(each).__name__ == "WorkerInteractor"), None)


def queued_indices(worker: Any) -> list[Any]:
    """The indices of the items that a worker has yet to run, perhaps with a shutdown marker.

    If xdist changes, the list is empty: trials then still run, but none runs ahead.
    """
    try:
        with worker.torun.lock() as queued:
            return [worker.nextitem_index, *queued]
    except (AttributeError, TypeError):
        return []
