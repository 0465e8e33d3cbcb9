"""The pytest plugin. It is loaded in every run, so all that is heavy waits for the first suite.

PYTEST_DONT_REWRITE, or pytest 8 warns when it is run a second time in one process.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_stageflow.plugin import _compat, hookspecs
from pytest_stageflow.plugin.early_imports import EarlyImports, is_offline, refusing_model_calls
from pytest_stageflow.plugin.env_file import import_advice, load_env_file
from pytest_stageflow.plugin.imports import import_whole
from pytest_stageflow.plugin.inbox import Inbox
from pytest_stageflow.plugin.interruption import Interruption
from pytest_stageflow.plugin.link import Hub, Link
from pytest_stageflow.plugin.marks import Marks
from pytest_stageflow.plugin.options import add_options, check_options, is_suite, report_path
from pytest_stageflow.plugin.progress import ProgressLine
from pytest_stageflow.plugin.state import STATE, RunState
from pytest_stageflow.plugin.xdist import DIST_EACH, Controller, send_suite_files
from pytest_stageflow.scheduling.broker import Broker

if TYPE_CHECKING:
    from pytest_stageflow.plugin.running.fixture import Stageflow


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)
    # pytest rewrites the asserts in all of a plugin's package. For ours that would take seconds
    # after each install, and slow every later import, and none of them is a test's.
    _compat.stop_rewriting(pluginmanager, "pytest_stageflow")


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Read the env file first, since a conftest may import an app that needs its variables."""
    options = early_config.known_args_namespace
    load_env_file(early_config, options.eval_env_file)
    try:
        with refusing_model_calls(early_config, options):
            return (yield)
    except Exception as error:
        if advice := import_advice(early_config, error, only_replays=options.eval_cache == "only"):
            print(f"stageflow: {advice}", file=sys.stderr)
        raise


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if config.option.eval_dry_run and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0  # xdist's workers would run the tests
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    """Build the light parts. `running.wiring` builds the rest, with the first suite."""
    check_options(config)
    # If a conftest loads this plugin, the earlier chance was missed.
    load_env_file(config, config.option.eval_env_file)
    config.addinivalue_line(
        "markers", "stageflow(repeats, min_pass_rate): a trial of an eval suite, or a graded test"
    )
    register = config.pluginmanager.register
    broker = Broker(config.option.eval_max_cost)
    hub = Hub(broker)
    if hasattr(config, "workerinput"):
        # From `Controller`, which is absent if only the workers load this plugin, by a conftest.
        link = Link(config.workerinput.get("stageflow_channel") or hub)
        given = config.workerinput.get("stageflow_state", {})
        state = RunState(broker, link, is_worker=True, **given)
    else:
        state = RunState(broker, Link(hub), references=_references(config))
    config.stash[STATE] = state
    register(Interruption(config, state), "stageflow-interruption")
    register(Marks(), "stageflow-marks")
    if is_offline(config.option) or config.option.eval_record:
        register(EarlyImports(), "stageflow-early-imports")
    if state.is_worker:
        return
    inbox = Inbox(config, state, hub)
    register(inbox, "stageflow-inbox")
    register(Controller(config, state, hub, inbox), "stageflow-xdist")
    if config.option.eval_dry_run:
        from pytest_stageflow.plugin.running.dry_run import DryRun

        register(DryRun(), "stageflow-dry-run")
    elif config.pluginmanager.has_plugin("terminal"):
        register(ProgressLine(broker), "stageflow-progress")


def _references(config: pytest.Config) -> str | None:
    """What `--eval-baseline` names, as JSON."""
    path = report_path(config, "eval_baseline")
    if path is None:
        return None
    from pytest_stageflow.core.errors import SuiteError
    from pytest_stageflow.engine.planning.references import (
        References,
        read_references,
        references_at,
    )

    name = config.option.eval_baseline
    try:
        if name.startswith("git:"):
            return references_at(name.removeprefix("git:"), config.rootpath).model_dump_json()
        return References(found=[] if name == "none" else read_references(path)).model_dump_json()
    except SuiteError as error:
        raise pytest.UsageError(f"--eval-baseline: {error}") from None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not is_suite(file_path, parent.config):
        return None
    import_whole("pytest_stageflow.plugin.running.collection")
    from pytest_stageflow.plugin.running.collection import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


def pytest_exception_interact(
    node: pytest.Item | pytest.Collector,
    call: pytest.CallInfo[object],
    report: pytest.CollectReport | pytest.TestReport,
) -> None:
    if not isinstance(node, pytest.Collector) or call.excinfo is None:
        return
    config, error = node.config, call.excinfo.value
    only_replays, by_suite = config.option.eval_cache == "only", is_suite(node.path, config)
    if advice := import_advice(config, error, only_replays=only_replays, by_suite=by_suite):
        report.sections.append(("stageflow", advice))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # After -k and -m, and before a plugin that picks a shard, since that registers later.
    if config.option.eval_defer_gates:
        config.stash[STATE].chosen_files = {item.path for item in items}


def pytest_itemcollected(item: pytest.Item) -> None:
    if "stageflow" in getattr(item, "fixturenames", ()):
        item.add_marker("stageflow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    # An event loop wakes itself through a pair of sockets, which pytest-socket would refuse
    # once the item is being set up. If it refuses now, the item fails with its message.
    if item.get_closest_marker("stageflow"):
        import_whole("pytest_stageflow.plugin.running.wiring")
        from pytest_stageflow.plugin.running.wiring import parts_of

        with contextlib.suppress(RuntimeError):
            parts_of(item.config).executor.start()
    return (yield)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.config.stash[STATE].is_remote:
        send_suite_files(session.config)


@pytest.fixture
def stageflow(request: pytest.FixtureRequest) -> Stageflow:
    """Grade inside an ordinary test, with the suites' graders, cache, cost cap and summary."""
    if request.config.stash[STATE].dist == "each":
        pytest.fail(DIST_EACH, pytrace=False)
    import_whole("pytest_stageflow.plugin.running.fixture")
    from pytest_stageflow.plugin.running.fixture import Stageflow

    return Stageflow(request.node)
