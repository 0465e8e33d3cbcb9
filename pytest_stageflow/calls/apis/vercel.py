"""The Vercel AI SDK's model messages and UI messages."""

from typing import Any

from pytest_stageflow.calls.apis.fields import Data, get, list_at, read_call, read_result, text_at
from pytest_stageflow.calls.types import Piece


def read_part(part: Data) -> list[Piece] | None:
    kind = text_at(part, "type")
    if kind == "tool-call":
        return [read_call(part)]
    if kind in ("tool-result", "tool-error"):
        output, is_error = get(part, "output", "result", "error"), kind == "tool-error"
        if isinstance(output, dict) and {"type", "value"} <= output.keys():
            output, is_error = output["value"], text_at(output, "type").startswith("error")
        return [read_result(part, output, is_error=is_error)]
    if kind == "tool-invocation":
        return read_invocation(get(part, "tool_invocation"))
    if kind == "dynamic-tool":
        return read_invocation(part)
    if kind.startswith("tool-") and "state" in part:
        return read_invocation({**part, "name": kind.removeprefix("tool-")})
    return None


def read_invocation(part: Any) -> list[Piece]:
    """A UI message holds a call and its result in one part."""
    call, state = read_call(part), part.get("state")
    if state not in ("result", "output-available", "output-error"):
        return [call]
    output = get(part, "error_text", "output", "result")
    return [call, read_result(part, output, is_error=state == "output-error")]


def unwrap(result: Data) -> list[Any] | None:
    """What `generateText` returns."""
    if get(result, "finish_reason", "steps") is None:
        return None
    return list_at(result.get("response"), "messages") or None
