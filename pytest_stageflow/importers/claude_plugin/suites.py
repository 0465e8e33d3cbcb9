"""Cases into suites: one suite for each set of cases that run the same way."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_stageflow.claude_code.mcp_mocks import read_mocks
from pytest_stageflow.core.data import unused_name
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.wording import count
from pytest_stageflow.importers.claude_flags import claude_command, tool_name
from pytest_stageflow.importers.claude_plugin import graders
from pytest_stageflow.importers.claude_plugin.reading import SourceCase
from pytest_stageflow.importers.drafts import (
    BrokenCase,
    Draft,
    Keys,
    erring_suite,
    path_from,
    stand_in,
)
from pytest_stageflow.readers.files import require_file, require_folder
from pytest_stageflow.targets.command.claude_setup import evals_folder, is_plugin, read_manifest

_NEEDS_NO_GRANT = re.compile(r"Read|Glob|Grep|Skill|Agent|NotebookRead|TodoWrite|Task\w*")
_READS_PLUGIN = "Read(//**/stageflow-*/plugin/**)"  # the trial's copy, for a skill's other files
_HISTORY = "../eval-history.jsonl"  # a copy, since the program writes beside it


@dataclass
class Importer:
    """Converts cases into suites for the folder `output`. `grants` are from `--allow-tools`."""

    output: Path
    grants: list[str]
    judge: str

    def convert(self, cases: list[SourceCase | BrokenCase]) -> list[Draft]:
        """Raises SuiteError only if no case at all can be converted."""
        drafts: dict[str, Draft] = {}
        ids: list[str] = []
        broken = [case for case in cases if isinstance(case, BrokenCase)]
        for case in (case for case in cases if isinstance(case, SourceCase)):
            try:
                shared = {"target": self._target(case), "defaults": _defaults(case)}
                ids.append(unused_name(case.name, ids))
                new = Draft(self._new_path(_suite_name(case), drafts), {**shared, "dataset": []})
                key = json.dumps(shared)
                self._add(case, ids[-1], drafts.get(key, new))
                drafts.setdefault(key, new)
            except SuiteError as error:
                broken.append(BrokenCase(case.name, error.at(case.where)))
        if not drafts:
            raise broken[0].error
        for draft in drafts.values():
            rows = draft.keys["dataset"]
            checks = sum(len(row["graders"]) for row in rows)
            draft.counts = f"{count(len(rows), 'case')}, {count(checks, 'grader')}"
        rest = [erring_suite(broken, self._new_path("not-imported", drafts))] if broken else []
        return [*drafts.values(), *rest]

    def _new_path(self, name: str, drafts: dict[str, Draft]) -> Path:
        taken = [each.path.name.partition(".")[0] for each in drafts.values()]
        return self.output / f"{unused_name(name, taken)}.eval.yaml"

    def _add(self, case: SourceCase, id: str, draft: Draft) -> None:
        # What can raise comes first, so that a broken case leaves the draft as it was.
        setup, notes = list(self._setup(case)), list(self._notes(case))
        mocks = [
            tool for tools in read_mocks(_mock_folders(case)).values() for tool in tools.values()
        ]
        settings, checks = case.settings, _graders(case, draft)
        if any(check["type"] == "rubric" for check in checks):
            draft.keys["defaults"] |= {"judge": self.judge, "judge_settings": {"votes": 3}}
        if any(mock.keys.type == "agent" for mock in mocks):
            draft.keys["defaults"]["judge"] = self.judge
        if any(check.get("path") == "trace" and check["type"] == "regex" for check in checks):
            draft.keys["target"]["keep_trace"] = True
        workspace = {"workspace": {"setup": setup}} if setup else {}
        metadata = {"outcome": settings.expected_outcome, "covers": settings.covers}
        row = {
            "id": id,
            "title": settings.description,
            "tags": settings.tags,
            "metadata": {key: value for key, value in metadata.items() if value},
            "input": {"prompt": settings.prompt, **workspace},
            "graders": checks,
        }
        draft.keys["dataset"].append({key: value for key, value in row.items() if value})
        draft.notes += notes

    def _path(self, path: Path) -> str:
        return path_from(self.output, path)

    def _target(self, case: SourceCase) -> Keys:
        settings, plugins = case.settings, _plugins(case)
        variables = [f"{name}={value}" for name, value in settings.env.items()]
        asked = sorted(filter(_NEEDS_NO_GRANT.fullmatch, settings.allowed_tools))
        run = ["env", *variables] if variables else []
        run += claude_command(asked, self.grants, rules=[_READS_PLUGIN])
        run.append(f"--max-turns={settings.max_turns}")
        run += [f"--model={settings.model}"] if settings.model else []
        if settings.append_system_prompt:
            run.append(f"--append-system-prompt={settings.append_system_prompt}")
        folders = [("--add-dir", case.folder / name) for name in case.context.add_dirs]
        for flag, folder in [*folders, *(("--plugin-dir", each) for each in plugins[1:])]:
            path = self._path(require_folder(folder))
            run += [flag, f"{path}/" if path.startswith("..") else f"./{path}"]
        run += ["--resume", _HISTORY] if case.context.history_file else ["--no-session-persistence"]
        target = {"kind": "command", "format": "claude", "run": run, "prompt": "{{ prompt }}"}
        if plugins:
            target["plugin"] = self._path(plugins[0])
        if mocks := _mock_folders(case):
            target["mcp_mocks"] = [self._path(folder) for folder in mocks]
        return target

    def _setup(self, case: SourceCase) -> Iterator[str]:
        def found(name: str) -> str:
            path = self._path(require_file(case.folder / name))
            return f'"$STAGEFLOW_SUITE_DIR"/{shlex.quote(path)}'

        if script := case.context.scaffold_script:
            is_inline = "\n" in script
            yield f"bash -c {shlex.quote(script)}" if is_inline else f"bash {found(script)}"
        if history := case.context.history_file:
            yield f"cp {found(history)} {_HISTORY}"

    def _notes(self, case: SourceCase) -> Iterator[SuiteError]:
        granted = set(map(tool_name, self.grants))
        for tool in case.settings.allowed_tools:
            name = tool_name(tool)
            is_mocked = name.startswith("mcp__") and _mock_folders(case)
            if not (_NEEDS_NO_GRANT.fullmatch(name) or name in granted or is_mocked):
                fix = f"import with --allow-tools {shlex.quote(tool)}"
                yield SuiteError(f"{name} is not granted, so it is not offered", fix, case.where)
        if case.context.scaffold_script:
            yield SuiteError("its scaffold runs in every trial, unsandboxed", "", case.where)
        if re.search(r"(^|\s)@[\w./~]", case.settings.prompt):
            yield SuiteError("@PATH in the prompt attaches that file here", "", case.where)
        if not _plugins(case):
            yield SuiteError("no plugin is loaded", 'set "plugin" in the target', case.where)
        for path in case.ignored_files:
            yield SuiteError("this is no grader file, and is passed over", "", Location(path))


def _plugins(case: SourceCase) -> list[Path]:
    if case.settings.plugins:
        return [require_folder((case.folder / name).resolve()) for name in case.settings.plugins]
    above = filter(is_plugin, case.folder.parents)
    return [f for f in above if read_manifest(f) or case.folder.is_relative_to(f / "evals")][:1]


def _suite_name(case: SourceCase) -> str:
    names = (read_manifest(plugin).get("name") or plugin.name for plugin in _plugins(case))
    return re.sub(r"[^\w-]+", "-", str(next(names, "imported"))).strip("-") or "imported"


def _defaults(case: SourceCase) -> dict[str, Any]:
    return {
        "repeats": case.settings.runs,
        "pass_threshold": 1,
        "timeout_ms": case.settings.timeout_seconds * 1000,
        "concurrency": 2,
    }


def _mock_folders(case: SourceCase) -> list[Path]:
    """From the suite's mocks down to the case's own, which win."""
    tops = [evals_folder(plugin) for plugin in _plugins(case)]
    inside = (each for each in case.folder.parents if any(map(each.is_relative_to, tops)))
    homes = reversed(dict.fromkeys([case.folder, case.folder.parent, *inside]))
    patterns = ("mocks/*/*.md", "mocks/*/_tools.json")
    return [home / "mocks" for home in homes if any(any(home.glob(each)) for each in patterns)]


def _graders(case: SourceCase, draft: Draft) -> list[Keys]:
    made: dict[str, Keys] = {}

    def add(name: str, keys: Keys) -> None:
        made[unused_name(" ".join(name.split()), made)] = keys

    for source in case.graders:
        try:
            keys, notes = graders.convert(source)
            if (
                keys["type"] != "file"
                and keys.get("path") == "mock_calls"
                and not _mock_folders(case)
            ):
                raise SuiteError("the case has no mocked MCP tool", "add mocks/SERVER/TOOL.md")
            draft.notes += [SuiteError(note, "", source.where) for note in notes]
        except SuiteError as loss:
            keys = stand_in(loss)
            problem = f"{case.name}: {source.name}: {loss.problem}"
            draft.losses.append(SuiteError(problem, loss.fix, loss.where or source.where))
        add(source.name, keys)
    for other in case.unknown:
        add("not-imported", stand_in(other))
        draft.losses.append(SuiteError(f"{case.name}: {other.problem}", other.fix, other.where))
    return [{"id": id, **keys} for id, keys in made.items()]
