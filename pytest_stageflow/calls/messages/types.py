"""Moved to `calls.types`."""

from pytest_stageflow.calls.types import *  # noqa: F403
