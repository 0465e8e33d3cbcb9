"""Names for the paths that differ in each run, such as that of a trial's folder.

It would not do to leave them out of the match. A model that is told its folder names files by
their whole path, and on a replay those must lie in the new folder. So a stored call has an alias
in place of the path, and a replayed response gets the path of today.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.apis.events import event_text, read_events
from pytest_stageflow.calls.wire import HttpResponse

# Anthropic signs this text, and would refuse it in a later request if it had changed.
_SIGNED = "thinking"
# A text in JSON data: the dict or list that holds it, and its key there.
_Place = tuple[Any, Any]


def project_paths(root: Path) -> dict[str, str]:
    """The project's folder, unless its path is as short as /app, which a prompt may have anyway."""
    return {"project": str(root)} if len(root.parts) > 2 else {}


class Aliases:
    """One trial's paths, by name."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._aliases = {path: f"<stageflow:{name}>" for name, path in paths.items()}
        self._were_sent = False
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._any_path = re.compile(f"(?:{'|'.join(map(re.escape, longest_first))})(?![^\\W_])")

    def in_request(self, body: dict[str, Any]) -> dict[str, Any]:
        """A copy with aliases in place of paths, or the body itself if it has none."""
        written = json.dumps(body)
        if not any(json.dumps(path)[1:-1] in written for path in self._aliases):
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
        for path, alias in self._aliases.items():
            body = body.replace(alias.encode(), json.dumps(path)[1:-1].encode())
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
