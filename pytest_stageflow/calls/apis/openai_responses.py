"""OpenAI's Responses API."""

from typing import Any

from pytest_stageflow.calls.apis import openai_chat, parts
from pytest_stageflow.calls.apis.fields import (
    Data,
    call_id,
    content_text,
    count_at,
    get,
    list_at,
    objects_at,
    read_call,
    read_result,
    text_at,
)
from pytest_stageflow.calls.apis.protocol import (
    ChatRequest,
    Edit,
    Reading,
    Tool,
    UntranslatableError,
)
from pytest_stageflow.calls.finish_reasons import gave_up, meaning_of
from pytest_stageflow.calls.prices import CODE_SESSION, FILE_SEARCH, UNLISTED, WEB_SEARCH, Bill
from pytest_stageflow.calls.types import Piece, Reply, Result, ToolRequest

NAME = "OpenAI Responses"

error = openai_chat.error

_OWN_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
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
    "additional_tools",
    "item_reference",
    "mcp_list_tools",
    "mcp_approval_response",
)


def is_request(body: Data) -> bool:
    if "model" in body and body.keys() & {"input", "instructions", "previous_response_id"}:
        return True
    return bool(get(body.get("prompt"), "id"))


def conversation(body: Data) -> list[Any]:
    entries = objects_at(body, "input")
    if isinstance(body.get("input"), str):
        entries = [{"role": "user", "content": body["input"]}]
    if body.get("instructions"):
        return [{"role": "system", "content": body["instructions"]}, *entries]
    return entries


def tools(body: Data) -> list[Tool]:
    offered = []
    for tool in _definitions(body):
        schema = None
        if tool.get("type") == "function":
            schema = tool.get("parameters") or parts.no_parameters()
        offered.append(Tool(text_at(tool, "name", "type"), text_at(tool, "description"), schema))
    return offered


def _definitions(holder: Data) -> list[Data]:
    """Tools are also inside namespaces, and inside the items that add some on the way."""
    found = []
    for tool in objects_at(holder, "tools"):
        found += [tool, *_definitions(tool)]
    for item in objects_at(holder, "input"):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            found += _definitions(item)
    return found


def edit_texts(body: Data, edit: Edit) -> None:
    parts.edit_content(body, "instructions", edit)
    if isinstance(body.get("input"), str):
        parts.edit_content(body, "input", edit)
    for item in objects_at(body, "input"):
        parts.edit_descriptions(item.get("tools"), edit)
        if "role" in item:
            parts.edit_content(item, "content", edit)
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            parts.edit_content(item, "output", edit)
    parts.edit_descriptions(body.get("tools"), edit)


def join(events: list[Data]) -> tuple[Data, bool]:
    """The last event repeats the whole response. Without it, the items so far are gathered."""
    response: Data = {}
    items: list[Data] = []
    unfinished_text = ""
    for event in events:
        response = event.get("response") or response
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
            unfinished_text = ""
        elif event.get("type") == "response.output_text.delta":
            unfinished_text += text_at(event, "delta")
    if unfinished_text:
        items.append({"type": "message", "role": "assistant", "content": unfinished_text})
    has_ended = any(event.get("type") in _LAST_EVENTS for event in events)
    return {**response, "output": response.get("output") or items}, has_ended


def read(response: Data) -> Reading:
    items = objects_at(response, "output")
    content = [part for item in items for part in objects_at(item, "content")]
    reading = Reading(
        entries=items,
        refusal="".join(text_at(part, "refusal") for part in content),
        model=text_at(response, "model"),
        bill=_bill(response, items),
    )
    status = text_at(response, "status") or "completed"
    reason = text_at(response.get("incomplete_details"), "reason")
    if not isinstance(response.get("output"), list):
        reading.problem = "the reply has no output"
    elif meaning_of(status) == "stop":
        reading.finish_reason = "stop"
    elif meaning_of(reason) in _OWN_REASONS:
        reading.finish_reason = meaning_of(reason)
    else:
        reading.problem = gave_up(reason or status)
    return reading


def _bill(response: Data, items: list[Data]) -> Bill:
    bill = openai_chat.read_bill(response)
    kinds = [item.get("type") for item in items]
    # Opening a page, and finding something in it, are free.
    actions = [
        text_at(each.get("action"), "type") for each in items if _is(each, "web_search_call")
    ]
    counted = count_at(get(response.get("tool_usage"), "web_search"), "num_requests")
    bill.fees[WEB_SEARCH] = counted or actions.count("search") + actions.count("")
    bill.fees[FILE_SEARCH] = kinds.count("file_search_call")
    sessions = {item.get("container_id") for item in items if _is(item, "code_interpreter_call")}
    bill.fees[CODE_SESSION] = len(sessions)
    bill.fees[UNLISTED] = kinds.count("image_generation_call")  # by a model that is not named
    return bill


def as_chat(body: Data) -> ChatRequest:
    # These stand for text that only OpenAI's servers hold.
    parts.refuse_fields(body, "previous_response_id", "conversation", "prompt")
    messages: list[Data] = []
    for item in conversation(body):
        kind = item.get("type") or "message"
        if kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = parts.chat_call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            messages.append(parts.chat_result(item["call_id"], _chat_parts(item["output"])))
        elif kind == "message" and "role" in item:
            role = "system" if item["role"] == "developer" else item["role"]
            messages.append(parts.chat_message(role, _chat_parts(item["content"])))
        elif kind not in ("reasoning", "additional_tools"):
            raise parts.unknown_part(item)
    params = {name: body.get(name) for name in ("temperature", "top_p", "parallel_tool_calls")}
    params["max_tokens"] = body.get("max_output_tokens")
    params["tool_choice"] = _chat_choice(body.get("tool_choice"))
    params["response_format"] = _chat_format(get(body.get("text"), "format") or {})
    return ChatRequest(messages, parts.chat_tools(tools(body)), parts.without_nulls(params))


def _chat_parts(content: Any) -> list[Data]:
    if isinstance(content, str):
        return [parts.text_part(content)]
    converted = []
    for part in content:
        if part["type"] in ("input_text", "output_text", "text", "refusal"):
            converted.append(parts.text_part(text_at(part, "text", "refusal")))
        elif part["type"] == "input_image" and part.get("image_url"):
            converted.append(parts.image_part(part["image_url"]))
        elif part["type"] == "input_file" and part.get("file_data"):
            file = {name: part[name] for name in ("file_data", "filename") if name in part}
            converted.append({"type": "file", "file": file})
        else:
            raise parts.unknown_part(part)
    return converted


def _chat_choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    if choice["type"] != "function":
        raise UntranslatableError(f'a tool choice of type "{choice["type"]}"')
    return parts.forced_tool(choice["name"])


def _chat_format(wanted: Data) -> Data | None:
    kind = wanted.pop("type", "text")
    if kind == "json_schema":
        return {"type": kind, "json_schema": wanted}
    return None if kind == "text" else {"type": kind}


def write(reply: Reply, body: Data) -> Data:
    items: list[Data] = []
    if reply.text or not reply.tool_calls:
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        message = {"type": "message", "role": "assistant", "content": [text]}
        items.append({"id": parts.made_id("msg_", reply, body), **message})
    for call in reply.tool_calls:
        named = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        items.append({"id": f"fc_{call.id}", "type": "function_call", **named})
    reason = _OWN_REASONS.get(reply.finish_reason or "")
    status = "incomplete" if reason else "completed"
    return {
        "id": parts.made_id("resp_", reply, body),
        "object": "response",
        "created_at": 0,
        "model": reply.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": [{**item, "status": status} for item in items],
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "usage": {
            "input_tokens": reply.tokens_in,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.tokens_out,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.tokens_in + reply.tokens_out,
        },
    }


def split(response: Data, body: Data) -> list[Data]:
    begun = {**response, "status": "in_progress", "output": []}
    begun.update(usage=None, incomplete_details=None)
    events: list[tuple[str, Data]] = [("created", {"response": begun})]
    events.append(("in_progress", {"response": begun}))
    for index, item in enumerate(response["output"]):
        events += [(kind, {"output_index": index, **rest}) for kind, rest in _item_events(item)]
    events.append((response["status"], {"response": response}))
    return [
        {"type": f"response.{kind}", "sequence_number": number, **rest}
        for number, (kind, rest) in enumerate(events)
    ]


def _item_events(item: Data) -> list[tuple[str, Data]]:
    where: Data = {"item_id": item["id"]}
    begun = {**item, "status": "in_progress"}
    if item["type"] == "function_call":
        begun["arguments"] = ""
        whole = {"name": item["name"], "arguments": item["arguments"]}
        middle = [
            ("function_call_arguments.delta", {**where, "delta": item["arguments"]}),
            ("function_call_arguments.done", {**where, **whole}),
        ]
    else:
        begun["content"], where["content_index"] = [], 0
        (part,) = item["content"]
        middle = [
            ("content_part.added", {**where, "part": {**part, "text": ""}}),
            ("output_text.delta", {**where, "delta": part["text"], "logprobs": []}),
            ("output_text.done", {**where, "text": part["text"], "logprobs": []}),
            ("content_part.done", {**where, "part": part}),
        ]
    return [("output_item.added", {"item": begun}), *middle, ("output_item.done", {"item": item})]


def read_part(item: Data) -> list[Piece] | None:
    """A Responses item that is not a message, or a part of a message's content."""
    kind = text_at(item, "type")
    if kind in _UNSPOKEN:
        return []
    if kind == "refusal":
        return [text_at(item, "refusal")]
    # A tool's definition has the type "function" too, but no arguments.
    is_chat_call = kind == "function" and get(item.get("function"), "arguments") is not None
    if kind in _NAMED_CALLS or is_chat_call:
        return [read_call(item)]
    if kind in _NAMED_RESULTS:
        return [read_result(item, content_text(item.get("output")))]
    if kind in ("mcp_call", "hosted_tool_call"):
        return [read_call(item, is_hosted=True), *_hosted_result(item)]
    if kind == "tool_search_output":
        # A search that the server ran has no call id, so its result is found by name.
        found = ", ".join(tool.name for tool in tools(item))
        return [Result(found, text_at(item, "call_id"), "tool_search")]
    tool, _, ending = kind.partition("_call")
    if tool in _BUILT_IN_TOOLS and kind != tool:
        return _built_in(item, tool, is_result=ending == "_output")
    return None


def _built_in(item: Data, tool: str, *, is_result: bool) -> list[Piece]:
    if is_result:
        return [read_result(item, item.get("output"))]
    args = {key: item[key] for key in _BUILT_IN_ARGUMENTS if item.get(key) is not None}
    is_hosted = tool in _HOSTED_TOOLS or item.get("execution") == "server"
    call = ToolRequest.of(tool, args, call_id(item), is_hosted=is_hosted)
    return [call, *_hosted_result(item)] if tool in _HOSTED_TOOLS else [call]


def _hosted_result(item: Data) -> list[Result]:
    outcome = get(item, "error", "output", "outputs", "results")
    has_ended = item.get("status") in ("completed", "failed") or item.get("result")
    if outcome is None and not has_ended:
        return []
    return [read_result(item, outcome, is_error=bool(item.get("error")))]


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


def unwrap(response: Data) -> list[Any] | None:
    """The items of a Response."""
    items = list_at(response, "output")
    is_response = response.get("object") == "response" and response.get("output") == items
    return items if is_response or any(map(is_item, items)) else None
