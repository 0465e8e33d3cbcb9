"""The part of the project's folder that reading tools may see."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import collecting_warnings, is_ignored, noting_files, walk
from pytest_stageflow.suite.datasets import dataset_files
from pytest_stageflow.suite.loading import Suite, read_extended

_ANSWER_FILES = (
    "*.dataset.*",
    "*.recording.jsonl",
    "*.baseline.json",
    "*.baseline-snapshot.json",
    "*.calibration.json",
    "*.rules.yaml",
    ".stageflow",
)


class ToolError(Exception):
    """A tool call failed. The model gets the message as the tool's result."""


class NotOfferedError(ToolError):
    """The call asks for something that is not there, so nothing ran."""


def printable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which no request could hold."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Project:
    """A read-only view of the project, without hidden files or files that hold answers.

    A suite's target owns it, and its trials share it. Only the list of answer files is cached.
    """

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self.root = (suite.manifest.parent if suite.manifest else suite.settings.root).resolve()

    @cached_property
    def _answer_files(self) -> set[Path]:
        """Every suite here and what it reads, collected or not, so `-k` changes no tool result."""
        settings = self._suite.settings
        files = list(settings.report_files)
        suites = [
            path
            for path in walk(self.root)
            if any(path.match(pattern) for pattern in settings.suite_patterns)
        ]
        for path in {self._suite.path, *suites}:
            files.append(path)
            # Other suites' files are no part of this one's set-up.
            with suppress(SuiteError, ValueError), noting_files(set()), collecting_warnings([]):
                keys, bases = read_extended(path)
                files += bases
                files += dataset_files(keys.get("dataset"), Location(path))
        return {path.resolve() for path in files}

    def _is_visible(self, path: Path) -> bool:
        real = path.resolve()
        if not real.is_relative_to(self.root) or self.holds_answers(real):
            return False
        return not any(part.startswith(".") for part in real.relative_to(self.root).parts)

    def holds_answers(self, path: Path) -> bool:
        is_named_so = any(fnmatch(path.name, pattern) for pattern in _ANSWER_FILES)
        return is_named_so or Path(os.path.realpath(path)) in self._answer_files

    def find(self, name: str) -> Path:
        """A visible file or folder. What is hidden gets the same answer as what is absent."""
        with suppress(OSError, ValueError, RuntimeError):
            # Hooks know the folder as /workspace, and may hand such a path back.
            path = self.root / re.sub(r"^/workspace(/|$)", "", name)
            if path.exists() and self._is_visible(path):
                return path.resolve()
        raise ToolError(f"There is no {name} in the project.")

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def entries(self, folder: Path) -> list[Path]:
        shown = (path for path in folder.iterdir() if not is_ignored(path))
        return sorted(path for path in shown if self._is_visible(path))

    def files_under(self, start: Path) -> Iterator[Path]:
        files = [start] if start.is_file() else walk(start)
        return (path for path in files if path.is_file() and self._is_visible(path))
