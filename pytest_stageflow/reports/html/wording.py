"""Small changes that fit the shared wording to a web page: capitals and dates."""

import json
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

from pytest_stageflow.reports.wording.edits import Quote
from pytest_stageflow.reports.wording.text import percent, span

View = dict[str, object]


def sentence(text: str) -> str:
    """Capitalise the text. Use it only where the first word is ours, not the user's."""
    if text.startswith("pytest"):
        return text
    return text[:1].upper() + text[1:]


def unquoted(notes: Iterable[str]) -> list[str]:
    """The notes without the texts that they quote, which the page shows as diffs."""
    return [note for note in notes if not isinstance(note, Quote)]


def shown(value: Any) -> str:
    """Data becomes text in Python, since JavaScript would round its large numbers."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def moment(started: str) -> str:
    try:
        return f"{datetime.fromisoformat(started).astimezone(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    except ValueError:
        return started


def rate_view(rate: float | None, interval: tuple[float, float] | None = None) -> View:
    return {
        "value": rate,
        "interval": interval,
        "text": percent(rate),
        "span": interval and span(interval),
    }
