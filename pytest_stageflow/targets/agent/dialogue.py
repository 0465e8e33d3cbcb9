"""The loop between a user, a model and its tools.

A tool call meets the hooks first, which run by Claude Code's protocol, then approvals, and then
the tool policy.
"""

import asyncio
import os
import shutil
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_stageflow.calls.apis.parts import chat_call
from pytest_stageflow.calls.types import Reply, Request, ToolRequest
from pytest_stageflow.claude_code.hook_answers import (
    Ruling,
    read_ruling,
    replaced_result,
    strictest,
    tool_response,
)
from pytest_stageflow.claude_code.hook_files import Hook
from pytest_stageflow.claude_code.skills import PLUGIN_DATA
from pytest_stageflow.core.data import clip, compact_json
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import (
    Message,
    Output,
    PartialOutputError,
    ToolCall,
    Usage,
    status_of,
)
from pytest_stageflow.suite.mocks import Mock
from pytest_stageflow.suite.spec import Conversation
from pytest_stageflow.targets.agent.tools import Tool, wire_names
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import Scenario, play_user
from pytest_stageflow.workspace.builtin_tools import BUILTINS
from pytest_stageflow.workspace.folder import Workspace
from pytest_stageflow.workspace.processes import Ended
from pytest_stageflow.workspace.project import NotOfferedError, ToolError

_ANSWER_BYTES = 2_000_000
_RESULT_CHARACTERS = 50_000


async def _run_hooks(
    hooks: list[Hook], context: Context, tool: Tool, call_id: str, args: Any, result: str | None
) -> Ruling:
    """Run the hooks that match a call, side by side: those after it, if it has a result."""
    event = "PreToolUse" if result is None else "PostToolUse"
    name, workspace = tool.hook_name or tool.name, context.workspace
    # A command that several matchers lead to runs once.
    met = {hook.identity: hook for hook in hooks if hook.meets(event, name, args)}
    if not met or workspace is None:
        return Ruling()
    tool_input = _with_real_paths(tool, args, workspace)
    given = {
        "session_id": context.run_id,
        "transcript_path": "",
        "cwd": str(workspace.root),
        "permission_mode": "default",
        "hook_event_name": event,
        "tool_name": name,
        "tool_input": tool_input,
        "tool_use_id": call_id,
    }
    if result is not None:
        given["tool_response"] = tool_response(name, tool_input, result)
    rulings = await asyncio.gather(*(_ask(hook, given, workspace) for hook in met.values()))
    ruling = strictest(rulings)
    for warning in ruling.warnings:
        context.account.warn(f"a {event} hook {warning}")
    return ruling


async def _ask(hook: Hook, given: dict[str, Any], workspace: Workspace) -> Ruling:
    data = workspace.base / PLUGIN_DATA
    data.mkdir(exist_ok=True)
    places = {
        "CLAUDE_PLUGIN_ROOT": str(hook.root),
        "CLAUDE_PLUGIN_DATA": str(data),
        "CLAUDE_PROJECT_DIR": str(workspace.root),
    }
    try:
        ended = await workspace.run_outside(
            _command_line(hook, places),
            hook.handler.timeout,
            variables={"CLAUDECODE": "1", **places},
            stdin=compact_json(given),
            limit=_ANSWER_BYTES,
        )
    except TrialError as error:
        ended = Ended(127, "", str(error))
    stdout, stderr = (
        workspace.public(text).replace(str(hook.root), "/plugin") for text in ended[1:]
    )
    ended = Ended(ended.code, stdout, stderr)
    ruling = read_ruling(hook.event, given["tool_name"], ended, hook.handler.command)
    if not (hook.handler.in_background or hook.handler.wakes_model):
        return ruling
    if ruling.decision == "deny" and hook.event == "PreToolUse":
        ruling.warnings.append("runs in the background, and so blocked nothing")
    wakes_model = hook.handler.wakes_model and ended.code == 2 and ruling.decision == "deny"
    return Ruling(notes=[ruling.reason] if wakes_model else [], warnings=ruling.warnings)


def _command_line(hook: Hook, places: dict[str, str]) -> list[str]:
    handler = hook.handler
    if handler.args is None:
        # As in Claude Code: not bash, and only the shell fills in the variables.
        shell = "/bin/sh" if os.name == "posix" else shutil.which("bash") or "sh"
        return [shell, "-c", handler.command]
    words = [handler.command, *handler.args]
    for name, value in places.items():
        words = [word.replace(f"${{{name}}}", value) for word in words]
    return words


def _with_real_paths(tool: Tool, args: Any, workspace: Workspace) -> Any:
    """Hooks are given absolute paths, which they may open or compare."""
    if not isinstance(args, dict):
        return args
    keys = ("file_path", "path") if tool.name in BUILTINS else ("file_path",)
    named = (key for key in keys if isinstance(args.get(key), str))
    return args | {key: os.path.normpath(workspace.real(args[key])) for key in named}


class Handled(NamedTuple):
    """The end of a tool call: the text for the model, and the fields of its `ToolCall`."""

    text: str
    status: Any
    policy_outcome: Any


def _refusal(tool: Tool, ruling: Ruling, conversation: Conversation) -> Handled | None:
    """The end of a call that a hook denies, or that needs an approval."""
    if ruling.decision == "deny":
        return Handled(clip(ruling.reason, _RESULT_CHARACTERS), "not_run", "denied")
    asks = ruling.decision == "ask" or (tool.ask_first and ruling.decision != "allow")
    is_approved = tool.reads and conversation.approvals == "auto_approve_read"
    if ruling.decision == "defer" or (asks and not is_approved):
        held = "denied" if conversation.approvals == "deny" else "would_ask_first"
        text = f"{tool.name} needs a person's approval, which was not given. Go on without it."
        return Handled(text, "not_run", held)
    return None


async def _by_policy(tool: Tool, args: Any, mock: Mock | None, context: Context) -> Handled:
    conversation = context.suite.spec.conversation
    mock_wins = mock is not None and conversation.tools == "mocked"
    may_act = conversation.tools == "real" or (conversation.tools_act and not tool.needs_real)
    run = tool.run if (tool.reads or may_act) and not mock_wins else None
    outcome = "mocked" if mock else "stubbed"
    if run:
        outcome = "ran"
    if not isinstance(args, dict):
        text = "Error: the arguments are not a valid JSON object. Call the tool again."
        return Handled(text, "error", outcome)
    if run:
        try:
            return Handled(clip(await run(args, context), _RESULT_CHARACTERS), "ok", outcome)
        except NotOfferedError as error:
            context.account.warn(f"a {tool.name} call did nothing: {error}")
            return Handled(f"Error: {error}", "not_run", "not_offered")
        except ToolError as error:
            return Handled(f"Error: {error}", "error", outcome)
    if mock:
        return Handled(mock.text, "ok" if mock.error is None else "error", outcome)
    return Handled(f"{tool.name} was not run, because this is an evaluation.", "not_run", outcome)


class Dialogue:
    """One trial's conversation with an agent. The trial owns it, on the engine's event loop."""

    def __init__(
        self,
        opening: Request,
        tools: list[Tool],
        hooks: list[Hook],
        max_steps: int,
        scenario: Scenario,
        context: Context,
    ) -> None:
        self._tools = wire_names(tools)
        self._opening = replace(opening, tools=[_offer(*each) for each in self._tools.items()])
        self._hooks = hooks
        self._max_steps = max_steps
        self._scenario = scenario
        self._context = context
        self._chat = [*opening.messages, *scenario.opening_chat()]
        self._messages: list[Message] = []
        self._calls: list[ToolCall] = []
        self._call_positions: list[int] = []
        self._replies: list[Reply] = []
        self._answered = 0
        self._is_stopped_by_hook = False  # in the latest turn

    async def run(self) -> Output:
        """Take turns until the user stops. An error carries the conversation so far."""
        try:
            stop_reason = await play_user(self._scenario, self._chat, self._context, self._turn)
        except TrialError as error:
            raise PartialOutputError(error, self._output("error", "failure")) from None
        return self._output("hook_stopped" if self._is_stopped_by_hook else stop_reason, "success")

    async def _turn(self, message: str) -> None:
        """Send the user's message, and serve tool calls until the model answers without any."""
        self._chat.append({"role": "user", "content": message})
        self._say("user", message)
        self._is_stopped_by_hook = False
        first = len(self._replies)
        for _ in range(self._max_steps):
            request = replace(self._opening, messages=list(self._chat))
            reply = await self._context.answer(request, self._seconds_left(first))
            self._replies.append(reply)
            for hosted in reply.hosted_calls:
                self._note(hosted)
            if reply.is_silent:
                # Providers refuse a history with an empty message, so only the output gets one.
                self._say("assistant", "")
                self._context.account.warn("the agent said nothing after a tool's result")
                break
            self._chat.append(_assistant_entry(reply))
            if reply.history_text.strip():
                self._say("assistant", reply.text)
            if not reply.tool_calls:
                break
            for call in reply.tool_calls:
                await self._use_tool(call)
            if self._is_stopped_by_hook:
                self._say("assistant", "")  # or earlier words would be graded as the final reply
                break
        else:
            problem = f"the agent was still calling tools after {self._max_steps} steps"
            raise TrialError(f"{problem}\n  fix: raise max_steps, if it needs that many")
        self._answered += 1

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

    def _note(self, call: ToolCall) -> None:
        self._calls.append(call.model_copy(update={"turn": self._answered + 1}))
        self._call_positions.append(len(self._messages))

    async def _use_tool(self, call: ToolRequest) -> None:
        by_own_name = (tool for tool in self._tools.values() if tool.name == call.name)
        tool = self._tools.get(call.name) or next(by_own_name, None)
        if tool is None:
            handled = Handled(f"Error: there is no tool {call.name}.", "not_run", "not_offered")
        else:
            handled = await self._handle(tool, call)
        self._chat.append({"role": "tool", "tool_call_id": call.id, "content": handled.text})
        record = ToolCall(
            id=call.id,
            name=tool.name if tool else call.name,
            args=call.args,
            result_summary=handled.text,
            status=status_of(handled.text) if handled.status == "ok" else handled.status,
            policy_outcome=handled.policy_outcome,
        )
        self._note(record)

    async def _handle(self, tool: Tool, call: ToolRequest) -> Handled:
        """Run, mock, hold or deny one tool call."""
        context, args = self._context, call.args
        before = await _run_hooks(self._hooks, context, tool, call.id, args, None)
        handled = _refusal(tool, before, context.suite.spec.conversation)
        after = Ruling()
        if handled is None:
            args = args if before.args is None else before.args
            mock = self._scenario.tool_mocks.get(tool.name) or tool.mock
            handled = await _by_policy(tool, args, mock, context)
        text = handled.text
        if handled.status == "ok":
            after = await _run_hooks(self._hooks, context, tool, call.id, args, text)
        if after.decision == "deny":  # too late to block, so the model is only told
            after.notes.insert(0, after.reason)
        if after.output is not None:
            replacement = replaced_result(tool.hook_name or tool.name, after.output)
            if replacement is None:
                problem = f"a PostToolUse hook's updatedToolOutput for {tool.name} replaced nothing"
                context.account.warn(f"{problem}: it must have the shape of tool_response")
            elif replacement != text:
                text = clip(replacement, _RESULT_CHARACTERS)
        if before.ends_turn or after.ends_turn or before.decision == "defer":
            self._is_stopped_by_hook = True
        return handled._replace(text="\n\n".join([text, *before.notes, *after.notes]))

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


def _offer(wire_name: str, tool: Tool) -> dict[str, Any]:
    function = {"name": wire_name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _assistant_entry(reply: Reply) -> dict[str, Any]:
    entry = {"role": "assistant", "content": reply.history_text or None, **reply.carry}
    if reply.tool_calls:
        entry["tool_calls"] = [_call_entry(call) for call in reply.tool_calls]
    return entry


def _call_entry(call: ToolRequest) -> dict[str, Any]:
    # Providers refuse a history with broken arguments; the tool's result says they were broken.
    is_whole = call.arguments and isinstance(call.args, dict)
    return chat_call(call.id, call.name, call.arguments if is_whole else "{}") | call.carry
