"""Keeping a recording short where its requests repeat a system prompt, tools or history.

A long field of a request, or a long item of a list in it, is written once. After that it is
`{"same_as": FINGERPRINT}`. In format 3, a list that continues one of an earlier line starts with
`{"starts_as": KEY, "count": N}`, for the first N items of that line's list. A reference names
content and no line number, so trials can be moved or merged.
"""

import json
from collections.abc import Callable
from typing import Any

from pytest_stageflow.core.data import digest, shared_start

_REFERENCE = "same_as"
_CONTINUATION = "starts_as"
_SHORTEST = 120  # in characters of JSON

Requests = list[tuple[str, dict[str, Any]]]  # each with its key; they are changed in place


def with_continuations(requests: Requests) -> set[str]:
    """Shorten the lists of one trial's requests. Returns the keys of those that changed."""
    earlier: dict[str, list[list[Any]]] = {}
    changed = set()
    for index, (key, request) in enumerate(requests):
        for name, value in request.items():
            if isinstance(value, list):
                lists = earlier.setdefault(name, [])
                lists += [[]] * (index - len(lists))
                if start := shared_start(value, lists):
                    source, count = start
                    reference = {_CONTINUATION: requests[source][0], "count": count}
                    request[name] = [reference, *value[count:]]
                    changed.add(key)
                lists.append(value)
    return changed


def with_references(requests: Requests) -> None:
    """Refer to each long part that came before."""
    seen: set[str] = set()

    def shorten(value: Any) -> Any:
        if len(json.dumps(value)) < _SHORTEST:
            return value
        name = _fingerprint(value)
        if name in seen:
            return {_REFERENCE: name}
        seen.add(name)
        return value

    _change_parts(requests, shorten)


def expand(requests: Requests) -> None:
    """Undo both kinds of shortening. A reference to a line that was deleted stays as it is."""
    parts: dict[str, Any] = {}

    def note(value: Any) -> Any:
        parts[_fingerprint(value)] = value
        return value

    def referred_to(value: Any) -> Any:
        is_reference = isinstance(value, dict) and list(value) == [_REFERENCE]
        return parts.get(str(value[_REFERENCE]), value) if is_reference else value

    _change_parts(requests, note)
    _change_parts(requests, referred_to)
    earlier: dict[str, dict[str, Any]] = {}
    for key, request in requests:
        for name, value in request.items():
            match value:
                case [{"starts_as": str(source), "count": int(count)}, *rest]:
                    if isinstance(start := earlier.get(source, {}).get(name), list):
                        request[name] = [*start[:count], *rest]
        earlier[key] = request


def _change_parts(requests: Requests, change: Callable[[Any], Any]) -> None:
    for _, request in requests:
        for name, value in request.items():
            is_list = isinstance(value, list)
            request[name] = [change(item) for item in value] if is_list else change(value)


def _fingerprint(value: Any) -> str:
    return digest(value, sort_keys=False)[:12]
