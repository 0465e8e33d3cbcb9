"""Reading a `hooks.json`, and deciding which of its hooks apply to a tool call."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, PositiveFloat

from pytest_stageflow.claude_code.shell_words import WORD, unquoted
from pytest_stageflow.core.errors import Gap, Location, SuiteError, errors_at, nearest, relative
from pytest_stageflow.core.options import Options, parse
from pytest_stageflow.matching.globs import glob_covers
from pytest_stageflow.matching.patterns import Pattern
from pytest_stageflow.readers.files import is_file, read_text
from pytest_stageflow.readers.json_reader import parse_json
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.workspace.overlaid import overlaid

_RULE = re.compile(r"([\w.-]+)(?:\((.*)\))?", re.DOTALL)
_SHELL_WORD = rf"(?:(?![;&|()`<>]){WORD})+"
_TOKEN = re.compile(
    rf"(?P<ignored>#[^\n]*|[\d&]?[<>]+&?[ \t]*{_SHELL_WORD})|(?P<word>{_SHELL_WORD})|[;&|()`\n]"
)
_QUOTED_HEREDOC = re.compile(r"""<<-?\s*(['"])(\w+)\1([^\n]*)\n.*?^\s*\2$""", re.S | re.M)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_EXPANSION = re.compile(r"`|\$(?!HOME\b)[\w{(]")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
_WRAPPERS = {"command", "env", "nice", "nohup", "sudo", "time", "timeout", "xargs"}


def why_never(condition: str | None) -> str:
    """Why Claude Code would run a hook with this `if` for no call at all, or else ""."""
    if not condition:
        return ""
    rule = _RULE.fullmatch(condition)
    if rule is None or re.search(r"\)\s*(\|+|,|&&)\s*\w+\(", condition):
        return "write one rule, such as Bash(git *), and a hook for each further rule"
    if rule[2] not in (None, "", "*") and (rule[1] == "Skill" or rule[1].startswith("mcp__")):
        return f"write {rule[1]} alone, and look at the arguments in the hook"
    return ""


def holds(condition: str | None, tool: str, args: Any) -> bool:
    """Whether a call meets the condition."""
    if not condition:
        return True
    rule = _RULE.fullmatch(condition)
    if rule is None or rule[1] != tool or why_never(condition):
        return False
    if rule[2] in (None, "", "*") or not isinstance(args, dict):
        return True
    if tool == "Bash":
        return _meets_command(rule[2], str(args.get("command")))
    if tool in ("Grep", "Glob"):
        return _fits(rule[2], str(args.get("pattern")))
    return _covers(rule[2], str(args.get("file_path") or args.get("path") or ""))


def _covers(rule: str, path: str) -> bool:
    """As in a .gitignore at the top of the workspace, in any case. `//` starts an absolute path."""
    whole = posixpath.normpath(posixpath.join("/workspace", path)).lower()
    rule = re.sub(r"[{}]", r"\\\g<0>", rule.lower())  # a .gitignore has no {a,b}
    if rule.startswith(("//", "/workspace/")):
        return glob_covers(rule.lstrip("/"), whole.lstrip("/"))
    glob = re.sub(r"^\.?/", "", rule) if "/" in rule.rstrip("/") else f"**/{rule}"
    return glob_covers(glob, whole.removeprefix("/workspace/"))


def _fits(rule: str, text: str) -> bool:
    """Only `*` is special. `git *` and `git:*` also fit a bare `git`."""
    glob = re.sub(r"[?\[]", r"[\g<0>]", re.sub(r":\*$", " *", rule))
    return fnmatchcase(text, glob) or (glob.endswith(" *") and text == glob[:-2])


def _meets_command(rule: str, line: str) -> bool:
    """Whether any command on the line fits. Where Claude Code cannot tell, it runs the hook."""
    line = _QUOTED_HEREDOC.sub(r"\3", line).replace("\\\n", "")
    bare = re.sub(r"""\\.|'[^']*'|("(?:\\.|[^"\\])*")""", lambda found: found[1] or "", line)
    if re.search(r"(?<!<)<<(?!<)", re.sub(r'"[^"]*"', "", bare)):
        return True
    names_only_the_program = re.fullmatch(r"[^\s*]+[ :]\*", rule)
    if _EXPANSION.search(bare) and not names_only_the_program:
        return True
    for words in _commands(line):
        spellings = (" ".join(words), " ".join(map(unquoted, words)))
        if words[0].startswith("$") or any(_fits(rule, each) for each in spellings):
            return True
    return False


def _commands(line: str) -> Iterator[list[str]]:
    """The words of each simple command, as written, without redirections and comments."""
    words: list[str] = []
    for token in _TOKEN.finditer(f"{line}\n"):
        if word := token["word"]:
            words.append(word)
            if word.startswith('"') or '="' in word:
                for inner in _SUBSTITUTION.finditer(word):
                    yield from _commands(inner[1] or inner[2] or "")
        elif not token["ignored"]:
            yield from _unwrapped(words)
            words = []


def _unwrapped(words: list[str]) -> Iterator[list[str]]:
    """The command, and the one that it starts if it is a wrapper such as `sudo` or `timeout 5`."""
    is_wrapped = False
    for index, word in enumerate(words):
        is_wrappers_option = is_wrapped and re.match(r"[-\d]", word)
        if word in _KEYWORDS or re.match(r"\w+=", word) or is_wrappers_option:
            continue
        yield words[index:]
        if word not in _WRAPPERS:
            return
        is_wrapped = True


EVENTS = ("PreToolUse", "PostToolUse")
NOT_RUN = "hooks are not run"
NOT_LOADED = "Claude Code would not load"
_SCRIPT = r"^[^$*]*\.(py|sh|bash|[cm]?js|ts|rb|pl)$"
# Python's spellings in a regular expression, which mean nothing or something else in JavaScript.
_NOT_JAVASCRIPT = re.compile(r"\(\?[a-z]+\)|\(\?[P>#]|\\[AZz]")
_JSON_TYPES: dict[str, tuple[Any, str]] = {
    "timeout": ((int, float), "a number"),
    "if": (str, "text"),
    "args": (list, "a list"),
    "async": (bool, "true or false"),
    "asyncRewake": (bool, "true or false"),
}


class Handler(Options):
    """One entry of a `hooks` list, with Claude Code's keys."""

    model_config = ConfigDict(extra="allow")

    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    timeout: PositiveFloat = 600
    condition: str | None = Field(None, alias="if")
    in_background: bool = Field(False, alias="async")
    wakes_model: bool = Field(False, alias="asyncRewake")


class _Group(Options):
    model_config = ConfigDict(extra="allow")

    matcher: str | None = None
    hooks: list[Handler]


@dataclass(frozen=True)
class Hook:
    """A command hook, with the event and the tools that it applies to."""

    event: str
    matcher: Pattern
    handler: Handler
    root: Path  # ${CLAUDE_PLUGIN_ROOT}
    tools: list[str]  # those that the matcher lists by name
    where: Location
    is_dead: bool = False  # Claude Code would never run it

    @property
    def identity(self) -> tuple[Path, str]:
        return self.root, self.handler.model_dump_json()

    def meets(self, event: str, tool: str, args: Any) -> bool:
        """Whether the hook runs for this call."""
        is_matched = event == self.event and self.matcher.search(tool) is not None
        return is_matched and not self.is_dead and holds(self.handler.condition, tool, args)

    def _paths_under(self, variable: str, ending: str = "") -> list[str]:
        """The paths under `$variable/` that the command names, other than after a `>`."""
        line = " ".join([self.handler.command, *(self.handler.args or [])])
        read = re.sub(r">\s*\S+", "", line)
        names = re.findall(rf"""{variable}\}}?["']?/([^\s"';|&)]+)""", read)
        return [name for name in names if re.search(ending, name)]

    def scripts(self) -> list[Path]:
        """The files under its root that its command names."""
        paths = (self.root / name for name in self._paths_under("CLAUDE_PLUGIN_ROOT"))
        return [path for path in paths if is_file(path)]

    def missing_scripts(self, in_workspace: Callable[[str], bool]) -> Iterator[SuiteError]:
        for name in self._paths_under("CLAUDE_PLUGIN_ROOT", _SCRIPT):
            if not is_file(self.root / name):
                problem = f"a hook's script is missing: {relative(self.root / name, Path.cwd())}"
                yield SuiteError(problem, "restore it, or correct the command", self.where)
        for name in self._paths_under("CLAUDE_PROJECT_DIR", _SCRIPT):
            if not in_workspace(name):
                fix = 'CLAUDE_PROJECT_DIR is the workspace, so put the script in "workspace"'
                yield SuiteError(f"a hook's script is missing: {name}", fix, self.where)

    def misspelt_tools(self, offered: list[str]) -> Iterator[SuiteError]:
        """Only near misses, since a plugin may well guard tools that this agent lacks."""
        for name in self.tools:
            if name not in offered and (close := nearest(name, offered, 0.8)):
                problem = f'a hook\'s matcher names "{name}", and no such tool is offered'
                yield SuiteError(problem, f'did you mean "{close}"?', self.where)


def _listed_tools(matcher: str | None) -> list[str]:
    """The names in a matcher such as `Edit|Write`. Empty if it is a regular expression."""
    if not matcher or not re.fullmatch(r"[\w|, -]+", matcher):
        return []
    return [name.strip() for name in re.split("[|,]", matcher)]


def _matcher(text: str | None) -> Pattern:
    if names := _listed_tools(text):
        return Pattern(f"^({'|'.join(names)})$")
    return Pattern(text if text and text != "*" else "")


def read_hook_file(path: Path, preparation: Preparation, plugin: Path | None = None) -> list[Hook]:
    where = Location(path, 1)
    data = parse_json(read_text(path), where)
    if isinstance(data, dict) and any(event in data for event in EVENTS):
        fix = 'write {"hooks": {"PreToolUse": [...]}}'
        mistake = SuiteError(f'{NOT_LOADED} events that are not inside "hooks"', fix, where)
        if plugin is not None:
            raise mistake
        preparation.warnings.append(mistake)
    root = plugin or (path.parent.parent if path.parent.name == "hooks" else path.parent)
    return read_hooks(data, where, preparation, root, is_plugin=plugin is not None)


def read_hooks(
    data: Any, where: Location, preparation: Preparation, root: Path, *, is_plugin: bool = False
) -> list[Hook]:
    """The hooks that can run here. Other events and types become warnings."""
    events = data.get("hooks", data) if isinstance(data, dict) else None
    if not isinstance(events, dict):
        raise SuiteError("there are no hooks here", 'write {"hooks": {"PreToolUse": [...]}}', where)
    if not any(groups for event, groups in events.items() if event != "description"):
        preparation.warnings.append(SuiteError("there are no hooks here", "", where))
    hooks, root = [], overlaid(root, preparation.overlay)
    for event, groups in events.items():
        if event in EVENTS:
            hooks += _event_hooks(event, groups, where, preparation, root)
        elif close := nearest(event, EVENTS, 0.85):
            raise SuiteError(f'unknown event "{event}"', f'did you mean "{close}"?', where)
        elif event != "description":
            preparation.warnings.append(SuiteError(f"{event} {NOT_RUN}", "", where))
    groups = [group for event in EVENTS for group in events.get(event, [])]
    for problem, fix in _refusals(groups):
        if is_plugin:
            raise SuiteError(f"{NOT_LOADED} the plugin: {problem}", fix, where)
        preparation.warnings.append(Gap(f"{NOT_LOADED} these hooks: {problem}", fix, where))
        return [replace(hook, is_dead=True) for hook in hooks]
    return hooks


def _refusals(groups: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """What `Options` would forgive, and Claude Code does not: each problem, with its fix."""
    for group in groups:
        if not isinstance(group.get("matcher", ""), str):
            yield '"matcher" is not text', "give a tool's name, or leave the key out"
        for handler in group["hooks"]:
            if "type" not in handler:
                yield 'a hook has no "type"', 'add "type": "command"'
            elif handler["type"] != "command" and nearest(handler["type"], ["command"], 0.8):
                yield f'there is no type "{handler["type"]}"', 'write "command"'
            for key, (kind, name) in _JSON_TYPES.items():
                if key in handler and not isinstance(handler[key], kind):
                    yield f'a hook\'s "{key}" is not {name}', "correct it, or leave the key out"


def _event_hooks(
    event: str, groups: Any, where: Location, preparation: Preparation, root: Path
) -> list[Hook]:
    if not isinstance(groups, list):
        raise SuiteError(f'"{event}" must be a list', 'write [{"matcher", "hooks"}]', where)
    hooks = []
    for group in (parse(_Group, entry, where) for entry in groups):
        preparation.warnings += _misspelt_keys(group, where)
        foreign = _NOT_JAVASCRIPT.search(group.matcher or "")
        if foreign:
            problem = f"the matcher {group.matcher} is not JavaScript, so it matches no tool"
            preparation.warnings.append(SuiteError(problem, f"take {foreign[0]} out", where))
        for handler in group.hooks:
            if handler.type != "command":
                preparation.warnings.append(SuiteError(f"{handler.type} {NOT_RUN}", "", where))
                continue
            if not handler.command:
                raise SuiteError(f'a {event} hook has no "command"', "add it", where)
            with errors_at(where):
                matcher, tools = _matcher(group.matcher), _listed_tools(group.matcher)
            if fix := why_never(handler.condition):
                problem = f'no call meets a hook\'s "if": {handler.condition}'
                preparation.warnings.append(SuiteError(problem, fix, where))
            hooks.append(Hook(event, matcher, handler, root.resolve(), tools, where, bool(foreign)))
    return hooks


def _misspelt_keys(group: _Group, where: Location) -> Iterator[SuiteError]:
    """Warn of near misses only, since any other unknown key may be one of Claude Code's."""
    for part in (group, *group.hooks):
        known = [field.alias or name for name, field in type(part).model_fields.items()]
        for key in part.model_extra or ():
            if close := nearest(key, known, 0.75):
                yield SuiteError(f'a hook\'s "{key}" is ignored', f'did you mean "{close}"?', where)
