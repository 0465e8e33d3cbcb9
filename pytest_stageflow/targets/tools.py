"""The tools that an agent is offered, as a suite declares them."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pytest_stageflow.models.calls import TrialError
from pytest_stageflow.models.threads import in_thread
from pytest_stageflow.suite.data import as_text
from pytest_stageflow.suite.errors import Location, SuiteError, suggest
from pytest_stageflow.suite.fields import Data, Function, LongText, Names, Schema
from pytest_stageflow.suite.options import Options
from pytest_stageflow.suite.schemas import JsonSchema
from pytest_stageflow.targets.builtin_tools import BUILTINS, Builtin
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.output import to_output
from pytest_stageflow.targets.project import Project, ToolError
from pytest_stageflow.targets.scenarios import Mock

_ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


def names_match(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith(".*") else name == pattern


class FunctionTool(Options):
    name: Annotated[str, Field(min_length=1)]
    description: LongText = ""
    parameters: Schema | None = None
    result: Data = None
    call: Function | None = None
    ask_first: bool = False


class ToolSet(Options):
    builtin: Names = Field(default_factory=list)
    functions: list[FunctionTool] = Field(default_factory=list)


Tools = Annotated[
    ToolSet,
    BeforeValidator(
        lambda value: {"functions": value} if isinstance(value, list) else value,
        json_schema_input_type=ToolSet | list[FunctionTool],
    ),
]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    reads: bool = False
    ask_first: bool = False
    mock: Mock | None = None
    run: Callable[[dict[str, Any], Context], Awaitable[str]] | None = None


def build_tools(
    declared: ToolSet, project: Project, reading: list[str], ask_first: list[str]
) -> list[Tool]:
    for name in declared.builtin:
        if name not in BUILTINS:
            problem = f'there is no built-in tool "{name}"'
            raise SuiteError(problem, suggest(name, BUILTINS), declared.where)
    tools = [_builtin(name, project) for name in dict.fromkeys(declared.builtin)]
    for function in declared.functions:
        if any(tool.name == function.name for tool in tools):
            raise SuiteError(f'two tools are named "{function.name}"', "rename one", function.where)
        tools.append(_function(function, reading))
    return [
        replace(tool, ask_first=True)
        if any(names_match(pattern, tool.name) for pattern in ask_first)
        else tool
        for tool in tools
    ]


def _builtin(name: str, project: Project) -> Tool:
    builtin = BUILTINS[name]
    run = None
    if builtin.read is not None:
        schema = JsonSchema(builtin.parameters, Location(project.root))
        run = partial(_read, builtin, schema, project)
    reads = run is not None
    return Tool(name, builtin.description, builtin.parameters, reads, name == "bash", run=run)


async def _read(
    builtin: Builtin, schema: JsonSchema, project: Project, args: dict[str, Any], _: Context
) -> str:
    known = builtin.parameters["properties"]
    args = {name: value for name, value in args.items() if name in known and value is not None}
    if problem := schema.mismatch(args):
        raise ToolError(f"Bad arguments: {problem}")
    assert builtin.read is not None
    try:
        return await in_thread(partial(builtin.read, project, args))
    except OSError as error:
        raise ToolError(str(error.strerror)) from None


def _function(function: FunctionTool, reading: list[str]) -> Tool:
    has_result = "result" in function.model_fields_set
    if has_result and function.call:
        raise SuiteError('the tool has both "result" and "call"', "keep one", function.where)
    return Tool(
        function.name,
        function.description,
        function.parameters.data if function.parameters else _ANY_ARGUMENTS,
        reads=any(names_match(pattern, function.name) for pattern in reading),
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
        raise ToolError(re.sub(r" \(at .*:\d+\)$", "", str(error))) from None
    return result if isinstance(result, str) else as_text(to_output(result).payload)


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
