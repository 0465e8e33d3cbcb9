"""Keeping a recording short where its requests repeat a system prompt, tools or history.

A long field of a request, or a long item of a list in it, is written once. After that it is
`{"same_as": FINGERPRINT}`. A reference names content and no line, so lines can be moved or merged.
"""

import json
from collections.abc import Callable
from typing import Any

from pytest_stageflow.calls.types import is_captured
from pytest_stageflow.core.data import digest

_REFERENCE = "same_as"
_SHORTEST = 120  # in characters of JSON


def with_references(replies: list[dict[str, Any]]) -> None:
    """Give each captured reply a request in which what came before is only referred to."""
    seen: set[str] = set()

    def shorten(value: Any) -> Any:
        if len(json.dumps(value)) < _SHORTEST:
            return value
        name = _fingerprint(value)
        if name in seen:
            return {_REFERENCE: name}
        seen.add(name)
        return value

    _change_parts(replies, shorten)


def without_references(replies: list[dict[str, Any]]) -> None:
    """Undo `with_references`. A reference to a line that was deleted stays as it is."""
    parts: dict[str, Any] = {}

    def note(value: Any) -> Any:
        parts[_fingerprint(value)] = value
        return value

    def expand(value: Any) -> Any:
        is_reference = isinstance(value, dict) and list(value) == [_REFERENCE]
        return parts.get(str(value[_REFERENCE]), value) if is_reference else value

    _change_parts(replies, note)
    _change_parts(replies, expand)


def _change_parts(replies: list[dict[str, Any]], change: Callable[[Any], Any]) -> None:
    for reply in filter(is_captured, replies):
        reply["request"] = {
            name: [change(item) for item in value] if isinstance(value, list) else change(value)
            for name, value in reply["request"].items()
        }


def _fingerprint(value: Any) -> str:
    return digest(value, sort_keys=False)[:12]
