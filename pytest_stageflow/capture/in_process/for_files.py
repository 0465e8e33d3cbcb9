"""In a dry run, the hooks that keep filler text out of an app's own cache.

The app writes to copies, in a folder that is deleted. That begins with the first filler, or at once
for what may stay open until then: a database, and a file that is appended to.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.in_process.owners import (
    Function,
    Patches,
    left_alone,
    responsible_apps,
)


class Copies:
    """One dry run's copies, by the path of the original."""

    def __init__(self) -> None:
        self.accounts: list[Account] = []  # a call that one of them did not replay got filler
        self._folder = tempfile.mkdtemp(prefix="stageflow-dry-run-")
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)  # after the app's handlers
        self._copies: dict[str, str] = {}

    def patches(self, name: str, module: Any) -> Patches:
        if name in ("builtins", "io"):
            return [(module, "open", self._on_open)]
        if name == "pathlib":  # Python 3.10's keeps its own reference to `io.open`
            return [(module.Path, "open", self._on_open)]
        if name == "os":
            return [(module, each, self._on_rename) for each in ("rename", "replace")]
        if name == "sqlite3":
            return [(each, "connect", self._on_connect) for each in (module, module.dbapi2)]
        return []

    def _has_filler(self) -> bool:
        return any(each.calls > each.replayed for each in self.accounts)

    def _is_original(self, file: Any) -> bool:
        """Whether the app names a file of its own, and not a copy, a device or a descriptor."""
        if not isinstance(file, str | os.PathLike) or not _is_in_app():
            return False
        is_special = Path(file).exists() and not Path(file).is_file()
        return not is_special and not os.fspath(file).startswith((self._folder, "/dev/"))

    def _copy_of(self, file: Any) -> str:
        path = os.path.realpath(file)
        if path not in self._copies:
            copy = str(Path(tempfile.mkdtemp(dir=self._folder), Path(path).name))
            with left_alone():
                for ending in ("", "-wal"):  # SQLite keeps its latest changes in a second file
                    if Path(path + ending).is_file():
                        shutil.copyfile(path + ending, copy + ending)
            self._copies[path] = copy
        return self._copies[path]

    def _on_open(
        self, open_file: Function, /, file: Any, mode: str = "r", *args: Any, **named: Any
    ) -> Any:
        if self._is_original(file) and not named.get("opener"):
            stays_open = "a" in mode or "+" in mode
            may_hold_filler = "r" not in mode and self._has_filler()
            if stays_open or may_hold_filler or os.path.realpath(file) in self._copies:
                file = Path(self._copy_of(file))
        return open_file(file, mode, *args, **named)

    def _on_rename(self, rename: Function, /, src: Any, dst: Any, **named: Any) -> Any:
        if self._has_filler() and self._is_original(src) and self._is_original(dst):
            src, dst = self._copy_of(src), self._copy_of(dst)
        return rename(src, dst, **named)

    def _on_connect(self, connect: Function, /, database: Any, *args: Any, **named: Any) -> Any:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            uri = urlsplit(name)
            if "memory" not in uri.query and self._is_database(unquote(uri.path)):
                database = f"file:{quote(self._copy_of(unquote(uri.path)))}?{uri.query}"
        elif self._is_database(name):
            database = self._copy_of(name)
        return connect(database, *args, **named)

    def _is_database(self, name: str) -> bool:
        return name not in ("", ":memory:") and self._is_original(name)


def _is_in_app() -> bool:
    return any(app.capture is not None for app in responsible_apps())
