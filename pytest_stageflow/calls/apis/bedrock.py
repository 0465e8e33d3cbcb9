"""Amazon Bedrock's Converse API, where a content block is a mapping with one key."""

from typing import Any

from pytest_stageflow.calls.apis.fields import (
    Data,
    get,
    list_at,
    read_call,
    read_result,
    text_at,
    value_text,
)
from pytest_stageflow.calls.types import Piece

_UNSPOKEN = ("reasoningContent", "image", "document", "video", "audio", "cachePoint")


def read_part(part: Data) -> list[Piece] | None:
    if get(part, "tool_use") is not None:
        return [read_call(get(part, "tool_use"))]
    result = get(part, "tool_result")
    if isinstance(result, dict):
        values = [get(block, "text", "json") for block in list_at(result, "content")]
        return [read_result(result, "\n".join(map(value_text, values)))]
    if len(part) != 1:
        return None
    if "citationsContent" in part:
        return [text_at(block, "text") for block in list_at(part["citationsContent"], "content")]
    if "guardContent" in part:
        return [text_at(get(part["guardContent"], "text"), "text")]
    if isinstance(part.get("text"), str):
        return [part["text"]]
    if any(isinstance(part.get(key), dict) for key in _UNSPOKEN):
        return []
    return None


def unwrap(response: Data) -> list[Any] | None:
    message = get(response.get("output"), "message")
    return [message] if text_at(message, "role") == "assistant" else None
