"""A Claude Code plugin's folder: its skills and hooks."""

import os
from pathlib import Path
from typing import Any

from pytest_stageflow.claude_code.hook_files import NOT_LOADED, Hook, read_hook_file, read_hooks
from pytest_stageflow.claude_code.skills import Skill, read_skills
from pytest_stageflow.core.errors import Location, SuiteError, errors_at, relative
from pytest_stageflow.core.options import listed
from pytest_stageflow.readers.files import is_file, is_folder, read_text, require_folder
from pytest_stageflow.readers.json_reader import parse_json
from pytest_stageflow.suite.loading import Preparation

_MANIFEST = ".claude-plugin/plugin.json"
_MANIFESTS = (_MANIFEST, "plugin.json")
_PARTS = (_MANIFEST, "skills", "hooks", "SKILL.md")
_LEFT_OUT = {"agents": "subagents", "commands": "commands", ".mcp.json": "MCP servers"}


def read_manifest(plugin: Path, names: tuple[str, ...] = _MANIFESTS) -> dict[str, Any]:
    for path in filter(is_file, (plugin / name for name in names)):
        where = Location(path, 1)
        if not isinstance(manifest := parse_json(read_text(path), where), dict):
            raise SuiteError("the manifest is not an object", 'write {"name": "..."}', where)
        return manifest
    return {}


def is_plugin(folder: Path) -> bool:
    return any((folder / part).exists() for part in (*_MANIFESTS, *_PARTS, *_LEFT_OUT))


def evals_folder(plugin: Path) -> Path:
    """Where the plugin keeps its cases for `claude plugin eval`."""
    extras = read_manifest(plugin).get("experimental")
    named = extras.get("evals") if isinstance(extras, dict) else None
    path = Path(named if isinstance(named, str) else "")
    is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
    return plugin / (path if is_inside else "evals")


def read_plugin(folder: Path, preparation: Preparation) -> tuple[list[Skill], list[Hook]]:
    """A plugin's skills and hooks. Its other parts become warnings."""
    where = Location(folder / _MANIFEST, 1)
    manifest = read_manifest(folder, (_MANIFEST,))
    if not any(_exists(folder / part) for part in _PARTS):
        fix = "name the folder that holds .claude-plugin/, skills/, hooks/ or SKILL.md"
        raise SuiteError(f"{relative(folder, Path.cwd())} is not a plugin", fix)
    for part, what in _LEFT_OUT.items():
        if (folder / part).exists():
            preparation.warnings.append(
                SuiteError(f"the plugin's {what} are not loaded", "", where)
            )
    plugin = (str(manifest.get("name") or folder.name), folder)
    declared = listed(manifest.get("hooks") or [])
    skills, hooks = [], []
    with errors_at(where):
        for home in _skill_homes(folder, manifest, preparation):
            skills += read_skills(require_folder(home), preparation, plugin)
        for file in _paths(folder, "hooks/hooks.json", [e for e in declared if isinstance(e, str)]):
            hooks += read_hook_file(file, preparation, folder)
    for inline in (entry for entry in declared if not isinstance(entry, str)):
        if isinstance(inline, dict) and "hooks" in inline:
            problem = f'{NOT_LOADED} the plugin: its "hooks" has another "hooks" inside'
            raise SuiteError(problem, 'write "hooks": {"PreToolUse": [...]}', where)
        hooks += read_hooks(inline, where, preparation, folder, is_plugin=True)
    return skills, hooks


def _exists(path: Path) -> bool:
    return is_file(path) or is_folder(path)


def _skill_homes(folder: Path, manifest: dict[str, Any], preparation: Preparation) -> list[Path]:
    """A SKILL.md at the root counts only if the plugin has no other place for skills."""
    homes = _paths(folder, "skills", manifest.get("skills"))
    own = folder / "SKILL.md"
    if is_file(own) and not homes:
        return [folder]
    if is_file(own) and folder not in homes:
        problem = "this skill is not loaded, since the plugin has a folder of skills"
        preparation.warnings.append(SuiteError(problem, "move it there", Location(own, 1)))
    return homes


def _paths(folder: Path, default: str, named: Any) -> list[Path]:
    """The default path if it exists, then those that the manifest names, each once."""
    for name in listed(named or []):
        if name != "." and not str(name).startswith("./"):
            raise SuiteError(f'{NOT_LOADED} a plugin that names "{name}"', "start the path with ./")
    names = [*([default] if _exists(folder / default) else []), *listed(named or [])]
    return list(dict.fromkeys(Path(os.path.normpath(folder / str(name))) for name in names))
