"""LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them."""

from pytest_stageflow.calls.apis.fields import (
    Data,
    list_at,
    read_call,
    read_result,
    role_named,
    text_at,
)
from pytest_stageflow.calls.apis.openai_chat import listed_calls
from pytest_stageflow.calls.types import Piece, ToolRequest

_OWN_KEYS = {"additional_kwargs", "response_metadata", "tool_calls", "invalid_tool_calls"}
_PLAIN_KEYS = {"type", "content", "id", "name", "tool_call_id", "status", "artifact"}


def with_role(entry: Data) -> Data | None:
    """The message's fields with a `role`, or None if it is not LangChain's."""
    kind, fields = text_at(entry, "type"), entry
    if kind == "constructor" and "lc" in entry and list_at(entry, "id"):
        kind, fields = str(entry["id"][-1]), entry.get("kwargs", {})
    elif entry.keys() == {"type", "data"}:
        fields = entry["data"]
    if not isinstance(fields, dict):
        return None
    is_plain = "content" in fields and fields.keys() <= _PLAIN_KEYS
    if not (is_plain or _OWN_KEYS & fields.keys()):
        return None
    kind = kind.removesuffix("Chunk").removesuffix("Message").lower()
    role = role_named(text_at(fields, "role") if kind == "chat" else kind)
    if role is None:
        return None
    content = fields.get("content")
    if isinstance(content, list) and role != "tool":
        content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in content]
    return {**fields, "role": role, "content": content}


def other_calls(message: Data, known: list[ToolRequest]) -> list[ToolRequest]:
    """Calls whose arguments did not parse, and those left in the provider's own form."""
    calls = [read_call(call) for call in list_at(message, "invalid_tool_calls")]
    extra = message.get("additional_kwargs")
    if known or calls or not isinstance(extra, dict):
        return calls
    return listed_calls(extra)


def read_part(part: Data) -> list[Piece] | None:
    kind = text_at(part, "type")
    if kind in ("tool_call", "invalid_tool_call", "server_tool_call"):
        return [read_call(part)]
    if kind == "server_tool_result":
        return [read_result(part, part.get("output"))]
    return [] if kind == "reasoning_content" else None
