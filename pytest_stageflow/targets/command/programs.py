"""The program of a command target: finding it, running it, and reading plain output."""

import os
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import ModelDownError, TrialError
from pytest_stageflow.core.output import Message, Output, json_in
from pytest_stageflow.suite.fields import text_of
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.folder import Workspace
from pytest_stageflow.workspace.processes import Ended, how_it_ended

_LOOKS_LIKE_PATH = re.compile(r"\.\.?/|[^-].*\.(py|sh|[cm]?js|ts|rb|pl)$")
# How a shell, or `env`, says that it cannot find or start a program.
_NOT_STARTED = (126, 127)
_INSTALL_IT = 'install it, or correct "run"'


def _words(given: object) -> list[str]:
    if not isinstance(given, list):
        raise ValueError("no shell reads it, so write a list, such as [claude, -p]")
    return [str(word).lower() if isinstance(word, bool) else text_of(word) for word in given]


# The type of a key that holds a command line.
Words = Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]


class Answer(NamedTuple):
    """What a program gave, and the error that ended it, if any."""

    output: Output  # as far as it got
    fault: TrialError | None


@dataclass(frozen=True)
class Program:
    """A command line, which trials share. `megabytes` is the most that it may print."""

    words: list[str]
    folder: Path  # of the file that names it
    megabytes: int

    @property
    def _name(self) -> str:
        return Path(self.words[0]).name

    def _located(self, workspace: Workspace) -> list[str]:
        """It runs in the workspace, so files beside the suite need their whole path."""
        words = list(self.words)
        for index, word in enumerate(words):
            is_path = _LOOKS_LIKE_PATH.match(word) or (index == 0 and "/" in word)
            is_inside = not word.startswith("../") and os.path.lexists(workspace.root / word)
            if is_path and not is_inside and os.path.lexists(self.folder / word):
                words[index] = os.path.normpath(self.folder / word)
        return words

    def _import_path(self, root: Path) -> dict[str, str]:
        """From the workspace, `python -m` would not find a module of the suite or the project."""
        modules = [word.replace(".", "/") for flag, word in pairwise(self.words) if flag == "-m"]
        files = [module + end for module in modules for end in (".py", "/__main__.py")]
        for folder in (self.folder, root):
            if any(os.path.lexists(folder / file) for file in files):
                paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
                return {"PYTHONPATH": os.pathsep.join(paths)}
        return {}

    async def run(
        self,
        flags: list[str],
        prompt: str,
        workspace: Workspace,
        context: Context,
        variables: dict[str, str],
    ) -> tuple[str, TrialError | None]:
        """What it printed, and what was wrong with how it ended."""
        places = {"PWD": str(workspace.root), **self._import_path(context.suite.settings.root)}
        try:
            ended = await workspace.run_outside(
                [*self._located(workspace), *flags],
                context.seconds,
                variables=places | variables,
                seconds_waited=context.account.seconds_waited,
                stdin=prompt,
                limit=self.megabytes * 10**6,
            )
        except TrialError as error:
            raise ModelDownError(f"{error}\n  fix: {_INSTALL_IT}") from None
        public = Ended(ended.code, workspace.public(ended.stdout), workspace.public(ended.stderr))
        if len(ended.stdout.encode()) > self.megabytes * 10**6:
            return "", TrialError(f"{self._name} printed more than {self.megabytes} MB")
        return public.stdout, self._fault(public, context.seconds)

    def _fault(self, ended: Ended, seconds: float) -> TrialError | None:
        said = "".join(f"\n  {line}" for line in ended.stderr.strip()[-1000:].splitlines())
        if ended.code is None:
            fix = "raise defaults.timeout_ms"
            return TrialError(f"{self._name} ran for more than {seconds:g} s{said}\n  fix: {fix}")
        if ended.code in _NOT_STARTED and not ended.stdout:
            problem = f"{self._name} could not start a program"
            return ModelDownError(f"{problem}{said}\n  fix: {_INSTALL_IT}")
        return TrialError(f"{self._name} {how_it_ended(ended.code)}{said}") if ended.code else None


def read_plain(stdout: str, prompt: str, fault: TrialError | None, *, as_json: bool) -> Answer:
    """Read a program's standard output under `format: text` or `format: json`."""
    text = stdout.rstrip()
    asked = [Message(role="user", text=prompt)] if prompt else []
    output = Output(final_reply=text, messages=asked)
    if fault is not None or not as_json:
        return Answer(output, fault)
    if (data := json_in(text)) is None:
        fix = 'print one JSON value, and logs to standard error; or set "format: text"'
        return Answer(output, TrialError(f"the output is not JSON: {show(text)}\n  fix: {fix}"))
    return Answer(read_answer(data), None)
