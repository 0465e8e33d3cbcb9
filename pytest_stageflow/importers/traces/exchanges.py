"""What one span sent and got back, read by the one reader of messages."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pytest_stageflow.calls.apis.fields import get, text_at
from pytest_stageflow.calls.messages.reading import read_messages, read_transcript
from pytest_stageflow.calls.messages.unread import unread_call
from pytest_stageflow.calls.types import ChatMessage, Result, UnreadableCallError
from pytest_stageflow.core.data import as_text
from pytest_stageflow.importers.traces.spans import Span, mappings

NO_CONTENT = "content capture was off, or the messages are in a file of logs that was not given"
HIDDEN = "the instrumentation hid the messages"
CUT_SHORT = "a limit on the length or number of attributes cut the messages short"
FAILED = "the model call or the request failed"
NO_ANSWER = "no answer was recorded"
NO_QUESTION = "no user message with text was recorded"
NO_MODEL_CALL = "no model call, and no input and output of the whole trace"
EARLIER_CALL_MISSING = (
    "the provider kept the earlier messages (previous_response_id), and their call is not in the "
    "files, or is there without its response's id"
)
UNREADABLE = "a message or a tool call is in a shape that cannot be read"

_ATTACHMENTS = {"image", "image_url", "input_image", "input_audio", "input_file", "audio", "file"}
_ATTACHMENTS |= {"document", "blob", "uri", "binary", "image-url"}


class NoCaseError(Exception):
    """A trace gives no case. The message is one of the reasons above, by which they are counted."""


@dataclass(frozen=True)
class Exchange:
    """A model call, or a whole request to the app, as messages."""

    span: Span
    sent: list[ChatMessage]
    received: list[ChatMessage]


def read_exchange(span: Span) -> Exchange:
    """Raises NoCaseError if either side is missing, or could only be read in part."""
    if span.has_failed:
        raise NoCaseError(FAILED)
    if span.is_cut_short:
        raise NoCaseError(CUT_SHORT)
    if span.input is None:
        raise NoCaseError(NO_CONTENT)
    if "__REDACTED__" in as_text([span.input, span.output]):  # OpenInference's placeholder
        raise NoCaseError(HIDDEN)
    try:
        sent = _with_history(span)
        if not any(message.text for message in sent) and not has_attachment(span.input):
            raise NoCaseError(NO_CONTENT)
        if span.output is None or span.output == []:
            raise NoCaseError(NO_ANSWER)
        return Exchange(span, sent, _received(span))
    except UnreadableCallError:
        raise NoCaseError(UNREADABLE) from None


def link_calls(spans: Iterable[Span]) -> None:
    """Give each model call the one that it follows, in any trace. The spans are in order.

    Tracers often leave the responses' ids out. A tool's result then still names its call.
    """
    by_response: dict[str, Span] = {}
    by_tool_call: dict[tuple[str, str], Span] = {}
    for span in spans:
        if span.kind != "model":
            continue
        if span.previous_response_id:
            span.previous = by_response.get(span.previous_response_id)
        by_response[span.response_id] = span
        with suppress(NoCaseError, UnreadableCallError, RecursionError):
            for result in _opening_results(_sent(span)):
                span.previous = span.previous or by_tool_call.get((span.trace_id, result.call_id))
            for message in _received(span):
                by_tool_call |= {
                    (span.trace_id, call.id): span for call in message.calls if call.id
                }


def _opening_results(sent: list[ChatMessage]) -> list[Result]:
    """The tools' results that a request starts with, whose calls only the provider has."""
    return next((message.results for message in sent if message.role != "system"), [])


def _with_history(span: Span) -> list[ChatMessage]:
    """All that the model saw: what the call sent, after the calls that it follows."""
    sent = _sent(span)
    while span.previous is not None:
        span = span.previous
        if span.is_cut_short or span.input is None or span.output is None:
            raise NoCaseError(CUT_SHORT if span.is_cut_short else NO_CONTENT)
        earlier = _sent(span)
        if any(message.role == "system" for message in sent):
            earlier = [message for message in earlier if message.role != "system"]
        sent = [*earlier, *_received(span), *sent]
    has_question = any(message.role == "user" and message.text for message in sent)
    if span.previous_response_id or (_opening_results(sent) and not has_question):
        raise NoCaseError(EARLIER_CALL_MISSING)
    return sent


def _sent(span: Span) -> list[ChatMessage]:
    """The input is messages, a request that holds them, or else what the user said."""
    given = span.input
    system = span.system or get(given, "system", "instructions", "system_instruction")
    inner = get(given, "messages", "contents")
    if inner is None and span.kind == "model":
        inner = get(given, "input", "prompt")
    if inner is not None:
        given = inner
    messages = None
    if isinstance(given, list | dict) and given:
        messages = read_messages(given if isinstance(given, list) else [given])
    if messages is None:
        if any("role" in entry for entry in mappings(given)):
            raise NoCaseError(UNREADABLE)
        messages = [ChatMessage("user", as_text(given) if given else "")]
    if system and not any(message.role == "system" for message in messages):
        return [*(read_messages([{"role": "system", "content": system}]) or []), *messages]
    return messages


def _received(span: Span) -> list[ChatMessage]:
    output = span.output
    entries = mappings(output)
    if span.kind == "model" and entries and all(entry.get("finish_reason") for entry in entries):
        output = output[:1]  # each is one of several choices
    transcript = read_transcript(output)
    messages = transcript.messages if transcript else [ChatMessage("assistant", as_text(output))]
    if unread_call(output, [call for message in messages for call in message.calls]) is not None:
        raise NoCaseError(UNREADABLE)
    # An agent's state repeats the conversation. Only what follows the last question is new.
    questions = [index for index, message in enumerate(messages) if message.role == "user"]
    return messages[questions[-1] + 1 :] if questions else messages


def has_attachment(data: Any) -> bool:
    """Whether messages hold an image, a sound or a file, which the reader leaves out."""
    if isinstance(data, list):
        return any(map(has_attachment, data))
    if text_at(data, "type") in _ATTACHMENTS or get(data, "inline_data", "file_data"):
        return True
    inner = get(data, "messages", "contents", "input", "parts", "content")
    return isinstance(inner, list) and has_attachment(inner)
