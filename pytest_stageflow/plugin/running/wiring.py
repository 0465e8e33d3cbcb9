"""Builds the parts that run trials, once in each process that collects a suite or grades a test."""

import pytest

from pytest_stageflow.calls.secrets import Secrets, secrets_among
from pytest_stageflow.plugin.env_file import ENV_FILE_VALUES
from pytest_stageflow.plugin.link import LINK
from pytest_stageflow.plugin.running.async_fixtures import AsyncFixtures
from pytest_stageflow.plugin.running.checks import Checks
from pytest_stageflow.plugin.running.executor import Executor
from pytest_stageflow.plugin.running.outbox import Outbox
from pytest_stageflow.plugin.running.planner import Planner
from pytest_stageflow.plugin.running.turns import EnvironmentWatch
from pytest_stageflow.plugin.state import STATE

ASYNC_FIXTURES = pytest.StashKey[AsyncFixtures]()
CHECKS = pytest.StashKey[Checks]()
EXECUTOR = pytest.StashKey[Executor]()
PLANNER = pytest.StashKey[Planner]()
SECRETS = pytest.StashKey[Secrets]()


def install(config: pytest.Config) -> pytest.Stash:
    """Return pytest's stash, once the keys above are in it."""
    stash = config.stash
    if EXECUTOR in stash:
        return stash
    state, link = stash[STATE], stash[LINK]
    secrets = stash[SECRETS] = Secrets()
    # A value that the environment overrules is still in the file, where an agent may read it.
    for name, value in secrets_among(stash.get(ENV_FILE_VALUES, {})).items():
        secrets.learn(name, value)
    secrets.learn_environment()
    planner = stash[PLANNER] = Planner(config, state.references)
    watcher = stash[ASYNC_FIXTURES] = AsyncFixtures(config)
    executor = stash[EXECUTOR] = Executor(config, state, link, secrets)
    checks = stash[CHECKS] = Checks(planner, secrets)
    register = config.pluginmanager.register
    register(watcher, "stageflow-async-fixtures")
    register(EnvironmentWatch(), "stageflow-environment")
    register(checks, "stageflow-checks")
    register(executor, "stageflow-executor")
    register(Outbox(state, link, planner, executor, secrets), "stageflow-outbox")
    return stash
