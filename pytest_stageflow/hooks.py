"""The hooks through which a `conftest.py` or a plugin adds grader types and target kinds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Mapping

    from pytest_stageflow import Grader, Target

hookspec = pluggy.HookspecMarker("pytest")
hookimpl = pluggy.HookimplMarker("pytest")


@hookspec
def pytest_stageflow_graders() -> Mapping[str, type[Grader]] | None:
    """Return grader classes by the name that a suite gives as `type`."""


@hookspec
def pytest_stageflow_targets() -> Mapping[str, type[Target]] | None:
    """Return target classes by the name that a suite gives as `kind`."""
