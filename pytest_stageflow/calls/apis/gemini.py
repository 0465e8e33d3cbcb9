"""Gemini's generateContent, also as Vertex serves it. It takes snake_case as well as camelCase."""

import re
from copy import deepcopy
from typing import Any

from pydantic.alias_generators import to_camel

from pytest_stageflow.calls.apis import parts
from pytest_stageflow.calls.apis.fields import (
    Data,
    call_id,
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
from pytest_stageflow.calls.finish_reasons import BROKE_OFF, gave_up, meaning_of
from pytest_stageflow.calls.prices import MAPS_SEARCH, WEB_SEARCH, Bill, Tokens
from pytest_stageflow.calls.types import Piece, Reply, Result, ToolRequest
from pytest_stageflow.core.data import as_text

NAME = "Gemini"

_OWN_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_TOOL_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_CODE_TOOL = "code_execution"
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[['"](.*?)['"]\]|\[(\d+)\]""")


def is_request(body: Data) -> bool:
    return bool(objects_at(body, "contents"))


def conversation(body: Data) -> list[Any]:
    system = [{**content, "role": "system"} for content in objects_at(body, "system_instruction")]
    return [
        {"role": content.get("role") or "user", "parts": objects_at(content, "parts")}
        for content in (*system, *objects_at(body, "contents"))
    ]


def tools(body: Data) -> list[Tool]:
    offered = []
    for group in objects_at(body, "tools"):
        for function in objects_at(group, "function_declarations"):
            schema = _schema_at(function, "parameters_json_schema", "parameters")
            name, description = text_at(function, "name"), text_at(function, "description")
            offered.append(Tool(name, description, schema or parts.no_parameters()))
        kinds = parts.without_nulls(group).keys()
        offered += map(Tool, sorted(kinds - {"functionDeclarations", "function_declarations"}))
    return offered


def _schema_at(holder: Any, json_key: str, own_key: str) -> Any:
    return get(holder, json_key) or _json_schema(get(holder, own_key))


def _json_schema(schema: Any) -> Any:
    """Gemini's own schemas have types in capitals, `nullable`, and limits that may be strings."""
    if not isinstance(schema, dict):
        return schema
    converted = {to_camel(key) if "_" in key else key: value for key, value in schema.items()}
    converted.pop("propertyOrdering", None)
    is_nullable = converted.pop("nullable", False)
    for key, value in converted.items():
        if key == "type" and isinstance(value, str):
            converted[key] = [value.lower(), "null"] if is_nullable else value.lower()
        elif key == "properties":
            converted[key] = {name: _json_schema(inner) for name, inner in value.items()}
        elif key == "anyOf":
            converted[key] = [_json_schema(inner) for inner in value]
        elif key in ("items", "additionalProperties"):
            converted[key] = _json_schema(value)
        elif key.startswith(("min", "max")) and isinstance(value, str) and value.isdecimal():
            converted[key] = int(value)
    return converted


def edit_texts(body: Data, edit: Edit) -> None:
    for key in ("system_instruction", "contents"):
        for content in objects_at(body, key):
            for part in objects_at(content, "parts"):
                if not part.get("thought"):
                    parts.edit_content(part, "text", edit)
                for result in objects_at(get(part, "function_response"), "response"):
                    texts = {name: text for name, text in result.items() if isinstance(text, str)}
                    result.update({name: edit(text) for name, text in texts.items()})
    parts.edit_descriptions(body.get("tools"), edit)


def join(events: list[Data]) -> tuple[Data, bool]:
    response: Data = {}
    candidate: Data = {}
    said: list[Data] = []
    for event in events:
        response.update(event)
        for piece in objects_at(event, "candidates"):
            if not piece.get("index"):
                candidate.update({name: value for name, value in piece.items() if value})
                for part in objects_at(piece.get("content"), "parts"):
                    _add_part(said, part)
    response["candidates"] = [{**candidate, "content": {"role": "model", "parts": said}}]
    return response, bool(get(candidate, "finish_reason") or _block_reason(response))


def _add_part(said: list[Data], part: Data) -> None:
    """Vertex may stream a call: first its name, and then its arguments in pieces."""
    call = get(part, "function_call")
    if call is None or call.get("name"):
        said.append(deepcopy(part) if call else part)
    for piece in objects_at(call, "partial_args"):
        begun = next(filter(None, (get(each, "function_call") for each in reversed(said))), None)
        path = _PATH_STEP.findall(text_at(piece, "json_path"))
        steps = [int(index) if index else name or quoted for name, quoted, index in path]
        value = get(piece, "string_value", "number_value", "bool_value")
        _with_value(begun, ["args", *steps], value)


def _with_value(held: Any, steps: list[Any], value: Any) -> Any:
    """Puts the value at the end of the path. Text goes on where the text so far ends."""
    if not steps:
        return held + (value or "") if isinstance(held, str) else value
    step = steps[0]
    if isinstance(step, int):
        held = held or []
        if step == len(held):
            held.append(None)
    else:
        held = {} if held is None else held
        held.setdefault(step, None)
    held[step] = _with_value(held[step], steps[1:], value)
    return held


def _block_reason(response: Data) -> str:
    return text_at(get(response, "prompt_feedback"), "block_reason")


def read(response: Data) -> Reading:
    candidate = next(iter(objects_at(response, "candidates")), None)
    reason = text_at(candidate, "finish_reason")
    reading = Reading(
        entries=unwrap(response) or [],
        finish_reason=meaning_of(reason) or None,
        model=text_at(response, "model_version"),
        bill=_bill(get(response, "usage_metadata"), candidate),
    )
    if _block_reason(response):
        reading.finish_reason = "content_filter"
    elif reading.finish_reason == BROKE_OFF:
        reading.problem = gave_up(reason)
    elif not reading.entries:
        reading.problem = "the reply has no candidates"
    return reading


def _bill(usage: Any, candidate: Any) -> Bill:
    def count_of(modality: str, details: str) -> int:
        rows = [row for row in objects_at(usage, details) if row.get("modality") == modality]
        return sum(count_at(row, "token_count") for row in rows)

    thoughts = count_at(usage, "thoughts_token_count")
    from_tools = count_at(usage, "tool_use_prompt_token_count")
    tokens = Tokens(
        input=count_at(usage, "prompt_token_count") + from_tools,
        output=count_at(usage, "candidates_token_count") + thoughts,
        cached=count_at(usage, "cached_content_token_count"),
        reasoning=thoughts,
        audio_in=count_of("AUDIO", "prompt_tokens_details"),
        cached_audio=count_of("AUDIO", "cache_tokens_details"),
        audio_out=count_of("AUDIO", "candidates_tokens_details"),
        image_out=count_of("IMAGE", "candidates_tokens_details"),
    )
    grounded = _grounding(candidate)
    queries = list_at(grounded.get("google_search"), "queries")
    if not queries:
        for part in objects_at(get(candidate, "content"), "parts"):
            if _hosted_name(call := get(part, "tool_call")) == "google_search":
                queries += list_at(call.get("args"), "queries") or [""]
    fees = {WEB_SEARCH: len(queries), MAPS_SEARCH: int("google_maps" in grounded)}
    tier = text_at(usage, "service_tier", "traffic_type").lower().removeprefix("on_demand_")
    return Bill(tokens, fees=fees, tier=tier)


def as_chat(body: Data) -> ChatRequest:
    parts.refuse_fields(body, "cached_content")
    messages: list[Data] = []
    unanswered: list[Data] = []
    for content in conversation(body):
        said: list[Data] = []
        calls: list[Data] = []
        for part in content["parts"]:
            call, result = get(part, "function_call"), get(part, "function_response")
            if call:
                # The chat form needs an id, and Gemini's calls may have none.
                call_id = call.get("id") or f"call_{len(messages)}_{len(calls)}"
                calls.append(parts.chat_call(call_id, call["name"], call.get("args") or {}))
            elif result:
                messages.append(_chat_result(result, unanswered))
            elif not part.get("thought"):
                said.append(_chat_part(part))
        unanswered += calls
        if said or calls:
            role = {"model": "assistant", "system": "system"}.get(content["role"], "user")
            messages.append(parts.chat_message(role, said, calls))
    params = _chat_params(get(body, "generation_config"))
    calling = get(get(body, "tool_config"), "function_calling_config")
    allowed = list_at(calling, "allowed_function_names")
    params["tool_choice"] = _TOOL_CHOICES.get(text_at(calling, "mode").upper())
    if params["tool_choice"] == "required" and len(allowed) == 1:
        params["tool_choice"] = parts.forced_tool(allowed[0])
    offered = [tool for tool in tools(body) if not allowed or tool.name in allowed]
    return ChatRequest(messages, parts.chat_tools(offered), parts.without_nulls(params))


def _chat_result(result: Data, unanswered: list[Data]) -> Data:
    """Takes the call that the result answers off `unanswered`."""
    fitting = [call for call in unanswered if call["id"] == result.get("id")]
    fitting += [call for call in unanswered if call["function"]["name"] == result["name"]]
    if not fitting:
        raise UntranslatableError(f"a result of {result['name']} that follows no call")
    unanswered.remove(fitting[0])
    attached = [_chat_part(part) for part in objects_at(result, "parts")]
    text = parts.text_part(as_text(result.get("response")))
    return parts.chat_result(fitting[0]["id"], [text, *attached])


def _chat_part(part: Data) -> Data:
    inline, file = get(part, "inline_data"), get(part, "file_data")
    if "text" in part:
        return parts.text_part(part["text"])
    if inline:
        # Google's SDK writes base64 with the URL-safe alphabet, which a data URL does not have.
        base64 = inline["data"].replace("-", "+").replace("_", "/")
        return parts.inline_part(text_at(inline, "mime_type"), base64)
    uri = text_at(file, "file_uri")
    is_public = uri.startswith("http") and "generativelanguage.googleapis.com" not in uri
    if is_public and text_at(file, "mime_type").startswith("image/"):
        return parts.image_part(uri)
    raise parts.unknown_part(part)


def _chat_params(config: Any) -> Data:
    if count_at(config, "candidate_count") > 1:
        raise UntranslatableError("a request for several candidates")
    if any(kind.upper() != "TEXT" for kind in list_at(config, "response_modalities")):
        raise UntranslatableError("a request for images or audio")
    same = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
    params = {name: get(config, name) for name in same}
    params.update(max_tokens=get(config, "max_output_tokens"), stop=get(config, "stop_sequences"))
    media_type = text_at(config, "response_mime_type") or "text/plain"
    schema = _schema_at(config, "response_json_schema", "response_schema")
    if media_type not in ("text/plain", "application/json"):
        raise UntranslatableError(f"a request for a reply of type {media_type}")
    if schema:
        params["response_format"] = parts.schema_format(schema)
    elif media_type == "application/json":
        params["response_format"] = {"type": "json_object"}
    return params


def write(reply: Reply, body: Data) -> Data:
    said: list[Data] = [{"text": reply.text}] if reply.text or not reply.tool_calls else []
    for call in reply.tool_calls:
        arguments = parts.arguments_object(call)
        said.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments}})
    reason = _OWN_REASONS.get(reply.finish_reason or "", "STOP")
    content = {"role": "model", "parts": said}
    return {
        "candidates": [{"index": 0, "content": content, "finishReason": reason}],
        "usageMetadata": {
            "promptTokenCount": reply.tokens_in,
            "candidatesTokenCount": reply.tokens_out,
            "totalTokenCount": reply.tokens_in + reply.tokens_out,
        },
        "modelVersion": reply.model,
        "responseId": parts.made_id("", reply, body),
    }


def split(response: Data, body: Data) -> list[Data]:
    return [response]


def error(status: int, message: str) -> Data:
    name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


def read_part(part: Data) -> list[Piece] | None:
    if "type" in part:
        return None
    call = get(part, "function_call")
    if call is not None:
        return [read_call(call)]
    hosted = get(part, "tool_call")
    if get(hosted, "tool_type"):
        return [read_call({**hosted, "name": _hosted_name(hosted)}, is_hosted=True)]
    result = get(part, "function_response", "tool_response")
    if isinstance(result, dict):
        response = result.get("response")
        return [read_result(result, response, is_error=bool(get(response, "error")))]
    code = get(part, "executable_code")
    if isinstance(code, dict):
        return [
            ToolRequest.of(_CODE_TOOL, {"code": get(code, "code")}, call_id(code), is_hosted=True)
        ]
    run = get(part, "code_execution_result")
    if isinstance(run, dict):
        is_error = get(run, "outcome") not in (None, "OUTCOME_OK")
        return [Result(text_at(run, "output"), call_id(run), _CODE_TOOL, is_error)]
    return [] if part.get("thought") is True else None


def unwrap(response: Data) -> list[Any] | None:
    """The first candidate, after the calls that the SDK or Google's servers made on the way."""
    candidate = next(iter(list_at(response, "candidates")), None)
    parts = list_at(get(candidate, "content"), "parts")
    if not (parts or get(candidate, "finish_reason") or _block_reason(response)):
        return None
    grounded = _grounding(candidate)
    if "file_search" in grounded:  # some models also show that search as code, which has no result
        parts = [part for part in parts if "file_search.query(" not in _code_in(part)]
    shown = {_hosted_name(get(part, "tool_call")) for part in parts}
    for name, args in reversed(grounded.items()):
        if name not in shown:
            call = {"function_call": {"name": name, "args": args}}
            parts = [call, {"function_response": {"name": name}}, *parts]
    history = list_at(response, "automatic_function_calling_history")
    return [*history, {"role": "model", "parts": parts}]


def _grounding(candidate: Any) -> dict[str, Data]:
    """The tools that Google's servers ran, as the metadata shows them, with their arguments."""
    metadata = get(candidate, "grounding_metadata")
    sources = objects_at(metadata, "grounding_chunks")
    ran: dict[str, Data] = {}
    if queries := list_at(metadata, "web_search_queries"):
        ran["google_search"] = {"queries": queries}
    if pages := objects_at(get(candidate, "url_context_metadata"), "url_metadata"):
        ran["url_context"] = {"urls": [text_at(page, "retrieved_url") for page in pages]}
    for key, name in (("retrieved_context", "file_search"), ("maps", "google_maps")):
        if any(get(source, key) for source in sources):
            ran[name] = {}
    return ran


def _hosted_name(call: Any) -> str:
    name = text_at(call, "tool_name") or text_at(call, "tool_type").lower()
    return name.removesuffix("_web")  # GOOGLE_SEARCH_WEB is on offer as google_search


def _code_in(part: Any) -> str:
    return text_at(get(part, "executable_code"), "code")
