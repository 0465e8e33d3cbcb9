"""OpenAI's Chat Completions, and the many servers that copy it."""

import math
from typing import Any

from pytest_stageflow.calls.apis import parts
from pytest_stageflow.calls.apis.fields import (
    Data,
    content_text,
    count_at,
    get,
    is_blank,
    list_at,
    objects_at,
    read_call,
    text_at,
)
from pytest_stageflow.calls.apis.protocol import (
    ChatRequest,
    Edit,
    Reading,
    Tool,
    UntranslatableError,
)
from pytest_stageflow.calls.finish_reasons import BROKE_OFF, gave_up, meaning_of
from pytest_stageflow.calls.prices import UNLISTED, WEB_SEARCH, Bill, Tokens
from pytest_stageflow.calls.types import Piece, Reply, Result, ToolRequest, UnreadableCallError
from pytest_stageflow.core.data import as_text

NAME = "OpenAI chat"

# Fields that only one provider adds, and that a gateway passes on.
_OWN_FIELDS = {"x_groq": "groq", "time_info": "cerebras"}
_CARRIED = (
    "frequency_penalty",
    "parallel_tool_calls",
    "presence_penalty",
    "response_format",
    "seed",
    "stop",
    "temperature",
    "tool_choice",
    "top_p",
)


def is_request(body: Data) -> bool:
    return any("role" in message for message in objects_at(body, "messages"))


def conversation(body: Data) -> list[Any]:
    return [{"content": None, **message} for message in objects_at(body, "messages")]


def tools(body: Data) -> list[Tool]:
    legacy = [{"function": function} for function in objects_at(body, "functions")]
    offered = []
    for tool in (*objects_at(body, "tools"), *legacy):
        inner = get(tool, "function", "custom")
        schema = get(inner, "parameters") or parts.no_parameters()
        name = text_at(inner, "name") or text_at(tool, "type")
        description = text_at(inner, "description")
        offered.append(Tool(name, description, schema if "function" in tool else None))
    return offered


def edit_texts(body: Data, edit: Edit) -> None:
    for message in objects_at(body, "messages"):
        parts.edit_content(message, "content", edit)
    parts.edit_descriptions([body.get("tools"), body.get("functions")], edit)


def join(events: list[Data]) -> tuple[Data, bool]:
    response: Data = {}
    message: Data = {"role": "assistant"}
    choice: Data = {"message": message}
    calls: dict[Any, Data] = {}
    for event in events:
        response.update({name: value for name, value in event.items() if value})
        for piece in objects_at(event, "choices"):
            if piece.get("index"):
                continue
            choice.update({name: value for name, value in piece.items() if value})
            _add_delta(message, calls, piece.get("delta") or {})
    message["tool_calls"] = list(calls.values())
    # Groq sends a tool when it starts, and again with its output.
    if executed := {tool.get("index"): tool for tool in message.pop("executed_tools", [])}:
        message["executed_tools"] = list(executed.values())
    usage = get(response, "usage") or get(response.get("x_groq"), "usage")
    choices = [choice] if len(choice) > 1 else []
    return {**response, "choices": choices, "usage": usage}, "finish_reason" in choice


def _add_delta(message: Data, calls: dict[Any, Data], delta: Data) -> None:
    for name in ("content", "refusal", "reasoning_content", "reasoning"):
        if delta.get(name):
            message[name] = message.get(name, "") + content_text(delta[name])
    if spoken := text_at(delta.get("audio"), "transcript"):
        message["audio"] = {"transcript": text_at(message.get("audio"), "transcript") + spoken}
    message.setdefault("executed_tools", []).extend(objects_at(delta, "executed_tools"))
    pieces = objects_at(delta, "tool_calls")
    if not is_blank(delta.get("function_call")):
        pieces.append({"function": delta["function_call"]})
    for piece in pieces:
        # Some servers give every call the same index, or none. Then only a new id tells them apart.
        index, call_id = piece.get("index"), piece.get("id")
        begun = [key for key in calls if key[0] == index]
        key = begun[-1] if begun and not call_id else (index, call_id)
        call = calls.setdefault(key, parts.chat_call(call_id or "", "", ""))
        function, more = call["function"], piece.get("function") or piece.get("custom")
        function["name"] = function["name"] or text_at(more, "name")
        function["arguments"] += as_text(get(more, "arguments", "input") or "")


def read(response: Data) -> Reading:
    reading = Reading(model=text_at(response, "model"), bill=read_bill(response))
    choice = first_choice(response)
    message = choice.get("message")
    if not isinstance(message, dict):
        reading.problem = "the reply has no choices"
        return reading
    reading.entries = [_choice_message(choice)]
    for tool in objects_at(message, "executed_tools"):
        rate = WEB_SEARCH if "search" in _executed_name(tool) else UNLISTED
        reading.bill.fees[rate] = reading.bill.fees.get(rate, 0) + 1
    reading.refusal = text_at(message, "refusal")
    reason = text_at(choice, "finish_reason")
    reading.finish_reason = meaning_of(reason) or None
    for ending in (reason, text_at(choice, "native_finish_reason")):
        if meaning_of(ending) == BROKE_OFF or choice.get("error"):
            reading.problem = gave_up(text_at(choice.get("error"), "message") or ending)
    return reading


def first_choice(completion: Data) -> Data:
    return next(iter(objects_at(completion, "choices")), {})


def _choice_message(choice: Any) -> Data:
    ending = text_at(choice, "finish_reason")
    return {"content": None, **choice["message"], "role": "assistant", "stop_reason": ending}


def read_bill(response: Data) -> Bill:
    """Reads the usage of the chat and Responses APIs."""
    usage = response.get("usage")
    sent = get(usage, "prompt_tokens_details", "input_tokens_details")
    said = get(usage, "completion_tokens_details", "output_tokens_details")
    tokens_in = count_at(usage, "prompt_tokens", "input_tokens")
    tokens_out = count_at(usage, "completion_tokens", "output_tokens")
    if tokens_in:  # some servers count reasoning only in the total
        tokens_out = max(tokens_out, count_at(usage, "total_tokens") - tokens_in)
    cached = count_at(usage, "prompt_cache_hit_tokens", "num_cached_tokens")  # DeepSeek, Mistral
    tokens = Tokens(
        input=tokens_in,
        output=tokens_out,
        cached=count_at(sent, "cached_tokens") or cached,
        cache_write=count_at(sent, "cache_write_tokens", "cache_creation_tokens"),
        reasoning=count_at(said, "reasoning_tokens"),
        audio_in=count_at(sent, "audio_tokens"),
        audio_out=count_at(said, "audio_tokens"),
        image_out=count_at(said, "image_tokens"),
    )
    tools = get(usage, "server_tool_use_details", "server_tool_use")
    fees = {WEB_SEARCH: count_at(tools, "web_search_requests")}
    tier = text_at(response, "service_tier")
    seller = next((name for key, name in _OWN_FIELDS.items() if response.get(key)), "")
    return Bill(tokens, fees=fees, tier=tier, stated_usd=stated_cost(usage), seller=seller)


def stated_cost(usage: Any) -> float | None:
    """As OpenRouter, Perplexity, DeepInfra and xAI give it."""
    cost = get(usage, "cost", "estimated_cost")
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    if ticks := count_at(usage, "cost_in_usd_ticks"):
        cost = ticks / 1e10
    if not isinstance(cost, int | float) or not 0 <= cost < math.inf:
        return None
    if get(usage, "is_byok"):  # then `cost` is only OpenRouter's fee, and the provider bills too
        upstream = get(get(usage, "cost_details"), "upstream_inference_cost")
        return cost + upstream if isinstance(upstream, int | float) else None
    return float(cost)


def as_chat(body: Data) -> ChatRequest:
    parts.refuse_fields(body, "audio", "data_sources", "functions", "logprobs")
    if body.get("web_search_options") is not None:
        raise UntranslatableError("the provider's own web search")
    if count_at(body, "n") > 1:
        raise UntranslatableError("a request for several choices")
    params = {name: body.get(name) for name in _CARRIED}
    params["max_tokens"] = get(body, "max_completion_tokens", "max_tokens")
    parts.chat_tools(tools(body))  # only to refuse other kinds: functions go on as they are
    return ChatRequest(body["messages"], list_at(body, "tools"), parts.without_nulls(params))


def write(reply: Reply, body: Data) -> Data:
    calls = [parts.chat_call(call.id, call.name, call.arguments) for call in reply.tool_calls]
    message = parts.chat_message("assistant", [parts.text_part(reply.text)], calls)
    reason = "tool_calls" if calls else "stop"
    if reply.cut_short:
        reason = str(reply.finish_reason)
    return {
        "id": parts.made_id("chatcmpl-", reply, body),
        "object": "chat.completion",
        "created": 0,
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": reply.tokens_in,
            "completion_tokens": reply.tokens_out,
            "total_tokens": reply.tokens_in + reply.tokens_out,
        },
    }


def split(response: Data, body: Data) -> list[Data]:
    (choice,) = response["choices"]
    message = choice["message"]
    deltas: list[Data] = [{"role": "assistant", "content": message["content"]}]
    for index, call in enumerate(message.get("tool_calls", [])):
        deltas.append({"tool_calls": [{"index": index, **call}]})
    pieces = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    pieces.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunk = {**response, "object": "chat.completion.chunk", "usage": None}
    events = [{**chunk, "choices": [piece]} for piece in pieces]
    # An app that did not ask for usage may fail on a chunk that has no choices.
    if get(body.get("stream_options"), "include_usage"):
        events.append({**chunk, "choices": [], "usage": response["usage"]})
    return events


def error(status: int, message: str) -> Data:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def listed_calls(message: Data) -> list[ToolRequest]:
    """The calls beside a message's content. Ollama, Cohere, Mistral and LangChain do the same."""
    calls = get(message, "tool_calls") or []
    if not isinstance(calls, list):
        raise UnreadableCallError(calls)
    legacy = get(message, "function_call")
    return [read_call(call) for call in (calls if is_blank(legacy) else [*calls, legacy])]


def unwrap(response: Data) -> list[Any] | None:
    """The first choice of a completion."""
    choice = next(iter(list_at(response, "choices")), None)
    message = get(choice, "message")
    if isinstance(message, dict) and {"role", "content", "tool_calls"} & message.keys():
        return [_choice_message(choice)]
    if response.get("object") == "text_completion":
        return [{"role": "assistant", "content": get(choice, "text")}]
    return None


def executed_tools(message: Data) -> list[Piece]:
    """The tools that Groq ran on its own servers, with their results."""
    pieces: list[Piece] = []
    for tool in objects_at(message, "executed_tools"):
        name = _executed_name(tool)
        pieces.append(ToolRequest.of(name, tool.get("arguments") or {}, is_hosted=True))
        pieces.append(Result(text_at(tool, "output"), name=name))
    return pieces


def _executed_name(tool: Data) -> str:
    return text_at(tool, "name", "type") or "tool"
