"""OpenAI's chat and Responses APIs. The Agents SDK's items are Responses items."""

from typing import Any

from pytest_stageflow.calls.messages.fields import (
    Data,
    call_id,
    content_text,
    get,
    list_at,
    read_call,
    read_result,
    text_at,
    value_text,
)
from pytest_stageflow.calls.messages.types import Call, Piece, Result, UnreadableCallError

_NAMED_CALLS = ("function_call", "custom_tool_call", "mcp_approval_request")
_NAMED_RESULTS = ("function_call_output", "custom_tool_call_output", "function_call_result")
# A built-in tool's item has no name. Its type is the tool's name and "_call".
_BUILT_IN_TOOLS = (
    "apply_patch",
    "code_interpreter",
    "computer",
    "file_search",
    "image_generation",
    "local_shell",
    "shell",
    "tool_search",
    "web_search",
)
_BUILT_IN_ARGUMENTS = ("action", "actions", "arguments", "code", "operation", "queries")
# These run on OpenAI's servers, so the call's own item tells how it ended.
_HOSTED_TOOLS = ("code_interpreter", "file_search", "image_generation", "web_search")
_UNSPOKEN = (
    "reasoning",
    "reasoning_text",
    "summary_text",
    "compaction",
    "item_reference",
    "mcp_list_tools",
    "mcp_approval_response",
)


def read_part(item: Data) -> list[Piece] | None:
    """A Responses item that is not a message, or a part of a message's content."""
    kind = text_at(item, "type")
    if kind in _UNSPOKEN:
        return []
    if kind == "refusal":
        return [text_at(item, "refusal")]
    if kind in _NAMED_CALLS or (kind == "function" and _has_arguments(item)):
        return [read_call(item)]
    if kind in _NAMED_RESULTS:
        return [read_result(item, content_text(item.get("output")))]
    if kind in ("mcp_call", "hosted_tool_call"):
        return [read_call(item), *_hosted_result(item)]
    tool, _, ending = kind.partition("_call")
    if tool in _BUILT_IN_TOOLS and kind != tool:
        return _built_in(item, tool, is_result=ending == "_output")
    return None


def _has_arguments(item: Data) -> bool:
    """Tells a call from a tool's definition, which has the same type."""
    return get(item.get("function"), "arguments") is not None


def _built_in(item: Data, tool: str, *, is_result: bool) -> list[Piece]:
    if is_result:
        return [read_result(item, value_text(item.get("output")))]
    args = {key: item[key] for key in _BUILT_IN_ARGUMENTS if item.get(key) is not None}
    call = Call(tool, args, call_id(item))
    return [call, *_hosted_result(item)] if tool in _HOSTED_TOOLS else [call]


def _hosted_result(item: Data) -> list[Result]:
    outcome = get(item, "error", "output", "outputs", "results")
    if outcome is None and item.get("status") not in ("completed", "failed"):
        return []
    return [read_result(item, value_text(outcome), is_error=bool(item.get("error")))]


def read_unknown_item(item: Any) -> list[Piece] | None:
    """An item of a type that the API may add, if its id shows that it belongs to the API."""
    kind = text_at(item, "type")
    if not kind or not call_id(item) or get(item, "role", "content") is not None:
        return None
    if kind.endswith("_output"):
        return _built_in(item, kind, is_result=True)
    if kind.endswith("_call") or get(item, "call_id"):
        tool = text_at(item, "name") or kind.removesuffix("_call")
        return _built_in(item, tool, is_result=False)
    return []


def is_item(item: Any) -> bool:
    """Whether this can only be a Responses item."""
    kind = text_at(item, "type")
    return kind in _NAMED_CALLS or (kind == "message" and "role" in item)


def without_granted_approvals(items: list[Any]) -> list[Any]:
    """An approved MCP call appears twice: as the request for approval, and as the call."""
    made = {text_at(item, "approval_request_id") for item in items if _is(item, "mcp_call")}
    return [
        item for item in items if not (_is(item, "mcp_approval_request") and call_id(item) in made)
    ]


def _is(item: Any, kind: str) -> bool:
    return text_at(item, "type") == kind


def listed_calls(message: Data) -> list[Call]:
    """The calls beside a message's content. Ollama, Cohere, Mistral and LangChain do the same."""
    calls = get(message, "tool_calls") or []
    if not isinstance(calls, list):
        raise UnreadableCallError(calls)
    legacy = get(message, "function_call")
    return [read_call(call) for call in ([*calls, legacy] if legacy else calls)]


def unwrap(response: Data) -> list[Any] | None:
    """The items of a Response, or the first choice of a completion."""
    items = list_at(response, "output")
    is_response = response.get("object") == "response" and response.get("output") == items
    if is_response or any(map(is_item, items)):
        return items
    choice = next(iter(list_at(response, "choices")), None)
    message = get(choice, "message")
    if isinstance(message, dict) and {"role", "content", "tool_calls"} & message.keys():
        return [{"content": None, **message, "role": "assistant"}]
    if response.get("object") == "text_completion":
        return [{"role": "assistant", "content": get(choice, "text")}]
    return None
