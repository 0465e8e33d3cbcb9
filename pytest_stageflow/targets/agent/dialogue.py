"""The loop between a user, a model and its tools."""

from dataclasses import dataclass, replace
from typing import Any

from pytest_stageflow.calls.types import Reply, Request, ToolRequest
from pytest_stageflow.claude_code.hook_files import Hook
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Message, Output, PartialOutputError, ToolCall, Usage
from pytest_stageflow.core.tool_results import status_of
from pytest_stageflow.targets.agent.hook_runs import HookRunner
from pytest_stageflow.targets.agent.policy import Handled, handle
from pytest_stageflow.targets.agent.tools import Tool
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversation.scenarios import Scenario
from pytest_stageflow.targets.conversation.users import User


@dataclass(frozen=True)
class Agent:
    """What a dialogue needs to know of the agent."""

    opening: Request  # the model, the instructions and the tools on offer
    tools: dict[str, Tool]  # by their names on the wire
    max_steps: int
    hooks: list[Hook]


class Dialogue:
    """One trial's conversation with an agent. The trial owns it, on the engine's event loop."""

    def __init__(self, agent: Agent, scenario: Scenario, context: Context) -> None:
        self._agent = agent
        self._scenario = scenario
        self._context = context
        self._chat = [*agent.opening.messages, *scenario.opening_chat()]
        self._messages: list[Message] = []
        self._calls: list[ToolCall] = []
        self._call_positions: list[int] = []
        self._replies: list[Reply] = []
        self._answered = 0
        self._is_stopped_by_hook = False  # in the latest turn

    async def run(self) -> Output:
        """Take turns until the user stops. An error carries the conversation so far."""
        user = User(self._scenario, self._context)
        try:
            while (message := await user.next_message(self._chat)) is not None:
                await self._turn(message)
                self._answered += 1
        except TrialError as error:
            raise PartialOutputError(error, self._output("error", "failure")) from None
        return self._output(
            "hook_stopped" if self._is_stopped_by_hook else user.stop_reason, "success"
        )

    async def _turn(self, message: str) -> None:
        """Send the user's message, and serve tool calls until the model answers without any."""
        self._chat.append({"role": "user", "content": message})
        self._say("user", message)
        self._is_stopped_by_hook = False
        first = len(self._replies)
        for _ in range(self._agent.max_steps):
            request = replace(self._agent.opening, messages=list(self._chat))
            reply = await self._context.answer(request, self._seconds_left(first))
            self._replies.append(reply)
            for hosted in reply.hosted_calls:
                self._calls.append(hosted.model_copy(update={"turn": self._answered + 1}))
                self._call_positions.append(len(self._messages))
            if reply.is_silent:
                # Providers refuse a history with an empty message, so only the output gets one.
                self._say("assistant", "")
                self._context.account.warn("the agent said nothing after a tool's result")
                return
            self._chat.append(_assistant_entry(reply))
            if reply.history_text.strip():
                self._say("assistant", reply.text)
            if not reply.tool_calls:
                return
            for call in reply.tool_calls:
                await self._use_tool(call)
            if self._is_stopped_by_hook:
                self._say("assistant", "")  # or earlier words would be graded as the final reply
                return
        problem = f"the agent was still calling tools after {self._agent.max_steps} steps"
        raise TrialError(f"{problem}\n  fix: raise max_steps, if it needs that many")

    def _seconds_left(self, first_reply: int) -> float | None:
        """Only the model's own time counts, not waiting for a slot or a retry."""
        spec = self._context.suite.spec
        if (limit := spec.conversation.turn_timeout_ms) is None:
            return None
        left = limit - sum(reply.latency_ms for reply in self._replies[first_reply:])
        if left <= 0:
            fix = "raise conversation.turn_timeout_ms"
            raise TrialError(f"the turn took more than {limit / 1000:g} s\n  fix: {fix}")
        is_set = "timeout_ms" in spec.defaults.model_fields_set
        return (min(left, spec.defaults.timeout_ms) if is_set else left) / 1000

    def _say(self, role: str, text: str) -> None:
        self._messages.append(Message(role=role, text=text, turn=self._answered + 1))

    async def _use_tool(self, call: ToolRequest) -> None:
        tools = self._agent.tools
        by_own_name = (tool for tool in tools.values() if tool.name == call.name)
        tool = tools.get(call.name) or next(by_own_name, None)
        args = call.args
        if tool is None:
            handled = Handled(f"Error: there is no tool {call.name}.", "not_run", "not_offered")
        else:
            mock = self._scenario.tool_mocks.get(tool.name)
            hooks = HookRunner(self._agent.hooks, self._context)
            handled = await handle(tool, call.id, args, mock, hooks)
        self._is_stopped_by_hook |= handled.ends_turn
        self._chat.append({"role": "tool", "tool_call_id": call.id, "content": handled.text})
        record = ToolCall(
            id=call.id,
            name=tool.name if tool else call.name,
            turn=self._answered + 1,
            args=args,
            result_summary=handled.text,
            status=status_of(handled.text) if handled.status == "ok" else handled.status,
            policy_outcome=handled.policy_outcome,
        )
        self._calls.append(record)
        self._call_positions.append(len(self._messages))

    def _output(self, stop_reason: str, status: str) -> Output:
        cut_short = next(filter(None, (reply.cut_short for reply in self._replies)), None)
        return Output(
            messages=self._messages,
            tool_calls=self._calls,
            call_positions=self._call_positions,
            turns=self._answered,
            stop_reason=stop_reason,
            status=status,
            usage=Usage.total(self._replies),
            latency_ms=sum(reply.latency_ms for reply in self._replies),
            model=self._replies[-1].model if self._replies else None,
        ).with_reading(cut_short=cut_short)


def _assistant_entry(reply: Reply) -> dict[str, Any]:
    entry = {"role": "assistant", "content": reply.history_text or None, **reply.carry}
    if reply.tool_calls:
        entry["tool_calls"] = [_call_entry(call) for call in reply.tool_calls]
    return entry


def _call_entry(call: ToolRequest) -> dict[str, Any]:
    # Providers refuse a history with broken arguments; the tool's result says they were broken.
    is_whole = call.arguments and isinstance(call.args, dict)
    function = {"name": call.name, "arguments": call.arguments if is_whole else "{}"}
    return {"id": call.id, "type": "function", "function": function, **call.carry}
