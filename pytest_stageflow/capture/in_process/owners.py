"""Which trial the running code works for, and which line of the user's led to it.

Context variables say so, and asyncio carries them along. `carrying` takes them to the places where
Python does not.
"""

import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_stageflow.capture.gateway.proxy import Proxy
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.core.errors import relative
from pytest_stageflow.core.threads import IN_ENGINE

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


if TYPE_CHECKING:
    from pytest_stageflow.capture.trial import TrialCapture

Function = Callable[..., Any]
# Each has a class or a module, the name of a function in it, and the hook that is called in that
# function's place. A hook gets the original function first, and then the caller's arguments.
Patches = list[tuple[Any, str, Function]]

_LATE = (
    "was refused, since it came from work that outlived the trial or fixture that began it; "
    "have each finish its own requests, and share no asyncio task between trials"
)


class Postponed(BaseException):
    """Breaks off an import that is about to pay for a call."""


@dataclass
class _Run:
    """What outlasts an app. pytest's thread resets it when it puts the hooks in."""

    has_ended: bool = True
    late_refusals: list[str] = field(default_factory=list)  # for the next trial's result
    proxies: list[Proxy] = field(default_factory=list)  # those of imports and fixtures


RUN = _Run()


@dataclass(eq=False)
class App:
    """The user's code, for the length of one trial, import or fixture."""

    guard: Guard
    capture: Callable[[], "TrialCapture"] | None = None  # None if it is not under `capture`
    is_setup: bool = False  # what an import or a fixture starts goes on to work for the trials
    has_ended: bool = False
    postpones: bool = False
    times_postponed: int = 0
    # Its threads that called a model while other trials ran, and so maybe for one of those.
    calling_threads: set[threading.Thread] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.proxy = Proxy(self.guard, "a child process")  # for those that it starts while offline

    def close(self) -> None:
        self.has_ended = True
        if not self.is_setup:
            self.proxy.close()
        elif self.proxy.is_open:  # a process that it started may go on to serve the trials
            RUN.proxies.append(self.proxy)

    def postpone(self) -> None:
        """Raises Postponed if this is an import that may not pay for anything."""
        if self.postpones and not self.has_ended:
            self.times_postponed += 1
            raise Postponed

    def late_refusal(self, what: str, *, is_model_call: bool, may_be_held: bool = False) -> str:
        """Why something is refused once the app has ended. Empty if it may go on."""
        # What an import or a fixture started may be serving an ordinary test by now.
        is_unpaid_for = is_model_call and (RUN.has_ended or not self.is_setup)
        is_closed_in = self.guard.is_offline and self.capture is not None
        if not (is_unpaid_for or is_closed_in or may_be_held):
            return ""
        problem = f"{what} {_LATE}"
        if problem not in RUN.late_refusals:
            RUN.late_refusals.append(problem)
            if RUN.has_ended:
                print(f"stageflow: {problem}", file=sys.stderr)
        return problem


class Owner(NamedTuple):
    # Empty for a judge, a grader or an ordinary test. A worker may hold several apps' jobs.
    apps: tuple[App, ...]
    # A thread that a trial started may outlive it, and go on to work for others.
    is_inherited: bool = False
    thread: threading.Thread | None = None  # that one, if nothing else says whom it works for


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
            is_captured = owner.apps[-1].capture is not None
            apps = [app for app in running if app.capture is not None or not is_captured]
        apps = apps or [owner.apps[-1]]
    captured = [app for app in apps if app.capture is not None]
    return sorted(captured or apps, key=lambda app: not app.guard.is_offline)
