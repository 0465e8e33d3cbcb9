"""The hooks that keep an app's child processes from the network on a replay."""

import os
import subprocess
from collections.abc import Mapping
from typing import Any

from pytest_stageflow.capture.guard import fork_pipe
from pytest_stageflow.capture.in_process.owners import (
    Function,
    Patches,
    left_alone,
    responsible_apps,
)

# The SDKs' clients run this through `platform`, which is not worth starting a proxy for.
_PLATFORM_QUERY = ["uname", "-p"]


def patches(module: Any) -> Patches:
    # A test may have put a mock in the place of the class.
    return [(module.Popen, "__init__", _on_init)] if isinstance(module.Popen, type) else []


def os_patches(module: Any) -> Patches:
    hooks: dict[str, Function] = {"system": _on_system, "fork": _on_fork}
    hooks |= dict.fromkeys(("posix_spawn", "posix_spawnp"), _on_posix_spawn)
    return [(module, name, hook) for name, hook in hooks.items() if hasattr(module, name)]


def multiprocessing_patches(util: Any) -> Patches:
    return [(util, "spawnv_passfds", _on_spawn)] if os.name == "posix" else []


def _variables(given: Mapping[str, str]) -> dict[str, str]:
    """What to change in the environment of a process that the running code starts."""
    apps = responsible_apps()
    if not apps or not apps[0].guard.is_offline:
        return {}
    with left_alone():
        return apps[0].proxy.child_variables({os.fsdecode(k): os.fsdecode(given[k]) for k in given})


def _on_init(init: Function, /, process: Any, *args: Any, **named: Any) -> None:
    given = os.environ if named.get("env") is None else named["env"]
    if args != (_PLATFORM_QUERY,) and (variables := _variables(given)):
        named["env"] = {**given, **variables}
    with left_alone():  # it may use `posix_spawn`
        init(process, *args, **named)


def _on_posix_spawn(spawn: Function, path: Any, args: Any, env: Any, /, **named: Any) -> Any:
    given = os.environ if env is None else env
    return spawn(path, args, {**given, **_variables(given)}, **named)


def _on_system(system: Function, command: Any) -> Any:
    if not _variables(os.environ):
        return system(command)
    code = subprocess.call(command, shell=True)  # which can be given an environment
    if os.name != "posix":
        return code
    return code << 8 if code >= 0 else -code  # as `wait` encodes it


def _on_spawn(spawn: Function, path: Any, args: Any, passfds: Any) -> Any:
    settings = [f"{name}={value}" for name, value in _variables(os.environ).items()]
    if settings:  # it takes no environment
        path, args = b"/usr/bin/env", ["env", *settings, *args]
    return spawn(path, args, passfds)


def _on_fork(fork: Function) -> Any:
    """A forked process has the hooks, but no engine. It can only tell pytest's what it did."""
    fork_pipe()
    return fork()
