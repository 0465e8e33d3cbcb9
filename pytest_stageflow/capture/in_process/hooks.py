"""Putting the hooks in place, and taking them out.

They are the whole process's, so this module holds their state. A client that the app has not
imported is patched when it is, since importing them all would take a large part of a second.
"""

import functools
import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.in_process import (
    carrying,
    for_aiohttp,
    for_functions,
    for_httpx,
    for_sockets,
    for_subprocess,
    for_urllib,
)
from pytest_stageflow.capture.in_process.for_files import Copies
from pytest_stageflow.capture.in_process.loop import APP_LOOP
from pytest_stageflow.capture.in_process.owners import OWNER, RUN, Function


def _on_register(register: Function, function: Function, /, *args: Any, **named: Any) -> Function:
    """For `atexit.register`. The app's handlers run when pytest has ended, but are still held."""
    owner = OWNER.get()
    if owner is None or not owner.apps:
        register(function, *args, **named)
    else:
        register(carrying.Carried(function, owner), *args, **named)
        register(_put_in_place)  # the last to be registered is the first to run
    return function


_PATCHES: dict[str, Callable[[Any], Any]] = {
    "httpx": for_httpx.patches,
    "httpx2": for_httpx.patches,
    "aiohttp": for_aiohttp.patches,
    "urllib3": for_urllib.urllib3_patches,  # requests and botocore send through it
    "urllib.request": for_urllib.patches,
    "importlib.machinery": for_functions.patches,
    "socket": for_sockets.patches,
    "subprocess": for_subprocess.patches,
    "os": for_subprocess.os_patches,
    "multiprocessing.util": for_subprocess.multiprocessing_patches,
    "atexit": lambda module: [(module, "register", _on_register)],
    "threading": lambda module: [(module.Thread, "start", carrying.on_start)],
    "concurrent.futures.thread": lambda module: [
        (module.ThreadPoolExecutor, "submit", carrying.on_submit)
    ],
    "multiprocessing.pool": lambda module: [
        (module.ThreadPool, name, carrying.on_submit)
        for name in ("apply_async", "_map_async", "imap", "imap_unordered")
    ],
    "queue": lambda module: [
        (module.Queue, "_put", carrying.on_put),
        (module.Queue, "_get", carrying.on_get),
        (module.Queue, "task_done", carrying.on_task_done),
    ],
    "asyncio": lambda module: [
        (module.BaseEventLoop, "create_task", carrying.on_create_task),
        (module.Queue, "_put", carrying.on_put),
        (module.Queue, "_get", carrying.on_async_get),
        (module.Queue, "task_done", carrying.on_task_done),
    ],
    # These are patched only in a dry run.
    **dict.fromkeys(("builtins", "io", "pathlib", "sqlite3"), lambda _: []),
}


def _hooked(original: Function, hook: Function) -> Function:
    """It is async if the original is, since mocks and tracers go by that."""

    def call(*args: Any, **named: Any) -> Any:
        return hook(original, *args, **named)

    async def call_async(*args: Any, **named: Any) -> Any:
        return await hook(original, *args, **named)

    return functools.wraps(original)(call_async if inspect.iscoroutinefunction(original) else call)


class _Hooks:
    """The patches that are in place. It is also the import hook that adds the later ones."""

    def __init__(self, copies: Copies | None) -> None:
        self.copies = copies
        self._patched: list[tuple[Any, str, Any, Any]] = []
        self._finding = threading.local()

    def patch(self, name: str, module: ModuleType) -> None:
        for_files = self.copies.patches(name, module) if self.copies else []
        for holder, method, hook in [*_PATCHES[name](module), *for_files]:
            ours = _hooked(getattr(holder, method), hook)
            self._patched.append((holder, method, vars(holder).get(method), ours))
            setattr(holder, method, ours)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # pytester restores `sys.meta_path` after a run, and so can put back an earlier run's hook.
        if self is not _hooks or name not in _PATCHES or getattr(self._finding, "is_on", False):
            return None
        self._finding.is_on = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.is_on = False
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec

    def remove(self) -> None:
        for holder, method, original, ours in reversed(self._patched):
            # Another patch on top of ours must stay. Ours does nothing while no app is running.
            if vars(holder).get(method) is not ours:
                continue
            if original is None:
                delattr(holder, method)
            else:
                setattr(holder, method, original)


class _PatchingLoader:
    """Stands in for a module's loader until the module runs, and then patches it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if _hooks is not None:
            _hooks.patch(module.__name__, module)


_hooks: _Hooks | None = None


def install_for(add_cleanup: Callable[[Callable[[], None]], None], *, is_dry: bool) -> None:
    """Put the hooks in place until a run ends. A run inside a test leaves the outer run its own."""
    if RUN.has_ended:
        install(is_dry=is_dry)
        add_cleanup(uninstall)


def install(*, is_dry: bool = False) -> None:
    """For pytest's thread, before any trial runs."""
    _take_out()  # an earlier run in this process may have left them to its threads
    for_sockets.forget_servers()
    for_functions.forget_files()
    RUN.has_ended = False
    RUN.late_refusals.clear()
    _put_in_place(Copies() if is_dry else None)


def watch_for_filler(account: Account) -> None:
    """In a dry run, the app's files are safe from the filler that this account's calls get."""
    if _hooks is not None and _hooks.copies is not None:
        _hooks.copies.accounts.append(account)


def uninstall() -> None:
    """Leave the process as it was, unless the app may yet do harm. For pytest's thread."""
    if RUN.has_ended:
        return
    RUN.has_ended = True
    APP_LOOP.turn_off()
    for_functions.forget_files()
    while RUN.proxies:
        RUN.proxies.pop().close()
    for problem in RUN.late_refusals:  # no trial is left to show them
        print(f"stageflow: {problem}", file=sys.stderr)
    is_dry = _hooks is not None and _hooks.copies is not None  # a cache may be saved at exit
    if not (is_dry or carrying.has_app_threads()):
        _take_out()


def _put_in_place(copies: Copies | None = None) -> None:
    global _hooks
    if _hooks is None:
        _hooks = _Hooks(copies)
        sys.meta_path.insert(0, _hooks)
        for name in _PATCHES:
            if name in sys.modules:
                _hooks.patch(name, sys.modules[name])


def _take_out() -> None:
    global _hooks
    hooks, _hooks = _hooks, None
    if hooks is not None:
        if hooks in sys.meta_path:
            sys.meta_path.remove(hooks)
        hooks.remove()
