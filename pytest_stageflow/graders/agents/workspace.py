"""Graders of what a trial left in its workspace: `file` and `command`."""

import re
import shlex
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.graders.base import BuiltinGrader, Finding, UnreadableError
from pytest_stageflow.graders.text import quoted
from pytest_stageflow.matching.globs import glob_covers
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.suite.fields import Regex
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.folder import Workspace
from pytest_stageflow.workspace.processes import strict_bash
from pytest_stageflow.workspace.project import ToolError

# A shell's codes for a program that it cannot find or start.
_NOT_STARTED = (126, 127)
# `! ./missing.sh` exits with 0, so bash's message is the only sign that nothing ran.
_NO_SUCH_PATH = re.compile(r"^bash: (line \d+: )?\S*/\S*: No such file or directory$", re.MULTILINE)


class _ReadsWorkspace(BuiltinGrader):
    reads_workspace = True

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if not target.changes_workspace():
            problem = f'grader "{self.id}" looks at a workspace that no tool can change'
            fix = "offer Write, Edit or Bash under conversation: {tools: workspace}"
            raise SuiteError(problem, fix)


class FileGrader(_ReadsWorkspace):
    """A file is in this state. With a glob, one such file exists or matches, and none changed."""

    path: str
    exists: bool = True
    matches: Regex | None = None
    unchanged: bool | None = None

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        path = PurePosixPath(self.path.removeprefix("/workspace/"))
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise SuiteError(f'"{self.path}" is not inside the workspace', "give a relative path")
        if not self.exists and (self.matches or self.unchanged is not None):
            raise SuiteError("a file that does not exist has no state", 'keep "exists" alone')
        self.path = str(path)

    def _named(self, *states: dict[str, str]) -> list[dict[str, str]]:
        """What the path stands for in each state. It is a glob only if nothing has that name."""
        names = {name for state in states for name in state}
        named = {name for name in names if f"{name}/".startswith(f"{self.path}/")}
        named = named or {name for name in names if glob_covers(self.path, name)}
        return [{name: state[name] for name in state if name in named} for state in states]

    def only_forbids(self, case: Case) -> bool:
        return not self.exists or self.unchanged is True

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        assert context.workspace is not None
        return await in_thread(partial(self._look, context.workspace))

    def _look(self, workspace: Workspace) -> Finding:
        now, before = self._named(workspace.digests(), workspace.before)
        if self.unchanged and not before:
            raise TrialError(f"{self.path} was not in the workspace to begin with")
        if self.unchanged and now != before:
            return Finding(False, f"{self.path} was {'changed' if now else 'deleted'}")
        if not now and (self.matches or self.unchanged is not None):
            raise UnreadableError(f"{self.path} does not exist")
        if self.unchanged is False and now == before:
            return Finding(False, f"{self.path} is unchanged")
        if self.matches is not None:
            files = (name for name in now if not name.endswith("/"))
            pattern = TextPattern(self.matches.source)
            found = any(pattern.search(_text(workspace, name)) for name in files)
            verb = "matches" if found else "does not match"
            return Finding(found, f"{self.path} {verb} {self.matches}")
        state = "exists" if now else "does not exist"
        if self.unchanged:
            state = "is unchanged"
        names = f": {quoted(list(now)[:5])}" if now and self.path not in now else ""
        return Finding(bool(now) == self.exists, f"{self.path} {state}{names}")


def _text(workspace: Workspace, name: str) -> str:
    try:
        return read_text(workspace.find(name))
    except (ToolError, SuiteError):
        raise UnreadableError(f"{name} cannot be read as text") from None


class CommandGrader(_ReadsWorkspace):
    """The command exits 0 in the workspace. It may run what a model wrote, so it is sandboxed."""

    run: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        if not re.search(r"^\s*[^#\s]", self._script, re.MULTILINE):
            raise SuiteError('"run" holds no command, so it always passes', "write one")

    @property
    def _script(self) -> str:
        return self.run if isinstance(self.run, str) else f"command {shlex.join(self.run)}"

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        workspace = context.workspace
        assert workspace is not None
        # In a copy, so that the order of the graders changes nothing.
        copy = await in_thread(workspace.copy)
        command = strict_bash(self._script, is_negated=self.negate)
        ended = await workspace.run_inside(command, context.seconds, copy, with_python=True)
        printed = ended.stdout.replace(str(copy), "/workspace").strip()
        said = re.sub(r"\n\s*\n", "\n", printed)[-1500:]
        if ended.code is None:
            raise TrialError(f"the command ran for more than {context.seconds:g} s")
        if ended.code in _NOT_STARTED or (ended.code == 0 and _NO_SUCH_PATH.search(printed)):
            raise TrialError(f"the command could not be started: {clip(said, 300)}")
        if ended.code == 0:
            return Finding(True, "exit 0")
        return Finding(False, f"exit {ended.code}: {said}" if said else f"exit {ended.code}")
