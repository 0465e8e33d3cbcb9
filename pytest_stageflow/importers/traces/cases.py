"""One trace into one case: what each model call sent and got back, and which gave the answer."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pytest_stageflow.calls.apis.fields import get, text_at, value_text
from pytest_stageflow.calls.messages.reading import read_messages, read_transcript
from pytest_stageflow.calls.messages.transcripts import unread_call
from pytest_stageflow.calls.messages.writing import as_openai_chat
from pytest_stageflow.calls.types import (
    ChatMessage,
    Result,
    Step,
    ToolRequest,
    UnreadableCallError,
    steps_of,
)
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


ATTACHMENT_TAG = "attachment-left-out"


def case_of(spans: list[Span]) -> dict[str, Any]:
    """The row for a trace whose spans are in order. Raises NoCaseError if it gives none."""
    read = []
    for span in spans:
        if span.kind == "model":
            with suppress(NoCaseError):
                read.append(read_exchange(span))
    main, answer = _main_exchange(spans, read)
    chat = [message for message in main.sent if message.role != "system"]
    questions = [index for index, message in enumerate(chat) if message.role == "user"]
    if not questions or not chat[questions[-1]].text:
        raise NoCaseError(NO_QUESTION)
    asked = questions[-1] + 1
    received = main.received
    if answer is not None and answer != _reply(main):
        # The app changed the model's reply, and what the user saw is what counts.
        received = [
            *(m for m in received if m.calls or m.results),
            ChatMessage("assistant", answer),
        ]
    earlier = chat[_first_new_message(chat, read, questions) : asked]
    happened = _with_other_calls(earlier, [*chat[asked:], *received], spans, read)
    system = "\n\n".join(message.text for message in main.sent if message.role == "system")
    row: dict[str, Any] = {
        "id": main.span.trace_id,
        "input": {"system": system, "messages": as_openai_chat(chat[:asked])},
        "output": as_openai_chat(happened, marks_errors=True),
    }
    if main.span.name:
        row["metadata"] = {"model": main.span.name}
    if has_attachment(main.span.input):
        row["tags"] = [ATTACHMENT_TAG]
    return row


def _main_exchange(spans: list[Span], read: list[Exchange]) -> tuple[Exchange, str | None]:
    """The call that gave the answer, and the app's own answer if the root span records one."""
    by_id = {span.id: span for span in spans if span.id}
    roots = [span for span in spans if span.kind == "other" and span.parent_id not in by_id]
    root = next((span for span in roots if span.output is not None), None)
    if root is None and any(span.has_failed for span in roots):
        raise NoCaseError(FAILED)
    # A model that a tool calls answers the tool, and not the user.
    calls = [span for span in spans if span.kind == "model"]
    calls = [span for span in calls if not _is_within_tool(span, by_id)] or calls
    own = {id(span) for span in calls}
    candidates = [each for each in read if id(each.span) in own]
    if root and root.input is not None and not candidates:
        return read_exchange(root), None
    if not calls:
        raise NoCaseError(NO_MODEL_CALL)
    answer = _answer_of(root) if root else None
    for exchange in reversed(candidates):
        if answer and _reply(exchange) == answer:
            return exchange, answer
    last = calls[-1]
    # Two packages may each have a span for one call, and only the outer one its content.
    outer = next((each for each in candidates if each.span is by_id.get(last.parent_id)), None)
    return outer or read_exchange(last), answer


def _is_within_tool(span: Span, by_id: dict[str, Span]) -> bool:
    for _ in by_id:  # no chain of parents is longer, unless it is a circle
        if span.parent_id not in by_id:
            break
        span = by_id[span.parent_id]
        if span.kind == "tool":
            return True
    return False


def _answer_of(root: Span) -> str | None:
    """The root's output if it is text or messages. Other data need not be the answer."""
    if isinstance(root.output, str):
        return None if root.output == "__REDACTED__" else root.output
    with suppress(UnreadableCallError):
        transcript = read_transcript(root.output)
        if transcript and transcript.messages and transcript.messages[-1].role == "assistant":
            return transcript.messages[-1].text or None
    return None


def _reply(exchange: Exchange) -> str:
    return exchange.received[-1].text if exchange.received else ""


def _first_new_message(chat: list[ChatMessage], read: list[Exchange], questions: list[int]) -> int:
    """The first question that was answered in this trace. What is before it is history."""
    texts = [chat[index].text for index in questions]
    for exchange in read:
        asked = [message.text for message in exchange.sent if message.role == "user"]
        if asked and asked == texts[: len(asked)]:
            return questions[len(asked) - 1]
    return questions[-1]


def _with_other_calls(
    earlier: list[ChatMessage], turn: list[ChatMessage], spans: list[Span], read: list[Exchange]
) -> list[ChatMessage]:
    """The messages, with the trace's other tool calls and results added to the last turn.

    Another agent's calls are not in this chat, and a grader must not find that they were not made.
    """
    steps = steps_of([*earlier, *turn])
    others = _unmatched(_model_steps(read), steps)
    others += _unmatched(
        [_tool_step(span) for span in spans if span.kind == "tool"], steps + others
    )
    results = {id(step.call): step.result for step in [*steps, *others]}
    messages = []
    for message in [*earlier, *(ChatMessage("assistant", calls=[s.call]) for s in others), *turn]:
        if message.role != "tool":
            messages.append(replace(message, results=[]))
        for call in message.calls:
            if (result := results[id(call)]) is not None:
                answer = replace(result, call_id=call.id, name=call.name)
                messages.append(ChatMessage("tool", results=[answer]))
    return messages


def _model_steps(read: list[Exchange]) -> list[Step]:
    """The calls that any model asked for, with the results that any model was then sent."""
    results = {
        result.call_id: result
        for exchange in read
        for message in exchange.sent
        for result in message.results
        if result.call_id
    }
    parents = {exchange.span.id for exchange in read}
    outer = [exchange for exchange in read if exchange.span.parent_id not in parents - {""}]
    steps = [step for exchange in outer for step in steps_of(exchange.received)]
    return [replace(step, result=step.result or results.get(step.call.id)) for step in steps]


def _tool_step(span: Span) -> Step:
    call = ToolRequest.of(
        span.name or "unnamed", {} if span.input is None else span.input, span.call_id
    )
    return Step(call, 1, Result(value_text(span.output), is_error=span.has_failed))


def _unmatched(found: list[Step], known: list[Step]) -> list[Step]:
    """Those of `found` that are not known. The known ones gain their results and failures."""
    left, new = list(known), []
    for step in found:
        index = next((at for at, each in enumerate(left) if _is_same(step.call, each.call)), None)
        if index is None:
            new.append(step)
            continue
        same = left.pop(index)
        same.result = same.result or step.result
        if same.result and step.result and step.result.is_error:
            same.result = replace(same.result, is_error=True)
    return new


def _is_same(one: ToolRequest, other: ToolRequest) -> bool:
    return one.id == other.id if one.id and other.id else one.name == other.name
