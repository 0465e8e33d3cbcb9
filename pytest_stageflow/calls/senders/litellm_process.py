"""The line to litellm's own process, which the first of a run's processes to need it starts.

It is for Unix alone. `litellm_server.py` is the other end, and has the messages.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from itertools import count
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders import litellm_server
from pytest_stageflow.calls.senders.failures import ClientError

_ERRORS = {kind.__name__: kind for kind in (AttemptError, ClientError)}
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {litellm_server.__name__} import main; main(int(sys.argv[1]))"
)


class LiteLLMProcess:
    """One connection, on the engine's loop. Raises OSError if the process cannot be started."""

    def __init__(self, secret: str) -> None:
        self._socket = _connect(secret)
        # A process that the user's code forks would otherwise keep litellm's alive.
        os.register_at_fork(after_in_child=self._socket.close)
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[list[Any]]] = {}
        self._environment: list[Any] = []
        self._writer: asyncio.StreamWriter | None = None
        self._unsent = b""  # until there is a writer
        self._listening = asyncio.create_task(self._listen())
        self._loading: asyncio.Task[Any] | None = None

    @property
    def is_open(self) -> bool:
        return not self._listening.done()

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        await asyncio.sleep(0)  # for the transport to close
        self._socket.close()

    async def load(self) -> None:
        """Wait until litellm is imported there."""
        self._loading = self._loading or asyncio.create_task(self.run("load"))
        await asyncio.shield(self._loading)

    async def run(self, method: str, *arguments: Any) -> Any:
        """As `LiteLLM.run`."""
        if not self.is_open:
            raise _ended()
        if (environment := _environment()) != self._environment:
            self._environment = environment
            self._send("environment", *environment)
        number = next(self._numbers)
        self._send("call", number, method, arguments)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            kind, data = await self._waiting[number]
        except asyncio.CancelledError:
            self._send("cancel", number)
            raise
        finally:
            del self._waiting[number]
        if kind in _ERRORS:
            raise _ERRORS[kind](**data)
        return data

    def _send(self, *message: Any) -> None:
        line = json.dumps(message).encode() + b"\n"
        if self._writer is None:
            self._unsent += line
        elif not self._writer.is_closing():
            self._writer.write(line)

    async def _listen(self) -> None:
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                reader, self._writer = await asyncio.open_unix_connection(
                    sock=self._socket, limit=litellm_server.LONGEST_LINE
                )
                self._writer.write(self._unsent)
                while True:
                    number, *answer = json.loads(await reader.readuntil())
                    if number in self._waiting and not self._waiting[number].done():
                        self._waiting[number].set_result(answer)
        finally:
            if self._writer is not None:
                self._writer.transport.abort()
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_exception(_ended())


def _ended() -> AttemptError:
    fix = "run again, with more free memory if it was killed: finished calls are in the cache"
    return AttemptError("transient", "the process that runs litellm ended", fix)


def _environment() -> list[Any]:
    # Another thread may unset a variable meanwhile, which `dict(os.environ)` would trip over.
    variables = {name: value for name in os.environ if (value := os.getenv(name)) is not None}
    variables.pop("PYTEST_CURRENT_TEST", None)  # it changes with every item
    try:
        return [os.getcwd(), variables]  # noqa: PTH109
    except FileNotFoundError:  # a fixture has removed it
        return [os.curdir, variables]


def _connect(secret: str) -> socket.socket:
    """A socket to this run's process, in a folder that is this user's alone."""
    import fcntl

    name = hashlib.sha256(f"{secret} {sys.executable}".encode()).hexdigest()[:16]
    folder = Path(tempfile.gettempdir(), f"stageflow-{name}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with contextlib.ExitStack() as until_return, contextlib.ExitStack() as on_error:
        lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        until_return.callback(os.close, lock)
        status = os.fstat(lock)
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{folder} is not private")
        fcntl.flock(lock, fcntl.LOCK_EX)  # so that workers that miss together start only one
        until_return.callback(fcntl.flock, lock, fcntl.LOCK_UN)
        on_error.callback(shutil.rmtree, folder, ignore_errors=True)
        connection = on_error.enter_context(socket.socket(socket.AF_UNIX))
        path = folder / "litellm"
        if connection.connect_ex(str(path)) == 0:
            connection.sendall(f"{secret}\n".encode())
        else:
            _start(path, connection, secret)
        on_error.pop_all()
    return connection


def _start(path: Path, connection: socket.socket, secret: str) -> None:
    """The connection is made first, so that the process notices if we are killed right away."""
    command = [sys.executable, "-W", "ignore", "-c", _START]  # litellm warns of its own code
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryFile() as secret_file:
        listener.bind(str(path))
        listener.listen()
        connection.connect(str(path))
        connection.sendall(f"{secret}\n".encode())
        secret_file.write(f"{secret}\n".encode())
        secret_file.seek(0)
        process = subprocess.Popen(
            [*command, str(listener.fileno()), *map(str, sys.path)],
            stdin=secret_file,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C is for pytest, which then hangs up
        )
    threading.Thread(target=process.wait, name="stageflow-litellm", daemon=True).start()
