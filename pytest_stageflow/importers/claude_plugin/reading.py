"""Finding and reading cases: `prompt.md`, `case.yaml` and `graders/*.md`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PositiveInt

from pytest_stageflow.claude_code.plugins import evals_folder, is_plugin
from pytest_stageflow.core.data import LocatedDict, place, plain
from pytest_stageflow.core.errors import Location, SuiteError, relative, suggest
from pytest_stageflow.core.options import Names, Options, parse
from pytest_stageflow.importers.claude_suites import BrokenCase, OpenOptions
from pytest_stageflow.readers.files import require_folder
from pytest_stageflow.readers.yaml_reader import read_mapping, read_markdown

_NOT_CASES = ("results", "mocks", "node_modules")


class _About(OpenOptions):
    schema_version: Annotated[str, Field(pattern=r"^1(\.|$)")] = "1.1"
    name: str = ""
    description: str | None = None
    expected_outcome: str | None = None
    tags: Names = Field(default_factory=list)
    covers: Names = Field(default_factory=list)  # labels for a coverage tool, which check nothing
    plugins: Names | None = None
    runs: Annotated[int, Field(ge=1, le=50)] = 3


def _as_written(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else getattr(value, "spelling", value)


Text = Annotated[str, BeforeValidator(_as_written)]
_VariableName = Annotated[str, Field(pattern=r"^EVAL_[A-Z0-9_]*$")]


class _Execution(OpenOptions):
    prompt: Text = ""
    model: str | None = None
    max_turns: PositiveInt = 10
    timeout_seconds: PositiveInt = 300
    allowed_tools: Names = Field(default_factory=list)
    append_system_prompt: str | None = None
    env: dict[_VariableName, Text] = Field(default_factory=dict)


class _Context(OpenOptions):
    scaffold_script: str | None = None
    history_file: str | None = None
    add_dirs: Names = Field(default_factory=list)


class _CaseFile(_About):
    execution: _Execution = Field(default_factory=_Execution)
    context: _Context = Field(default_factory=_Context)
    graders: list[Any] = Field(default_factory=list)


class Settings(_About, _Execution):
    """As `prompt.md` has them, without the nesting of `case.yaml`."""


class SourceGrader(NamedTuple):
    name: str
    keys: dict[str, Any]
    body: str
    where: Location


@dataclass
class SourceCase:
    """One case as `claude plugin eval` has it, before it is converted."""

    folder: Path
    where: Location
    settings: Settings
    context: _Context
    graders: list[SourceGrader]
    unknown: list[SuiteError] = field(default_factory=list)
    ignored_files: list[Path] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.settings.name or self.folder.name


def read_cases(given: Path) -> tuple[Path, list[SourceCase], list[BrokenCase]]:
    """The folder that holds the cases, the cases, and those that cannot be read."""
    usual = evals_folder(require_folder(given))
    home = usual if usual.is_dir() or is_plugin(given) else given
    folders = list(_case_folders(home))
    if not folders:
        fix = "name a plugin that has evals/CASE/prompt.md or case.yaml, or a folder of such cases"
        raise SuiteError(f"there is no case in {relative(home, Path.cwd())}", fix)
    cases, broken = [], []
    for folder in folders:
        try:
            cases.append(_read_case(folder))
        except SuiteError as error:
            broken.append(BrokenCase(folder.name, error.at(Location(folder))))
    return home, cases, broken


def _is_case(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in ("prompt.md", "case.yaml"))


def _case_folders(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if _is_case(folder) or any(folder.glob("graders/*.md")):
        yield folder
    elif folder.resolve() not in above:
        for inner in sorted(filter(Path.is_dir, folder.glob("[!.]*"))):
            if inner.name not in _NOT_CASES or _is_case(inner):
                yield from _case_folders(inner, (*above, folder.resolve()))


def _read_case(folder: Path) -> SourceCase:
    if not _is_case(folder):
        fix = "add prompt.md or case.yaml"
        raise SuiteError("these graders have no case", fix, Location(folder / "graders"))
    yaml_path, prompt_path = folder / "case.yaml", folder / "prompt.md"
    keys = read_mapping(yaml_path) if os.path.lexists(yaml_path) else {}
    file = parse(_CaseFile, _without_nulls(keys), Location(yaml_path, 1))
    settings = file.model_dump(include=set(_About.model_fields))
    settings |= file.execution.model_dump(include=set(_Execution.model_fields))
    unknown = [*_unknown(file, keys), *_unknown(file.execution, keys.get("execution"))]
    unknown += _unknown(file.context, keys.get("context"))
    where = Location(prompt_path if os.path.lexists(prompt_path) else yaml_path, 1)
    if where.path == prompt_path:
        front, body = _split(prompt_path)
        own = parse(Settings, _without_nulls(front or {}), where)
        settings |= own.model_dump(exclude_unset=True) | ({"prompt": body} if body else {})
        unknown += _unknown(own, front)
    if not settings["prompt"].strip():
        raise SuiteError("the case has no prompt", "write it below the front matter", where)
    case = SourceCase(folder, where, Settings(**settings), file.context, [], unknown)
    case.graders += _listed_graders(keys.get("graders") or [], Location(yaml_path, 1))
    _add_grader_files(case)
    if not case.graders:
        raise SuiteError("the case has no grader", "add one, as graders/NAME.md", where)
    return case


def _without_nulls(keys: dict[str, Any]) -> dict[str, Any]:
    for name in [name for name, value in keys.items() if value is None]:
        del keys[name]
    for part in ("execution", "context"):
        if isinstance(keys.get(part), dict):
            _without_nulls(keys[part])
    return keys


def _unknown(options: Options, keys: Any) -> Iterator[SuiteError]:
    for name in options.model_extra or {}:
        fix = suggest(name, type(options).model_fields)
        where = options.where and place(keys, name, options.where)
        yield SuiteError(f'unknown key "{name}"', fix, where)


def _listed_graders(entries: list[Any], otherwise: Location) -> Iterator[SourceGrader]:
    for index, entry in enumerate(entries):
        where = place(entries, index, otherwise)
        if not isinstance(entry, dict):
            raise SuiteError("a grader must be a mapping", "write {name: ..., type: ...}", where)
        yield SourceGrader(str(entry.get("name") or f"grader-{index + 1}"), entry, "", where)


def _add_grader_files(case: SourceCase) -> None:
    for path in sorted((case.folder / "graders").glob("[!.]*")):
        if path.suffix.lower() != ".md":
            case.ignored_files.append(path)
            continue
        front, body = _split(path)
        if front is None and path.stem.lower() == "readme":
            case.ignored_files.append(path)
        else:
            name = str((front or {}).get("name") or path.stem)
            case.graders.append(SourceGrader(name, front or {}, body, Location(path, 1)))


def _split(path: Path) -> tuple[dict[str, Any] | None, str]:
    """The front matter as plain values, if there is any, and the text below it."""
    keys, body = read_markdown(path)
    if keys is None:
        return None, body
    located = LocatedDict(Location(path, 1))
    for name, value in keys.items():
        where = place(keys, name, located.where)
        located.put(name, _as_written(value) if isinstance(value, float) else plain(value), where)
    return located, body
