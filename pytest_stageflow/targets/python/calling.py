"""Calling the user's function, and reading to its end any stream that it returns.

A generator's body only runs while it is read, and a property's when it is looked up. So both happen
inside the call, on its thread or loop and within its time limit.
"""

import inspect
from collections.abc import AsyncIterable, Callable, Iterator
from functools import partial
from typing import Any

from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.answers import Event, Received, join_stream, pick
from pytest_stageflow.targets.context import Context


def to_the_end(call: Callable[[], Any], path: DataPath | None, context: Context) -> Any:
    """A function that makes the call and gives a `Received`. It is async if `call` is."""

    def call_sync() -> Any:
        reading = _Reading(path, context)
        result = call()
        if inspect.isawaitable(result) or _is_only_async(result):
            return reading.read_async(result)
        return reading.read(result)

    async def call_async() -> Received:
        return await _Reading(path, context).read_async(call())

    is_async = inspect.iscoroutinefunction(call) or inspect.isasyncgenfunction(call)
    return call_async if is_async else call_sync


def _is_only_async(result: Any) -> bool:
    """litellm's streams have both interfaces, and a sync function means the sync one."""
    return isinstance(result, AsyncIterable) and not isinstance(result, Iterator)


def _is_stream(result: Any) -> bool:
    """A generator or an SDK's stream. What `map` and its like return is a list of data."""
    if inspect.isgenerator(result):
        return True
    return isinstance(result, Iterator) and type(result).__module__ not in ("builtins", "itertools")


class _Reading:
    """Reads the result of one call, on the thread or loop where the user's code runs."""

    def __init__(self, path: DataPath | None, context: Context) -> None:
        self._path = path
        self._seconds = context.seconds
        self._seconds_left = context.countdown()
        self._chunks: list[Any] = []

    def read(self, result: Any) -> Received:
        if _is_stream(result):
            for chunk in result:
                self._add(chunk)
            return self._joined()
        if self._path is None or result is None:
            return Received(result, [result])
        return Received(pick(result, self._path), [result])

    async def read_async(self, result: Any) -> Received:
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, AsyncIterable):
            async for chunk in result:
                self._add(chunk)
            return self._joined()
        if _is_stream(result):
            return await in_thread(partial(self.read, result))  # it would block the loop
        return self.read(result)

    def _add(self, chunk: Any) -> None:
        # Nothing else can stop a thread, or a loop, that reads an endless stream.
        if self._seconds_left() < 0:
            problem = f"the stream did not end in {self._seconds:g} s"
            raise TrialError(f"{problem}\n  fix: raise defaults.timeout_ms")
        if chunk is not None:
            self._chunks.append(chunk)

    def _joined(self) -> Received:
        answer = join_stream([Event(chunk) for chunk in self._chunks], self._path)
        return Received(self._chunks if answer is None else answer, self._chunks)
