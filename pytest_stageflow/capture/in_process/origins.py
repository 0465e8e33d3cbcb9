"""The line of the user's own code that led to a request or a connection."""

import re
import sys
import sysconfig
import traceback
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType

from pytest_stageflow.core.errors import relative

_NOT_THE_USERS = (Path(__file__).parents[2], Path(sysconfig.get_path("stdlib")))
_OF_TESTS = re.compile(r"(conftest|test_.*|.*_test)\.py")

# A library's task or thread has none of the user's frames, so it is told where it was started.
STARTED_AT: ContextVar[str] = ContextVar("stageflow_started_at", default="")


def users_line() -> str:
    """Such as `app.py:12`: the innermost frame that is in no library. Empty if there is none."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if name := users_file(frame.f_code.co_filename):
            return f"{name}:{frame.f_lineno}"
        if frame.f_code.co_name == "_run_once" and STARTED_AT.get():
            break  # further out is whoever runs the event loop, and not who made the task
        frame = frame.f_back
    return STARTED_AT.get()


def is_importing_app() -> bool:
    """Whether a module of the user's is being imported that is no conftest and no test file."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            name = Path(users_file(frame.f_code.co_filename)).name
            if name and not _OF_TESTS.fullmatch(name):
                return True
    return False


@cache
def users_file(file: str) -> str:
    """The file's name for a message, or nothing if it is a library's."""
    path = Path(file)
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    if path.suffix != ".py" or is_installed or any(map(path.is_relative_to, _NOT_THE_USERS)):
        return ""
    return relative(path, Path.cwd())
