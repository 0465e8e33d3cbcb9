"""OTLP JSON: its spans, under OpenTelemetry's GenAI names, OpenInference's or Langfuse's."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_stageflow.calls.apis.fields import Data, get, text_at
from pytest_stageflow.importers.traces.spans import (
    LANGFUSE_KINDS,
    Kind,
    Span,
    decoded,
    mappings,
    note_previous_response,
)

_BASE64_ID = re.compile(r"[\w+/]{22}==|[\w+/]{11}=", re.ASCII)
_ERROR_CODES = (2, "STATUS_CODE_ERROR")


@dataclass(frozen=True)
class Event:
    """A span's event, or a log record. Only the latter has a body."""

    name: str
    attributes: Data
    body: Any = None


def is_otlp(document: Any) -> bool:
    """Whether this is one export of any signal. Grafana Tempo calls its spans `batches`."""
    names = ("resource_spans", "resource_logs", "resource_metrics", "batches")
    return isinstance(get(document, *names), list)


def read_otlp(documents: list[Data]) -> list[Span]:
    """The spans of all the exports, since a span and its log records are exported apart."""
    logged: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for record in _records(documents, ("resource_logs",), "scope_logs", "log_records"):
        attributes = _attributes(record.get("attributes"))
        name = text_at(record, "event_name") or text_at(attributes, "event.name")
        event = Event(name, attributes, _value(record.get("body")))
        logged[_id(record, "trace_id"), _id(record, "span_id")].append(event)
    spans = []
    for record in _records(documents, ("resource_spans", "batches"), "scope_spans", "spans"):
        span = Span(_id(record, "trace_id"), _id(record, "span_id"), _id(record, "parent_span_id"))
        span.start = str(get(record, "start_time_unix_nano") or "").zfill(20)
        span.has_failed = get(record.get("status"), "code") in _ERROR_CODES
        events = [
            Event(text_at(own, "name"), _attributes(own.get("attributes")))
            for own in mappings(record.get("events"))
        ]
        _add_content(span, record, events + logged.get((span.trace_id, span.id), []))
        spans.append(span)
    return spans


def _records(
    documents: list[Data], resources: tuple[str, ...], scopes: str, records: str
) -> Iterator[Data]:
    for document in documents:
        for resource in mappings(get(document, *resources)):
            for scope in mappings(get(resource, scopes)):
                yield from mappings(get(scope, records))


def _id(record: Data, name: str) -> str:
    """OTLP writes ids in hex, but protobuf's own JSON writer uses base64."""
    text = text_at(record, name)
    if _BASE64_ID.fullmatch(text) and "_" not in text:
        return base64.b64decode(text).hex()
    return text.lower()


def _attributes(pairs: Any) -> Data:
    return {text_at(pair, "key"): _value(pair.get("value")) for pair in mappings(pairs)}


def _value(value: Any) -> Any:
    """An `AnyValue` as plain data."""
    if (array := get(value, "array_value")) is not None:
        return [_value(item) for item in mappings(get(array, "values"))]
    if (mapping := get(value, "kvlist_value")) is not None:
        return _attributes(get(mapping, "values"))
    if (integer := get(value, "int_value")) is not None:
        return int(integer) if re.fullmatch(r"-?[0-9]{1,20}", str(integer)) else integer
    return get(value, "string_value", "bool_value", "double_value", "bytes_value")


_OPERATIONS: dict[str, Kind] = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "execute_tool": "tool",
}
_OPENINFERENCE_KINDS: dict[str, Kind] = {"LLM": "model", "TOOL": "tool"}
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_MODEL_KEYS = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "langfuse.observation.model.name",
)
_INPUT_KEYS = ("input.value", "langfuse.observation.input", "langfuse.trace.input")
_OUTPUT_KEYS = ("output.value", "langfuse.observation.output", "langfuse.trace.output")


def _add_content(span: Span, record: Data, events: list[Event]) -> None:
    """Give the span its kind and content, under whichever names its record has them."""
    attributes = _attributes(record.get("attributes"))
    events = [*events, *_listed_events(attributes)]
    # Content may be on the span or on one of its events, under the same names.
    names = {key: value for event in events for key, value in event.attributes.items()}
    names |= attributes
    span.kind = _kind(names)
    span.has_failed |= names.get("langfuse.observation.level") == "ERROR"
    span.input = decoded(get(names, "gen_ai.input.messages", *_INPUT_KEYS))
    span.output = decoded(get(names, "gen_ai.output.messages", *_OUTPUT_KEYS))
    span.system = decoded(names.get("gen_ai.system_instructions"))
    if span.kind == "tool":
        span.name = text_at(names, "gen_ai.tool.name", "tool.name") or text_at(record, "name")
        span.call_id = text_at(names, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
        span.input = decoded(
            get(names, "gen_ai.tool.call.arguments", "tool_arguments", *_INPUT_KEYS)
        )
        span.output = decoded(get(names, "gen_ai.tool.call.result", "tool_response", *_OUTPUT_KEYS))
    elif span.kind == "model":
        span.name = text_at(names, *_MODEL_KEYS)
        settings = decoded(names.get("llm.invocation_parameters"))
        span.response_id = text_at(names, "gen_ai.response.id") or text_at(span.output, "id")
        span.previous_response_id = text_at(names, "gen_ai.request.previous_response_id")
        note_previous_response(span, settings)
        _add_messages(span, names, events, bool(get(record, "dropped_attributes_count")))


def _kind(names: Data) -> Kind:
    if operation := text_at(names, "gen_ai.operation.name"):
        return _OPERATIONS.get(operation, "other")
    if kind := text_at(names, "openinference.span.kind"):
        return _OPENINFERENCE_KINDS.get(kind.upper(), "other")
    if kind := text_at(names, "langfuse.observation.type"):
        return LANGFUSE_KINDS.get(kind.upper(), "other")
    if "gen_ai.tool.name" in names:
        return "tool"
    # Early conventions have no name for the operation.
    marks = ("gen_ai.request.model", "gen_ai.prompt", "gen_ai.input.", "llm.input_messages.")
    is_model = any(name.startswith(marks) for name in names)
    return "model" if is_model and names.get("llm.request.type") != "embedding" else "other"


def _add_messages(span: Span, names: Data, events: list[Event], has_dropped: bool) -> None:
    """Read the conventions that spread a call's messages over many attributes or events."""
    if "gen_ai.input.messages" in names:
        # These must be JSON, so text is JSON that a limit on an attribute's length has cut.
        span.is_cut_short = any(isinstance(each, str) for each in (span.input, span.output))
        return
    sent = _numbered(names, "user", "llm.input_messages", "gen_ai.prompt")
    if sent and has_dropped:
        # SDKs keep 128 attributes by default. Only the raw request and response can be trusted.
        span.is_cut_short = span.input is None or span.output is None
        return
    received = _numbered(names, "assistant", "llm.output_messages", "gen_ai.completion")
    sent_events = [_event_message(event) for event in events if event.name in _EVENT_ROLES]
    choices = [_event_message(event) for event in events if event.name == "gen_ai.choice"]
    span.input = sent or sent_events or decoded(names.get("gen_ai.prompt")) or span.input
    span.output = received or choices[:1] or decoded(names.get("gen_ai.completion")) or span.output


def _listed_events(attributes: Data) -> list[Event]:
    """Older releases of pydantic-ai keep a span's events in one attribute, as JSON."""
    listed = mappings(decoded(attributes.get("events")))
    return [Event(text_at(event, "event.name"), {}, event) for event in listed]


def _event_message(event: Event) -> Data:
    """Until version 1.37 of the conventions, each message was an event."""
    body = decoded(event.body or event.attributes.get("gen_ai.event.content") or event.attributes)
    if not isinstance(body, dict):
        body = {"content": body}
    if event.name == "gen_ai.choice":
        message = decoded(body.get("message"))
        body = message if isinstance(message, dict) else {"content": message}
    role = _EVENT_ROLES.get(event.name, "assistant")
    fields = {"role": role, "content": _decoded_parts(body.get("content"))}
    if role == "tool":
        return fields | {"tool_call_id": body.get("id")}
    return fields | {"tool_calls": decoded(body.get("tool_calls"))}


def _decoded_parts(content: Any) -> Any:
    """A list of typed parts that was stored as text. Other text stays, even if it is JSON."""
    parts = decoded(content)
    types = [text_at(part, "type") for part in parts] if isinstance(parts, list) else []
    is_parts = bool({"text", "image_url", "tool_use", "tool_result"} & {*types})
    return parts if is_parts else content


def _numbered(names: Data, usual_role: str, *prefixes: str) -> list[Data]:
    """Messages that were flattened to names such as `llm.input_messages.0.message.role`."""
    for prefix in prefixes:
        if flat := _items(names, prefix, "message"):
            return [_flat_message(message, usual_role) for message in flat]
    return []


def _items(names: Data, prefix: str, inner: str) -> list[Data]:
    """The items of a flattened list. OpenInference starts each of their keys with `inner`."""
    items: dict[int, Data] = {}
    for name, value in names.items():
        if name.startswith(f"{prefix}."):
            index, _, key = name.removeprefix(f"{prefix}.").partition(".")
            if index.isdecimal():
                items.setdefault(int(index), {})[key.removeprefix(f"{inner}.")] = value
    return [items[index] for index in sorted(items)]


def _flat_message(flat: Data, usual_role: str) -> Data:
    calls = [
        {
            "id": call.get("id"),
            "name": get(call, "function.name", "name"),
            "arguments": get(call, "function.arguments", "arguments"),
        }
        for call in _items(flat, "tool_calls", "tool_call")
    ]
    if name := get(flat, "function_call_name", "function_call.name"):
        arguments = get(flat, "function_call_arguments_json", "function_call.arguments")
        calls.append({"name": name, "arguments": arguments})
    parts = [
        {"type": "text"} | part
        for part in _items(flat, "contents", "message_content")
        if part.get("type") not in ("tool_use", "reasoning")  # calls are in `tool_calls` too
    ]
    role = flat.get("role") or ("assistant" if calls else usual_role)
    return {
        "role": "tool" if flat.get("tool_call_id") else role,
        "content": parts or _decoded_parts(flat.get("content")),
        "tool_calls": calls,
        "tool_call_id": flat.get("tool_call_id"),
        "name": flat.get("name"),
    }
