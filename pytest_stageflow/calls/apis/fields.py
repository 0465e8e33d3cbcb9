"""Reading the fields that the APIs share, however each spells them."""

import functools
from typing import Any

from pydantic.alias_generators import to_camel

from pytest_stageflow.calls.types import (
    Piece,
    Result,
    Role,
    ToolRequest,
    UnreadableCallError,
)
from pytest_stageflow.core.data import as_text

Data = dict[str, Any]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "tool": "tool",
    "function": "tool",
}
_CALL_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "id")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_camel_case = functools.cache(to_camel)  # it runs regular expressions, for the same few names


def get(data: Any, *names: str) -> Any:
    """The first of the fields that is not null, in snake_case or camelCase."""
    if not isinstance(data, dict):
        return None
    for name in names:
        value = data.get(name)
        if value is None and "_" in name:
            value = data.get(_camel_case(name))
        if value is not None:
            return value
    return None


def text_at(data: Any, *names: str) -> str:
    """As `get`, for a field that only counts if it is text."""
    value = get(data, *names)
    return value if isinstance(value, str) else ""


def list_at(data: Any, *names: str) -> list[Any]:
    """As `get`, for a field that only counts if it is a list."""
    value = get(data, *names)
    return value if isinstance(value, list) else []


def role_named(name: str) -> Role | None:
    return _ROLES.get(name.lower())


def call_id(data: Any) -> str:
    value = get(data, *_CALL_ID_KEYS)
    return "" if value is None else str(value)


def content_text(content: Any) -> str:
    """The text of a list of typed parts. Other content is given as JSON."""
    if isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content):
        return "\n".join(str(part["text"]) for part in content if "text" in part)
    return value_text(content)


def read_call(data: Any, *, is_hosted: bool = False) -> ToolRequest:
    """A call that names its tool, directly or under OpenAI's `function` or `custom`."""
    inner = get(data, "function", "custom") or data
    name = text_at(inner, "name", "tool_name")
    if not name.strip():
        raise UnreadableCallError(data)
    arguments = get(inner, *_ARGUMENT_KEYS)
    if arguments is None:
        arguments = inner.get("arguments", {})
    return ToolRequest.of(name, arguments, call_id(data), is_hosted=is_hosted)


def read_result(data: Data, value: Any, *, is_error: bool = False) -> Result:
    """A result with the id, tool name and error mark that `data` gives it."""
    has_failed = bool(get(data, "is_error")) or data.get("status") in ("error", "failed")
    name = text_at(data, "name", "tool_name")
    return Result(value_text(value), call_id(data), name, is_error or has_failed)


def value_text(value: Any) -> str:
    """What a tool returned, for APIs in which that may be any JSON value."""
    return "" if value is None else as_text(value)


def objects_at(data: Any, *names: str) -> list[Data]:
    """The objects in a list field. Gemini also takes a single object in place of a list."""
    value = get(data, *names)
    if isinstance(value, dict):
        return [value]
    return [item for item in list_at(data, *names) if isinstance(item, dict)]


def count_at(data: Any, *names: str) -> int:
    value = get(data, *names)
    return int(value) if isinstance(value, int | float) else 0


def is_blank(call: Any) -> bool:
    """Some servers fill in every field, and give a `function_call` of empty strings for none."""
    return not (any(call.values()) if isinstance(call, dict) else call)


def run_together(pieces: list[Piece]) -> list[Piece]:
    """Makes one text of those that have no tool between them."""
    joined: list[Piece] = []
    for piece in pieces:
        if joined and isinstance(piece, str) and isinstance(joined[-1], str):
            joined[-1] += piece
        else:
            joined.append(piece)
    return joined
