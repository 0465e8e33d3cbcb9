"""The one span type that every tracing format is converted to."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pytest_stageflow.calls.apis.fields import text_at

Kind = Literal["model", "tool", "other"]
LANGFUSE_KINDS: dict[str, Kind] = {"GENERATION": "model", "TOOL": "tool"}


@dataclass
class Span:
    """One step of a trace.

    For a model call, `input` and `output` are its messages, still in the shape of whoever wrote
    them. For a tool they are its arguments and its result. None means that they were not recorded.
    """

    trace_id: str
    id: str
    parent_id: str = ""
    start: str = ""  # text that sorts by time
    kind: Kind = "other"
    name: str = ""  # the model's or the tool's
    input: Any = None
    output: Any = None
    system: Any = None
    call_id: str = ""
    has_failed: bool = False
    is_cut_short: bool = False
    # A provider may keep the conversation, and a call then names the response that it follows.
    response_id: str = ""
    previous_response_id: str = ""
    previous: "Span | None" = None  # the call that gave that response, if it was found


def note_previous_response(span: Span, settings: Any) -> None:
    """The id may be in the call's settings, or in its raw request or response."""
    for holder in (settings, span.input, span.output):
        found = text_at(holder, "previous_response_id")
        span.previous_response_id = span.previous_response_id or found


def decoded(value: Any) -> Any:
    """Data that was stored as JSON text, once or twice over. Any other value is kept."""
    for _ in range(2):
        if not isinstance(value, str) or not value.lstrip().startswith(("[", "{", '"')):
            break
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            break
    return value


def mappings(value: Any) -> list[dict[str, Any]]:
    """The mappings in a list. Anything else has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
