"""Handing `plugin`, `skills` and `hooks` to Claude Code, and checking that it took them."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_stageflow.claude_code.hook_files import NOT_RUN, Hook, read_hooks
from pytest_stageflow.claude_code.plugins import evals_folder, is_plugin, read_manifest
from pytest_stageflow.claude_code.skills import AGENT_ONLY
from pytest_stageflow.claude_code.stream import Stream
from pytest_stageflow.core.data import plain
from pytest_stageflow.core.errors import Location, ModelDownError, SuiteError, TrialError, relative
from pytest_stageflow.readers.files import Overlay, read_text
from pytest_stageflow.readers.json_reader import parse_json
from pytest_stageflow.suite.fingerprints import files_in
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.setups import SetUp, SetUpKeys
from pytest_stageflow.workspace.folder import Workspace, walk
from pytest_stageflow.workspace.overlaid import overlaid, write_over

_INSTALLED = ("node_modules", ".venv", "venv")
_STREAM_FLAGS = {"--print": [], "--output-format": ["stream-json"], "--verbose": []}
_SWITCHED_OFF_BY = {
    "--bare": ("plugin", "skills", "hooks"),
    "--safe-mode": ("plugin", "skills", "hooks"),
    "--disable-slash-commands": ("skills",),
    "--restricted": ("skills",),
}


class ClaudeSetUp:
    """A command target's plugin, skills and hooks, to be handed to Claude Code.

    The target makes it at collection. Its trials share it, and each installs copies of its own.
    """

    def __init__(self, keys: SetUpKeys, words: list[str], preparation: Preparation) -> None:
        self._keys = keys
        self._words = words
        self._given = {"--print" if word == "-p" else word.partition("=")[0] for word in words}
        self._refuse_clashes()
        if keys.plugin and not is_plugin(keys.plugin):
            fix = "name the folder that holds .claude-plugin/, skills/ or hooks/"
            raise SuiteError(f"{relative(keys.plugin, Path.cwd())} is not a plugin", fix)
        if keys.plugin:
            read_manifest(keys.plugin)
        self._hooks, hooks = _read_hooks(keys.hooks, preparation) if keys.hooks else ({}, [])
        self.setup = SetUp(keys, preparation, hooks, reads_plugin=False)
        # The program reads the skills and runs the hooks, so our own loop's limits do not apply.
        preparation.warnings[:] = [
            each
            for each in preparation.warnings
            if not each.problem.endswith((AGENT_ONLY, NOT_RUN))
        ]
        # By key, beside the workspace. A plugin with no manifest is named after its folder.
        self._homes = {"plugin": f"plugin/{keys.plugin.name}"} if keys.plugin else {}
        self._homes |= {"hooks": "eval-hooks"} if keys.hooks else {}
        files = files_in(keys.plugin) if keys.plugin else []
        self._mutated = {
            path: told
            for path in files
            if path.name == "SKILL.md"
            and (told := preparation.prompt(read_text(path), Location(path, 1))) != read_text(path)
        }

    def _refuse_clashes(self) -> None:
        for flag in sorted(self._given & set(_SWITCHED_OFF_BY)):
            for key in _SWITCHED_OFF_BY[flag]:
                if getattr(self._keys, key):
                    problem = f'{flag} keeps the program from using all of "{key}"'
                    raise SuiteError(problem, f'take {flag} out of "run"')
        sources = re.search(r"--setting-sources[=\0]([^\0]*)", "\0".join(self._words))
        if self._keys.skills and sources and "project" not in sources[1]:
            fix = "add project to --setting-sources"
            raise SuiteError('the program reads "skills" as part of the project\'s settings', fix)

    def install(self, workspace: Workspace) -> list[str]:
        """Put copies beside the workspace, and give the flags to add to `run`."""
        homes = {key: workspace.base / home for key, home in self._homes.items()}
        flags = self._stream_flags()
        try:
            if self._keys.plugin:
                self._copy_plugin(self._keys.plugin, homes["plugin"])
            if self._keys.hooks:
                (homes["hooks"] / "hooks").mkdir(parents=True)
                (homes["hooks"] / "hooks/hooks.json").write_text(json.dumps(self._hooks), "utf-8")
            if self.setup.skills:
                flags += ["--add-dir", str(_as_added_folder(workspace.base / "skills"))]
        except OSError as error:
            raise TrialError(workspace.public(f"the set-up cannot be copied: {error}")) from None
        for home in homes.values():
            flags += ["--plugin-dir", str(home)]
        return [*flags, "--include-hook-events"] if homes else flags

    def _stream_flags(self) -> list[str]:
        """The flags for streamed JSON that `run` lacks. None for a wrapper of another name."""
        if not any(Path(word).name in ("claude", "claude.exe") for word in self._words):
            return []
        missing = (flag for flag in _STREAM_FLAGS if flag not in self._given)
        return [word for flag in missing for word in (flag, *_STREAM_FLAGS[flag])]

    def _copy_plugin(self, plugin: Path, home: Path) -> None:
        self.setup.copy(plugin, home, left_out=(".git", ".env", *_INSTALLED))
        # By its place, not its name, which a skill may have too.
        cases = home / evals_folder(plugin).relative_to(plugin)
        if cases.is_symlink() and cases.parent.resolve().is_relative_to(home):
            cases.unlink()
        elif cases.is_dir() and home in cases.resolve().parents:
            shutil.rmtree(cases)
        write_over(home, plugin, Overlay(self._mutated))
        _link_back(plugin, home)

    def fault(self, stream: Stream) -> ModelDownError | None:
        """The program carries on without a plugin that it cannot load."""
        if stream.start is None or stream.start.plugins is None:
            return None
        loaded = {str(plugin.get("path")) for plugin in stream.start.plugins}
        for key, home in self._homes.items():
            problem = f'the program did not load all of "{key}"'
            for error in stream.start.plugin_errors:
                if str(error.get("path", f"/{home}")).startswith(f"/{home}"):
                    return ModelDownError(f"{problem}: {error.get('message')}")
            if f"/{home}" not in loaded:
                fix = 'a wrapper in "run" must pass its arguments on'
                return ModelDownError(f"{problem}\n  fix: {fix}")
        return None

    def warnings(self, stream: Stream) -> Iterator[str]:
        plugins = stream.start.plugins if stream.start else []
        if plugins is None and self._homes:
            yield "the program does not say which plugins it loaded"
        for source in (str(plugin.get("source", "@inline")) for plugin in plugins or []):
            if not source.endswith(("@inline", "@builtin")):
                yield f"the installed plugin {source} was loaded too; see --setting-sources"


def _link_back(plugin: Path, home: Path) -> None:
    """Let a copy reach what it lacks: the targets of links out of it, and installed packages."""
    for link in [path for path in walk(home, set()) if path.is_symlink()]:
        original = Path(os.path.realpath(plugin / link.relative_to(home)))
        if not original.is_relative_to(plugin.resolve()):
            link.unlink()
            link.symlink_to(original)
    for folder in [Path(folder) for folder, _, _ in os.walk(home)]:
        for name in _INSTALLED:
            if (original := plugin / folder.relative_to(home) / name).is_dir():
                (folder / name).symlink_to(original)


def _as_added_folder(skills: Path) -> Path:
    """Move skills to `.claude/skills`, where they keep their names. A plugin would prefix them."""
    added = skills.with_name("eval-skills")
    (added / ".claude").mkdir(parents=True)
    skills.rename(added / ".claude" / "skills")
    return added


def _read_hooks(path: Path, preparation: Preparation) -> tuple[dict[str, Any], list[Hook]]:
    """As a plugin's hooks. `--settings` would pass over a mistake in them without a word."""
    where = Location(path, 1)
    data = parse_json(read_text(path), where)
    root = path.parent.parent if path.parent.name == "hooks" else path.parent
    hooks = read_hooks(data, where, preparation, root)
    events = plain(data.get("hooks", data))
    events.pop("description", None)
    return {"hooks": _rooted(events, str(overlaid(root, preparation.overlay)))}, hooks


def _rooted(data: Any, root: str) -> Any:
    """With CLAUDE_PLUGIN_ROOT as the hooks' own folder, not the plugin that carries them."""
    if isinstance(data, str):
        return data.replace("${CLAUDE_PLUGIN_ROOT}", root)
    if isinstance(data, list):
        return [_rooted(item, root) for item in data]
    if not isinstance(data, dict):
        return data
    own = {key: _rooted(value, root) for key, value in data.items()}
    if "command" in own and "args" not in own:
        own["command"] = f"export CLAUDE_PLUGIN_ROOT={shlex.quote(root)}; {data['command']}"
    return own
