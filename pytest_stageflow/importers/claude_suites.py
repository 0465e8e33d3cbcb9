"""What the imports of a plugin's and of a skill's evals share, since both run Claude Code."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict

from pytest_stageflow.core.data import count, unused_name
from pytest_stageflow.core.errors import SuiteError, path_from
from pytest_stageflow.core.options import Options
from pytest_stageflow.importers.drafts import Draft, Keys, stand_in

COMMAND_TARGET = {"kind": "command", "format": "claude", "prompt": "{{ prompt }}"}
_ALWAYS_OFFERED = ("Read", "Glob", "Grep", "Skill", "Agent")
_WRITING = ("Write", "Edit", "NotebookEdit")
_SANDBOX = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}


class OpenOptions(Options):
    """Options that keep unknown keys, so that the import can list them."""

    model_config = ConfigDict(extra="allow")


def tool_name(rule: str) -> str:
    return rule.partition("(")[0]


def claude_command(
    harmless: Sequence[str], grants: Sequence[str], *, rules: Sequence[str] = (), sources: str = ""
) -> list[str]:
    """The words of `run`, which keep the program from the user's settings, with few rights.

    `harmless` are further tools that change nothing, and `grants` those that do. `rules` permit
    more to a tool that is offered anyway. `sources` are the settings that the program may load.
    """
    offered = dict.fromkeys([*_ALWAYS_OFFERED, *harmless, *map(tool_name, grants)])
    # Reading in the workspace needs no rule, and one for `Edit` covers every tool that writes.
    allowed = [*rules, "Skill", "Agent"]
    allowed += [name for name in harmless if name not in _ALWAYS_OFFERED]
    allowed += ["Edit(./**)" if grant in _WRITING else grant for grant in grants]
    words = ["claude", "-p", "--permission-mode=dontAsk", f"--setting-sources={sources}"]
    words += ["--strict-mcp-config", f"--tools={','.join(offered)}"]
    words.append(f"--allowedTools={','.join(dict.fromkeys(allowed))}")
    if "Bash" in offered:
        words.append(f"--settings={json.dumps({'sandbox': _SANDBOX})}")
    return words


def suite_name(name: object) -> str:
    return re.sub(r"[^\w-]+", "-", str(name)).strip("-") or "imported"


def in_setup(output: Path, path: Path) -> str:
    """A path as a workspace's setup command must write it, in a suite in the folder `output`."""
    return f'"$STAGEFLOW_SUITE_DIR"/{shlex.quote(path_from(output, path))}'


class BrokenCase(NamedTuple):
    """A case that cannot be read or converted, and why."""

    name: str
    error: SuiteError

    @property
    def loss(self) -> SuiteError:
        return SuiteError(f"{self.name}: {self.error.problem}", self.error.fix, self.error.where)


def with_broken_cases(drafts: list[Draft], broken: list[BrokenCase], path: Path) -> list[Draft]:
    """Add a suite of cases that run nothing and err, so that no run is green without them.

    Raises the first case's error if there is no other suite.
    """
    if not drafts:
        raise broken[0].error
    if not broken:
        return drafts
    rows: list[Keys] = []
    for name, error in broken:
        id = unused_name(name, [row["id"] for row in rows])
        rows.append({"id": id, "output": "not run", "graders": [stand_in(error)]})
    keys = {"target": {"kind": "recorded"}, "defaults": {"repeats": 1}, "dataset": rows}
    losses = [case.loss for case in broken]
    return [*drafts, Draft(path, keys, count(len(rows), "case"), losses=losses)]
