"""The set-up of an agent or a command: plugin, skills, hooks and what its workspace starts with."""

import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from pytest_stageflow.claude_code.hook_files import Hook
from pytest_stageflow.claude_code.plugins import read_plugin
from pytest_stageflow.claude_code.skills import read_skills
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.core.options import Names, Options, listed, parse
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.readers.files import is_file
from pytest_stageflow.suite.fields import File, Folder, LongText
from pytest_stageflow.suite.fingerprints import files_in
from pytest_stageflow.suite.loading import Preparation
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


class SetUp:
    """A target's skills and hooks, as read at collection. Its trials share it, and only read it.

    `hooks` are those of the key `hooks`. A program reads its plugin itself, and an agent does not.
    """

    def __init__(
        self, keys: SetUpKeys, preparation: Preparation, hooks: list[Hook], *, reads_plugin: bool
    ) -> None:
        self.keys = keys
        self.suite = preparation.suite
        self.project = Project(self.suite)
        self._overlay = preparation.overlay
        self._cases_have_workspaces = any(case.input_key("workspace") for case in self.suite.cases)
        self.has_workspace = keys.workspace is not None or self._cases_have_workspaces
        plugin = self._plugin = keys.plugin if reads_plugin else None
        self.skills, self.hooks = read_plugin(plugin, preparation) if plugin else ([], [])
        self.hooks += hooks
        for folder in keys.skills:
            self.skills += read_skills(folder, preparation)
        names = [skill.name for skill in self.skills]
        for name in names:
            if names.count(name) > 1:
                raise SuiteError(f'two skills are named "{name}"', "rename one")
        preparation.note_copied(filter(None, [keys.plugin, *keys.skills]), self._files())
        for hook in self.hooks:
            # Warnings, not errors, so that the trials run and a drift report can name the file.
            preparation.warnings += hook.missing_scripts(self._may_hold)

    def _may_hold(self, name: str) -> bool:
        """Whether a trial's workspace could have a file of this name."""
        layer = self.keys.workspace
        if layer is None or layer.setup or self._cases_have_workspaces:
            return self.has_workspace
        is_copied = layer.source is not None and is_file(layer.source / name)
        return is_copied or Path(name) in map(Path, layer.files)

    def _files(self) -> Iterator[Path]:
        """What hooks and skills may run or read, so that a report of drift can name it."""
        folders = filter(None, [self.keys.plugin, *(skill.folder for skill in self.skills)])
        files = [path for folder in folders for path in files_in(folder)]
        files += [path for hook in self.hooks for path in hook.scripts()]
        return (path for path in files if not self.project.holds_answers(path))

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

        def ignored(folder: str, names: list[str]) -> list[str]:
            paths = (Path(folder, name) for name in names)
            return [path.name for path in paths if path.name in left_out or self._is_private(path)]

        if source.is_dir() or not self._overlay.has_files_in(source):  # it may be a deleted skill
            shutil.copytree(source, destination, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        write_over(destination, source, self._overlay)

    def _is_private(self, path: Path) -> bool:
        is_env_file = path.is_file() and _ENV_FILE.fullmatch(path.name) is not None
        return is_env_file or (path / "pyvenv.cfg").is_file() or self.project.holds_answers(path)

    def _copy_skills(self, workspace: Workspace) -> None:
        left_out = (".git", "evals", "node_modules")
        if self._plugin is not None and self.skills:
            self.copy(self._plugin, workspace.base / "plugin", left_out=left_out)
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
