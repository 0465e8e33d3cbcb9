"""Builds the parts that run trials, once in each process that collects a suite or grades a test."""

import pytest

from pytest_stageflow.calls.secrets import Secrets, secrets_among
from pytest_stageflow.plugin.env_file import ENV_FILE_VALUES
from pytest_stageflow.plugin.running.async_fixtures import AsyncFixtures
from pytest_stageflow.plugin.running.checks import Checks
from pytest_stageflow.plugin.running.executor import Executor
from pytest_stageflow.plugin.running.outbox import Outbox
from pytest_stageflow.plugin.running.planner import Planner
from pytest_stageflow.plugin.running.turns import EnvironmentWatch
from pytest_stageflow.plugin.state import STATE


class Parts:
    """Making them registers those that are plugins."""

    def __init__(self, config: pytest.Config) -> None:
        state = config.stash[STATE]
        self.secrets = Secrets()
        # A value that the environment overrules is still in the file, where an agent may read it.
        for name, value in secrets_among(config.stash.get(ENV_FILE_VALUES, {})).items():
            self.secrets.learn(name, value)
        self.secrets.learn_environment()
        self.planner = Planner(config, state.references)
        self.async_fixtures = AsyncFixtures(config)
        self.executor = Executor(config, state, self.secrets)
        self.checks = Checks(self.planner, self.secrets)
        register = config.pluginmanager.register
        register(self.async_fixtures, "stageflow-async-fixtures")
        register(EnvironmentWatch(), "stageflow-environment")
        register(self.checks, "stageflow-checks")
        register(self.executor, "stageflow-executor")
        register(Outbox(state, self.planner, self.executor, self.secrets), "stageflow-outbox")


_PARTS = pytest.StashKey[Parts]()


def parts_of(config: pytest.Config) -> Parts:
    if _PARTS not in config.stash:
        config.stash[_PARTS] = Parts(config)
    return config.stash[_PARTS]
