"""litellm's own process. It serves one run's processes on one machine, and ends with the last.

Each sends the run's secret, and then lines of JSON, over a Unix socket:

    ["environment", folder, variables]    holds for the calls that follow
    ["call", number, method, arguments]   is answered with [number, "value" or an error, data]
    ["cancel", number]
"""

import asyncio
import contextlib
import gc
import hmac
import json
import os
import socket
import sys
from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydantic
import typing_extensions

from pytest_stageflow.calls.senders.failures import plain_error
from pytest_stageflow.calls.senders.litellm_calls import LiteLLM

LONGEST_LINE = sys.maxsize  # asyncio's 64 KiB would not hold a long prompt


def main(descriptor: int) -> None:
    """Serve on the listening socket that the parent passed. The secret comes on standard input."""
    # litellm's import makes millions of objects that stay, so collecting them only takes time.
    gc.disable()
    _hide_read_only_from_old_pydantic()
    server = _Server(socket.socket(fileno=descriptor), sys.stdin.buffer.readline())
    asyncio.run(server.serve())


def _hide_read_only_from_old_pydantic() -> None:
    """Some releases of litellm admit pydantic 2.10, but use `ReadOnly`, which that refuses."""
    if pydantic.VERSION.startswith("2.10."):
        typing_extensions.ReadOnly = _Unqualified  # type: ignore[assignment]


class _Unqualified:
    def __class_getitem__(cls, annotation: Any) -> Any:
        return annotation


class _Environment(MutableMapping[str, str]):
    """In place of `os.environ`: each call sees its own trial's variables, as workers may differ.

    Outside a call, and to native code and programs, they are the last that any worker sent.
    """

    def __init__(self) -> None:
        self._real = os.environ
        self._of_call: ContextVar[MutableMapping[str, str]] = ContextVar("environment")
        self._written: dict[str, str] = {}  # litellm sets a few variables for itself

    def adopt(self, variables: dict[str, str]) -> None:
        """The tasks that this one starts from now on see these variables."""
        self._of_call.set(variables)
        for name in self._real.keys() - variables.keys() - self._written.keys():
            del self._real[name]
        self._real.update(variables | self._written)

    def copy(self) -> dict[str, str]:
        return {**self._of_call.get(self._real), **self._written}

    def __getitem__(self, name: str) -> str:
        if name in self._written:
            return self._written[name]
        return self._of_call.get(self._real)[name]

    def __setitem__(self, name: str, value: str) -> None:
        self._real[name] = self._written[name] = value

    def __delitem__(self, name: str) -> None:
        self._written.pop(name, None)
        self._real.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())


class _Server:
    def __init__(self, listener: socket.socket, secret: bytes) -> None:
        self._listener = listener
        self._secret = secret
        self._litellm = LiteLLM()
        self._clients = 0
        self._environment = _Environment()
        os.environ = self._environment  # type: ignore[assignment]  # noqa: B003

    async def serve(self) -> None:
        server = await asyncio.start_unix_server(
            self._talk, sock=self._listener, limit=LONGEST_LINE
        )
        await server.serve_forever()

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            if not hmac.compare_digest(await reader.readexactly(len(self._secret)), self._secret):
                return
            self._clients += 1
            calls: dict[int, asyncio.Task[None]] = {}
            try:
                while True:
                    self._receive(json.loads(await reader.readuntil()), calls, writer)
            finally:
                # The system closes a client's socket however that ends, even by `kill -9`.
                self._clients -= 1
                if not self._clients:
                    self._exit()
                for task in calls.values():
                    task.cancel()

    def _receive(
        self, message: list[Any], calls: dict[int, asyncio.Task[None]], writer: asyncio.StreamWriter
    ) -> None:
        match message:
            case ["environment", folder, variables]:
                self._environment.adopt(variables)
                with contextlib.suppress(OSError):
                    os.chdir(folder)  # a variable may name a file by a relative path
            case ["call", number, method, arguments]:
                calls[number] = asyncio.create_task(self._answer(number, method, arguments, writer))
                calls[number].add_done_callback(lambda _: calls.pop(number))
            case ["cancel", number] if number in calls:
                calls[number].cancel()

    async def _answer(
        self, number: int, method: str, arguments: list[Any], writer: asyncio.StreamWriter
    ) -> None:
        try:
            value = await self._litellm.run(method, *arguments)
            line = json.dumps([number, "value", value], default=str)
        except Exception as raised:
            error = plain_error(raised)
            line = json.dumps([number, type(error).__name__, asdict(error)])
        writer.write(line.encode() + b"\n")
        if not gc.isenabled():
            gc.freeze()
            gc.enable()

    def _exit(self) -> None:
        """At once: an import or a local model may be busy on a thread, and nothing needs saving."""
        path = Path(self._listener.getsockname())
        with contextlib.suppress(OSError):
            path.unlink()
            path.parent.rmdir()
        os._exit(0)
