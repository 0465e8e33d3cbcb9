"""A response as the cache and recordings hold it: as JSON that can be read, and is not wordy.

A stream repeats most of each event in the next. So events that follow each other and have the same
shape are stored as the first of them, and a list of values for each field in which they differ.
"""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.apis.events import UNNAMED, event_text, read_events
from pytest_stageflow.calls.secrets import is_credential
from pytest_stageflow.calls.wire import COST_HEADER, HttpResponse
from pytest_stageflow.core.data import plain

# Anthropic signs this text, and would refuse it in a later request if it had changed.
_SIGNED = "thinking"
# A text in JSON data: the dict or list that holds it, and its key there.
_Place = tuple[Any, Any]


def project_paths(root: Path) -> dict[str, str]:
    """The project's folder, unless its path is as short as /app, which a prompt may have anyway."""
    return {"project": str(root)} if len(root.parts) > 2 else {}


class Aliases:
    """Names for one trial's paths that differ in each run, such as that of its folder.

    It would not do to leave them out of the match. A model that is told its folder names files by
    their whole path, and on a replay those must lie in the new folder. So a stored call has an
    alias in place of the path, and a replayed response gets the path of today.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._aliases = {path: f"<stageflow:{name}>" for name, path in paths.items()}
        self._in_json = {json.dumps(path)[1:-1]: alias for path, alias in self._aliases.items()}
        self._were_sent = False
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._any_path = re.compile(f"(?:{'|'.join(map(re.escape, longest_first))})(?![^\\W_])")

    def in_request(self, body: dict[str, Any]) -> dict[str, Any]:
        """A copy with aliases in place of paths, or the body itself if it has none."""
        written = json.dumps(body)
        if not any(path in written for path in self._in_json):
            return body
        self._were_sent = True
        copy: dict[str, Any] = json.loads(written)
        for _, (holder, key) in _texts(copy):
            holder[key] = self._any_path.sub(lambda found: self._aliases[found[0]], holder[key])
        return copy

    def in_response(self, response: HttpResponse) -> HttpResponse:
        """The response with aliases, even for a path that a stream has cut into pieces."""
        if not self._were_sent:  # then the model cannot know them
            return response
        if not response.content_type.startswith("text/event-stream"):
            data = _parsed(response.body.decode(errors="replace"))
            # Gemini can stream one JSON array.
            is_changed = self._put_in(data if isinstance(data, list) else [data])
            return replace(response, body=json.dumps(data).encode()) if is_changed else response
        events = read_events(response.body)
        parts = [_parsed(event.data) for event in events]
        if not self._put_in(parts):
            return response
        lines = [
            event_text(event.data if part is None else json.dumps(part), event.name)
            for event, part in zip(events, parts, strict=True)
        ]
        return replace(response, body="".join(lines).encode())

    def resolved(self, response: HttpResponse) -> HttpResponse:
        """A stored response with today's paths."""
        body = response.body
        for path, alias in self._in_json.items():
            body = body.replace(alias.encode(), path.encode())
        return replace(response, body=body)

    def _put_in(self, parts: list[Any]) -> bool:
        """Change the parts of a response in place. True if they held a path."""
        fields: defaultdict[tuple[Any, ...], list[_Place]] = defaultdict(list)
        for part in parts:
            for field, place in _texts(part):
                fields[field].append(place)
        return sum(map(self._put_in_pieces, fields.values())) > 0

    def _put_in_pieces(self, places: list[_Place]) -> bool:
        """An alias goes into the piece in which its path begins."""
        characters = list("".join(holder[key] for holder, key in places))
        matches = list(self._any_path.finditer("".join(characters)))
        for found in matches:
            blanks = [""] * (len(found[0]) - 1)
            characters[found.start() : found.end()] = [self._aliases[found[0]], *blanks]
        start = 0
        for holder, key in places:
            end = start + len(holder[key])
            holder[key], start = "".join(characters[start:end]), end
        return bool(matches)


def _texts(data: Any, field: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], _Place]]:
    """Each text, with a key that it shares with the pieces that continue it in later events."""
    if isinstance(data, dict):
        field += (str(data.get("index", data.get("output_index"))),)
    elif not isinstance(data, list):
        return
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if not isinstance(value, str):
            yield from _texts(value, (*field, key))
        elif key != _SIGNED:
            yield (*field, key), (data, key)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


_JSON = "application/json"
_STREAM = "text/event-stream"
_VECTOR = re.compile(rb'"(embedding|values)":\s*\[[-+.,\deE\s]{1000}')
# These differ in each response, or name the user's account, and no app acts on them.
_INCIDENTAL_HEADER = re.compile(
    r"^(date|server|age|via|vary|nel|expires|alt-svc|report-to|x-powered-by)$"
    r"|^(cf|x-amz|x-amzn|x-envoy|x-served|x-cache|x-frame|x-xss|access-control|openai|anthropic)-"
    r"|request-?id|trace|rate-?limit|-time$|-timing|-security|-policy|-options$"
)


def packed(response: HttpResponse) -> dict[str, Any]:
    """A model's response. Of its headers, only a stated cost is kept."""
    cost = {"headers": [[COST_HEADER, response.cost_header]]} if response.cost_header else {}
    return _packed_body(response) | cost


def _packed_body(response: HttpResponse) -> dict[str, Any]:
    """The response under one of `response`, `events` and `text`, which is the last resort."""
    try:
        if response.content_type.startswith(_STREAM):
            fields: dict[str, Any] = {"events": _packed_events(response.body)}
        elif _VECTOR.search(response.body):
            # Nobody reads these, and in a list each number would take 32 bytes of memory.
            fields = {
                "content_type": _JSON,
                "text": json.dumps(json.loads(response.body), separators=(",", ":")),
            }
        else:
            fields = {"response": json.loads(response.body)}
        # No results file could hold NaN or half a surrogate pair, except as escaped text.
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()
        if all(fields.values()):
            return fields
    except (ValueError, RecursionError):
        pass
    return {"content_type": response.content_type, "text": response.body.decode(errors="replace")}


def packed_exactly(response: HttpResponse) -> dict[str, Any]:
    """With its status, headers and very bytes, since an app may quote a tool's response as text."""
    fields: dict[str, Any] = {"status": response.status, "content_type": response.content_type}
    headers = [
        [name, value]
        for name, value in response.headers
        if not (_INCIDENTAL_HEADER.search(name) or is_credential(name))
    ]
    if headers:
        fields["headers"] = headers
    try:
        fields["text"] = response.body.decode()
    except UnicodeDecodeError:
        fields["base64"] = base64.b64encode(response.body).decode()
    return fields


def unpacked(entry: dict[str, Any]) -> HttpResponse:
    """The response in a stored entry. A model's has the server's data, if not its spacing."""
    headers = tuple((name, value) for name, value in entry.get("headers", ()))
    if "status" in entry:
        body = base64.b64decode(entry.get("base64", "")) or entry.get("text", "").encode()
        return HttpResponse(entry["status"], entry.get("content_type", ""), body, headers)
    if "response" in entry:
        return HttpResponse(200, _JSON, _json(entry["response"]).encode(), headers)
    if "events" in entry:
        events = "".join(event for run in entry["events"] for event in _written(run))
        return HttpResponse(200, _STREAM, events.encode(), headers)
    return HttpResponse(200, entry.get("content_type", _JSON), entry["text"].encode(), headers)


def leaves(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that holds no other, with its JSON Pointer."""
    if isinstance(data, dict) and data:
        for key, value in data.items():
            yield from leaves(value, _child(path, key))
    elif isinstance(data, list) and data:
        for index, value in enumerate(data):
            yield from leaves(value, f"{path}/{index}")
    else:
        yield path, data


def texts_in(data: Any) -> Iterator[str]:
    """Each string among the values of JSON data, unless it is blank."""
    if isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from texts_in(value)
    elif isinstance(data, str) and data.strip():
        yield data.strip()


def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _with_values(data: Any, values: dict[str, Any], path: str = "") -> Any:
    if path in values:
        return values[path]
    if isinstance(data, dict):
        return {key: _with_values(each, values, _child(path, key)) for key, each in data.items()}
    if isinstance(data, list):
        return [_with_values(each, values, f"{path}/{index}") for index, each in enumerate(data)]
    return data


def _packed_events(body: bytes) -> list[dict[str, Any]]:
    events = []
    for event in read_events(body):
        fields: dict[str, Any] = {} if event.name == UNNAMED else {"event": event.name}
        try:
            fields["data"] = json.loads(event.data)
        except ValueError:
            fields["text"] = event.data
        events.append((fields, dict(leaves(fields.get("data")))))

    def shape(event: tuple[dict[str, Any], dict[str, Any]]) -> object:
        fields, values = event
        outline = _with_values(fields.get("data"), dict.fromkeys(values))
        return fields.get("event"), fields.get("text"), json.dumps(outline)

    runs = []
    for _, alike in groupby(events, shape):
        (run, first), *later = alike
        if later:
            columns = {path: [values[path] for _, values in later] for path in first}
            run["more"] = len(later)
            run["with"] = {
                path: column
                for path, column in columns.items()
                if _json(column) != _json([first[path]] * len(later))
            }
        runs.append(run)
    return runs


def _written(run: dict[str, Any]) -> Iterator[str]:
    columns = run.get("with", {})
    later = [{path: columns[path][row] for path in columns} for row in range(run.get("more", 0))]
    for values in ({}, *later):
        data = run["text"] if "text" in run else _json(_with_values(run["data"], values))
        yield event_text(data, run.get("event", UNNAMED))


def _json(data: Any) -> str:
    return json.dumps(plain(data), separators=(",", ":"))
