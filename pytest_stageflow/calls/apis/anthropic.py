"""Anthropic's Messages API, also as Vertex serves it."""

from typing import Any

from pytest_stageflow.calls.apis import openai_chat, parts
from pytest_stageflow.calls.apis.fields import (
    Data,
    content_text,
    count_at,
    get,
    objects_at,
    read_call,
    read_result,
    text_at,
)
from pytest_stageflow.calls.apis.protocol import ChatRequest, Edit, Reading, Tool
from pytest_stageflow.calls.finish_reasons import BROKE_OFF, gave_up, meaning_of
from pytest_stageflow.calls.prices import WEB_SEARCH, Bill, Tokens
from pytest_stageflow.calls.types import Piece, Reply, parse_arguments
from pytest_stageflow.core.data import as_text

NAME = "Anthropic messages"

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def is_request(body: Data) -> bool:
    return any({"role", "content"} <= message.keys() for message in objects_at(body, "messages"))


def conversation(body: Data) -> list[Any]:
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return [*system, *objects_at(body, "messages")]


def tools(body: Data) -> list[Tool]:
    return [
        Tool(text_at(tool, "name", "type"), text_at(tool, "description"), tool.get("input_schema"))
        for tool in objects_at(body, "tools")
    ]


def edit_texts(body: Data, edit: Edit) -> None:
    parts.edit_content(body, "system", edit)
    for message in objects_at(body, "messages"):
        parts.edit_content(message, "content", edit)
    parts.edit_descriptions(body.get("tools"), edit)


def join(events: list[Data]) -> tuple[Data, bool]:
    message: Data = {}
    usage: Data = {}
    blocks: dict[int, Data] = {}
    for event in events:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind == "message_start":
            message.update(event["message"])
            usage.update(message.get("usage") or {})
        elif kind == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            block = blocks[event["index"]]
            for name in delta.keys() & {"text", "thinking", "partial_json"}:
                block[name] = block.get(name, "") + delta[name]
        elif kind == "message_delta":
            message.update(delta)
            usage.update(parts.without_nulls(event.get("usage") or {}))
    for block in blocks.values():
        if block.get("partial_json"):
            block["input"] = parse_arguments(block.pop("partial_json"))
    content = [*objects_at(message, "content"), *blocks.values()]
    has_ended = any(event.get("type") == "message_stop" for event in events)
    return {**message, "content": content, "usage": usage}, has_ended


def read(response: Data) -> Reading:
    reason = text_at(response, "stop_reason")
    content = objects_at(response, "content")
    reading = Reading(
        entries=[{"role": "assistant", "content": content, "stop_reason": reason}],
        finish_reason=meaning_of(reason) or None,
        model=text_at(response, "model"),
        bill=_bill(response.get("usage")),
    )
    if reason == "refusal":
        reading.refusal = text_at(response.get("stop_details"), "explanation")
    if not isinstance(response.get("content"), list):
        reading.problem = "the reply has no content"
    elif reading.finish_reason == BROKE_OFF:
        reading.problem = gave_up(reason)
    return reading


def _bill(usage: Any) -> Bill:
    """Compaction and an advisor's tokens are only in `iterations`, and not in the totals."""
    runs = [(text_at(run, "model"), _tokens(run)) for run in objects_at(usage, "iterations")]
    modes = (text_at(usage, "inference_geo"), text_at(usage, "speed"))
    return Bill(
        tokens=sum((tokens for _, tokens in runs), Tokens()) if runs else _tokens(usage),
        runs=runs,
        fees={WEB_SEARCH: count_at(get(usage, "server_tool_use"), "web_search_requests")},
        tier=text_at(usage, "service_tier"),
        surcharges=[mode for mode in modes if mode in ("us", "fast")],
        stated_usd=openai_chat.stated_cost(usage),
    )


def _tokens(usage: Any) -> Tokens:
    cached = count_at(usage, "cache_read_input_tokens")
    written = count_at(usage, "cache_creation_input_tokens")
    return Tokens(
        input=count_at(usage, "input_tokens") + cached + written,
        output=count_at(usage, "output_tokens"),
        cached=cached,
        cache_write=written,
        cache_write_1h=count_at(get(usage, "cache_creation"), "ephemeral_1h_input_tokens"),
        reasoning=count_at(get(usage, "output_tokens_details"), "thinking_tokens"),
    )


def as_chat(body: Data) -> ChatRequest:
    parts.refuse_fields(body, "container", "mcp_servers")
    messages = []
    for message in conversation(body):
        said, calls = [], []
        for block in _blocks(message["content"]):
            if block["type"] == "tool_use":
                calls.append(parts.chat_call(block["id"], block["name"], block["input"]))
            elif block["type"] == "tool_result":
                result = [_chat_part(each) for each in _blocks(block.get("content") or [])]
                messages.append(parts.chat_result(block["tool_use_id"], result))
            elif block["type"] not in ("thinking", "redacted_thinking"):
                said.append(_chat_part(block))
        if said or calls:
            messages.append(parts.chat_message(message["role"], said, calls))
    return ChatRequest(messages, parts.chat_tools(tools(body)), _chat_params(body))


def _blocks(content: Any) -> list[Data]:
    return [parts.text_part(content)] if isinstance(content, str) else list(content)


def _chat_part(block: Data) -> Data:
    source = block.get("source")
    if block["type"] == "text":
        return parts.text_part(block["text"])
    if get(source, "type") == "base64":
        return parts.inline_part(text_at(source, "media_type"), text_at(source, "data"))
    if get(source, "type") == "text":
        return parts.text_part(text_at(source, "data"))
    if block["type"] == "image" and get(source, "url"):
        return parts.image_part(text_at(source, "url"))
    raise parts.unknown_part(block)


def _chat_params(body: Data) -> Data:
    params = {name: body.get(name) for name in ("max_tokens", "temperature", "top_p")}
    params["stop"] = body.get("stop_sequences")
    choice = body.get("tool_choice") or {}
    if choice.get("type") == "tool":
        params["tool_choice"] = parts.forced_tool(choice["name"])
    elif choice:
        params["tool_choice"] = "required" if choice["type"] == "any" else choice["type"]
    if choice.get("disable_parallel_tool_use"):
        params["parallel_tool_calls"] = False
    wanted = get(body.get("output_config"), "format") or body.get("output_format")
    if wanted:
        params["response_format"] = parts.schema_format(wanted["schema"])
    return parts.without_nulls(params)


def write(reply: Reply, body: Data) -> Data:
    blocks = [parts.text_part(reply.text)] if reply.text or not reply.tool_calls else []
    for call in reply.tool_calls:
        arguments = parts.arguments_object(call)
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    usual = "tool_use" if reply.tool_calls else "end_turn"
    return {
        "id": parts.made_id("msg_", reply, body),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": blocks,
        "stop_reason": _STOP_REASONS.get(reply.finish_reason or "", usual),
        "stop_sequence": None,
        "usage": {"input_tokens": reply.tokens_in, "output_tokens": reply.tokens_out},
    }


def split(response: Data, body: Data) -> list[Data]:
    usage = response["usage"]
    begun: Data = {**response, "content": [], "stop_reason": None}
    begun["usage"] = {**usage, "output_tokens": 0}
    events: list[Data] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(response["content"]):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    events.append({"type": "message_delta", "delta": ending, "usage": usage})
    return [*events, {"type": "message_stop"}]


def error(status: int, message: str) -> Data:
    usual = "api_error" if status >= 500 else "invalid_request_error"
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, usual), "message": message}}


def read_part(part: Data) -> list[Piece] | None:
    kind = text_at(part, "type")
    if kind in ("thinking", "redacted_thinking"):
        return []
    if kind == "tool_use" or kind.endswith(("server_tool_use", "mcp_tool_use")):
        return [read_call(part, is_hosted=kind != "tool_use")]
    content = part.get("content")
    if kind in ("tool_result", "mcp_tool_result"):
        return [read_result(part, content_text(content))]
    if kind.endswith("_tool_result") and "tool_use_id" in part:
        is_error = text_at(content, "type").endswith("_error")
        return [read_result(part, content, is_error=is_error)]
    return None
