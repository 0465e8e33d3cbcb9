"""The set-up of an agent or a command: plugin, skills, hooks and what its workspace starts with."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from pytest_stageflow.claude_code.hook_files import Hook, read_hook_file
from pytest_stageflow.claude_code.plugins import read_plugin
from pytest_stageflow.claude_code.skills import Skill, read_skills
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.core.options import Names, Options, listed, parse
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.readers.files import Overlay, is_file
from pytest_stageflow.suite.fields import File, Folder, LongText
from pytest_stageflow.suite.fingerprints import files_in
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.folder import GIT_SETTINGS, Workspace
from pytest_stageflow.workspace.overlaid import write_over
from pytest_stageflow.workspace.processes import how_it_ended, strict_bash
from pytest_stageflow.workspace.project import Project, ToolError

Folders = Annotated[
    list[Folder],
    BeforeValidator(lambda given: listed(given or []), json_schema_input_type=Names | None),
]

# Templates such as `.env.example` hold no secrets, and a task may be about them.
_ENV_FILE = re.compile(r"\.envrc|.*\.env|\.env[._-](?!.*(example|sample|template|dist)$).+")


class WorkspaceKeys(Options):
    """A `workspace` key: a folder to copy, files to write, and commands to run, in that order."""

    source: Folder | None = Field(None, alias="copy")
    files: dict[str, LongText] = Field(default_factory=dict)
    setup: Names = Field(default_factory=list)

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, str]) -> dict[str, str]:
        for name in files:
            if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).parts:
                raise SuiteError(f'"{name}" is not inside the workspace', "give a relative path")
        return files


class SetUpKeys(Options):
    """The keys that agent and command targets share."""

    plugin: Folder | None = None
    skills: Folders = Field(default_factory=list)
    hooks: File | None = None
    workspace: WorkspaceKeys | None = None


@dataclass
class SetUp:
    """A target's skills and hooks, as read at collection. Its trials share it, and only read it."""

    keys: SetUpKeys
    suite: Suite
    project: Project
    overlay: Overlay
    skills: list[Skill] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)

    @classmethod
    def read(cls, keys: SetUpKeys, preparation: Preparation) -> "SetUp":
        own = cls(keys, preparation.suite, Project(preparation.suite), preparation.overlay)
        if keys.plugin is not None:
            own.skills, own.hooks = read_plugin(keys.plugin, preparation)
        own.skills += [
            skill for folder in keys.skills for skill in read_skills(folder, preparation)
        ]
        own.hooks += read_hook_file(keys.hooks, preparation) if keys.hooks else []
        names = [skill.name for skill in own.skills]
        for name in names:
            if names.count(name) > 1:
                raise SuiteError(f'two skills are named "{name}"', "rename one")
        preparation.note_copied(filter(None, [keys.plugin, *keys.skills]), own._files())
        preparation.warnings += own.missing_scripts(own.hooks)
        return own

    def missing_scripts(self, hooks: list[Hook]) -> list[SuiteError]:
        """Warnings, not errors, so that the trials run and a drift report can name the file."""
        return [warning for hook in hooks for warning in hook.missing_scripts(self._may_hold)]

    def _may_hold(self, name: str) -> bool:
        """Whether a trial's workspace could have a file of this name."""
        if any(case.input_key("workspace") for case in self.suite.cases):
            return True
        if (layer := self.keys.workspace) is None or layer.setup:
            return layer is not None
        is_copied = layer.source is not None and is_file(layer.source / name)
        return is_copied or Path(name) in map(Path, layer.files)

    def _files(self) -> Iterator[Path]:
        """What hooks and skills may run or read, so that a report of drift can name it."""
        folders = filter(None, [self.keys.plugin, *(skill.folder for skill in self.skills)])
        files = [path for folder in folders for path in files_in(folder)]
        files += [path for hook in self.hooks for path in hook.scripts()]
        return (path for path in files if not self.project.holds_answers(path))

    @cached_property
    def has_workspace(self) -> bool:
        of_cases = (case.input_key("workspace") for case in self.suite.cases)
        return self.keys.workspace is not None or any(of_cases)

    def layers(self, case: Case) -> list[WorkspaceKeys]:
        """The target's workspace, then the case's."""
        given = case.input_key("workspace")
        own = parse(WorkspaceKeys, given, case.where or self.suite.where) if given else None
        return [layer for layer in (self.keys.workspace, own) if layer is not None]

    async def open(self, case: Case, context: Context) -> Workspace:
        """A fresh workspace, which lasts until the trial's graders are done."""
        workspace = context.workspace = Workspace(self.project.root)
        context.cleanups.push_async_callback(in_thread, workspace.remove)
        workspace.may_leave_sandbox = self.suite.settings.allow_real_tools
        await self.fill(case, workspace)
        return workspace

    async def fill(self, case: Case, workspace: Workspace) -> None:
        """Give an empty workspace what the case starts with."""
        try:
            await in_thread(partial(self._copy_skills, workspace))
            for layer in self.layers(case):
                await in_thread(partial(self._add_layer, workspace, layer))
                for command in layer.setup:
                    await self._run_setup(command, workspace)
            await in_thread(workspace.remember)
        except (OSError, ToolError) as error:
            raise TrialError(workspace.public(f"the workspace cannot be set up: {error}")) from None

    def copy(self, source: Path, destination: Path, *, left_out: tuple[str, ...] = ()) -> None:
        """Copy a folder, without env files, or the suites and datasets, which hold the answers."""

        def ignored(folder: str, names: list[str]) -> Iterator[str]:
            for name in names:
                path = Path(folder, name)
                is_venv = (path / "pyvenv.cfg").is_file()
                is_env_file = path.is_file() and _ENV_FILE.fullmatch(name)
                if name in left_out or is_venv or is_env_file or self.project.holds_answers(path):
                    yield name

        if source.is_dir() or not self.overlay.has_files_in(source):  # it may be a deleted skill
            shutil.copytree(
                source,
                destination,
                symlinks=True,
                ignore=lambda folder, names: list(ignored(folder, names)),
                dirs_exist_ok=True,
            )
        write_over(destination, source, self.overlay)

    def _copy_skills(self, workspace: Workspace) -> None:
        left_out = (".git", "evals", "node_modules")
        if self.keys.plugin is not None and self.skills:
            self.copy(self.keys.plugin, workspace.base / "plugin", left_out=left_out)
        for skill in self.skills:
            home = workspace.real(skill.home)
            self.copy(skill.folder, home, left_out=left_out)
            (home / "SKILL.md").unlink(missing_ok=True)  # it may be a link to the user's file
            (home / "SKILL.md").write_text(skill.text, encoding="utf-8")

    def _add_layer(self, workspace: Workspace, layer: WorkspaceKeys) -> None:
        if layer.source is not None:
            self.copy(layer.source, workspace.root)
        for name, text in layer.files.items():
            path = workspace.locate(name, to_write=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="")

    async def _run_setup(self, command: str, workspace: Workspace) -> None:
        variables = {"STAGEFLOW_SUITE_DIR": str(self.suite.path.parent), **GIT_SETTINGS}
        seconds = self.suite.spec.defaults.timeout_ms / 1000
        ended = await workspace.run_outside(
            strict_bash(command), seconds, variables=variables, merged=True
        )
        if ended.code != 0:
            how = "ran out of time" if ended.code is None else how_it_ended(ended.code)
            said = workspace.public(ended.stdout.strip()[-1000:])
            raise TrialError(f"the workspace's setup {how}: {clip(command, 100)}\n{said}".strip())
