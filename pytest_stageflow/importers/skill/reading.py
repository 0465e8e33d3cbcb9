"""Finding a skill, and reading its `evals/evals.json` and its lists of trigger queries."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool

from pytest_stageflow.claude_code.skills import split_front_matter
from pytest_stageflow.core.errors import Location, SuiteError, relative
from pytest_stageflow.core.options import Data, Names, Options, listed, parse
from pytest_stageflow.importers.drafts import BrokenCase
from pytest_stageflow.readers.files import is_file, read_text, require_folder
from pytest_stageflow.readers.json_reader import parse_json, read_json_rows

_FORMS = (
    'write {"evals": [{"prompt": ..., "expectations": [...]}]}, '
    'or a list of {"query": ..., "should_trigger": ...}'
)
_List = Annotated[list[Data], BeforeValidator(listed)]


class Eval(Options):
    """One task or one trigger query. Unknown keys are kept, so that the import can list them."""

    model_config = ConfigDict(extra="allow")

    id: str = ""
    name: str = ""
    eval_name: str = ""
    tags: Names = Field(default_factory=list)
    prompt: str = ""
    query: str = ""
    files: _List = Field(default_factory=list)
    expected_output: Data = None
    expectations: _List = Field(default_factory=list)
    assertions: _List = Field(default_factory=list)  # another name for `expectations`
    should_trigger: StrictBool | None = None

    @property
    def is_task(self) -> bool:
        return bool(self.expectations or self.assertions or self.expected_output)


@dataclass
class SkillEvals:
    """All that was found for one skill. `root` is the folder that holds `evals/`."""

    root: Path
    evals: list[tuple[str, Eval]] = field(default_factory=list)  # each with the id for its case
    broken: list[BrokenCase] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    skill_name: Any = None  # as a file gives it


def read_evals(root: Path) -> SkillEvals:
    found = SkillEvals(require_folder(root))
    for path in sorted((root / "evals").glob("[!.]*.json")):
        try:
            _read_file(path, found)
        except SuiteError as error:
            if re.search("^evals$|trigger", path.stem):
                found.broken.append(BrokenCase(path.name, error))
            else:  # such as an input file, or the results of a run
                found.passed_over.append(path)
    if not found.evals and not found.broken:
        raise SuiteError(f"there are no evals in {relative(root / 'evals', Path.cwd())}", _FORMS)
    return found


def _read_file(path: Path, found: SkillEvals) -> None:
    where = Location(path, 1)
    entries = data = parse_json(read_text(path), where)
    key = None
    if isinstance(data, dict):
        key = "evals" if "evals" in data else "queries"
        entries = data.get(key)
        found.skill_name = found.skill_name or data.get("skill_name")
    if not isinstance(entries, list) or not any(map(_is_eval, entries)):
        raise SuiteError("this file is not in skill-creator's form", _FORMS, where)
    for index, (here, entry) in enumerate(read_json_rows(path, key)):
        name = f"{path.stem.removesuffix('s')}-{index + 1}"
        if isinstance(entry, dict):
            entry = {given: value for given, value in entry.items() if value is not None}
        try:
            own = parse(Eval, entry, here)
        except SuiteError as error:
            found.broken.append(BrokenCase(name, error))
            continue
        if own.id:
            name = f"eval-{own.id}" if own.id.isdecimal() else own.id
        found.evals.append((own.name or own.eval_name or name, own))


def _is_eval(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    return "prompt" in entry or {"query", "should_trigger"} <= entry.keys()


def find_skill(root: Path, wanted: Any) -> tuple[str, Path]:
    """The skill's name and folder. A repository may keep it in `skills/`, beside `evals/`."""
    if is_file(root / "SKILL.md"):
        return _name_of(root), root
    patterns = ("*/SKILL.md", "skills/*/SKILL.md", ".claude/skills/*/SKILL.md")
    folders = [path.parent for pattern in patterns for path in sorted(root.glob(pattern))]
    if len(folders) > 1:
        folders = [each for each in folders if wanted in (each.name, _name_of(each))]
    if len(folders) != 1:
        problem = f"{relative(root, Path.cwd())} has no SKILL.md, nor one skill that its evals name"
        raise SuiteError(problem, 'name the skill\'s folder, or set "skill_name" in evals.json')
    return _name_of(folders[0]), folders[0]


def _name_of(folder: Path) -> str:
    keys, _ = split_front_matter(read_text(folder / "SKILL.md"))
    return str((keys or {}).get("name") or folder.name)
