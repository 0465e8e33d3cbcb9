"""`kind: agent` and `kind: internal_agent`: a conversation with tools."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt, PrivateAttr

from pytest_stageflow.calls.apis.fields import get
from pytest_stageflow.calls.types import Request
from pytest_stageflow.claude_code.hook_files import read_hook_file
from pytest_stageflow.claude_code.skills import catalogue
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import LocatedDict, place
from pytest_stageflow.core.errors import ModelDownError, SuiteError, nearest, suggest
from pytest_stageflow.core.options import Options, listed, parse
from pytest_stageflow.core.output import Output
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.readers.files import folders_up
from pytest_stageflow.readers.yaml_reader import read_mapping
from pytest_stageflow.suite.fields import Params, PromptText, Schema
from pytest_stageflow.suite.loading import Preparation, Suite, foreign_model
from pytest_stageflow.suite.spec import Conversation, Model
from pytest_stageflow.targets.agent.dialogue import Dialogue
from pytest_stageflow.targets.agent.mcp_servers import connect, require_sdk
from pytest_stageflow.targets.agent.tools import Tool, Tools, ToolSet, build_tools, names_match
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import SCRIPT_SCHEMA, check_scenario, read_scenario
from pytest_stageflow.targets.setups import SetUp, SetUpKeys
from pytest_stageflow.workspace.builtin_tools import BUILTINS

_GROUPS = {"read": ["read", "grep", "find", "ls"], "write": ["write", "edit"], "shell": ["bash"]}
_ASK_FIRST = "approvals.ask_first"  # the tools that need a person's approval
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
    named = _named_by(suite)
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
    """The file as the keys of an inline agent. Keys that only Stageflow uses are passed over."""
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
    servers = get(keys.get("tools"), "mcp")
    tools = []
    for server, names in servers.items() if isinstance(servers, dict) else ():
        if "*" in listed(names):
            # No server is there to ask, so these are the tools that the suite knows of.
            known = [*_texts(keys, _ASK_FIRST), *_named_by(suite)]
            own = (name for name in known if name.startswith(f"{server}.") and "*" not in name)
            tools += sorted(own)
        else:
            tools += [f"{server}.{name}" for name in listed(names or [])]
    return tools


def _named_by(suite: Suite) -> list[str]:
    """The tools that the suite marks as read-only, or mocks."""
    mocks = (case.input_key("tool_mocks") for case in suite.cases)
    mocked = [name for own in mocks if isinstance(own, dict) for name in own]
    return [*suite.spec.conversation.read_only_tools, *mocked]


class AgentKeys(Options):
    """The keys that define an agent, in the suite or in its own file."""

    model: Model | None = None
    instructions: PromptText | None = None
    tools: Tools = Field(default_factory=ToolSet)
    params: Params = Field(default_factory=dict)
    output_schema: Schema | None = None
    max_steps: PositiveInt = 20


class _AgentBase(BuiltinTarget, AgentKeys, SetUpKeys):
    """What both kinds of agent share. They differ in the key that names the agent's file."""

    _keys: AgentKeys = PrivateAttr()
    _opening: Request = PrivateAttr()
    _tools: list[Tool] = PrivateAttr()
    _ask_first: list[str] = PrivateAttr(default_factory=list)
    _setup: SetUp = PrivateAttr()

    def prepare(self, preparation: Preparation) -> None:
        suite = preparation.suite
        keys = self._keys = self._with_file(suite)
        reading = suite.spec.conversation.read_only_tools
        acting = (name for name in reading if name in BUILTINS and name != "Skill")
        if wrong := [name for name in acting if not BUILTINS[name].read]:
            fix = "take it out of read_only_tools"
            raise SuiteError(
                f'"{wrong[0]}" is not a reading tool', fix, suite.place_of("conversation")
            )
        if keys.tools.mcp_servers:
            require_sdk()
        where = getattr(keys.instructions, "where", None)
        instructions = keys.instructions and preparation.prompt(str(keys.instructions), where)
        hooks = read_hook_file(self.hooks, preparation) if self.hooks else []
        setup = self._setup = SetUp(self, preparation, hooks, reads_plugin=True)
        tools = build_tools(keys.tools, setup.project, setup.skills)
        self._tools = [self._with_permissions(tool) for tool in tools]
        for hook in setup.hooks:
            preparation.warnings += hook.misspelt_tools([tool.name for tool in self._tools])
        system = "\n\n".join(filter(None, [instructions, catalogue(setup.skills)]))
        self._opening = Request(
            preparation.choose_model(keys.model),
            [{"role": "system", "content": system}] if system else [],
            keys.params,
            schema=keys.output_schema.data if keys.output_schema else None,
        )
        self._opening.model.check_client(keys.params, has_tools=True)

    def _with_file(self, suite: Suite) -> AgentKeys:
        if not (name := getattr(self, "agent", None) or getattr(self, "profile", None)):
            return self
        file = find_agent_file(name, (self.where or suite.where).path.parent, suite)
        self._ask_first = _texts(file, _ASK_FIRST)
        keys = parse(AgentKeys, agent_keys(file, suite), file.where)
        inline = self.model_fields_set & set(AgentKeys.model_fields)
        return keys.model_copy(update={key: getattr(self, key) for key in inline})

    @property
    def _conversation(self) -> Conversation:
        return self._setup.suite.spec.conversation

    def _with_permissions(self, tool: Tool) -> Tool:
        """The tool, marked as read-only or as needing approval if a pattern names it."""
        reading = [] if tool.name in BUILTINS else self._conversation.read_only_tools
        reads = any(names_match(pattern, tool.name) for pattern in reading)
        asks = any(names_match(pattern, tool.name) for pattern in self._ask_first)
        return replace(tool, reads=tool.reads or reads, ask_first=tool.ask_first or asks)

    def check(self, case: Case, preparation: Preparation) -> None:
        offered = self.offered_tools()
        scenario = check_scenario(case, preparation)
        self._setup.layers(case)
        for name in scenario.tool_mocks.keys() - set(offered) if offered is not None else ():
            problem = f'no tool "{name}" is offered, so its mock is never used'
            preparation.warnings.append(
                SuiteError(problem, suggest(name, offered or []), case.where)
            )

    def shows_whole_prompt(self) -> bool:
        return True

    def input_schema(self) -> dict[str, Any] | None:
        return SCRIPT_SCHEMA

    def answer_schema(self) -> JsonSchema | None:
        return self._keys.output_schema

    def offered_tools(self) -> list[str] | None:
        return None if self._keys.tools.mcp_servers else [tool.name for tool in self._tools]

    async def open_workspace(self, case: Case, context: Context) -> None:
        await self._setup.open(case, context)

    def changes_workspace(self) -> bool:
        acts = (tool.name in BUILTINS and not tool.reads for tool in self._tools)
        return self._conversation.tools_act and any(acts)

    def runs_user_code(self) -> bool:
        tools, setup = self._keys.tools, self._setup
        has_calls = any(function.call for function in tools.functions)
        acts = self._conversation.tools_act
        return bool(has_calls or tools.mcp_servers or setup.hooks or setup.has_workspace or acts)

    def has_dry_run(self) -> bool:
        return True

    async def run(self, case: Case, context: Context) -> Output:
        tools, hooks = self._tools, self._setup.hooks
        if context.client.is_dry and self.runs_user_code():
            tools, hooks = [replace(tool, run=None) for tool in tools], []
        elif not context.client.is_dry:
            tools = await self._start(case, context)
        scenario = read_scenario(case, self._conversation)
        dialogue = Dialogue(self._opening, tools, hooks, self._keys.max_steps, scenario, context)
        output = await dialogue.run()
        output = output.with_reading(offered_tools=[tool.name for tool in tools])
        if context.workspace is None:
            return output
        files = await in_thread(context.workspace.changes)
        return output.with_files(files, context.workspace.texts_before)

    async def _start(self, case: Case, context: Context) -> list[Tool]:
        """Make the trial's workspace and start its servers."""
        setup, conversation = self._setup, self._conversation
        if conversation.tools == "real" and not context.suite.settings.allow_real_tools:
            fix = "pass --eval-allow-real-tools, or use tools: workspace"
            raise ModelDownError(
                f'under "tools: real" the agent can act on this machine\n  fix: {fix}'
            )
        hides_project = bool(setup.layers(case)) or conversation.tools_act
        if setup.skills or setup.hooks or hides_project:
            workspace = await setup.open(case, context)
            workspace.hides_project = hides_project
        tools = {tool.name: tool for tool in self._tools}
        for name, server in self._keys.tools.mcp_servers.items():
            for tool in await connect(name, server, context):
                tools[tool.name] = self._with_permissions(tool)
        return list(tools.values())


class AgentTarget(_AgentBase):
    """A conversation with an agent, from a file or given here. Keys here win over the file's."""

    agent: str | None = None


class InternalAgentTarget(_AgentBase):
    """One of Stageflow's built-in agents, from an agent file that the user supplies."""

    profile: str
