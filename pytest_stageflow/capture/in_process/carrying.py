"""Hooks that take the owner along to threads, pools, queues and exit handlers.

They carry none of the user's context variables.
"""

import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

from pytest_stageflow.capture.exchanges import IN_TOOL
from pytest_stageflow.capture.in_process.owners import (
    HOLDS_JOB,
    NOBODY,
    OWNER,
    STARTED_AT,
    Function,
    Owner,
    current_owner,
    owned_by,
    running_apps,
    users_line,
)
from pytest_stageflow.core.threads import IN_ENGINE

_FROM_PYTEST = Owner(())
_app_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
# For each queue, the id of each item in it with the owner that put it there. Used under its mutex.
_senders: weakref.WeakKeyDictionary[Any, deque[tuple[int, Owner]]] = weakref.WeakKeyDictionary()


def has_app_threads() -> bool:
    """Whether a thread that an app started is still running."""
    return any(thread in _app_threads for thread in threading.enumerate())


class Carried:
    """A function that runs under the owner, and for the user's line, that handed it over."""

    def __init__(self, function: Function, owner: Owner | None, is_in_tool: bool = False) -> None:
        self._is_in_tool = is_in_tool
        self._function = function
        self._owner = owner
        self._where = users_line() if owner and owner.apps else ""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        STARTED_AT.set(self._where)
        IN_TOOL.set(self._is_in_tool)
        with owned_by(self._owner):
            return self._function(*args, **named)

    def __eq__(self, other: object) -> bool:
        return bool(other == self._function)  # which is how `atexit.unregister` finds it

    def __hash__(self) -> int:
        return hash(self._function)


def on_submit(submit: Function, pool: Any, /, *args: Any, **named: Any) -> Any:
    """For a pool's methods that take the function to run first."""
    if args:
        args = (Carried(args[0], current_owner(), IN_TOOL.get()), *args[1:])
    elif "func" in named:
        named["func"] = Carried(named["func"], current_owner(), IN_TOOL.get())
    return submit(pool, *args, **named)


def on_start(start: Function, thread: threading.Thread) -> Any:
    """For `Thread.start`."""
    # What a conftest or an ordinary test starts gets no owner: it may serve trials.
    owner = OWNER.get() or (NOBODY if IN_ENGINE.get() else None)
    if owner is not None:
        run = Carried(thread.run, Owner(owner.apps, is_inherited=True, thread=thread))

        def run_once() -> None:
            del vars(thread)["run"]  # it refers to the thread, which would keep both alive
            run()

        vars(thread)["run"] = run_once
        if owner.apps:
            _app_threads.add(thread)
    return start(thread)


def on_create_task(create_task: Function, /, *args: Any, **named: Any) -> Any:
    """For an event loop's `create_task`. The task copies the context, and so the user's line."""
    owner = OWNER.get()
    if owner is None or not owner.apps:
        return create_task(*args, **named)
    token = STARTED_AT.set(users_line())
    if named.get("context") is not None:  # as LangGraph gives one; the task then copies none
        with suppress(RuntimeError):  # it is in use
            named["context"].run(STARTED_AT.set, STARTED_AT.get())
    try:
        return create_task(*args, **named)
    finally:
        STARTED_AT.reset(token)


def on_put(put: Function, jobs: Any, item: Any) -> None:
    """For `Queue._put`, which queues of other orders override. Connection pools are such."""
    owner = current_owner()
    if owner is NOBODY and OWNER.get() is None and not IN_ENGINE.get():
        owner = _FROM_PYTEST
    if owner is not None:
        _senders.setdefault(jobs, deque()).append((id(item), owner))
    put(jobs, item)


def on_get(get: Function, jobs: Any) -> Any:
    """For `queue.Queue._get`. A worker thread works for whoever gave it its latest job."""
    item, own = get(jobs), OWNER.get()
    sender = _sender_of(item, jobs)
    is_main = threading.current_thread() is threading.main_thread()
    if sender is None or is_main or (own is not None and not own.is_inherited):
        return item
    if sender is not _FROM_PYTEST:
        _take_job(sender, own if HOLDS_JOB.get() else None)
    elif own is not None and own.apps and own.apps[-1].has_ended:
        OWNER.set(None)  # an ordinary test's job, or else a part of a pool that it filled
    return item


def on_async_get(get: Function, jobs: Any) -> Any:
    """For `asyncio.Queue._get`. The task may be a worker, or a trial that draws from a pool."""
    item, own = get(jobs), OWNER.get()
    sender = _sender_of(item, jobs)
    if not (sender and own and own.apps and set(sender.apps) & set(running_apps())):
        return item
    if sender.apps == own.apps:
        return item
    if own.is_inherited or own.apps[0] not in running_apps():
        _take_job(sender, own if HOLDS_JOB.get() else None)
    else:  # a running trial began the task, which may still be at that trial's own work
        OWNER.set(Owner(tuple(dict.fromkeys([*own.apps, *sender.apps]))))
    return item


def on_task_done(task_done: Function, jobs: Any) -> None:
    HOLDS_JOB.set(False)
    task_done(jobs)


def _sender_of(item: Any, jobs: Any) -> Owner | None:
    senders = _senders.get(jobs)
    return senders.popleft()[1] if senders and senders[0][0] == id(item) else None


def _take_job(sender: Owner, holder: Owner | None) -> None:
    """A worker that takes a job before it has begun the last may go on to do either."""
    earlier = [app for app in holder.apps if app in running_apps()] if holder else []
    OWNER.set(Owner(tuple(dict.fromkeys([*earlier, *sender.apps])), is_inherited=True))
    HOLDS_JOB.set(True)
