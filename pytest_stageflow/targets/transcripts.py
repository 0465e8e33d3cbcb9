"""OpenAI-style message lists as outputs."""

import json
from typing import Any

from pytest_stageflow.models.calls import Reply, without_reasoning
from pytest_stageflow.suite.data import as_text, clip
from pytest_stageflow.targets.output import Message, Output, ToolCall, Usage

RESULT_CHARACTERS = 4000


def is_message_list(value: Any) -> bool:
    roles = ("system", "developer", "user", "assistant", "tool", "function")
    if not isinstance(value, list) or not value:
        return False
    return all(
        isinstance(item, dict)
        and item.get("role") in roles
        and ("content" in item or "tool_calls" in item)
        for item in value
    )


def content_text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content):
        return "\n".join(str(part["text"]) for part in content if "text" in part)
    return "" if content is None else as_text(content)


def parse_arguments(arguments: Any) -> Any:
    """The arguments as data, or else the text as the model wrote it."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


def spoken(chat: list[dict[str, Any]]) -> list[Message]:
    """What the user and the assistant said."""
    messages, turn = [], 0
    for entry in chat:
        turn += entry["role"] == "user"
        text = content_text(entry.get("content"))
        text = without_reasoning(text) if entry["role"] == "assistant" else text
        if entry["role"] == "user" or (entry["role"] == "assistant" and text):
            messages.append(Message(role=entry["role"], text=text, turn=max(turn, 1)))
    return messages


def from_messages(chat: list[dict[str, Any]]) -> Output:
    calls: list[ToolCall] = []
    turn = 0
    for entry in chat:
        turn += entry["role"] == "user"
        calls += [_tool_call(call, max(turn, 1)) for call in entry.get("tool_calls") or []]
        for call in calls if entry["role"] == "tool" else ():
            if call.id == entry.get("tool_call_id") and call.status == "not_run":
                call.status = "ok"
                call.result_summary = clip(content_text(entry["content"]), RESULT_CHARACTERS)
    return Output(messages=spoken(chat), tool_calls=calls)


def _tool_call(call: dict[str, Any], turn: int) -> ToolCall:
    function = call.get("function", call)
    args = parse_arguments(function.get("arguments", {}))
    return ToolCall(
        id=str(call.get("id", "")), name=function["name"], turn=turn, args=args, status="not_run"
    )


def from_reply(chat: list[dict[str, Any]], reply: Reply) -> Output:
    """The output of a single chat call. No tool that it asks for is run."""
    turn = max(1, sum(entry["role"] == "user" for entry in chat))
    calls = [_tool_call(call.model_dump(), turn) for call in reply.tool_calls]
    return Output(
        messages=[*spoken(chat), Message(role="assistant", text=reply.answer, turn=turn)],
        tool_calls=[call.model_copy(update={"policy_outcome": "stubbed"}) for call in calls],
        usage=Usage.total([reply]),
        latency_ms=reply.latency_ms,
        model=reply.model,
    )
