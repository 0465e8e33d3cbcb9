"""Files of any tracing format into traces."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from pytest_stageflow.calls.apis.fields import Data, get, text_at
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.importers.traces.cases import link_calls
from pytest_stageflow.importers.traces.otlp import is_otlp, read_otlp
from pytest_stageflow.importers.traces.spans import (
    LANGFUSE_KINDS,
    Span,
    decoded,
    mappings,
    note_previous_response,
)
from pytest_stageflow.readers.files import format_of
from pytest_stageflow.readers.headers import header_index
from pytest_stageflow.readers.json_reader import Rows, read_json_values
from pytest_stageflow.readers.parquet import read_records
from pytest_stageflow.readers.tables import read_cells


def _read_langfuse(document: Any) -> list[Span] | None:
    """The spans in an export of a trace, a session or a table. None if it is not Langfuse's."""
    if not isinstance(document, dict):
        return None
    observations = [_observation(row) for row in mappings(document.get("observations"))]
    if isinstance(document.get("trace"), dict):
        return [*(_read_langfuse(document["trace"]) or []), *observations]
    rows = get(document, "data", "traces") or get(document.get("session"), "traces")
    if isinstance(rows, list):
        return [span for row in rows for span in _read_langfuse(row) or []] or None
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
    kind = LANGFUSE_KINDS.get(text_at(row, "type").upper(), "other")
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


_FORMATS = "give OTLP JSON, or Langfuse's export of traces or observations"


def read_traces(paths: list[Path]) -> dict[str, list[Span]]:
    """Each trace's spans in the order in which they started. A trace may span several files."""
    spans: list[Span] = []
    exports = []
    for path in paths:
        for where, value in _values(path):
            if is_otlp(value):
                exports.append(value)
            elif (found := _read_langfuse(value)) is not None:
                spans += found
            else:
                keys = list(value) if isinstance(value, dict) else type(value).__name__
                raise SuiteError(f"this is not a trace: it has {show(keys, 80)}", _FORMATS, where)
    spans += read_otlp(exports)
    if not spans:
        raise SuiteError(
            "there are no spans", f"{_FORMATS}; logs need their spans", Location(paths[0])
        )
    # Exporters send a span again when they retry, and exports may overlap.
    unique = {(span.trace_id, span.id or span.start): span for span in spans}
    traces: dict[str, list[Span]] = defaultdict(list)
    spans = sorted(unique.values(), key=lambda span: span.start)
    link_calls(spans)
    for span in spans:
        traces[span.trace_id].append(span)
    if "" in traces:
        raise SuiteError("a span has no trace id", _FORMATS, Location(paths[0]))
    return traces


def _values(path: Path) -> Rows:
    if format_of(path) == ".parquet":
        return read_records(path)
    if format_of(path) in (".csv", ".tsv"):
        return _table(path)
    return [
        (where, item)
        for where, value in read_json_values(path)
        for item in (value if isinstance(value, list) else [value])
    ]


def _table(path: Path) -> Rows:
    lines = read_cells(path)
    if not lines:
        return []
    (_, header), *body = lines[header_index(lines, {}) :]
    # A spreadsheet's user may have respelled `traceId` as "Trace ID".
    names = [to_snake("_".join(name.split())) for name in header]
    for line, cells in body:
        if len(cells) != len(names):
            problem = f"this row has {len(cells)} cells, and the header has {len(names)}"
            raise SuiteError(problem, "export the table again", Location(path, line))
    return [(Location(path, line), dict(zip(names, cells, strict=True))) for line, cells in body]
