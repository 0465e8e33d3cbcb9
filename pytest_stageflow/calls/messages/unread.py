"""The guard behind the converters: nothing that looks like a tool call may go unnoticed."""

import re
from collections.abc import Iterator
from typing import Any

from pytest_stageflow.calls.apis.fields import (
    Data,
    call_id,
    get,
    is_blank,
    read_call,
    role_named,
    text_at,
)
from pytest_stageflow.calls.apis.openai_responses import without_granted_approvals
from pytest_stageflow.calls.messages.reading import read_part
from pytest_stageflow.calls.types import ToolRequest, UnreadableCallError

_CALL_WORDS = r"(tool|function|mcp)s?[_. -]?(call|use|used|invocation|request)s?"
_CALL_KEY = re.compile(rf"(.*[_.])?{_CALL_WORDS}([_.]?chunks|\..*)?", re.IGNORECASE)
_CALL_TYPE = re.compile(_CALL_WORDS, re.IGNORECASE)
# How open models write a call, which stays in the text if the server does not parse it.
_CALL_MARKUP = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<function(=|_calls>)|<\|python_tag\|>")


def unread_call(data: Any, read: list[ToolRequest]) -> Any:
    """The first thing in the plain data that looks like a tool call, and is none of `read`."""
    ids = {call.id for call in read if call.id}
    names = {call.name for call in read}
    for found, call in _calls_in(data):
        identity = call.id if call else call_id(found)
        is_known = identity in ids if identity else call is not None and call.name in names
        if not is_known:
            return found
    return None


def has_call_markup(text: str) -> bool:
    return _CALL_MARKUP.search(text) is not None


def _calls_in(data: Any) -> Iterator[tuple[Any, ToolRequest | None]]:
    """Each thing that looks like a call, and the call if it can be read."""
    if isinstance(data, list):
        for item in without_granted_approvals(data):
            yield from _calls_in(item)
    elif isinstance(data, dict) and not _is_tool_message(data):
        try:
            pieces = read_part(data) or []
        except UnreadableCallError:
            pieces = []
        tools = [piece for piece in pieces if not isinstance(piece, str)]
        yield from ((data, piece) for piece in tools if isinstance(piece, ToolRequest))
        # A call's arguments and a tool's result are data, whatever they look like.
        if tools and text_at(data, "type", "part_kind"):
            return
        if not tools and _looks_like_call(data):
            yield data, _call_or_none(data)
        else:
            yield from _calls_in_fields(data, is_part=bool(tools))


def _calls_in_fields(data: Data, *, is_part: bool) -> Iterator[tuple[Any, ToolRequest | None]]:
    for key, value in data.items():
        if is_part and isinstance(value, dict):
            continue
        if not _CALL_KEY.fullmatch(key) or key.startswith(("server_tool", "serverTool")):
            yield from _calls_in(value)  # Anthropic's `server_tool_use` is a count in `usage`
        elif isinstance(value, list):
            yield from ((item, _call_or_none(item)) for item in value)
        elif isinstance(value, dict) and not is_blank(value):
            yield value, _call_or_none(value)
        elif isinstance(value, str) and value.lower() not in ("", "auto", "none", "[]", "{}"):
            yield {key: value}, None


def _is_tool_message(data: Data) -> bool:
    return role_named(text_at(data, "role", "type")) == "tool" and "content" in data


def _looks_like_call(data: Data) -> bool:
    if _CALL_TYPE.search(text_at(data, "type", "part_kind")):
        return True
    has_name = text_at(data, "name", "tool", "tool_name")
    if has_name and get(data, "arguments", "args", "tool_input") is not None:
        return True
    return bool(text_at(data, "tool", "tool_name")) and get(data, "input", "parameters") is not None


def _call_or_none(data: Any) -> ToolRequest | None:
    try:
        return read_call(data)
    except UnreadableCallError:
        return None
