"""Reading a `hooks.json`, and telling which of its hooks a tool call meets."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, PositiveFloat

from pytest_stageflow.suite.errors import Location, SuiteError, nearest
from pytest_stageflow.suite.files import is_file, read_text
from pytest_stageflow.suite.json_reader import parse_json
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.options import Options, parse
from pytest_stageflow.suite.patterns import Pattern

EVENTS = ("PreToolUse", "PostToolUse")


class Handler(Options):
    model_config = ConfigDict(extra="ignore")

    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    timeout: PositiveFloat = 600
    condition: str | None = Field(None, alias="if")
    in_background: bool = Field(False, alias="async")


class _Group(Options):
    model_config = ConfigDict(extra="ignore")

    matcher: str | None = None
    hooks: list[Handler]


@dataclass(frozen=True)
class Hook:
    event: str
    matcher: Pattern
    handler: Handler
    root: Path  # ${CLAUDE_PLUGIN_ROOT}

    def meets(self, event: str, tool: str, args: Any) -> bool:
        is_matched = event == self.event and self.matcher.search(tool) is not None
        return is_matched and _holds(self.handler.condition, tool, args)

    def scripts(self) -> list[Path]:
        """The files under its root that its command names."""
        line = " ".join([self.handler.command, *(self.handler.args or [])])
        names = re.findall(r"""CLAUDE_PLUGIN_ROOT\}?["']?/([^\s"';|&]+)""", line)
        return [self.root / name for name in names if is_file(self.root / name)]


def _matcher(text: str | None) -> Pattern:
    if text in (None, "", "*"):
        return Pattern("")
    if re.fullmatch(r"[\w|, -]+", text):
        return Pattern(f"^({'|'.join(name.strip() for name in re.split('[|,]', text))})$")
    return Pattern(text)


def _holds(condition: str | None, tool: str, args: Any) -> bool:
    """A permission rule, such as `Bash(git *)` or `Edit(*.ts)`."""
    if not condition or not (rule := re.fullmatch(r"([^(]+)(?:\((.*)\))?", condition, re.DOTALL)):
        return True
    if rule[1] != tool or rule[2] is None or not isinstance(args, dict):
        return rule[1] == tool
    if tool != "Bash":
        path = str(args.get("file_path") or args.get("path") or args.get("skill") or "")
        return fnmatchcase(path, rule[2]) or fnmatchcase(path, f"*/{rule[2].lstrip('./')}")
    parts = re.split(r"[;&|\n()`]+", str(args.get("command")))
    commands = [re.sub(r"^\s*(\w+=\S*\s+)*", "", part).strip() for part in parts]
    glob = re.sub(r":\*$", " *", rule[2])
    return any(fnmatchcase(each, glob) or fnmatchcase(f"{each} ", glob) for each in commands)


def read_hook_file(path: Path, suite: Suite, plugin: Path | None = None) -> list[Hook]:
    where = Location(path, 1)
    root = plugin or (path.parent.parent if path.parent.name == "hooks" else path.parent)
    return read_hooks(parse_json(read_text(path), where), where, suite, root)


def read_hooks(data: Any, where: Location, suite: Suite, root: Path) -> list[Hook]:
    events = data.get("hooks", data) if isinstance(data, dict) else None
    if not isinstance(events, dict):
        raise SuiteError("there are no hooks here", 'write {"hooks": {"PreToolUse": [...]}}', where)
    hooks = []
    for event, groups in events.items():
        if event in EVENTS:
            hooks += _of_event(event, groups, where, suite, root)
        elif close := nearest(event, EVENTS, 0.85):
            raise SuiteError(f'unknown event "{event}"', f'did you mean "{close}"?', where)
        elif event != "description":
            suite.warnings.append(SuiteError(f"{event} hooks are not run", "", where))
    return hooks


def _of_event(event: str, groups: Any, where: Location, suite: Suite, root: Path) -> list[Hook]:
    if not isinstance(groups, list):
        raise SuiteError(f'"{event}" must be a list', 'write [{"matcher", "hooks"}]', where)
    hooks = []
    for group in (parse(_Group, entry, where) for entry in groups):
        for handler in group.hooks:
            if handler.type != "command":
                suite.warnings.append(SuiteError(f"{handler.type} hooks are not run", "", where))
                continue
            if not handler.command:
                raise SuiteError(f'a {event} hook has no "command"', "add it", where)
            try:
                hooks.append(Hook(event, _matcher(group.matcher), handler, root.resolve()))
            except SuiteError as error:
                raise error.at(where) from None
    return hooks
