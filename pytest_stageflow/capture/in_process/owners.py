"""Which trial the running code works for.

A context variable says so, and asyncio carries it along. `carrying` takes it to the places where
Python does not.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_stageflow.capture.gateway.children import ChildCalls
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.threads import IN_ENGINE

Function = Callable[..., Any]


@dataclass(eq=False)
class App:
    """The user's code, for the length of one trial, import or fixture."""

    guard: Guard
    capture: Callable[[], TrialCapture] | None = None  # None if it is not under `capture`
    children: ChildCalls | None = None  # for the processes that it starts, if it is offline
    is_setup: bool = False  # what an import or a fixture starts goes on to work for the trials
    is_dry: bool = False
    has_ended: bool = False


class Owner(NamedTuple):
    # None for a judge, a grader or an ordinary test. Several for a worker that holds several jobs.
    apps: tuple[App, ...]
    # A thread that a trial started may outlive it, and go on to work for others.
    is_inherited: bool = False


NOBODY = Owner(())
OWNER: ContextVar[Owner | None] = ContextVar("stageflow_owner", default=None)
# Whether a worker has done nothing that could be seen since it took its latest job from a queue.
HOLDS_JOB = ContextVar("stageflow_holds_job", default=False)
# The oldest first. Replaced whole, so that any thread can read it.
_running: tuple[App, ...] = ()
_running_lock = threading.Lock()


def current_owner() -> Owner | None:
    """None on a thread that is known to work neither for an app, nor for pytest or the plugin."""
    owner = OWNER.get()
    if owner is None and (IN_ENGINE.get() or threading.current_thread() is threading.main_thread()):
        return NOBODY
    return owner


@contextmanager
def owned_by(owner: Owner | None) -> Iterator[None]:
    token = OWNER.set(owner)
    try:
        yield
    finally:
        OWNER.reset(token)


def left_alone() -> AbstractContextManager[None]:
    """A block whose traffic is not the app's, or has been seen by an outer hook."""
    return owned_by(NOBODY)


@contextmanager
def running_app(app: App) -> Iterator[None]:
    """The traffic of this block, and of all that it starts, is the app's."""
    global _running
    with _running_lock:
        _running = (*_running, app)
    try:
        with owned_by(Owner((app,), is_inherited=app.is_setup)):
            yield
    finally:
        with _running_lock:
            _running = tuple(each for each in _running if each is not app)


def running_apps() -> tuple[App, ...]:
    return _running


def responsible_apps() -> list[App]:
    """Those that the running code may work for, the strictest first. It is tied if there is one."""
    owner, running = current_owner(), _running
    if owner is None:
        apps = list(running)
    elif not owner.apps:
        return []
    else:
        apps = [app for app in owner.apps if app in running]
        if not apps and owner.is_inherited:
            apps = list(running)
        apps = apps or [owner.apps[-1]]
    return sorted(apps, key=lambda app: (app.capture is None, not app.guard.is_offline))
