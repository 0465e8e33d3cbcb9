"""Gemini: camelCase on the wire, and snake_case with null fields from the Python SDK."""

from typing import Any

from pytest_stageflow.calls.messages.fields import (
    Data,
    call_id,
    get,
    list_at,
    read_call,
    read_result,
    text_at,
    value_text,
)
from pytest_stageflow.calls.messages.types import Call, Piece, Result

_CODE_TOOL = "code_execution"


def read_part(part: Data) -> list[Piece] | None:
    if "type" in part:
        return None
    call = get(part, "function_call")
    if call is not None:
        return [read_call(call)]
    server_call = get(part, "tool_call")
    if get(server_call, "tool_type"):
        name = text_at(server_call, "tool_name") or text_at(server_call, "tool_type").lower()
        return [read_call({**server_call, "name": name})]
    result = get(part, "function_response", "tool_response")
    if isinstance(result, dict):
        response = result.get("response")
        return [read_result(result, value_text(response), is_error=bool(get(response, "error")))]
    code = get(part, "executable_code")
    if isinstance(code, dict):
        return [Call(_CODE_TOOL, {"code": get(code, "code")}, call_id(code))]
    run = get(part, "code_execution_result")
    if isinstance(run, dict):
        is_error = get(run, "outcome") not in (None, "OUTCOME_OK")
        return [Result(text_at(run, "output"), call_id(run), _CODE_TOOL, is_error)]
    return [] if part.get("thought") is True else None


def unwrap(response: Data) -> list[Any] | None:
    """The first candidate, after the calls that the SDK or Google's servers made on the way."""
    candidate = next(iter(list_at(response, "candidates")), None)
    parts = list_at(get(candidate, "content"), "parts")
    is_blocked = get(get(response, "prompt_feedback"), "block_reason")
    if not (parts or get(candidate, "finish_reason") or is_blocked):
        return None
    queries = list_at(get(candidate, "grounding_metadata"), "web_search_queries")
    if queries:
        search = {"function_call": {"name": "google_search", "args": {"queries": queries}}}
        parts = [search, {"function_response": {"name": "google_search"}}, *parts]
    history = list_at(response, "automatic_function_calling_history")
    return [*history, {"role": "model", "parts": parts}]
