"""A trial's own folder. The model knows it as /workspace, so that requests replay anywhere."""

import atexit
import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import ModelDownError, TrialError
from pytest_stageflow.workspace import sandbox
from pytest_stageflow.workspace.processes import Ended, run_program, users_environment
from pytest_stageflow.workspace.project import ToolError, printable

READ_ONLY_FOLDERS = ("skills", "plugin")
# Fixed, so that `ls -l` and commit ids are the same in every trial.
EPOCH = 1_704_110_400
GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "eval",
    "GIT_AUTHOR_EMAIL": "eval@localhost",
    "GIT_AUTHOR_DATE": f"{EPOCH} +0000",
    "GIT_COMMITTER_NAME": "eval",
    "GIT_COMMITTER_EMAIL": "eval@localhost",
    "GIT_COMMITTER_DATE": f"{EPOCH} +0000",
}
_UNLISTED = {".git", "__pycache__", "node_modules"}
_REMEMBERED_CHARACTERS = 2_000_000  # in all, since many trials hold theirs at once


class Workspace:
    """The temporary folder of one trial, and the commands that run in it.

    The trial that makes it owns it, and calls `remove`; if the process exits first, `atexit` does.
    It is used from the event loop and from worker threads, and has no lock.

    `root` is what the model knows as /workspace. `base` holds it and the read-only folders.
    """

    def __init__(self, project: Path) -> None:
        self.base = Path(tempfile.mkdtemp(prefix="stageflow-")).resolve()
        self.root = self.base / "workspace"
        self.root.mkdir()
        atexit.register(self.remove)
        self.may_leave_sandbox = False
        self.hides_project = True  # if not, an agent's tools read the project's own files
        self._project = project
        self.before: dict[str, str] = {}  # the digests when `remember` was called
        self.texts_before: dict[str, str] = {}  # and the files' texts, for a report's diffs

    def remove(self) -> None:
        """Delete it all, including folders that a command made read-only."""
        for folder, folders, _ in os.walk(self.base):
            for path in (Path(folder, name) for name in folders):
                if not path.is_symlink():
                    with contextlib.suppress(OSError):
                        path.chmod(0o700)
        shutil.rmtree(self.base, ignore_errors=True)
        atexit.unregister(self.remove)

    def clear(self) -> None:
        """Make it anew and empty, at the same path."""
        self.remove()
        atexit.register(self.remove)
        self.base.mkdir(0o700)
        self.root.mkdir()

    def public(self, text: str) -> str:
        """The text with paths as the model knows them."""
        return text.replace(f"{self.base}/", "/").replace(str(self.base), "/")

    def real(self, name: str) -> Path:
        """Where a path that the model gave lies on this machine, before links are followed."""
        if any(Path(name).is_relative_to(f"/{top}") for top in ("workspace", *READ_ONLY_FOLDERS)):
            return self.base / name.lstrip("/")
        return self.root / name

    def locate(self, name: str, *, to_write: bool = False) -> Path:
        """The real path for a model's path, which need not exist. One that leads out is refused."""
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = self.real(name).resolve()
            if path.is_relative_to(self.root) or (not to_write and self._is_visible(path)):
                return path
        raise ToolError(f"{name} is outside the workspace, which is /workspace.")

    def _is_visible(self, path: Path) -> bool:
        folders = (self.base / name for name in ("workspace", *READ_ONLY_FOLDERS))
        return any(map(Path(os.path.realpath(path)).is_relative_to, folders))

    def find(self, name: str) -> Path:
        path = self.locate(name)
        if not path.exists():
            raise ToolError(f"There is no {name} in the workspace.")
        return path

    def name_of(self, path: Path) -> str:
        inside = path.is_relative_to(self.root)
        return path.relative_to(self.root).as_posix() if inside else self.public(str(path))

    def entries(self, folder: Path) -> list[Path]:
        return sorted(filter(self._is_visible, folder.iterdir()))

    def files_under(self, start: Path) -> Iterator[Path]:
        files = [start] if start.is_file() else walk(start, _UNLISTED)
        return (path for path in files if self._is_visible(path) and path.is_file())

    def digests(self) -> dict[str, str]:
        """A hash of each file, by name. An empty folder is listed with a slash at its end."""
        empty = (Path(folder) for folder, *inside in os.walk(self.root) if not any(inside))
        folders = {f"{self.name_of(path)}/": "" for path in empty if path != self.root}
        return {self.name_of(path): _digest(path) for path in walk(self.root, set())} | folders

    def copy(self) -> Path:
        """A copy of the files as they are now, which is removed with the workspace."""
        copy = Path(tempfile.mkdtemp(dir=self.base))
        try:
            shutil.copytree(
                self.root, copy, symlinks=True, copy_function=_copy_file, dirs_exist_ok=True
            )
        except shutil.Error as error:
            why = self.public(error.args[0][0][2])
            raise TrialError(f"the workspace cannot be copied: {why}") from None
        return copy

    def remember(self) -> None:
        """Fix all modification times, and take the snapshot that `changes` compares with."""
        for folder, folders, names in os.walk(self.base):
            for path in (Path(folder, name) for name in (".", *folders, *names)):
                if not path.is_symlink():
                    os.utime(path, (EPOCH, EPOCH))
                elif os.utime in os.supports_follow_symlinks:
                    os.utime(path, (EPOCH, EPOCH), follow_symlinks=False)
        self.before = self.digests()
        room = _REMEMBERED_CHARACTERS
        for path in walk(self.root, _UNLISTED):
            text = _preview(path)
            room -= len(text)
            if room < 0:
                return
            self.texts_before[printable(self.name_of(path))] = text

    def changes(self) -> dict[str, str | None]:
        """Each changed file's text, or None for one that is gone."""
        now = self.digests()
        files = sorted(name for name in {*now, *self.before} if not name.endswith("/"))
        names = [name for name in files if now.get(name) != self.before.get(name)]
        listed = [name for name in names if not _UNLISTED & set(name.split("/"))]
        return {
            printable(name): _preview(self.root / name) if name in now else None
            for name in listed[: limits.LISTED_FILES]
        }

    async def run_outside(
        self,
        command: list[str],
        seconds: float,
        root: Path | None = None,
        variables: dict[str, str] | None = None,
        **options: Any,
    ) -> Ended:
        """Run with no sandbox, in the user's own environment. The options are `run_program`'s."""
        environment = users_environment(GIT_CEILING_DIRECTORIES=str(self.base), **variables or {})
        return await run_program(
            command, folder=root or self.root, environment=environment, seconds=seconds, **options
        )

    async def run_inside(
        self, command: list[str], seconds: float, root: Path, *, with_python: bool = False
    ) -> Ended:
        """Run in the sandbox, or outside it where there is none and the user allows that."""
        program = sandbox.find_sandbox()
        if program is None:
            if self.may_leave_sandbox:
                return await self.run_outside(command, seconds, root, merged=True)
            fix = "install bubblewrap, or pass --eval-allow-real-tools to run them unguarded"
            raise ModelDownError(f"this machine has no sandbox for commands\n  fix: {fix}")
        read_only, path = {f"/{name}": self.base / name for name in READ_ONLY_FOLDERS}, sandbox.PATH
        if with_python:
            folders = map(Path, {sys.prefix, sys.base_prefix})
            read_only |= {
                str(each): each for each in folders if not Path.home().is_relative_to(each)
            }
            path = f"{Path(sys.executable).parent}:{path}"
        start = sandbox.sandboxed(program, root, read_only, [Path.home(), self._project])
        environment = {"PATH": path, "HOME": "/tmp", "LANG": "C.UTF-8", "TZ": "UTC", **GIT_SETTINGS}
        return await run_program(
            [*start, *command], folder=root, environment=environment, seconds=seconds, merged=True
        )


def walk(start: Path, ignored: set[str]) -> Iterator[Path]:
    """Files and links, in order. No link is followed."""
    for folder, folders, names in os.walk(start):
        folders[:] = sorted(set(folders) - ignored)
        links = [name for name in folders if Path(folder, name).is_symlink()]
        yield from (Path(folder, name) for name in sorted([*names, *links]))


def _copy_file(source: str, destination: str) -> None:
    if Path(source).is_fifo():
        os.mkfifo(destination)
    elif not Path(source).is_socket():
        shutil.copy2(source, destination)


def _digest(path: Path) -> str:
    if path.is_symlink():
        return f"link {path.readlink()}"
    content = hashlib.sha256()
    with contextlib.suppress(OSError):
        if path.is_file():  # a pipe would never end
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    content.update(chunk)
    return content.hexdigest()


def _preview(path: Path) -> str:
    if path.is_symlink():
        return printable(f"[a link to {path.readlink()}]")
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(4 * limits.FILE_CHARACTERS)
            if b"\0" not in head:
                return clip(head.decode(errors="replace"), limits.FILE_CHARACTERS)
    return "[not text]"
