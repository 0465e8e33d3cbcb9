"""What a span's attributes mean: OpenTelemetry's GenAI names, OpenInference's and Langfuse's."""

from typing import Any

from pytest_stageflow.calls.apis.fields import Data, get, text_at
from pytest_stageflow.importers.traces.langfuse import KINDS
from pytest_stageflow.importers.traces.otlp import Event, OtlpSpan
from pytest_stageflow.importers.traces.spans import (
    Kind,
    Span,
    decoded,
    mappings,
    note_previous_response,
)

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


def read_span(raw: OtlpSpan) -> Span:
    """The span's kind and content, under whichever names it has them."""
    events = [*raw.events, *_listed_events(raw.attributes)]
    # Content may be on the span or on one of its events, under the same names.
    names = {key: value for event in events for key, value in event.attributes.items()}
    names |= raw.attributes
    span = Span(raw.trace_id, raw.id, raw.parent_id, raw.start, _kind(names))
    span.has_failed = raw.has_failed or names.get("langfuse.observation.level") == "ERROR"
    span.input = decoded(get(names, "gen_ai.input.messages", *_INPUT_KEYS))
    span.output = decoded(get(names, "gen_ai.output.messages", *_OUTPUT_KEYS))
    span.system = decoded(names.get("gen_ai.system_instructions"))
    if span.kind == "tool":
        span.name = text_at(names, "gen_ai.tool.name", "tool.name") or raw.name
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
        _add_messages(span, names, events, raw.has_dropped_attributes)
    return span


def _kind(names: Data) -> Kind:
    if operation := text_at(names, "gen_ai.operation.name"):
        return _OPERATIONS.get(operation, "other")
    if kind := text_at(names, "openinference.span.kind"):
        return _OPENINFERENCE_KINDS.get(kind.upper(), "other")
    if kind := text_at(names, "langfuse.observation.type"):
        return KINDS.get(kind.upper(), "other")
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
