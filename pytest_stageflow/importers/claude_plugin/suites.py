"""Cases into suites: one suite for each set of cases that run the same way."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from pytest_stageflow.claude_code.mcp_mocks import read_mocks
from pytest_stageflow.claude_code.plugins import evals_folder, is_plugin, read_manifest
from pytest_stageflow.core.data import count, unused_name
from pytest_stageflow.core.errors import Location, SuiteError, path_from
from pytest_stageflow.importers.claude_plugin import graders
from pytest_stageflow.importers.claude_plugin.reading import SourceCase, read_cases
from pytest_stageflow.importers.claude_suites import (
    COMMAND_TARGET,
    BrokenCase,
    claude_command,
    in_setup,
    suite_name,
    tool_name,
    with_broken_cases,
)
from pytest_stageflow.importers.drafts import Draft, Keys, named_apart, stand_in, without_empty
from pytest_stageflow.readers.files import require_file, require_folder

_NEEDS_NO_GRANT = re.compile(r"Read|Glob|Grep|Skill|Agent|NotebookRead|TodoWrite|Task\w*")
_READS_PLUGIN = "Read(//**/stageflow-*/plugin/**)"  # the trial's copy, for a skill's other files
_HISTORY = "../eval-history.jsonl"  # a copy, since the program writes beside it


def import_plugin(given: Path, output: Path | None, grants: list[str], judge: str) -> list[Draft]:
    """`grants` are from `--allow-tools`. Raises SuiteError only if no case can be converted."""
    home, cases, broken = read_cases(given)
    output = (output or home).resolve()
    drafts: dict[str, Draft] = {}
    ids: list[str] = []

    def new_path(name: str) -> Path:
        taken = [each.path.name.partition(".")[0] for each in drafts.values()]
        return output / f"{unused_name(name, taken)}.eval.yaml"

    for case in cases:
        try:
            shared = {"target": _target(case, output, grants), "defaults": _defaults(case)}
            ids.append(unused_name(case.name, ids))
            key = json.dumps(shared)
            draft = drafts.get(key) or Draft(new_path(_suite_name(case)), {**shared, "dataset": []})
            notes = list(_notes(case, grants))
            _add(case, ids[-1], draft, judge)
            draft.notes += notes
            drafts[key] = draft
        except SuiteError as error:
            broken.append(BrokenCase(case.name, error.at(case.where)))
    for draft in drafts.values():
        rows = draft.keys["dataset"]
        checks = sum(len(row["graders"]) for row in rows)
        draft.counts = f"{count(len(rows), 'case')}, {count(checks, 'grader')}"
    return with_broken_cases(list(drafts.values()), broken, new_path("not-imported"))


def _add(case: SourceCase, id: str, draft: Draft, judge: str) -> None:
    # What can raise comes first, so that a broken case leaves the draft as it was.
    setup = list(_setup(case, draft.path.parent))
    servers = read_mocks(_mock_folders(case)).values()
    settings, checks = case.settings, _graders(case, draft)
    if any(check["type"] == "rubric" for check in checks):
        draft.keys["defaults"] |= {"judge": judge, "judge_settings": {"votes": 3}}
    if any(mock.keys.type == "agent" for mocks in servers for mock in mocks.values()):
        draft.keys["defaults"]["judge"] = judge
    if any(check.get("path") == "trace" and check["type"] == "regex" for check in checks):
        draft.keys["target"]["keep_trace"] = True
    workspace = {"workspace": {"setup": setup}} if setup else {}
    metadata = {"outcome": settings.expected_outcome, "covers": settings.covers}
    row = {
        "id": id,
        "title": settings.description,
        "tags": settings.tags,
        "metadata": without_empty(metadata),
        "input": {"prompt": settings.prompt, **workspace},
        "graders": checks,
    }
    draft.keys["dataset"].append(without_empty(row))


def _target(case: SourceCase, output: Path, grants: list[str]) -> Keys:
    settings, plugins = case.settings, _plugins(case)
    variables = [f"{name}={value}" for name, value in settings.env.items()]
    asked = sorted(filter(_NEEDS_NO_GRANT.fullmatch, settings.allowed_tools))
    run = ["env", *variables] if variables else []
    run += claude_command(asked, grants, rules=[_READS_PLUGIN])
    run.append(f"--max-turns={settings.max_turns}")
    run += [f"--model={settings.model}"] if settings.model else []
    if settings.append_system_prompt:
        run.append(f"--append-system-prompt={settings.append_system_prompt}")
    folders = [("--add-dir", case.folder / name) for name in case.context.add_dirs]
    for flag, folder in [*folders, *(("--plugin-dir", each) for each in plugins[1:])]:
        path = path_from(output, require_folder(folder))
        run += [flag, f"{path}/" if path.startswith("..") else f"./{path}"]
    run += ["--resume", _HISTORY] if case.context.history_file else ["--no-session-persistence"]
    target = {**COMMAND_TARGET, "run": run}
    if plugins:
        target["plugin"] = path_from(output, plugins[0])
    if mocks := _mock_folders(case):
        target["mcp_mocks"] = [path_from(output, folder) for folder in mocks]
    return target


def _setup(case: SourceCase, output: Path) -> Iterator[str]:
    if script := case.context.scaffold_script:
        if "\n" in script:
            yield f"bash -c {shlex.quote(script)}"
        else:
            yield f"bash {in_setup(output, require_file(case.folder / script))}"
    if history := case.context.history_file:
        yield f"cp {in_setup(output, require_file(case.folder / history))} {_HISTORY}"


def _notes(case: SourceCase, grants: list[str]) -> Iterator[SuiteError]:
    granted = set(map(tool_name, grants))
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
    return suite_name(next(names, ""))


def _defaults(case: SourceCase) -> Keys:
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
    made = []
    for source in case.graders:
        try:
            keys, notes = graders.convert(source)
            reads_mocks = keys["type"] != "file" and keys.get("path") == "mock_calls"
            if reads_mocks and not _mock_folders(case):
                raise SuiteError("the case has no mocked MCP tool", "add mocks/SERVER/TOOL.md")
            draft.notes += [SuiteError(note, "", source.where) for note in notes]
        except SuiteError as loss:
            keys = stand_in(loss)
            draft.losses.append(
                BrokenCase(f"{case.name}: {source.name}", loss.at(source.where)).loss
            )
        made.append({"id": " ".join(source.name.split()), **keys})
    for other in case.unknown:
        made.append({"id": "not-imported", **stand_in(other)})
        draft.losses.append(BrokenCase(case.name, other).loss)
    return named_apart(made)
