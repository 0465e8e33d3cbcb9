"""Warnings about a guess that a reader had to make, such as a file's encoding or its header."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pytest_stageflow.core.errors import Location, SuiteError

_COLLECTED: ContextVar[list[SuiteError] | None] = ContextVar("read_warnings", default=None)


@contextmanager
def collecting_warnings(warnings: list[SuiteError]) -> Iterator[list[SuiteError]]:
    """Add to `warnings` what any reader warns of inside the block. The innermost block gets it."""
    token = _COLLECTED.set(warnings)
    try:
        yield warnings
    finally:
        _COLLECTED.reset(token)


def warn(problem: str, fix: str, where: Location) -> None:
    """Report a guess once, however often its file is read. Without a collector it is dropped."""
    note(SuiteError(problem, fix, where))


def note(warning: SuiteError) -> None:
    """As `warn`, for a warning of any class."""
    warnings = _COLLECTED.get()
    said = (warning.where, warning.problem)
    if warnings is not None and all((each.where, each.problem) != said for each in warnings):
        warnings.append(warning)
