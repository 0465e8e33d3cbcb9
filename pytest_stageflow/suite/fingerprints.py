"""Short hashes that tell whether a file or some keys have changed.

Baselines and calibrations store them, so a change to how they are made needs a new format.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_stageflow.suite.data import digest
from pytest_stageflow.suite.paths import DataPath
from pytest_stageflow.suite.patterns import Pattern
from pytest_stageflow.suite.schemas import JsonSchema
from pytest_stageflow.suite.templates import Template

_LENGTH = 12
_MOST_FILES_IN_A_FOLDER = 500
_NOT_SET_UP = ("__pycache__", "node_modules", "evals")


def fingerprint(value: Any) -> str:
    return digest(_as_data(value))[:_LENGTH]


def _as_data(value: Any) -> Any:
    if isinstance(value, BaseModel):
        # Only what was written, so that a key added in a later release changes nothing.
        value = {name: part for name, part in value if name in value.model_fields_set}
    if isinstance(value, dict):
        return {str(key): _as_data(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(part) for part in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Template | JsonSchema):
        return value.source if isinstance(value, Template) else value.data
    if isinstance(value, DataPath | Pattern | Path):
        return value.name if isinstance(value, Path) else str(value)
    return getattr(value, "__qualname__", type(value).__name__)


def file_fingerprint(path: Path) -> str:
    """Empty for a file that is not there. Line ends do not count, as git may change them."""
    try:
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:_LENGTH]
    except OSError:
        return ""


def file_fingerprints(paths: Iterable[Path], folder: Path) -> dict[str, str]:
    """By their paths from `folder`, which are the same in every checkout."""
    names = {Path(os.path.relpath(path, folder)).as_posix(): path for path in paths}
    return {name: file_fingerprint(names[name]) for name in sorted(names)}


def files_in(folder: Path) -> list[Path]:
    """A plugin's or a skill's own files: none that is hidden, installed or generated."""
    return list(islice(_walk(folder), _MOST_FILES_IN_A_FOLDER))


def _walk(start: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(start):
        own = (name for name in sorted(folders) if name[0] != "." and name not in _NOT_SET_UP)
        folders[:] = [name for name in own if not Path(folder, name, "pyvenv.cfg").exists()]
        paths = (Path(folder, name) for name in sorted(names) if name[0] != ".")
        yield from (path for path in paths if path.is_file())
