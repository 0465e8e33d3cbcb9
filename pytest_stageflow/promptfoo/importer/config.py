"""A promptfoo configuration, and the files and variables that it refers to."""

import glob
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import LocatedDict, LocatedList, place
from pytest_stageflow.core.errors import Location, SuiteError, path_from
from pytest_stageflow.core.options import parse_tagged
from pytest_stageflow.graders.base import BuiltinGrader
from pytest_stageflow.promptfoo.runtime.graders import attach_transforms
from pytest_stageflow.promptfoo.runtime.scripts import script_file
from pytest_stageflow.readers.files import is_file, read_text, require_file
from pytest_stageflow.readers.json_reader import parse_json
from pytest_stageflow.readers.yaml_reader import read_mapping, read_yaml

DATA_SUFFIXES = (".json", ".yaml", ".yml")
VARIABLE = re.compile(r"\{\{\s*env(?:\.(\w+)|\[['\"](\w+)['\"]\])\s*\}\}")


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://")


def entries(value: Any, where: Location) -> list[tuple[Location, Any]]:
    """The items of a list with their lines. Any other value is a list of one, or of none."""
    if isinstance(value, list):
        return [(place(value, index, where), item) for index, item in enumerate(value)]
    return [] if value is None else [(getattr(value, "where", where), value)]


def read_data_file(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return parse_json(read_text(path), Location(path, 1))
    return read_yaml(path)


@dataclass
class Config:
    """The configuration under import, and what is found about it. One import owns it."""

    path: Path
    output: Path  # the folder for the suites
    keys: Any
    judge: str  # these two serve where a test names no model
    embedder: str
    losses: list[SuiteError] = field(default_factory=list)
    notes: list[SuiteError] = field(default_factory=list)
    encoded: set[str] = field(default_factory=set)  # variables' sounds and videos, in base64

    @classmethod
    def read(cls, path: Path, output: Path | None, judge: str, embedder: str) -> "Config":
        if path.is_dir():
            path = path / "promptfooconfig.yaml"
        if require_file(path).suffix.lower() not in DATA_SUFFIXES:
            fix = "save the configuration as YAML or JSON"
            raise SuiteError("only data can be imported, and not code", fix, Location(path))
        keys = read_mapping(path)
        if not {"providers", "targets"} & keys.keys():
            fix = "name a promptfoo configuration that has providers"
            raise SuiteError("there are no providers", fix, Location(path, 1))
        return cls(path, output or path.parent, _without_refs(keys, path.parent), judge, embedder)

    def media_in(self, variables: Mapping[str, Any]) -> list[str]:
        """The variables that hold an image, a sound or a video."""
        texts = [value for value in variables.values() if isinstance(value, str)]
        return [text for text in texts if text.startswith("data:image/") or text in self.encoded]

    def place_of(self, key: str) -> Location:
        return place(self.keys, key, Location(self.path, 1))

    def note(self, problem: str, where: Location | None, fix: str = "") -> None:
        self.notes.append(SuiteError(problem, fix, where))

    def lose(self, error: SuiteError, where: Location | None) -> SuiteError:
        self.losses.append(error.at(where))
        return error

    def _folders(self, reference: str) -> list[Path]:
        """A path starts at the configuration's folder, or else at that of the file it is in."""
        holder: Location = getattr(reference, "where", Location(self.path))
        return [self.path.parent, holder.path.parent]

    def file(self, reference: str) -> Path:
        name = reference.removeprefix("file://")
        paths = [Path(os.path.normpath(folder / name)) for folder in self._folders(reference)]
        return require_file(next(filter(is_file, paths), paths[0]))

    def files(self, reference: str) -> list[Path]:
        """The file that is named, or those that a glob matches."""
        pattern = reference.removeprefix("file://")
        if not glob.has_magic(pattern) or is_file(self.path.parent / pattern):
            return [self.file(reference)]
        for folder in self._folders(reference):
            names = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
            paths = [Path(os.path.normpath(folder / name)) for name in names]
            if any(map(is_file, paths)):
                return list(filter(is_file, paths))
        raise SuiteError(f'no file matches "{pattern}"', "correct the pattern")

    def relative(self, path: Path) -> str:
        """A path as a suite must write it."""
        return path_from(self.output, path)

    def validate(self, types: Mapping[str, Any], tag: str, keys: dict[str, Any]) -> None:
        """Refuse a grader or a target now that would stop its whole suite at collection."""
        try:
            where = Location(self.output / "suite")
            parsed = parse_tagged(types, tag, json.loads(json.dumps(keys)), where)
            if isinstance(parsed, BuiltinGrader):
                attach_transforms(parsed)
        except SuiteError as error:
            raise SuiteError(error.problem, error.fix) from None

    def script(self, reference: str) -> str:
        """A reference to a file of code, as a suite must write it."""
        named = script_file(reference)
        if named is None:
            raise SuiteError(f"{reference} is neither Python nor JavaScript")
        path = self.relative(self.file(named[0]))
        return f"file://{path}:{named[1]}" if named[1] else f"file://{path}"

    def loaded(self, value: Any) -> Any:
        """The data of the file that the value names, or else the value."""
        if not is_reference(value) or script_file(value):
            return value
        path = self.file(value)
        if path.suffix.lower() not in DATA_SUFFIXES:
            return read_text(path).strip()
        return _without_refs(read_data_file(path), path.parent)

    def listed_in(self, entry: Any, where: Location) -> list[tuple[Location, Any]]:
        """The entries of the file of data that this entry of a list names, or else itself."""
        if is_reference(entry) and entry.endswith(DATA_SUFFIXES):
            return entries(self.loaded(entry), where)
        return [(where, entry)]

    def all_loaded(self, value: Any, depth: int = 0) -> Any:
        """As `loaded`, at any depth."""
        if depth > limits.NESTING:
            raise SuiteError("these files refer to each other in a circle", "break it")
        value = self.loaded(value)
        if isinstance(value, dict):
            return {key: self.all_loaded(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.all_loaded(item, depth + 1) for item in value]
        return value


def _without_refs(value: Any, folder: Path, root: Any = None, depth: int = 0) -> Any:
    """Replace each `$ref` in place. One that leads nowhere stays, for its reader to report."""
    root = value if depth == 0 else root
    if isinstance(value, dict) and isinstance(value.get("$ref"), str) and depth < limits.NESTING:
        name, _, pointer = value["$ref"].partition("#")
        try:
            document = read_data_file(folder / name.removeprefix("file://")) if name else root
            found = document
            for step in filter(None, pointer.split("/")):
                step = step.replace("~1", "/").replace("~0", "~")
                found = found[int(step) if isinstance(found, list) else step]
        except (SuiteError, LookupError, TypeError, ValueError):
            return value
        if isinstance(found, LocatedDict) and len(value) > 1:
            own = {key: item for key, item in value.items() if key != "$ref"}
            found, shared = LocatedDict(found.where), found
            found.update(shared | own)
        return _without_refs(found, folder, document, depth + 1)
    if isinstance(value, LocatedDict | LocatedList) and depth < limits.NESTING:
        for key in range(len(value)) if isinstance(value, list) else list(value):
            # A JSON Schema's own references may be recursive, and are followed when it is used.
            if key not in ("properties", "items", "$defs", "definitions"):
                value[key] = _without_refs(value[key], folder, root, depth + 1)  # type: ignore[index]
    return value
