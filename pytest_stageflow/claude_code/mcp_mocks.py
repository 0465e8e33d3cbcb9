"""Mocks of MCP tools, as `claude plugin eval` keeps them: `mocks/SERVER/TOOL.md`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pytest_stageflow.core.data import compact_json, plain, show
from pytest_stageflow.core.errors import Location, SuiteError, errors_at
from pytest_stageflow.core.options import Data, Names, Options, listed, parse
from pytest_stageflow.matching.patterns import Pattern
from pytest_stageflow.readers.files import is_file, read_text
from pytest_stageflow.readers.json_reader import parse_json
from pytest_stageflow.readers.yaml_reader import read_markdown
from pytest_stageflow.workspace.project import ToolError

_WHOLE_SERVER, _TOOL_LIST = "_server.md", "_tools.json"
_ANY_INPUT = {"type": "object", "additionalProperties": True}
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_REGEX = re.compile(r"/(.+)/([ims]*)", re.DOTALL)
_INPUT = r"input\.(?P<field>[\w.-]+)"
_PLACEHOLDER = re.compile(
    rf"\{{\{{\s*(?:{_INPUT}|file:(?P<file>(?:[^{{}}]|\{{[^{{}}]*\}})+?))\s*\}}\}}"
)


class _Keys(Options):
    type: Literal["fixed", "agent"] = "fixed"
    expect: dict[str, Data] = Field(default_factory=dict)
    error: bool = False
    abort_when: Names = Field(default_factory=list)
    tools: Names = Field(default_factory=list)


@dataclass(frozen=True)
class MockTool:
    """One tool's mock. `listing` is its entry in the server's list of tools."""

    path: Path
    keys: _Keys
    body: str
    listing: dict[str, Any]

    def breach(self, arguments: Any) -> str | None:
        """How a call's input goes against `expect`, if it does."""
        for path, wanted in self.keys.expect.items():
            value = _find(arguments, path)
            if not _fits(value, wanted):
                found = "missing" if value is None else show(value, 60)
                return f"{path} is {found}, and the mock expects {show(wanted, 60)}"
        return None

    def text(self, arguments: Any) -> str:
        """The body, with the call's input and the fixtures filled in."""

        def field(found: re.Match[str]) -> str:
            return _as_text(_find(arguments, found["field"]))

        def fill(found: re.Match[str]) -> str:
            if found["field"]:
                return field(found)
            return self._fixture(re.sub(rf"\{{{_INPUT}\}}", field, found["file"].strip()))

        return _PLACEHOLDER.sub(fill, self.body)

    def _fixture(self, name: str) -> str:
        # The model under test may supply part of the name, and the graders are close by.
        path = self.path.parent / name
        is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if "\0" in name or not is_inside or not is_file(path):
            raise ToolError(f"{{{{file:{name}}}}}: no such fixture")
        return read_text(path)


def _find(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else compact_json(value)


def _pattern(wanted: Any) -> Pattern | None:
    found = _REGEX.fullmatch(wanted) if isinstance(wanted, str) else None
    return Pattern(found[1], found[2]) if found else None


def _fits(value: Any, wanted: Any) -> bool:
    if value is None:
        return None in listed(wanted)
    if isinstance(wanted, str) and wanted in _TYPES:
        return type(value) in _TYPES[wanted]
    if pattern := _pattern(wanted):
        return pattern.search(_as_text(value)) is not None
    return _as_text(value) in map(_as_text, listed(wanted))


def read_mocks(folders: list[Path]) -> dict[str, dict[str, MockTool]]:
    """The tools of each server, by name. A later folder's mock replaces an earlier one's."""
    servers: dict[str, dict[str, MockTool]] = {}
    homes = [home for folder in folders for home in sorted(folder.glob("[!.]*/"))]
    for server in dict.fromkeys(home.name for home in homes):
        own = [home for home in homes if home.name == server]
        files = {path.name: path for home in own for path in sorted(home.glob("[!.]*"))}
        if tools := dict(_read_server(files)):
            servers[server] = tools
    return servers


def _read_server(files: dict[str, Path]) -> Iterator[tuple[str, MockTool]]:
    listings = _read_listings(files[_TOOL_LIST]) if _TOOL_LIST in files else {}
    paths = [path for path in files.values() if path.suffix == ".md" and path.stem != "README"]
    # The whole server's mock comes first, so that a tool's own replaces it.
    for path in sorted(paths, key=lambda path: path.name != _WHOLE_SERVER):
        keys, body = _read_mock(path)
        for name in keys.tools if path.name == _WHOLE_SERVER else [path.stem]:
            listing = {"name": name, "inputSchema": _ANY_INPUT} | listings.get(name, {})
            yield name, MockTool(path, keys, body, listing)


def _read_mock(path: Path) -> tuple[_Keys, str]:
    where = Location(path, 1)
    front, body = read_markdown(path)
    keys = parse(_Keys, front or {}, where)
    if path.name == _WHOLE_SERVER and not keys.tools:
        raise SuiteError("the mock answers no tool", 'list them under "tools"', where)
    if keys.abort_when and keys.type != "agent":
        raise SuiteError('only a model can judge "abort_when"', 'add "type: agent"', where)
    with errors_at(where):
        for wanted in keys.expect.values():
            _pattern(wanted)
    return keys, body


def _read_listings(path: Path) -> dict[str, dict[str, Any]]:
    where = Location(path, 1)
    tools = plain(parse_json(read_text(path), where))
    for key in ("result", "tools"):
        if isinstance(tools, dict):
            tools = tools.get(key, tools)
    if not isinstance(tools, list) or not all(isinstance(each, dict) for each in tools):
        raise SuiteError("this is no list of tools", "save the answer to tools/list", where)
    # Not `outputSchema`, for which the program would want more than a mock's text.
    kept = ("description", "inputSchema", "annotations")
    return {
        str(each.get("name")): {key: each[key] for key in kept if key in each} for each in tools
    }


def declared_servers(plugin: Path, manifest: dict[str, Any]) -> Iterator[str]:
    """The names of the MCP servers that a plugin brings."""
    for entry in [".mcp.json", *listed(manifest.get("mcpServers") or [])]:
        servers = entry
        if isinstance(entry, str) and entry.endswith(".json") and is_file(plugin / entry):
            servers = parse_json(read_text(plugin / entry), Location(plugin / entry, 1))
        if isinstance(servers, dict):
            yield from servers.get("mcpServers", servers) or ()
