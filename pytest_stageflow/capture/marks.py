"""Fingerprints of the prompts and tools in a trial's calls, which a baseline compares."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_stageflow.calls.types import parse_arguments
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.exchanges import CapturedCall
from pytest_stageflow.capture.replay.store import ReplayStore
from pytest_stageflow.core.app_use import Fingerprints
from pytest_stageflow.core.output import Output
from pytest_stageflow.suite.fingerprints import fingerprint

# A shorter reply, such as a label, is as likely to be a word of the prompt as to be quoted in it.
_SHORTEST_QUOTE = 20


def marks_of(
    calls: Sequence[CapturedCall], output: Output, store: ReplayStore
) -> tuple[Fingerprints, Fingerprints]:
    """The marks of the first chat call, and those that only other calls have."""
    said = [message.text for message in output.messages if message.role == "user"]
    replies: list[str] = []
    opening: Fingerprints = {}
    later: Fingerprints = {}
    for call in calls:
        if call.request is None:
            continue
        marks = later if opening or call.request.is_embedding else opening
        for part, mark in _marks(call.request, said, replies, store, is_opening=marks is opening):
            if mark not in (*opening.get(part, ()), *later.get(part, ())):
                marks.setdefault(part, []).append(mark)
        if call.response is not None:
            reply = call.response.reply
            written = [reply.answer, *(parse_arguments(c.arguments) for c in reply.tool_calls)]
            replies += (text for text in texts_in(written) if len(text) >= _SHORTEST_QUOTE)
    return opening, later


def prompt_texts(request: ModelRequest) -> tuple[str, str]:
    """The system prompt and the first user message, which is where many apps put their prompt."""
    system = "\n\n".join(each.text for each in request.messages if each.role == "system")
    return system, next((each.text for each in request.messages if each.role == "user"), "")


def texts_in(data: Any) -> Iterator[str]:
    """Each string among the values of JSON data, unless it is blank."""
    if isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from texts_in(value)
    elif isinstance(data, str) and data.strip():
        yield data.strip()


def _marks(
    request: ModelRequest,
    said: list[str],
    replies: list[str],
    store: ReplayStore,
    *,
    is_opening: bool,
) -> Iterator[tuple[str, str]]:
    """The first call also has a mark for what it lacks, so that adding it shows as a change."""
    yield "model", request.model
    if request.is_embedding:
        return
    system, user = prompt_texts(request)
    texts = {"system": _without(replies, system), "user": _without([*said, *replies], user)}
    for role, text in texts.items():
        if text or is_opening:
            yield "prompt", fingerprint(store.as_matched({f"{role} message": text}))
    tools = [vars(tool) for tool in sorted(request.tools, key=lambda tool: tool.name)]
    if tools or is_opening:
        yield "tools", fingerprint(store.as_matched({"tools": tools}))


def _without(quotes: Iterable[str], text: str) -> str:
    """What a model or a simulated user wrote differs from run to run, and is not the app's."""
    for quote in sorted(quotes, key=len, reverse=True):
        text = text.replace(quote, "")
    return text.replace("\r\n", "\n").strip()
