"""Langfuse's exports: of a trace, a session or a table, from its API, or to blob storage."""

from typing import Any

from pytest_stageflow.calls.apis.fields import Data, get, text_at
from pytest_stageflow.importers.traces.spans import (
    Kind,
    Span,
    decoded,
    mappings,
    note_previous_response,
)

KINDS: dict[str, Kind] = {"GENERATION": "model", "TOOL": "tool"}


def read_langfuse(document: Any) -> list[Span] | None:
    """The spans in one value of an export. None if it is not Langfuse's."""
    if not isinstance(document, dict):
        return None
    observations = [_observation(row) for row in mappings(document.get("observations"))]
    if isinstance(document.get("trace"), dict):
        return [*(read_langfuse(document["trace"]) or []), *observations]
    rows = get(document, "data", "traces") or get(document.get("session"), "traces")
    if isinstance(rows, list):
        return [span for row in rows for span in read_langfuse(row) or []] or None
    if get(document, "trace_id") and text_at(document, "type") and "id" in document:
        return [_observation(document)]
    if text_at(document, "id") and {"timestamp", "input", "output"} & document.keys():
        trace_id = document["id"]
        for span in observations:
            span.trace_id = trace_id
        # A trace has an input and an output of its own. It is made the first of its root spans.
        whole = Span(trace_id, "", input=_content(document, "input"))
        whole.output = _content(document, "output")
        return [whole, *observations]
    return observations or None


def _observation(row: Data) -> Span:
    kind = KINDS.get(text_at(row, "type").upper(), "other")
    span = Span(
        trace_id=text_at(row, "trace_id"),
        id=text_at(row, "id"),
        parent_id=text_at(row, "parent_observation_id"),
        start=str(get(row, "start_time") or "").replace("T", " "),
        kind=kind,
        name=text_at(row, *(("model", "provided_model_name") if kind == "model" else ("name",))),
        input=_content(row, "input"),
        output=_content(row, "output"),
        has_failed=row.get("level") == "ERROR",
    )
    span.response_id = text_at(span.output, "id")
    note_previous_response(span, decoded(get(row, "model_parameters")))
    return span


def _content(row: Data, key: str) -> Any:
    """Exports to blob storage and to CSV have text where there is nothing."""
    return None if row.get(key) in ("", "null") else decoded(row.get(key))
