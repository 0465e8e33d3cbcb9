"""A stream's events joined into one answer, whether a generator or a service sent them."""

import operator
import re
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pytest_stageflow.calls.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_stageflow.calls.apis.fields import Data, get, list_at, text_at
from pytest_stageflow.calls.apis.protocol import BROKE_OFF, ChatApi
from pytest_stageflow.calls.messages.objects import plain_data
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.answers.picking import (
    is_from_others,
    is_others_kind,
    outline,
    path_advice,
)

_ERROR_KIND = re.compile(r"((run|response|stream)[._-]?)?(error|failed)|abort", re.IGNORECASE)
_REASONING_KIND = re.compile("reasoning|thinking|thought", re.IGNORECASE)


@dataclass(frozen=True)
class Event:
    """One chunk of a stream. Only a server-sent event has a name."""

    value: Any
    name: str = ""

    @property
    def kinds(self) -> list[str]:
        """What the event says that it is."""
        return [self.name, text_at(self.value, "type"), text_at(self.value, "event")]


def join_stream(events: list[Event], path: DataPath | None, *, has_ended: bool = False) -> Any:
    """The answer that the events add up to, or None if their shape is unknown and there is no path.

    `has_ended` says that an end marker, such as `[DONE]`, followed them. Raises TrialError if the
    stream reports an error, or shows that it broke off.
    """
    values = [event.value for event in events]
    if path is None and all(isinstance(value, str | bytes) for value in values):
        return _text_of(values)
    if path is None and all(getattr(value, "type", "") == "AIMessageChunk" for value in values):
        return reduce(operator.add, values)  # LangChain's chunks know how to join
    objects = [data for data in map(plain_data, values) if isinstance(data, dict)]
    api = _api_of(objects)
    is_ollama = any("done" in data and get(data.get("message"), "role") for data in objects)
    if path is None and api is None and not is_ollama:
        return None
    check_whole(events, has_ended=has_ended)
    response = _api_response(api, objects, has_ended) if api else None
    if path is not None:
        return _pieces_at(path, events)
    return response or _ollama_response(objects)


def check_whole(events: list[Event], *, has_ended: bool) -> None:
    """Raise TrialError for an error event, or if the last word on `done` is no."""
    is_done = True
    for event in events:
        data = outline(event.value, depth=2)
        error = get(data, "error")
        if error or any(map(_ERROR_KIND.fullmatch, event.kinds)):
            raise TrialError(f"the stream reported an error: {show(error or data, 300)}")
        if isinstance(get(data, "done"), bool):
            is_done = data["done"]
    if not (is_done or has_ended):
        raise TrialError(BROKE_OFF)


def _text_of(pieces: list[Any]) -> str:
    """A character may be cut in two between pieces, as bytes or as a surrogate pair."""
    if all(isinstance(piece, bytes) for piece in pieces):
        return b"".join(pieces).decode(errors="replace")
    texts = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in pieces)
    return "".join(texts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _api_of(objects: list[Data]) -> ChatApi | None:
    for data in objects:
        kind = text_at(data, "type")
        if any(get(choice, "delta") is not None for choice in list_at(data, "choices")):
            return openai_chat
        if kind == "message_start" and isinstance(data.get("message"), dict):
            return anthropic
        if kind in ("response.created", "response.output_text.delta", "response.completed"):
            return openai_responses
        if any(get(get(each, "content"), "parts") for each in list_at(data, "candidates")):
            return gemini
    return None


def _api_response(api: ChatApi, objects: list[Data], has_ended: bool) -> Data:
    try:
        response, is_finished = api.join(objects)
        problem = api.read(response).problem
    except (LookupError, TypeError, AttributeError) as error:
        raise TrialError(f"the stream's chunks cannot be joined: {error!r}") from None
    if not (is_finished or has_ended):
        raise TrialError(f"{BROKE_OFF}\n  fix: if the app drops the last chunks, pass them on too")
    if problem:
        raise TrialError(problem)
    return response


def _ollama_response(objects: list[Data]) -> Data:
    messages = [data.get("message") for data in objects]
    message = {
        "role": "assistant",
        "content": "".join(text_at(each, "content") for each in messages),
        "tool_calls": [call for each in messages for call in list_at(each, "tool_calls")],
    }
    return {**objects[-1], "message": message}


def _pieces_at(path: DataPath, events: list[Event]) -> Any:
    spoken = [each for each in events if not any(map(_REASONING_KIND.search, each.kinds))]
    found = (_assistants_piece(path, event) for event in spoken)
    pieces = [piece for piece in found if piece is not None]
    if not pieces:
        advice = path_advice([event.value for event in spoken], "correct")
        raise TrialError(f"no event of the stream has {path} from the assistant\n  fix: {advice}")
    joined = join_stream([Event(piece) for piece in pieces], None)
    if joined is not None:
        return joined
    if any(isinstance(piece, str) for piece in pieces):
        problem = f"{path} is text in some events and data in others"
        raise TrialError(f"{problem}\n  fix: point reply_path at the text alone")
    return pieces[0] if len(pieces) == 1 else pieces


def _assistants_piece(path: DataPath, event: Event) -> Any:
    """What the path finds in the event, unless that is text from the user or from a tool.

    Whole messages stay, since their roles are read and they bring the tool calls along.
    """
    piece = path.find(event.value, attributes=True)
    if not isinstance(piece, str):
        return piece
    for depth in range(len(path.steps)):
        holders = DataPath(path.text, path.steps[:depth]).find_all(event.value, attributes=True)
        if any(map(is_from_others, holders)):
            return None
    return None if is_others_kind(event.name) else piece
