"""A skill's evals into suites: its tasks with and without the skill, and its trigger queries."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from pytest_stageflow.claude_code.skills import split_front_matter
from pytest_stageflow.core.data import as_text, clip, count, plain, show, unused_name
from pytest_stageflow.core.errors import Location, SuiteError, path_from, relative
from pytest_stageflow.core.options import Data, Names, listed, parse
from pytest_stageflow.importers.claude_suites import (
    COMMAND_TARGET,
    BrokenCase,
    OpenOptions,
    claude_command,
    in_setup,
    suite_name,
    tool_name,
    with_broken_cases,
)
from pytest_stageflow.importers.drafts import (
    Draft,
    Keys,
    literal,
    named_apart,
    stand_in,
    without_empty,
)
from pytest_stageflow.readers.files import is_file, read_text, require_folder
from pytest_stageflow.readers.json_reader import parse_json, read_json_rows

_FORMS = (
    'write {"evals": [{"prompt": ..., "expectations": [...]}]}, '
    'or a list of {"query": ..., "should_trigger": ...}'
)
_SOUNDS_LIKE_A_CHECK = re.compile(
    "expect|assert|must|should|check|criteri|rubric|forbid|trigger", re.IGNORECASE
)
# The keys under which an expectation that is a mapping has its statement, the likeliest first.
_STATEMENT_KEYS = ("text", "description", "assertion", "check", "name")
_DEFAULTS = {"repeats": 3, "pass_threshold": 1, "timeout_ms": 900_000, "concurrency": 2}
_List = Annotated[list[Data], BeforeValidator(listed)]


class Eval(OpenOptions):
    """One task or one trigger query."""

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
    """All that was found in one skill's `evals/`."""

    evals: list[tuple[str, Eval]] = field(default_factory=list)  # each with the id for its case
    broken: list[BrokenCase] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    skill_name: Any = None  # as a file gives it


def _read_evals(root: Path) -> SkillEvals:
    found = SkillEvals()
    for path in sorted((root / "evals").glob("[!.]*.[jJ][sS][oO][nN]")):
        try:
            _read_file(path, found)
        except SuiteError as error:
            if _is_meant_as_evals(path):
                found.broken.append(BrokenCase(path.name, error))
            else:  # such as an input file, or the results of a run
                found.passed_over.append(path)
    if found.broken and not found.evals:
        raise found.broken[0].error
    if not found.evals:
        raise SuiteError(f"there are no evals in {relative(root / 'evals', Path.cwd())}", _FORMS)
    return found


def _is_meant_as_evals(path: Path) -> bool:
    """By its name, or by a start like that of evals, which shows even if the JSON is broken."""
    if re.search("^evals$|^eval.set$|trigger", path.stem, re.IGNORECASE):
        return True
    with suppress(SuiteError):
        return bool(re.search(r'"evals"\s*:\s*\[|\A\s*\[[^]]*"should_trigger"', read_text(path)))
    return False


def _read_file(path: Path, found: SkillEvals) -> None:
    where = Location(path, 1)
    data = parse_json(read_text(path), where)
    parts = data if isinstance(data, dict) else {None: data}
    if not any(_holds_evals(parts.get(key)) for key in (None, "evals", "queries")):
        raise SuiteError("this file is not in skill-creator's form", _FORMS, where)
    found.skill_name = found.skill_name or parts.get("skill_name")
    rows = []
    for key, value in parts.items():
        if _holds_evals(value):
            rows += read_json_rows(path, key)
        elif value and _SOUNDS_LIKE_A_CHECK.search(str(key)):
            found.broken.append(BrokenCase(path.name, _unknown_check(key, where)))
    for number, (here, entry) in enumerate(rows, 1):
        name = f"{path.stem.removesuffix('s')}-{number}"
        if isinstance(entry, dict):
            entry = {given: value for given, value in entry.items() if value is not None}
        try:
            own = parse(Eval, entry, here)
        except SuiteError as error:
            found.broken.append(BrokenCase(name, error))
            continue
        if own.id:
            name = re.sub(r"^(\d+)(\.0)?$", r"eval-\1", own.id)
        found.evals.append((own.name or own.eval_name or name, own))


def _unknown_check(key: object, where: Location | None) -> SuiteError:
    fix = 'say it in "expectations", or remove it'
    return SuiteError(f'"{key}" is no key of skill-creator\'s', fix, where)


def _holds_evals(value: Any) -> bool:
    entries = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
    return any("prompt" in each or {"query", "should_trigger"} <= each.keys() for each in entries)


def _find_skill(root: Path, wanted: Any) -> tuple[str, Path]:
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


def import_skill(root: Path, output: Path | None, grants: list[str], judge: str) -> list[Draft]:
    """Raises SuiteError only if no eval at all can be converted."""
    found = _read_evals(require_folder(root))
    skill = _Skill(*_find_skill(root, found.skill_name), root, output or root / "evals")
    tasks = skill.draft("", ["Write", "Edit", *grants])
    tasks.keys["variants"] = {"with-skill": {}, "without-skill": {"skills": None}}
    tasks.keys["defaults"]["judge"] = judge
    triggers = skill.draft("-triggers", grants)
    for name, own in found.evals:
        try:
            skill.add_case(name, own, tasks if own.is_task else triggers)
        except SuiteError as error:
            found.broken.append(BrokenCase(name, error.at(own.where)))
    drafts = [draft for draft in (tasks, triggers) if "dataset" in draft.keys]
    for draft in drafts:
        draft.counts = count(len(draft.keys["dataset"]), "case")
    if "Bash" not in map(tool_name, grants):
        problem = "Bash is not offered, so the skill can run no script"
        skill.note(problem, "import with --allow-tools Bash")
    if "dataset" in tasks.keys:
        problem = "in a task the model must choose the skill, where skill-creator hands it over"
        skill.note(problem, "to test its body alone, name the skill in the prompt")
    if "dataset" in triggers.keys:
        problem = "a query must trigger as it should in each of its repeats, not in half of them"
        skill.note(problem, "to allow misses, set defaults.min_pass_rate")
    for path in found.passed_over:
        skill.note("this file holds no evals that are known here", "", Location(path))
    path = skill.output / f"{suite_name(skill.name)}-not-imported.eval.yaml"
    drafts = with_broken_cases(drafts, found.broken, path)
    drafts[0].notes = list(skill.notes.values())
    return drafts


@dataclass
class _Skill:
    """Writes one skill's evals as cases, for suites in the folder `output`."""

    name: str
    folder: Path
    root: Path
    output: Path
    notes: dict[str, SuiteError] = field(default_factory=dict)

    def note(self, problem: str, fix: str = "", where: Location | None = None) -> None:
        """Each is listed once for a file, with the first line that it holds for."""
        self.notes.setdefault(f"{problem} {where and where.path}", SuiteError(problem, fix, where))

    def draft(self, suffix: str, grants: list[str]) -> Draft:
        # The program reads added skills as part of a project's settings.
        run = [*claude_command([], grants, sources="project"), "--no-session-persistence"]
        target = {**COMMAND_TARGET, "run": run, "skills": path_from(self.output, self.folder)}
        keys = {"target": {**target, "capture": True}, "defaults": dict(_DEFAULTS)}
        return Draft(self.output / f"{suite_name(self.name)}{suffix}.eval.yaml", keys)

    def add_case(self, name: str, own: Eval, draft: Draft) -> None:
        """Raises SuiteError, and leaves the draft as it was, if the case cannot run."""
        given = self._input(own)
        graders = [self._rubric(each, own) for each in own.expectations + own.assertions]
        if not graders and own.expected_output:
            rubric = f"The result fits this description: {as_text(own.expected_output)}"
            graders.append({"id": "expected output", "type": "rubric", "rubric": literal(rubric)})
        if own.should_trigger is not None and given["prompt"].split()[0] == f"/{self.name}":
            raise SuiteError("a query that starts with /NAME always loads the skill", "remove it")
        if not graders and own.should_trigger is None:
            raise SuiteError("the eval has nothing to check", 'add "expectations"')
        metadata = {"outcome": own.expected_output} if own.expected_output else {}
        for key, value in (own.model_extra or {}).items():
            if isinstance(value, str | int | float) and not _SOUNDS_LIKE_A_CHECK.search(key):
                metadata[key] = plain(value)
                self.note(f'"{key}" is kept as metadata, and checks nothing', "", own.where)
            elif value not in ([], {}, ""):
                loss = _unknown_check(key, own.where)
                graders.append({"id": "not-imported", **stand_in(loss)})
                draft.losses.append(loss)
        tags = list(own.tags)
        if own.should_trigger is not None:
            shared = self._trigger_grader(own.should_trigger)
            tags.append(shared["when"])
            if shared not in draft.keys.setdefault("graders", []):
                draft.keys["graders"].append(shared)
        graders = named_apart(graders, ["triggered", "not triggered"])
        rows = draft.keys["dataset"] = draft.keys.pop("dataset", [])  # it stays the last key
        name = unused_name(re.sub(r"[^\w.]+", "-", name), [row["id"] for row in rows])
        row = {"id": name, "tags": tags, "metadata": metadata, "input": given, "graders": graders}
        rows.append(without_empty(row))

    def _input(self, own: Eval) -> Keys:
        prompt = own.prompt or own.query
        if not prompt.strip():
            raise SuiteError("the eval has no prompt", "add one")
        if not own.files:
            return {"prompt": prompt}
        names: list[Any] = [
            each.get("path") if isinstance(each, dict) else each for each in own.files
        ]
        if any(isinstance(each, dict) and "content" in each for each in own.files):
            raise SuiteError("a file's content cannot be given in the eval", "save it as that file")
        setup = [self._copy_command(name) for name in names]
        prompt += f"\n\nInput files: {', '.join(names)}"
        return {"prompt": prompt, "workspace": {"setup": setup}}

    def _copy_command(self, name: Any) -> str:
        """A command that copies a file or a folder of any kind to the same path in a workspace."""
        path = PurePosixPath(name if isinstance(name, str) else "")
        homes = (self.folder, self.root, self.root / "evals", self.root / "evals/files")
        sources = [home / path for home in homes]
        if "evals" in path.parts:  # it may be given from the root of a larger repository
            sources.append(self.root.joinpath(*path.parts[path.parts.index("evals") :]))
        source = next(filter(os.path.exists, sources), None)
        # The model is sent what it reads, and the skill may be a stranger's.
        is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
        if not is_inside or source is None or not source.resolve().is_relative_to(self.root):
            problem = f"the skill has no file {show(name, 100)}"
            raise SuiteError(problem, "put it in the skill's folder, and import again")
        original = in_setup(self.output, source.resolve())
        copy = shlex.quote(f"./{path}")
        return f"mkdir -p {shlex.quote(f'./{path.parent}')} && cp -R {original} {copy}"

    def _rubric(self, expectation: Any, own: Eval) -> Keys:
        details = dict(expectation) if isinstance(expectation, dict) else {"text": expectation}
        key = next((key for key in _STATEMENT_KEYS if details.get(key)), "text")
        statement = details.pop(key, None)
        if not isinstance(statement, str) or not statement.strip():
            raise SuiteError(f"{show(expectation, 60)} is no expectation", "write it as a sentence")
        details.pop("id", None)  # it is often a number, which says nothing in a report
        for key in ("passed", "evidence"):  # an earlier run's grade, which would lead the judge
            details.pop(key, None)
        label = str(details.pop("name", None) or statement)
        if details:
            statement += f"\n\nAbout this check: {as_text(details)}"
            problem = "a judge reads each expectation, and no pattern or command in it is run"
            self.note(problem, "", own.where)
        printable = "".join(filter(str.isprintable, " ".join(label.split())))
        return {"id": clip(printable, 60), "type": "rubric", "rubric": literal(statement)}

    def _trigger_grader(self, should_trigger: bool) -> Keys:
        """The skill is loaded by the Skill tool or by reading its file, at any point of the run."""
        home = re.sub(r"[^\w-]", "_", self.name)  # the name of its copy
        names = "|".join(dict.fromkeys([re.escape(self.name).replace("\\-", "-"), home]))
        calls = [
            {"tool": "Skill", "matches": f'"skill": ?"/?({names})"'},
            {"tool": "Read", "matches": rf"/skills/{home}/SKILL\.md"},
        ]
        if not should_trigger:
            label = {"id": "not triggered", "when": "should-not-trigger"}
            return {**label, "type": "tool_calls", "must_not_call": calls}
        ways = [{"id": call["tool"], "type": "tool_calls", "must_call": [call]} for call in calls]
        label = {"id": "triggered", "when": "should-trigger"}
        return {**label, "type": "group", "match": "any", "graders": ways}
