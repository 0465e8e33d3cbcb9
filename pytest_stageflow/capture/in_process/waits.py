"""Cutting short the back-off with which an app meets a call that was broken on purpose."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pytest_stageflow.capture.in_process.owners import responsible_apps
from pytest_stageflow.capture.probe import Probe

_SHORT_SECONDS = 0.005
_real_sleep = time.sleep
_real_call_later = asyncio.BaseEventLoop.call_later
_sweeps = 0  # those under way, all on the engine's loop


@contextmanager
def short_back_off() -> Iterator[None]:
    """In this block `time.sleep` and `asyncio.sleep` are hooked. Other code sleeps as it asks."""
    global _sweeps, _real_sleep
    if not _sweeps:
        _real_sleep = time.sleep
        time.sleep = partial(_sleep)  # like the original, it is not bound by a class that holds it
        asyncio.BaseEventLoop.call_later = _call_later  # type: ignore[assignment, method-assign]
    _sweeps += 1
    try:
        yield
    finally:
        _sweeps -= 1
        if not _sweeps:
            time.sleep = _real_sleep
            asyncio.BaseEventLoop.call_later = _real_call_later  # type: ignore[method-assign]


def current_probe() -> Probe | None:
    """That of the trial which the running code works for, if it is being swept."""
    apps = responsible_apps()
    if len(apps) != 1 or apps[0].is_setup or apps[0].capture is None:
        return None
    return apps[0].capture().probe


def _wait_for(seconds: float) -> float:
    probe = current_probe()
    return min(seconds, _SHORT_SECONDS) if probe and probe.is_backing_off else seconds


def _sleep(seconds: float) -> None:
    _real_sleep(_wait_for(seconds))


def _call_later(
    loop: asyncio.BaseEventLoop, delay: float, callback: Callable[..., Any], *args: Any, **more: Any
) -> asyncio.TimerHandle:
    # Only `asyncio.sleep` has this callback. A time limit has another, and must keep its length.
    if getattr(callback, "__name__", "") == "_set_result_unless_cancelled":
        delay = _wait_for(delay)
    return _real_call_later(loop, delay, callback, *args, **more)
