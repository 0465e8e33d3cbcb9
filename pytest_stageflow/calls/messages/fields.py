"""Moved to `calls.apis.fields`."""

from pytest_stageflow.calls.apis.fields import *  # noqa: F403
from pytest_stageflow.calls.types import parse_arguments as parse_arguments
