"""For commands that load suites: pytest's settings and conftest files, but no test session."""

from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_stageflow.calls.store.recordings import read_recording, recording_path
from pytest_stageflow.capture.placeholders import keys_to_make_up, placeholder_keys
from pytest_stageflow.capture.sent import recorded_prompts
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.engine.planning.plans import Plan, prepared_target
from pytest_stageflow.engine.planning.registry import Registry, gather_types
from pytest_stageflow.plugin.env_file import with_env_file_advice
from pytest_stageflow.plugin.progress import ProgressLine
from pytest_stageflow.plugin.running.app_setup import plan_with_hooks
from pytest_stageflow.plugin.running.wiring import parts_of
from pytest_stageflow.plugin.state import STATE
from pytest_stageflow.suite.loading import Preparation, Suite, load_suite, variants_of
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

T = TypeVar("T")

# No command calls a target, so a suite that names no model for it is no mistake here.
_FLAGS = ("--capture=no", "--eval-model=not-called", "--eval-baseline=none")
# This plugin ends a run with full garbage collections, for the sake of tests, and there are none.
_UNUSED_PLUGIN = ("-p", "no:unraisableexception")


class Workbench:
    """What a command may do with suites. It lasts for one call of `at_workbench`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._planner = parts_of(config).planner
        self._executor = parts_of(config).executor

    @property
    def registry(self) -> Registry:
        return gather_types(self._config.hook)

    def plan(self, path: Path) -> Plan:
        return self._planner.plans(load_suite(path, self._planner.settings), self._config.hook)[0]

    def draft(self, path: Path) -> tuple[Preparation, BuiltinTarget]:
        """A suite with its prompts read, whether or not its rules and cases are in order."""
        suite = variants_of(load_suite(path, self._planner.settings, is_draft=True))[0]
        preparation = Preparation(suite)
        if suite.spec.target.get("capture", False) is False:
            return preparation, prepared_target(preparation, self.registry)
        # Importing the app needs no key, and any call that it then makes is replayed or priced.
        recording = read_recording(recording_path(suite.path, suite.id))
        keys = keys_to_make_up({entry.key: entry.reply for entry in recording})
        targets = []

        def prepare() -> list[Plan]:
            targets.append(prepared_target(preparation, self.registry))
            return []

        with placeholder_keys(keys):
            plan_with_hooks(self._config, suite, prepare)
        preparation.prompts += recorded_prompts(suite)
        return preparation, targets[0]

    def context(self, suite: Suite) -> Context:
        return self._executor.start().context(suite, {})

    def advised(self, error: str) -> str:
        """A model's error, with a word on any `.env` that may hold its missing key."""
        return with_env_file_advice(self._config, error, "--env-file")

    def perform(self, work: Coroutine[Any, Any, T]) -> T:
        with ProgressLine(self._config.stash[STATE].broker).shown():
            return self._executor.start().perform(work)


class _InPlaceOfSession:
    """A plugin that does a command's work where pytest would start its session."""

    def __init__(self, work: Callable[[Workbench], int]) -> None:
        self._work = work

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        config.hook.pytest_configure.call_historic(kwargs={"config": config})
        parts = parts_of(config)
        try:
            return self._work(Workbench(config))
        except SuiteError as error:
            error.problem, error.fix = parts.secrets.hide([error.problem, error.fix])
            raise
        finally:
            parts.executor.close()
            config.hook.pytest_unconfigure(config=config)


def at_workbench(
    paths: Sequence[Path], flags: Sequence[str], work: Callable[[Workbench], int]
) -> int:
    """Do the work with the conftest files above `paths` loaded, and return its exit status."""
    arguments = [*(str(path.absolute()) for path in paths), *_FLAGS, *_UNUSED_PLUGIN, *flags]
    return int(pytest.main(arguments, plugins=[_InPlaceOfSession(work)]))
