"""OpenAI-style message lists as outputs."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_stageflow.models.calls import Reply, content_text, without_reasoning
from pytest_stageflow.suite.data import clip
from pytest_stageflow.targets.output import Message, Output, ToolCall, Usage, to_output

RESULT_CHARACTERS = 4000
_CALL_KEYS = ("tool_calls", "function_call")


def is_message_list(value: Any) -> bool:
    roles = ("system", "developer", "user", "assistant", "tool", "function")
    if not isinstance(value, list) or not value:
        return False
    return all(
        isinstance(item, dict)
        and (
            item.get("type") in ("function_call", "function_call_output", "reasoning")
            or (item.get("role") in roles and bool({"content", *_CALL_KEYS} & item.keys()))
        )
        for item in value
    )


def _as_chat(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Other spellings of tool calls. Passed over, they would satisfy any `must_not_call`."""
    if entry.get("type") == "function_call":
        yield {"role": "assistant", "tool_calls": [{**entry, "id": entry.get("call_id", "")}]}
    elif entry.get("type") == "function_call_output":
        yield {"role": "tool", "tool_call_id": entry.get("call_id"), "content": entry["output"]}
    elif "role" in entry:
        content = entry.get("content")
        parts = [p for p in content if isinstance(p, dict)] if isinstance(content, list) else []
        results = [part for part in parts if part.get("type") == "tool_result"]
        for part in results:
            yield {"role": "tool", "tool_call_id": part.get("tool_use_id"), **part}
        calls = [*(entry.get("tool_calls") or []), *filter(None, [entry.get("function_call")])]
        uses = (part for part in parts if part.get("type") == "tool_use")
        calls += [{**use, "arguments": use.get("input", {})} for use in uses]
        if not results or len(results) < len(parts):
            yield {**entry, "tool_calls": calls}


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
    chat = [part for entry in chat for part in _as_chat(entry)]
    calls: list[ToolCall] = []
    turn = 0
    for entry in chat:
        turn += entry["role"] == "user"
        calls += [_tool_call(call, max(turn, 1)) for call in entry.get("tool_calls") or []]
        for call in calls if entry["role"] == "tool" else ():
            if call.id == entry.get("tool_call_id") and call.status == "not_run":
                call.status = "ok"
                call.result_summary = clip(content_text(entry.get("content")), RESULT_CHARACTERS)
    messages = spoken(chat)
    if chat and chat[-1]["role"] == "assistant" and messages and messages[-1].role == "user":
        # An earlier turn's reply must not stand in for a last one that is empty.
        messages.append(Message(role="assistant", text="", turn=turn))
    return Output(messages=messages, tool_calls=calls)


def as_messages(answer: Any) -> list[dict[str, Any]]:
    """A message list, or an assistant's lone message as one. Empty for anything else."""
    is_lone = isinstance(answer, dict) and answer.get("role") == "assistant"
    chat = [answer] if is_lone else answer
    return chat if is_message_list(chat) else []


def read_answer(answer: Any) -> Output:
    """Text, JSON data, messages or an Output."""
    return from_messages(chat) if (chat := as_messages(answer)) else to_output(answer)


def holds_calls(data: Any) -> bool:
    """Whether a tool call lies anywhere in the data."""
    if not isinstance(data, dict):
        return isinstance(data, list) and any(map(holds_calls, data))
    is_call = data.get("type") in ("function_call", "tool_use")
    return is_call or any(map(data.get, _CALL_KEYS)) or any(map(holds_calls, data.values()))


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
