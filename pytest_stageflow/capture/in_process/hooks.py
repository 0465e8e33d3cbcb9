"""Putting the hooks in place, and taking them out.

They are the whole process's, so this module holds their state. A client that the app has not
imported is patched when it is, since importing them all would take a large part of a second.
"""

import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pytest_stageflow.capture.in_process import (
    carrying,
    for_aiohttp,
    for_httpx,
    for_subprocess,
    for_urllib,
    for_urllib3,
)
from pytest_stageflow.capture.in_process.loop import APP_LOOP

# A class, the name of a method, and what makes the new method from the old.
Patch = tuple[type, str, Callable[[Any], Any]]


def _for_thread_pool(module: Any) -> Iterator[Patch]:
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        yield module.ThreadPool, name, carrying.wrap_submit


_PATCHES: dict[str, Callable[[Any], Any]] = {
    "httpx": for_httpx.patches,
    "httpx2": for_httpx.patches,
    "aiohttp": for_aiohttp.patches,
    "urllib3": for_urllib3.patches,  # requests and botocore send through it
    "urllib.request": for_urllib.patches,
    "subprocess": for_subprocess.patches,
    "threading": lambda module: [(module.Thread, "start", carrying.wrap_start)],
    "concurrent.futures.thread": lambda module: [
        (module.ThreadPoolExecutor, "submit", carrying.wrap_submit)
    ],
    "multiprocessing.pool": _for_thread_pool,
    "queue": lambda module: [
        (module.Queue, "_put", carrying.wrap_put),
        (module.Queue, "_get", carrying.wrap_get),
        (module.Queue, "task_done", carrying.wrap_task_done),
    ],
    "asyncio": lambda module: [
        (module.BaseEventLoop, "create_task", carrying.wrap_create_task),
        (module.Queue, "_put", carrying.wrap_put),
        (module.Queue, "_get", carrying.wrap_async_get),
        (module.Queue, "task_done", carrying.wrap_task_done),
    ],
}


class _Hooks:
    """The patches that are in place. It is also the import hook that adds the later ones."""

    def __init__(self) -> None:
        self._patched: list[tuple[type, str, Any, Any]] = []
        self._finding = threading.local()

    def patch(self, name: str, module: ModuleType) -> None:
        for holder, method, wrap in _PATCHES[name](module):
            ours = wrap(getattr(holder, method))
            self._patched.append((holder, method, vars(holder).get(method), ours))
            setattr(holder, method, ours)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES or getattr(self._finding, "is_on", False):
            return None
        self._finding.is_on = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.is_on = False
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self)  # type: ignore[assignment]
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

    def __init__(self, loader: Any, hooks: _Hooks) -> None:
        self._loader = loader
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if _hooks is self._hooks:
            self._hooks.patch(name, module)


_hooks: _Hooks | None = None


def are_installed() -> bool:
    return _hooks is not None


def install() -> None:
    """Put the hooks in place. For pytest's thread, before any trial runs."""
    global _hooks
    _hooks, APP_LOOP.is_on = _Hooks(), True
    sys.meta_path.insert(0, _hooks)
    for name in _PATCHES:
        if name in sys.modules:
            _hooks.patch(name, sys.modules[name])


def uninstall() -> None:
    """Leave the process as it was. For pytest's thread, after the last trial."""
    global _hooks
    if _hooks is not None:
        hooks, _hooks = _hooks, None
        if hooks in sys.meta_path:
            sys.meta_path.remove(hooks)
        APP_LOOP.turn_off()
        hooks.remove()
