"""Which trial the running code works for.

A context variable says so, and asyncio carries it along. Threads, pools and queues do not, so the
wrappers at the end of this file carry it for them. They carry no other variable.
"""

import functools
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pytest_stageflow.calls.wire import may_be_model_call, recognise
from pytest_stageflow.capture.exchanges import Decision, HttpRequest
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.threads import IN_ENGINE

Function = Callable[..., Any]

_UNTIED = (
    "it came from a thread that serves several trials: "
    "hand work over with contextvars.copy_context().run, or run with --eval-concurrency=1"
)


class _Owner(NamedTuple):
    # Gives the capture. None for code that is not the app's, such as a judge or a grader.
    capture: Callable[[], TrialCapture] | None
    # A thread that a trial started may outlive it, and go on to work for others.
    is_inherited: bool = False


_NOBODY = _Owner(None)
_owner: ContextVar[_Owner | None] = ContextVar("stageflow_owner", default=None)
# Those whose app is running, the oldest first. Replaced whole, so that any thread can read it.
_running: tuple[_Owner, ...] = ()
_running_lock = threading.Lock()


def _current() -> _Owner | None:
    """None on a thread that is known to work neither for an app, nor for pytest or the plugin."""
    owner = _owner.get()
    if owner is None and (IN_ENGINE.get() or threading.current_thread() is threading.main_thread()):
        return _NOBODY  # a judge, a grader, a fixture or an ordinary test
    return owner


@contextmanager
def _owned_by(owner: _Owner | None) -> Iterator[None]:
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


@contextmanager
def running_app(capture: Callable[[], TrialCapture], *, is_setup: bool = False) -> Iterator[None]:
    """Calls from this block, and from all that it starts, go to the capture.

    What an import or a fixture starts (`is_setup`) goes on to work for the trials.
    """
    global _running
    owner = _Owner(capture, is_inherited=is_setup)
    with _running_lock:
        _running = (*_running, owner)
    try:
        with _owned_by(owner):
            yield
    finally:
        with _running_lock:
            _running = tuple(each for each in _running if each is not owner)


def left_alone() -> Any:
    """A block whose calls are not the app's, or have been seen by an outer hook."""
    return _owned_by(_NOBODY)


class Watcher(NamedTuple):
    """The captures to which a request may belong. It is tied to a trial if there is only one."""

    captures: list[TrialCapture]

    async def decide(self, request: HttpRequest) -> Decision:
        return await self.captures[0].decide(request, untied=self._untied(request))

    def decide_blocking(self, request: HttpRequest) -> Decision:
        return self.captures[0].decide_blocking(request, untied=self._untied(request))

    def _untied(self, request: HttpRequest) -> str:
        if len(self.captures) == 1 or not recognise(request.method, request.url, request.body):
            return ""
        for capture in self.captures[1:]:
            capture.note_untied(_UNTIED)
        return _UNTIED


def watcher_of(method: str, url: str) -> Watcher | None:
    """Who should be handed this request. None if it is to be left alone."""
    owner, running = _current(), _running
    if (owner is None and not running) or (owner is not None and owner.capture is None):
        return None
    if not may_be_model_call(method, url):
        return None
    if owner is None or owner.capture is None:
        return _watcher(running)
    if any(each.capture is owner.capture for each in running):
        return _watcher([owner])
    if owner.is_inherited:
        return _watcher(running)
    own = owner.capture()
    if own.is_closed:  # it will refuse the call, but its own result may be out by now
        for capture in _captures(running):
            capture.note_late_call()
    return Watcher([own])


def running_trial() -> TrialCapture | None:
    """The capture of the trial that this code works for, if it is known and has not ended."""
    owner = _current()
    if owner is None or owner.capture is None:
        return None
    is_running = any(each.capture is owner.capture and not each.is_inherited for each in _running)
    return owner.capture() if is_running else None


def _captures(owners: Sequence[_Owner]) -> list[TrialCapture]:
    return [each.capture() for each in owners if each.capture is not None]


def _watcher(owners: Sequence[_Owner]) -> Watcher | None:
    return Watcher(_captures(owners)) if owners else None


def _carrying(function: Function, owner: _Owner | None) -> Function:
    def carried(*args: Any, **named: Any) -> Any:
        with _owned_by(owner):
            return function(*args, **named)

    return carried


def _inherited() -> _Owner | None:
    owner = _owner.get()
    if owner is None and IN_ENGINE.get():
        owner = _NOBODY
    # What a fixture starts, such as a server for the app, gets no owner: it may serve trials.
    return None if owner is None else owner._replace(is_inherited=True)


def wrap_submit(submit: Function) -> Function:
    """For a pool's methods that take the function to run first."""

    @functools.wraps(submit)
    def wrapper(pool: Any, /, *args: Any, **named: Any) -> Any:
        if args:
            args = (_carrying(args[0], _current()), *args[1:])
        elif "func" in named:
            named["func"] = _carrying(named["func"], _current())
        return submit(pool, *args, **named)

    return wrapper


def wrap_start(start: Function) -> Function:
    """For `Thread.start`."""

    @functools.wraps(start)
    def wrapper(thread: threading.Thread) -> Any:
        owner = _inherited()
        if owner is not None:
            run = _carrying(thread.run, owner)

            def run_once() -> None:
                del vars(thread)["run"]  # it refers to the thread, which would keep both alive
                run()

            vars(thread)["run"] = run_once
        return start(thread)

    return wrapper


# For each queue, the id of each item in it with the owner that put it there. Used under its mutex.
_senders: weakref.WeakKeyDictionary[Any, deque[tuple[int, _Owner]]] = weakref.WeakKeyDictionary()


def wrap_put(put: Function) -> Function:
    """For `Queue._put`, which queues of other orders override. Connection pools are such."""

    @functools.wraps(put)
    def wrapper(jobs: queue.Queue[Any], item: Any) -> None:
        owner = _inherited()
        if owner is not None:
            _senders.setdefault(jobs, deque()).append((id(item), owner))
        put(jobs, item)

    return wrapper


def wrap_get(get: Function) -> Function:
    """For `Queue._get`. A worker thread works for whoever gave it its latest job."""

    @functools.wraps(get)
    def wrapper(jobs: queue.Queue[Any]) -> Any:
        item, senders = get(jobs), _senders.get(jobs)
        if senders and senders[0][0] == id(item):
            sender, own = senders.popleft()[1], _owner.get()
            is_main = threading.current_thread() is threading.main_thread()
            if not is_main and (own is None or own.is_inherited):
                _owner.set(sender)
        return item

    return wrapper
