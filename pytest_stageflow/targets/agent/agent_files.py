"""Finding and reading `*.agent.yaml`. Keys that only Stageflow uses are passed over."""

import contextlib
import json
from pathlib import Path
from typing import Any

from pytest_stageflow.core.data import LocatedDict, place
from pytest_stageflow.core.errors import SuiteError, nearest
from pytest_stageflow.core.options import listed
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.readers.files import folders_up
from pytest_stageflow.readers.yaml_reader import read_mapping
from pytest_stageflow.suite.loading import Suite, foreign_model

_GROUPS = {"read": ["read", "grep", "find", "ls"], "write": ["write", "edit"], "shell": ["bash"]}
_SHARED_KEYS = ("instructions", "params", "output_schema", "max_steps")


def find_agent_file(name: str, folder: Path, suite: Suite) -> LocatedDict:
    """The agent with this file name or id: beside the suite, or in an `agents` folder above it."""
    names = []
    homes = [folder, *(above / "agents" for above in folders_up(folder, suite.settings.root))]
    for home in homes:
        paths = sorted([*home.glob("*.agent.yaml"), *home.glob("*.agent.yml")])
        for path in paths:
            names.append(path.name.rpartition(".agent.")[0])
            if names[-1] == name:
                return read_mapping(path)
        for path in paths:
            with contextlib.suppress(SuiteError):
                if (keys := read_mapping(path)).get("id") == name:
                    return keys
    fix = _what_to_write(name, suite)
    if close := nearest(name, names):
        fix = f'did you mean "{close}"? If not, {fix}'
    raise SuiteError(f'there is no agent "{name}"', fix)


def _what_to_write(name: str, suite: Suite) -> str:
    """A file to start from, with the tools that the suite's cases name."""
    named = [*suite.spec.conversation.read_only_tools, *_mocked(suite)]
    for expected in (case.expected for case in suite.cases if isinstance(case.expected, dict)):
        for key in ("tools", "forbidden_tools"):
            named += [each for each in listed(expected.get(key) or []) if isinstance(each, str)]
    tools = [tool for tool in dict.fromkeys(named) if "*" not in tool]
    lines = ["instructions: |", "  The agent's system prompt."]
    if tools:
        lines.append(
            "tools:  # those that the cases name; add a description and parameters to each"
        )
        lines += [f"  - {{name: {json.dumps(tool, ensure_ascii=False)}}}" for tool in tools]
    start = (
        f"write {name}.agent.yaml, beside the suite or in agents/. "
        "Stageflow's built-in agents need one too. Start from this:"
    )
    return "\n    ".join([start, *lines])


def _texts(keys: LocatedDict, path: str) -> list[str]:
    return [str(item) for item in listed(DataPath.parse(path).find(keys) or [])]


def agent_keys(keys: LocatedDict, suite: Suite) -> LocatedDict:
    """The file as the keys of an inline agent."""
    if not keys.get("instructions"):
        raise SuiteError('the agent has no "instructions"', "add them", keys.where)
    _refuse_misspelt_keys(keys)
    inline = LocatedDict(keys.where)
    for key in _SHARED_KEYS:
        if key in keys:
            inline.put(key, keys[key], keys.places[key])
    where = place(keys, "model", keys.where)
    inline.put("model", foreign_model(keys.get("model"), where), where)
    inline.put("tools", _tools(keys, suite), place(keys, "tools", keys.where))
    return inline


def _refuse_misspelt_keys(keys: LocatedDict) -> None:
    """Passed over like Stageflow's own keys, `aprovals` would let a tool run unasked."""
    for holder, known in (
        (keys, (*_SHARED_KEYS, "model", "tools", "approvals")),
        (keys.get("approvals"), ("ask_first",)),
        (keys.get("tools"), ("builtin", "builtin_tools", "functions", "mcp", "mcp_servers")),
    ):
        if not isinstance(holder, dict):
            continue
        for key in holder:
            if key not in known and (close := nearest(key, known, 0.8)) and close not in holder:
                where = place(holder, key, keys.where)
                raise SuiteError(f'unknown key "{key}"', f'did you mean "{close}"?', where)


def approvals(keys: LocatedDict) -> list[str]:
    """The tools that need a person's approval."""
    return _texts(keys, "approvals.ask_first")


def _tools(keys: LocatedDict, suite: Suite) -> Any:
    declared = keys.get("tools") or {}
    if not isinstance(declared, dict):
        return declared
    where = place(keys, "tools", keys.where)
    builtin = [tool for name in _texts(keys, "tools.builtin") for tool in _GROUPS.get(name, [name])]
    functions = list(listed(declared.get("functions") or []))
    described = {function.get("name") for function in functions if isinstance(function, dict)}
    served = [*_mcp_tools(keys, suite)]
    served += [f"stageflow.{name}" for name in _texts(keys, "tools.stageflow.tools")]
    stubs = [{"name": name} for name in dict.fromkeys(served) if name not in described]
    tools = LocatedDict(where)
    tools.put("builtin", [*builtin, *_texts(keys, "tools.builtin_tools")], where)
    tools.put("functions", [*functions, *stubs], where)
    tools.put("mcp_servers", declared.get("mcp_servers") or {}, where)
    return tools


def _mcp_tools(keys: LocatedDict, suite: Suite) -> list[str]:
    servers = keys["tools"].get("mcp") if keys.get("tools") else None
    tools = []
    for server, names in servers.items() if isinstance(servers, dict) else ():
        if "*" in listed(names):
            # No server is there to ask, so these are the tools that the suite knows of.
            known = [*approvals(keys), *suite.spec.conversation.read_only_tools, *_mocked(suite)]
            own = (name for name in known if name.startswith(f"{server}.") and "*" not in name)
            tools += sorted(own)
        else:
            tools += [f"{server}.{name}" for name in listed(names or [])]
    return tools


def _mocked(suite: Suite) -> list[str]:
    mocks = (case.input_key("tool_mocks") for case in suite.cases)
    return [name for own in mocks if isinstance(own, dict) for name in own]
