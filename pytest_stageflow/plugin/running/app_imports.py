"""Importing an app that is under `capture`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.store.recordings import read_recording, recording_path
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.loop import APP_LOOP
from pytest_stageflow.capture.in_process.owners import Postponed, users_file
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import parse
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.plugin.running.app_setup import AppFixtures, Setup
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.variants import variants_of
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.python.target import PythonTarget

_NAME = "stageflow-app-fixtures"
# By module. Python imports one once, but each suite that uses it has to record its calls.
_STORED = pytest.StashKey[dict[str, dict[str, dict[str, Any]]]]()


def plan_with_hooks(
    config: pytest.Config,
    suite: Suite,
    make_plans: Callable[[], list[Plan]],
    *,
    may_pay: bool = True,
) -> list[Plan] | None:
    """Install the hooks for the rest of the run, and make the plans, which imports the app.

    Unless it `may_pay`, the import is given up at its first model call or write, and this gives
    None. Raises SuiteError if something was refused, even if the app went on without it.
    """
    hooks.install_for(config.add_cleanup, is_dry=config.option.eval_dry_run)
    APP_LOOP.is_on = True
    path = recording_path(suite.path, suite.id)
    entries = read_recording(path) if config.option.eval_cache in ("on", "only") else []
    recording = {entry.key: entry.reply for entry in entries}
    setup = Setup(config, suite, Capturing(_options_of(suite)), recording)
    setup.app.postpones = not (may_pay or setup.app.guard.is_offline)
    if not config.pluginmanager.has_plugin(_NAME):
        config.pluginmanager.register(AppFixtures(config), _NAME)
    imported = set(sys.modules)
    try:
        with setup.watching():
            plans = make_plans()
    except Postponed:
        if setup.app.times_postponed == 1:
            return None  # Python has dropped the modules that it broke off
    except SuiteError:
        if not (setup.refusal or setup.app.times_postponed):
            raise
    if setup.app.times_postponed:  # the app has caught it, and gone on without the answer
        _forget_users_modules(set(sys.modules) - imported)
        return None
    if setup.refusal is not None:
        problem = f"as the app was imported: {setup.refusal}"
        raise SuiteError(problem, where=suite.place_of("target"))
    _hand_over(setup.account, plans, config.stash.setdefault(_STORED, {}))
    return plans


def _options_of(suite: Suite) -> CaptureOptions:
    given = [variant.spec.target.get("capture") for variant in variants_of(suite)]
    keys = next((each for each in given if isinstance(each, dict)), {})
    return parse(CaptureOptions, keys, suite.where)


def _forget_users_modules(names: set[str]) -> None:
    for name in names:
        if users_file(getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


def _hand_over(calls: Account, plans: list[Plan], stored: dict[str, Any]) -> None:
    """Have a trial of each plan record the import's calls, and one trial count them."""
    account = calls
    for plan in plans:
        if isinstance(plan.target, PythonTarget) and plan.target.captured is not None:
            used = stored.setdefault(getattr(plan.target.call, "__module__", ""), {})
            used |= calls.used
            plan.target.captured.setups.append(replace(account, used=dict(used)))
            account = Account(calls.suite, {}, 1, 0)
