"""A skill's evals into suites: its tasks with and without the skill, and its trigger queries."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_stageflow.core.data import as_text, clip, plain, show, unused_name
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.wording import count
from pytest_stageflow.importers.claude_flags import claude_command, tool_name
from pytest_stageflow.importers.drafts import (
    BrokenCase,
    Draft,
    Keys,
    erring_suite,
    path_from,
    rubric_text,
    stand_in,
)
from pytest_stageflow.importers.skill.reading import Eval, find_skill, read_evals

# The keys under which an expectation that is a mapping has its statement, the likeliest first.
_STATEMENT_KEYS = ("text", "description", "assertion", "check", "name")
_SOUNDS_LIKE_A_CHECK = re.compile("expect|assert|must|should|check|criteri|rubric|forbid", re.I)
_DEFAULTS = {"repeats": 3, "pass_threshold": 1, "timeout_ms": 900_000, "concurrency": 2}


def import_skill(root: Path, output: Path | None, grants: list[str], judge: str) -> list[Draft]:
    """Raises SuiteError only if no eval at all can be converted."""
    found = read_evals(root)
    if not found.evals:
        raise found.broken[0].error
    skill = _Skill(*find_skill(root, found.skill_name), root, output or root / "evals")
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
    if not drafts:
        raise found.broken[0].error
    for draft in drafts:
        draft.counts = count(len(draft.keys["dataset"]), "case")
    if "Bash" not in map(tool_name, grants):
        problem = "Bash is not offered, so the skill can run no script"
        skill.note(problem, "import with --allow-tools Bash")
    if "dataset" in triggers.keys:
        problem = "a query must trigger as it should in each of its repeats, not in half of them"
        skill.note(problem, "to allow misses, set defaults.min_pass_rate")
    for path in found.passed_over:
        skill.note("this file holds no evals that are known here", "", Location(path))
    drafts[0].notes = list(skill.notes.values())
    if found.broken:
        path = skill.output / f"{skill.stem}-not-imported.eval.yaml"
        drafts.append(erring_suite(found.broken, path))
    return drafts


@dataclass
class _Skill:
    """Writes one skill's evals as cases, for suites in the folder `output`."""

    name: str
    folder: Path
    root: Path
    output: Path
    notes: dict[str, SuiteError] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        return re.sub(r"[^\w-]+", "-", self.name).strip("-") or "skill"

    def note(self, problem: str, fix: str = "", where: Location | None = None) -> None:
        """Each is listed once for a file, with the first line that it holds for."""
        self.notes.setdefault(f"{problem} {where and where.path}", SuiteError(problem, fix, where))

    def draft(self, suffix: str, grants: list[str]) -> Draft:
        # The program reads added skills as part of a project's settings.
        run = [*claude_command([], grants, sources="project"), "--no-session-persistence"]
        target = {"kind": "command", "format": "claude", "run": run, "prompt": "{{ prompt }}"}
        target |= {"skills": path_from(self.output, self.folder)}
        keys = {"target": {**target, "capture": True}, "defaults": dict(_DEFAULTS)}
        return Draft(self.output / f"{self.stem}{suffix}.eval.yaml", keys)

    def add_case(self, name: str, own: Eval, draft: Draft) -> None:
        """Raises SuiteError, and leaves the draft as it was, if the case cannot run."""
        given = self._input(own)
        graders = [self._rubric(each, own) for each in own.expectations + own.assertions]
        if not graders and own.expected_output:
            rubric = f"The result fits this description: {as_text(own.expected_output)}"
            graders.append(
                {"id": "expected output", "type": "rubric", "rubric": rubric_text(rubric)}
            )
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
                problem = f'"{key}" is no key of skill-creator\'s'
                loss = SuiteError(problem, 'say it in "expectations", or remove it', own.where)
                graders.append({"id": "not-imported", **stand_in(loss)})
                draft.losses.append(loss)
        tags = list(own.tags)
        if own.should_trigger is not None:
            shared = self._trigger_grader(own.should_trigger)
            tags.append(shared["when"])
            if shared not in draft.keys.setdefault("graders", []):
                draft.keys["graders"].append(shared)
        ids = ["triggered", "not triggered"]
        for grader in graders:
            grader["id"] = unused_name(grader["id"], ids)
            ids.append(grader["id"])
        rows = draft.keys["dataset"] = draft.keys.pop("dataset", [])  # it stays the last key
        name = unused_name(re.sub(r"[^\w.]+", "-", name), [row["id"] for row in rows])
        row = {"id": name, "tags": tags, "metadata": metadata, "input": given, "graders": graders}
        rows.append({key: value for key, value in row.items() if value})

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
        sources = [home / path for home in (self.folder, self.root, self.root / "evals")]
        if "evals" in path.parts:  # it may be given from the root of a larger repository
            sources.append(self.root.joinpath(*path.parts[path.parts.index("evals") :]))
        source = next(filter(os.path.exists, sources), None)
        # The model is sent what it reads, and the skill may be a stranger's.
        is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
        if not is_inside or source is None or not source.resolve().is_relative_to(self.root):
            problem = f"the skill has no file {show(name, 100)}"
            raise SuiteError(problem, "put it in the skill's folder, and import again")
        original = f'"$STAGEFLOW_SUITE_DIR"/{shlex.quote(path_from(self.output, source.resolve()))}'
        copy = shlex.quote(f"./{path}")
        return f"mkdir -p {shlex.quote(f'./{path.parent}')} && cp -R {original} {copy}"

    def _rubric(self, expectation: Any, own: Eval) -> Keys:
        details = dict(expectation) if isinstance(expectation, dict) else {"text": expectation}
        key = next((key for key in _STATEMENT_KEYS if details.get(key)), "text")
        statement = details.pop(key, None)
        if not isinstance(statement, str) or not statement.strip():
            raise SuiteError(f"{show(expectation, 60)} is no expectation", "write it as a sentence")
        details.pop("id", None)  # it is often a number, which says nothing in a report
        label = str(details.pop("name", None) or statement)
        if details:
            statement += f"\n\nAbout this check: {as_text(details)}"
            problem = "a judge reads each expectation, and no pattern or command in it is run"
            self.note(problem, "", own.where)
        printable = "".join(filter(str.isprintable, " ".join(label.split())))
        return {"id": clip(printable, 60), "type": "rubric", "rubric": rubric_text(statement)}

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
