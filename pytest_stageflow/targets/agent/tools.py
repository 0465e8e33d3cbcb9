"""The tools that an agent is offered, as a suite declares them."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from pytest_stageflow.claude_code.skills import Skill, load_skill
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import Location, SuiteError, TrialError, suggest
from pytest_stageflow.core.options import Data, Names, Options
from pytest_stageflow.core.output import to_output
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.suite.fields import Function, LongText, Schema
from pytest_stageflow.suite.mocks import Mock
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.builtin_tools import BUILTINS, run_shell
from pytest_stageflow.workspace.folder import READ_ONLY_FOLDERS
from pytest_stageflow.workspace.project import Project, ToolError

_ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


def names_match(pattern: str, name: str) -> bool:
    """Whether `pattern` names the tool. `server.*` names all of that server's."""
    return name.startswith(pattern[:-1]) if pattern.endswith(".*") else name == pattern


class FunctionTool(Options):
    name: Annotated[str, Field(min_length=1)]
    description: LongText = ""
    parameters: Schema | None = None
    result: Data = None
    call: Function | None = None
    ask_first: bool = False


class McpServer(Options):
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    ask_first: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_one_address(self) -> "McpServer":
        if (self.command is None) == (self.url is None):
            raise SuiteError('an MCP server needs "command" or "url"', "give one of them")
        if self.headers and self.url is None:
            raise SuiteError('only a server with a "url" gets "headers"', 'use "env" here')
        return self


class ToolSet(Options):
    """The `tools` key."""

    builtin: Names = Field(default_factory=list)
    functions: list[FunctionTool] = Field(default_factory=list)
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)


Tools = Annotated[
    ToolSet,
    BeforeValidator(
        lambda value: {"functions": value} if isinstance(value, list) else value,
        json_schema_input_type=ToolSet | list[FunctionTool],
    ),
]


@dataclass(frozen=True)
class Tool:
    """A tool of any origin, as the agent loop sees it. One with no `run` is mocked or stubbed."""

    name: str
    description: str
    parameters: dict[str, Any]
    reads: bool = False
    ask_first: bool = False
    mock: Mock | None = None
    run: Callable[[dict[str, Any], Context], Awaitable[str]] | None = None
    needs_real: bool = False  # it acts outside the workspace
    hook_name: str = ""


def build_tools(declared: ToolSet, project: Project, skills: list[Skill]) -> list[Tool]:
    """The built-in and function tools. MCP servers name theirs only when a trial starts them."""
    for name in declared.builtin:
        if name not in BUILTINS:
            problem = f'there is no built-in tool "{name}"'
            raise SuiteError(problem, suggest(name, BUILTINS), declared.where)
    names = dict.fromkeys([*declared.builtin, *(["Skill"] if skills else [])])
    tools = [_builtin(name, project, skills) for name in names]
    for function in declared.functions:
        if any(tool.name == function.name for tool in tools):
            raise SuiteError(f'two tools are named "{function.name}"', "rename one", function.where)
        tools.append(_function(function))
    return tools


def _builtin(name: str, project: Project, skills: list[Skill]) -> Tool:
    builtin = BUILTINS[name]
    schema = JsonSchema(builtin.parameters, Location(project.root))

    async def run(args: dict[str, Any], context: Context) -> str:
        known = builtin.parameters["properties"]
        args = {key: value for key, value in args.items() if key in known and value is not None}
        if problem := schema.mismatch(args):
            raise ToolError(f"Bad arguments: {problem}")
        try:
            if name == "Skill":
                return load_skill(skills, args)
            return await _use(name, args, project, context)
        except OSError as error:
            raise ToolError(str(error.strerror)) from None
        except SuiteError as error:  # a bad glob or regular expression
            raise ToolError(error.problem) from None

    reads = builtin.read is not None or name == "Skill"
    asks = name == "bash"  # Stageflow's shell needs approval, and Claude Code's "Bash" does not
    return Tool(name, builtin.description, builtin.parameters, reads, asks, run=run)


async def _use(name: str, args: dict[str, Any], project: Project, context: Context) -> str:
    builtin, workspace = BUILTINS[name], context.workspace
    if builtin.read is not None:
        glob = args["pattern"] if name in ("Glob", "find") else ""
        path = args.get("file_path") or args.get("path") or glob
        is_skills = path.startswith(tuple(f"/{folder}/" for folder in READ_ONLY_FOLDERS))
        place = workspace if workspace and (is_skills or workspace.hides_project) else project
        return await in_thread(partial(builtin.read, place, args))
    assert workspace is not None
    if builtin.write is not None:
        return await in_thread(partial(builtin.write, workspace, args))
    # Claude Code counts a timeout in milliseconds, and Stageflow in seconds.
    seconds = args.get("timeout", 0) / (1000 if name == "Bash" else 1)
    is_real = context.suite.spec.conversation.tools == "real"
    return await run_shell(workspace, args["command"], seconds, is_real=is_real)


def _function(function: FunctionTool) -> Tool:
    has_result = "result" in function.model_fields_set
    if has_result and function.call:
        raise SuiteError('the tool has both "result" and "call"', "keep one", function.where)
    return Tool(
        function.name,
        function.description,
        function.parameters.data if function.parameters else _ANY_ARGUMENTS,
        ask_first=function.ask_first,
        mock=Mock(result=function.result) if has_result else None,
        run=partial(_call, function.call) if function.call else None,
    )


async def _call(function: Callable[..., Any], args: dict[str, Any], context: Context) -> str:
    try:
        result = await context.run_user_code(partial(function, **args))
    except (TrialError, AssertionError) as error:
        # The model is told, as in production, but not where the file is on this machine.
        context.account.warn(f"a tool failed: {error}")
        raise ToolError(_without_paths(str(error), context)) from None
    return result if isinstance(result, str) else as_text(to_output(result).payload)


def _without_paths(crash: str, context: Context) -> str:
    """An error's text without this machine's paths, which would change the cache key."""
    text, suite = re.sub(r" \(at .*:\d+\)$", "", crash), context.suite
    for root in (Project(suite).root, suite.settings.root.resolve(), suite.settings.root):
        if root != root.parent:
            text = re.sub(rf"(?<![\w./-]){re.escape(str(root))}(?![\w.-])", ".", text)
    return text


def wire_names(tools: list[Tool]) -> dict[str, Tool]:
    """Each tool by a name that every provider accepts."""
    safe = {tool.name: re.sub(r"[^a-zA-Z0-9_-]", "_", tool.name)[:64] for tool in tools}
    taken = {name for name, wire in safe.items() if name == wire}
    named = {}
    for tool in tools:
        wire, number = safe[tool.name], 1
        while wire != tool.name and wire in taken:
            number += 1
            wire = f"{safe[tool.name][:60]}_{number}"
        taken.add(wire)
        named[wire] = tool
    return named
