"""`kind: agent` and `kind: internal_agent`: a conversation with tools."""

from typing import Any

from pydantic import Field, PositiveInt, PrivateAttr

from pytest_stageflow.models.calls import Request
from pytest_stageflow.suite.cases import Case
from pytest_stageflow.suite.errors import SuiteError, suggest
from pytest_stageflow.suite.fields import LongText, Params, Schema
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.options import Options, parse
from pytest_stageflow.suite.schemas import JsonSchema
from pytest_stageflow.suite.spec import Model
from pytest_stageflow.targets.agent_files import agent_keys, approvals, find_agent_file
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.builtin_tools import BUILTINS
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversation import Agent, Dialogue
from pytest_stageflow.targets.output import Output
from pytest_stageflow.targets.project import Project
from pytest_stageflow.targets.scenarios import read_scenario
from pytest_stageflow.targets.tools import Tool, Tools, ToolSet, build_tools, wire_names


class AgentKeys(Options):
    model: Model | None = None
    instructions: LongText | None = None
    tools: Tools = Field(default_factory=ToolSet)
    params: Params = Field(default_factory=dict)
    output_schema: Schema | None = None
    max_steps: PositiveInt = 20


class _Conversing(BuiltinTarget, AgentKeys):
    _agent: Agent = PrivateAttr()
    _keys: AgentKeys = PrivateAttr()
    _suite: Suite = PrivateAttr()

    def _file_name(self) -> str | None:
        raise NotImplementedError

    def prepare(self, suite: Suite) -> None:
        keys: AgentKeys = self
        ask_first: list[str] = []
        if name := self._file_name():
            file = find_agent_file(
                name, (self.where.path if self.where else suite.path).parent, suite
            )
            inline = self.model_fields_set & set(AgentKeys.model_fields)
            keys = parse(AgentKeys, agent_keys(file, suite), file.where)
            keys = keys.model_copy(update={key: getattr(self, key) for key in inline})
            ask_first = approvals(file)
        reading = suite.spec.conversation.read_only_tools
        if wrong := [name for name in reading if name in BUILTINS and not BUILTINS[name].read]:
            problem = f'"{wrong[0]}" is not a reading tool'
            raise SuiteError(
                problem, "take it out of read_only_tools", suite.place_of("conversation")
            )
        tools = wire_names(build_tools(keys.tools, Project(suite), reading, ask_first))
        opening = Request(
            suite.model(keys.model),
            [{"role": "system", "content": keys.instructions}] if keys.instructions else [],
            keys.params,
            [_offer(wire, tool) for wire, tool in tools.items()],
            keys.output_schema.data if keys.output_schema else None,
        )
        self._agent, self._keys, self._suite = Agent(opening, tools, keys.max_steps), keys, suite

    def check(self, case: Case) -> None:
        conversation = self._suite.spec.conversation
        scenario = read_scenario(case, conversation)
        offered = self.offered_tools()
        for name in scenario.tool_mocks.keys() - set(offered):
            problem = f'no tool "{name}" is offered, so its mock is never used'
            self._suite.warnings.append(SuiteError(problem, suggest(name, offered), case.where))
        if len(scenario.script) > conversation.max_turns:
            problem = f"only the first {conversation.max_turns} messages of this script are sent"
            self._suite.warnings.append(SuiteError(problem, "raise max_turns", case.where))

    def answer_schema(self) -> JsonSchema | None:
        return self._keys.output_schema

    def offered_tools(self) -> list[str]:
        return [tool.name for tool in self._agent.tools.values()]

    def runs_user_code(self) -> bool:
        return any(function.call for function in self._keys.tools.functions)

    async def run(self, case: Case, context: Context) -> Output:
        scenario = read_scenario(case, context.suite.spec.conversation)
        return await Dialogue(self._agent, scenario, context).run()


class AgentTarget(_Conversing):
    """A conversation with an agent, from a file or given here. Keys here win over the file's."""

    agent: str | None = None

    def _file_name(self) -> str | None:
        return self.agent


class InternalAgentTarget(_Conversing):
    """One of Stageflow's built-in agents, from an agent file that the user supplies."""

    profile: str

    def _file_name(self) -> str | None:
        return self.profile


def _offer(wire_name: str, tool: Tool) -> dict[str, Any]:
    function = {"name": wire_name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
