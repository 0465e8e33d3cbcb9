"""The hook on `subprocess`, which keeps an app's child processes from a provider on a replay."""

import functools
import os
from collections.abc import Callable
from typing import Any

from pytest_stageflow.capture.in_process.owners import Function, responsible_apps

# The SDKs' clients run this through `platform`, which is not worth starting a gateway for.
_PLATFORM_QUERY = ["uname", "-p"]


def patches(subprocess: Any) -> list[tuple[type, str, Callable[[Function], Function]]]:
    # A test may have put a mock in the place of the class.
    is_real = isinstance(subprocess.Popen, type)
    return [(subprocess.Popen, "__init__", _wrap_init)] if is_real else []


def _wrap_init(init: Function) -> Function:
    @functools.wraps(init)
    def wrapper(process: Any, *args: Any, **named: Any) -> None:
        apps = responsible_apps()
        if apps and apps[0].children and not apps[0].has_ended and args != (_PLATFORM_QUERY,):
            given = os.environ if named.get("env") is None else named["env"]
            named["env"] = apps[0].children.environment(given)
        init(process, *args, **named)

    return wrapper
