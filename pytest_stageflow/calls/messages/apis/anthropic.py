"""Anthropic's Messages API: content blocks, with server and MCP tools."""

from pytest_stageflow.calls.messages.fields import (
    Data,
    content_text,
    read_call,
    read_result,
    text_at,
    value_text,
)
from pytest_stageflow.calls.messages.types import Piece


def read_part(part: Data) -> list[Piece] | None:
    kind = text_at(part, "type")
    if kind in ("thinking", "redacted_thinking"):
        return []
    if kind == "tool_use" or kind.endswith(("server_tool_use", "mcp_tool_use")):
        return [read_call(part)]
    content = part.get("content")
    if kind in ("tool_result", "mcp_tool_result"):
        return [read_result(part, content_text(content))]
    if kind.endswith("_tool_result") and "tool_use_id" in part:
        is_error = text_at(content, "type").endswith("_error")
        return [read_result(part, value_text(content), is_error=is_error)]
    return None
