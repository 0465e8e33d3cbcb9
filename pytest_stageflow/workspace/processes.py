"""Running a program with a time limit and capped output, and leaving nothing of it behind."""

import atexit
import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from pytest_stageflow.core.clock import countdown
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.threads import in_thread

# The handler runs in a subshell, perhaps with its errors silenced, so it signals the script.
_STOP_AT_A_MISSING_COMMAND = (
    "exec 19>&2; trap 'exit 127' USR1; command_not_found_handle() "
    '{ echo "$1: command not found" >&19; kill -USR1 $$; return 127; }; '
)
_NEGATED_PIPE = re.compile(r"(?<![^\s;&(])!\s.*(?<!\|)\|(?!\|)")


def strict_bash(script: str, *, is_negated: bool = False) -> list[str]:
    """The command line that runs a suite's script, and stops at a failed or missing command."""
    # With pipefail, `! pytest | grep FAILED` would succeed exactly when tests fail.
    inverts_status = is_negated or _NEGATED_PIPE.search(script)
    options = ["-e"] if inverts_status else ["-e", "-o", "pipefail"]
    return ["bash", *options, "-c", f"{_STOP_AT_A_MISSING_COMMAND}{script}"]


OUTPUT_BYTES = 30_000
_DRAIN_SECONDS = 2
_SECONDS_TO_STOP = 3
_GIT_LOCATIONS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)


class Ended(NamedTuple):
    """A program's exit status and output."""

    code: int | None  # None if it timed out
    stdout: str
    stderr: str


class _CappedReader:
    """Drains a pipe on a thread of its own, and keeps the first and last `limit / 2` bytes."""

    def __init__(self, stream: IO[bytes] | None, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self._dropped = 0
        self._thread = threading.Thread(target=self._read, args=(stream,), daemon=True)
        self._thread.start()

    def _read(self, stream: IO[bytes] | None) -> None:
        if stream is None:
            return
        with stream:
            while chunk := stream.read(65536):
                self._kept += chunk
                if (excess := len(self._kept) - 2 * self._half) > 0:
                    del self._kept[self._half : self._half + excess]
                    self._dropped += excess

    def text(self) -> str:
        self._thread.join(_DRAIN_SECONDS)
        return self.so_far()

    def so_far(self) -> str:
        gap = f"\n[{self._dropped} bytes are left out]\n".encode() if self._dropped else b""
        return (self._kept[: self._half] + gap + self._kept[self._half :]).decode(errors="replace")


def _write(stream: IO[bytes], text: str) -> None:
    with contextlib.suppress(OSError), stream:  # a program need not read its input
        rest = memoryview(text.encode(errors="replace"))
        while rest:
            rest = rest[stream.write(rest) :]


class Process:
    """A program in a process group of its own, which is killed at the latest as Python exits.

    Its standard input stays open unless it is written to, since some development servers end when
    it closes. `limit` caps each stream in bytes, and `merged` sends stderr to stdout. Any thread
    may use it.
    """

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        *,
        limit: int = OUTPUT_BYTES,
        merged: bool = False,
    ) -> None:
        if os.name == "nt":  # there only a shell finds programs such as npm.cmd by their plain name
            command = [shutil.which(command[0]) or command[0], *command[1:]]
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merged else subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            raise TrialError(f"{command[0]} cannot be started: {why}") from None
        self._is_killed = False  # after that, its id may be another program's
        atexit.register(self.kill)
        self.stdout = _CappedReader(self._process.stdout, limit)
        self.stderr = _CappedReader(self._process.stderr, limit)

    @property
    def code(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._process.poll()

    def finish(self, stdin: str, seconds_left: Callable[[], float]) -> Ended:
        """Give it its input, and wait until it ends or the time is up."""
        threading.Thread(target=_write, args=(self._process.stdin, stdin), daemon=True).start()
        while (code := self.code) is None and (left := seconds_left()) > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(left)
        self.kill()
        self._process.wait()
        return Ended(code, self.stdout.text(), self.stderr.text())

    def stop(self) -> str:
        """Ask it to end, kill what is left of its group, and give all that it printed."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if hasattr(os, "killpg") and not self._is_killed:
                os.killpg(self._process.pid, signal.SIGTERM)
                self._process.wait(_SECONDS_TO_STOP)
        self.kill()
        self._process.wait()
        if self._process.stdin is not None:
            self._process.stdin.close()
        return self.stdout.text()

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg") and not self._is_killed:
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self._is_killed = True
        atexit.unregister(self.kill)


async def run_program(
    command: Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str],
    seconds: float,
    stdin: str = "",
    seconds_waited: Callable[[], float] = float,
    **options: Any,
) -> Ended:
    """Run a `Process` with these options to its end. It is killed however the call ends."""
    process = Process(command, folder, environment, **options)
    try:
        return await in_thread(partial(process.finish, stdin, countdown(seconds, seconds_waited)))
    finally:
        process.kill()


def how_it_ended(code: int) -> str:
    return f"was ended by signal {-code}" if code < 0 else f"exited with {code}"


def users_environment(**more: str) -> dict[str, str]:
    """The environment, less what a git hook sets to point git at the user's own repository."""
    return {name: value for name, value in os.environ.items() if name not in _GIT_LOCATIONS} | more
