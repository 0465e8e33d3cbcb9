"""Blocking work off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class RaisedError(Exception):
    """Carries an exception that asyncio cannot, such as SystemExit or `pytest.fail`'s."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def settle(future: Future[T], work: Callable[[], T]) -> None:
    """Do the work here, and put how it ended in the future."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
        future.set_exception(error if is_plain else RaisedError(error))


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but stuck work holds up neither other work nor Ctrl-C."""
    future: Future[T] = Future()
    threading.Thread(target=settle, args=(future, work), daemon=True).start()
    return await asyncio.wrap_future(future)
