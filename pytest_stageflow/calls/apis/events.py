"""Server-sent events, read from a whole body and written back."""

from typing import NamedTuple

from sseclient import SSEClient

UNNAMED = "message"  # the name of an event that has none


class SentEvent(NamedTuple):
    """One event of a stream."""

    data: str
    name: str = UNNAMED


def read_events(body: bytes) -> list[SentEvent]:
    # The last sseclient-py for Python 3.10 takes only clean UTF-8, with one kind of line ending.
    lines = body.decode("utf-8-sig", errors="replace").encode().splitlines()
    events = SSEClient(line + b"\n" for line in lines).events()
    return [SentEvent(each.data, each.event) for each in events]


def event_text(data: str, name: str = UNNAMED) -> str:
    """An event as a server sends it, with the blank line that ends it."""
    heading = "" if name == UNNAMED else f"event: {name}\n"
    return heading + "".join(f"data: {line}\n" for line in data.split("\n")) + "\n"
