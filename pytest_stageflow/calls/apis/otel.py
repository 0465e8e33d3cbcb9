"""OpenTelemetry's GenAI message `parts`. Their `tool_call` has the shape of LangChain's."""

from pytest_stageflow.calls.apis.fields import Data, get, read_result, text_at
from pytest_stageflow.calls.types import Piece


def read_part(part: Data) -> list[Piece] | None:
    kind = text_at(part, "type")
    if kind == "text" and "text" not in part and isinstance(part.get("content"), str):
        return [part["content"]]
    if kind in ("tool_call_response", "server_tool_call_response"):
        return [read_result(part, get(part, "response", "result", kind))]
    return None
