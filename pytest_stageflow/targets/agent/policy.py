"""What becomes of a tool call: hooks first, then approvals, then the tool policy."""

from typing import Any, NamedTuple

from pytest_stageflow.claude_code.hook_answers import Ruling
from pytest_stageflow.core.data import clip
from pytest_stageflow.suite.mocks import Mock
from pytest_stageflow.suite.spec import Conversation
from pytest_stageflow.targets.agent.hook_runs import HookRunner
from pytest_stageflow.targets.agent.tools import Tool
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.project import NotOfferedError, ToolError

_RESULT_CHARACTERS = 50_000


class Handled(NamedTuple):
    """The end of a tool call: the text for the model, and the fields of its `ToolCall`."""

    text: str
    status: Any
    policy_outcome: Any
    ends_turn: bool = False  # a hook says that the model is not to be called again


async def handle(
    tool: Tool, call_id: str, args: Any, mock: Mock | None, hooks: HookRunner
) -> Handled:
    """Run, mock, hold or deny one tool call."""
    before = await hooks.before(tool, call_id, args)
    handled = _refusal(tool, before, hooks.context.suite.spec.conversation)
    after = Ruling()
    if handled is None:
        args = args if before.args is None else before.args
        handled = await _by_policy(tool, args, mock or tool.mock, hooks.context)
    if handled.status == "ok":
        result, after = await hooks.after(tool, call_id, args, handled.text)
        if result != handled.text:
            handled = handled._replace(text=clip(result, _RESULT_CHARACTERS))
    return handled._replace(
        text="\n\n".join([handled.text, *before.notes, *after.notes]),
        ends_turn=before.ends_turn or after.ends_turn or before.decision == "defer",
    )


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
