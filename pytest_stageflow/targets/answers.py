"""Finding the answer in what an app gives back: at `reply_path`, or in a stream's events."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pytest_stageflow.calls import finish_reasons
from pytest_stageflow.calls.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_stageflow.calls.apis.fields import Data, get, list_at, text_at
from pytest_stageflow.calls.apis.protocol import BROKE_OFF, ChatApi
from pytest_stageflow.calls.messages.objects import plain_data
from pytest_stageflow.calls.messages.transcripts import call_missing_from
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.targets.context import Context

# What apps call their answer, the likeliest first.
_ANSWER_NAMES = """
    answer reply final_output output_text delta token text content response output result message
""".split()  # noqa: SIM905
_PATH_STEP = re.compile(r"[^.\[\]]+")
_DEPTH = 8
# A kind of event or message that the assistant did not say, such as `user_message` or `TOOL_CALL`.
_OTHERS_KIND = re.compile(
    r"(?<!to.)(?<!ask.)(?<![a-z])(user|human|system|developer|tools?|function|mcp|echo|input)(?![a-z])"
)
_KIND_KEYS = ("type", "event", "role", "kind", "author", "sender", "speaker", "part_kind")
# Where the APIs and the frameworks say why a reply ended.
_ENDINGS = [
    DataPath.parse(path)
    for path in """
        choices[0].finish_reason finish_reason finishReason stop_reason stopReason delta.stop_reason
        done_reason candidates[0].finishReason candidates[0].finish_reason incomplete_details.reason
        response.incomplete_details.reason response_metadata.finish_reason
        response_metadata.stop_reason
    """.split()  # noqa: SIM905
]


@dataclass(frozen=True)
class Received:
    answer: Any
    parts: list[Any]  # what the answer was taken from: the whole result, or a stream's events


def pick(whole: Any, path: DataPath) -> Any:
    """The value at the path, which may go through attributes. Raises TrialError if it has none."""
    answer = path.find(whole, attributes=True)
    if answer is None:
        problem = f"the answer has no {path}: {show(outline(whole), 200)}"
        raise TrialError(f"{problem}\n  fix: {path_advice([whole], 'correct')}")
    return answer


def is_others_kind(kind: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    return _OTHERS_KIND.search(words) is not None


def is_from_others(part: Any) -> bool:
    """Whether an event, or a part of one, says that it holds the user's words or a tool's."""
    kinds = (DataPath(key, (key,)).find(part, attributes=True) for key in _KIND_KEYS)
    return any(is_others_kind(kind) for kind in kinds if isinstance(kind, str))


def path_advice(values: list[Any], verb: str) -> str:
    """A fix that names the `reply_path` which fits these values best, if any holds text."""
    lengths: dict[str, int] = {}
    for value in values:
        for path, text in _texts(outline(value), ""):
            lengths[path] = lengths.get(path, 0) + len(text)
    if not lengths:
        return f"{verb} reply_path"
    best = min(lengths, key=lambda path: (_rank(path), -lengths[path]))
    return f'{verb} reply_path; "{best}" would fit'


def _rank(path: str) -> int:
    name = path.rpartition(".")[2]
    return _ANSWER_NAMES.index(name) if name in _ANSWER_NAMES else len(_ANSWER_NAMES)


def _texts(data: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(data, str) and data.strip() and path:
        yield path.removeprefix("."), data
    elif isinstance(data, dict) and not is_from_others(data):
        for key, value in data.items():
            if _PATH_STEP.fullmatch(key) and key not in (*_KIND_KEYS, "id"):
                yield from _texts(value, f"{path}.{key}")
    elif isinstance(data, list) and data:
        yield from _texts(data[0], f"{path}[0]")
        if len(data) > 1:
            yield from _texts(data[-1], f"{path}[-1]")


def outline(value: Any, depth: int = _DEPTH) -> Any:
    """Any object as plain data, by its public attributes. No property of it is run."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): outline(item, depth - 1) for key, item in value.items() if depth}
    if isinstance(value, list | tuple):
        return [outline(item, depth - 1) for item in value if depth]
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    public = [name for name in names if depth and not name.startswith("_")]
    return {name: outline(getattr(value, name, None), depth - 1) for name in public}


def taken_from(
    output: Output, responses: list[Any], context: Context, *, is_captured: bool
) -> Output:
    """The output, with what the rest of the responses say about it, so that no ban passes blind."""
    output = output.with_reading(responses=responses, cut_short=cut_short_in(responses))
    if call_missing_from(output, responses) is None:
        return output
    problem = "the response holds tool calls that were not read"
    fix = "point reply_path at the whole message"
    if not is_captured:
        context.account.warn(f"{problem}; {fix}")
    return output.with_reading(why_calls_are_unseen=f"{problem}\n  fix: {fix}")


def responses_of(output: Output) -> Sequence[Any]:
    return output.reading.responses or [output.payload]


def cut_short_in(responses: Sequence[Any]) -> str | None:
    """Why the reply in these responses or events is not whole, if one of them says so."""
    reasons = (path.find(each) for each in responses if isinstance(each, dict) for path in _ENDINGS)
    meanings = [finish_reasons.meaning_of(each) for each in reasons if isinstance(each, str)]
    if finish_reasons.BROKE_OFF in meanings:
        return "broke off"
    return next(filter(None, (Reply(finish_reason=each).cut_short for each in meanings)), None)


def with_reports_explained(output: Output, reported: Output) -> Output:
    """Drop the doubt of an app's own events, if each names a tool call that capture has read.

    `reported` is the output before the captured calls were added to it.
    """
    responses = list(responses_of(reported))
    if not reported.reading.why_calls_are_unseen or call_missing_from(reported, responses) is None:
        return output
    names = {call.name for call in output.tool_calls}
    if call_missing_from(output, _without_reports(responses, names)) is not None:
        return output
    return output.with_reading(why_calls_are_unseen="")


def _without_reports(data: Any, names: set[str]) -> Any:
    if isinstance(data, dict):
        return {key: _without_reports(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [_without_reports(item, names) for item in data if not _names_one(item, names)]
    return data


def _names_one(event: Any, names: set[str]) -> bool:
    values = list(event.values()) if isinstance(event, dict) else [event]
    if any(isinstance(value, list) for value in values):
        return False  # it may list other calls
    return any(value in names for value in values if isinstance(value, str))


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
