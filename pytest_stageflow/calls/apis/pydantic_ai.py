"""pydantic-ai's requests and responses, whose parts are told apart by `part_kind`."""

from typing import Any

from pytest_stageflow.calls.apis.fields import (
    Data,
    list_at,
    read_call,
    read_result,
    run_together,
    text_at,
    value_text,
)
from pytest_stageflow.calls.types import ChatMessage, Piece


def read_message(entry: Data) -> ChatMessage | None:
    parts = list_at(entry, "parts")
    kinds = [text_at(part, "part_kind") for part in parts]
    if entry.get("kind") not in ("request", "response") or "parts" not in entry or not all(kinds):
        return None
    pieces = [piece for part in parts for piece in read_part(part) or []]
    if entry["kind"] == "response":
        return ChatMessage.of("assistant", run_together(pieces))
    if "user-prompt" in kinds:
        return ChatMessage.of("user", pieces)
    return ChatMessage.of("tool" if pieces else "system", pieces)


def read_part(part: Data) -> list[Piece] | None:
    kind, content = text_at(part, "part_kind"), part.get("content")
    if kind.endswith("tool-call"):
        return [read_call(part)]
    if kind.endswith("tool-return"):
        is_error = part.get("outcome") not in (None, "success")
        return [read_result(part, content, is_error=is_error)]
    if kind == "retry-prompt" and part.get("tool_name"):
        return [read_result(part, content, is_error=True)]
    if kind in ("text", "user-prompt"):
        return [_text(content)]
    return None


def _text(content: Any) -> str:
    """A prompt may be a list of texts and attachments."""
    if isinstance(content, list):
        return "\n".join(item for item in content if isinstance(item, str))
    return value_text(content)
