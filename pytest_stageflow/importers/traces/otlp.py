"""OTLP JSON: its spans, each with its events and the log records that point to it."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_stageflow.calls.apis.fields import Data, get, text_at
from pytest_stageflow.importers.traces.spans import mappings

_BASE64_ID = re.compile(r"[\w+/]{22}==|[\w+/]{11}=", re.ASCII)
_ERROR_CODES = (2, "STATUS_CODE_ERROR")


@dataclass(frozen=True)
class Event:
    """A span's event, or a log record. Only the latter has a body."""

    name: str
    attributes: Data
    body: Any = None


@dataclass
class OtlpSpan:
    """A span with its attributes as plain data, whichever convention names them."""

    trace_id: str
    id: str
    parent_id: str
    name: str
    start: str
    attributes: Data
    has_failed: bool
    has_dropped_attributes: bool
    events: list[Event] = field(default_factory=list)


def is_otlp(document: Any) -> bool:
    """Whether this is one export of any signal. Grafana Tempo calls its spans `batches`."""
    names = ("resource_spans", "resource_logs", "resource_metrics", "batches")
    return isinstance(get(document, *names), list)


def read_otlp(documents: list[Data]) -> list[OtlpSpan]:
    """The spans of all the exports, since a span and its log records are exported apart."""
    logged: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for record in _records(documents, ("resource_logs",), "scope_logs", "log_records"):
        attributes = _attributes(record.get("attributes"))
        name = text_at(record, "event_name") or text_at(attributes, "event.name")
        event = Event(name, attributes, _value(record.get("body")))
        logged[_id(record, "trace_id"), _id(record, "span_id")].append(event)
    spans = []
    for record in _records(documents, ("resource_spans", "batches"), "scope_spans", "spans"):
        span = OtlpSpan(
            trace_id=_id(record, "trace_id"),
            id=_id(record, "span_id"),
            parent_id=_id(record, "parent_span_id"),
            name=text_at(record, "name"),
            start=str(get(record, "start_time_unix_nano") or "").zfill(20),
            attributes=_attributes(record.get("attributes")),
            has_failed=get(record.get("status"), "code") in _ERROR_CODES,
            has_dropped_attributes=bool(get(record, "dropped_attributes_count")),
        )
        for own in mappings(record.get("events")):
            span.events.append(Event(text_at(own, "name"), _attributes(own.get("attributes"))))
        span.events += logged.get((span.trace_id, span.id), [])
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
