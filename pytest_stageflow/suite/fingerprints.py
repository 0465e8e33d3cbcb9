"""Short hashes that tell whether a file or some keys have changed.

Baselines and calibrations store them, so a change to how they are made needs a new format.
"""

import hashlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import path_from
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.patterns import Pattern
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.readers.files import is_file, walk
from pytest_stageflow.suite.spec import ModelSpec
from pytest_stageflow.suite.templates import Template

_LENGTH = 12
_MOST_FILES_IN_A_FOLDER = 500


def fingerprint(value: Any) -> str:
    """A short hash of a value from a suite, which is the same on every machine."""
    return digest(_as_data(value))[:_LENGTH]


def _as_data(value: Any) -> Any:
    if isinstance(value, ModelSpec):
        # How a call is carried does not change its answer.
        value = {name: getattr(value, name) for name in value.model_fields_set - {"client"}}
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
    names = {path_from(folder, path): path for path in paths}
    return {name: file_fingerprint(names[name]) for name in sorted(names)}


def files_in(folder: Path) -> list[Path]:
    """A plugin's or a skill's files, without its `evals` folder."""
    own = (path for path in walk(folder) if not path.is_relative_to(folder / "evals"))
    return list(islice(filter(is_file, own), _MOST_FILES_IN_A_FOLDER))
