"""Files of any tracing format into traces."""

from collections import defaultdict
from pathlib import Path

from pydantic.alias_generators import to_snake

from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.importers.traces.conventions import read_span
from pytest_stageflow.importers.traces.exchanges import link_calls
from pytest_stageflow.importers.traces.langfuse import read_langfuse
from pytest_stageflow.importers.traces.otlp import is_otlp, read_otlp
from pytest_stageflow.importers.traces.spans import Span
from pytest_stageflow.readers.files import format_of
from pytest_stageflow.readers.headers import header_index
from pytest_stageflow.readers.json_reader import Rows, read_json_values
from pytest_stageflow.readers.parquet import read_records
from pytest_stageflow.readers.tables import read_cells

_FORMATS = "give OTLP JSON, or Langfuse's export of traces or observations"


def read_traces(paths: list[Path]) -> dict[str, list[Span]]:
    """Each trace's spans in the order in which they started. A trace may span several files."""
    spans: list[Span] = []
    exports = []
    for path in paths:
        for where, value in _values(path):
            if is_otlp(value):
                exports.append(value)
            elif (found := read_langfuse(value)) is not None:
                spans += found
            else:
                keys = list(value) if isinstance(value, dict) else type(value).__name__
                raise SuiteError(f"this is not a trace: it has {show(keys, 80)}", _FORMATS, where)
    spans += map(read_span, read_otlp(exports))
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
