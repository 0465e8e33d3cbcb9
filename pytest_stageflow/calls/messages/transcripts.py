"""Building an Output from a target's answer. What looks like a tool call never goes unnoticed."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from pytest_stageflow.calls.apis.fields import (
    Data,
    call_id,
    get,
    is_blank,
    read_call,
    role_named,
    text_at,
)
from pytest_stageflow.calls.apis.openai_responses import without_granted_approvals
from pytest_stageflow.calls.messages.objects import is_run_result, plain_data
from pytest_stageflow.calls.messages.reading import (
    Transcript,
    is_openai_chat,
    read_part,
    read_transcript,
)
from pytest_stageflow.calls.types import (
    ChatMessage,
    Step,
    ToolRequest,
    UnreadableCallError,
    steps_of,
)
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Message, Output, ToolCall, status_of, to_output
from pytest_stageflow.core.reasoning import as_history

_CALL_WORDS = r"(tool|function|mcp)s?[_. -]?(call|use|used|invocation|request)s?"
_CALL_KEY = re.compile(rf"(.*[_.])?{_CALL_WORDS}([_.]?chunks|\..*)?", re.IGNORECASE)
_CALL_TYPE = re.compile(_CALL_WORDS, re.IGNORECASE)
# How open models write a call, which stays in the text if the server does not parse it.
_CALL_MARKUP = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<function(=|_calls>)|<\|python_tag\|>")


def unread_call(data: Any, read: list[ToolRequest]) -> Any:
    """The first thing in the plain data that looks like a tool call, and is none of `read`."""
    ids = {call.id for call in read if call.id}
    names = {call.name for call in read}
    for found, call in _calls_in(data):
        identity = call.id if call else call_id(found)
        is_known = identity in ids if identity else call is not None and call.name in names
        if not is_known:
            return found
    return None


def _calls_in(data: Any) -> Iterator[tuple[Any, ToolRequest | None]]:
    """Each thing that looks like a call, and the call if it can be read."""
    if isinstance(data, list):
        for item in without_granted_approvals(data):
            yield from _calls_in(item)
    elif isinstance(data, dict) and not _is_tool_message(data):
        try:
            pieces = read_part(data) or []
        except UnreadableCallError:
            pieces = []
        tools = [piece for piece in pieces if not isinstance(piece, str)]
        yield from ((data, piece) for piece in tools if isinstance(piece, ToolRequest))
        # A call's arguments and a tool's result are data, whatever they look like.
        if tools and text_at(data, "type", "part_kind"):
            return
        if not tools and _looks_like_call(data):
            yield data, _call_or_none(data)
        else:
            yield from _calls_in_fields(data, is_part=bool(tools))


def _calls_in_fields(data: Data, *, is_part: bool) -> Iterator[tuple[Any, ToolRequest | None]]:
    for key, value in data.items():
        if is_part and isinstance(value, dict):
            continue
        if not _CALL_KEY.fullmatch(key) or key.startswith(("server_tool", "serverTool")):
            yield from _calls_in(value)  # Anthropic's `server_tool_use` is a count in `usage`
        elif isinstance(value, list):
            yield from ((item, _call_or_none(item)) for item in value)
        elif isinstance(value, dict) and not is_blank(value):
            yield value, _call_or_none(value)
        elif isinstance(value, str) and value.lower() not in ("", "auto", "none", "[]", "{}"):
            yield {key: value}, None


def _is_tool_message(data: Data) -> bool:
    return role_named(text_at(data, "role", "type")) == "tool" and "content" in data


def _looks_like_call(data: Data) -> bool:
    if _CALL_TYPE.search(text_at(data, "type", "part_kind")):
        return True
    has_name = text_at(data, "name", "tool", "tool_name")
    if has_name and get(data, "arguments", "args", "tool_input") is not None:
        return True
    return bool(text_at(data, "tool", "tool_name")) and get(data, "input", "parameters") is not None


def _call_or_none(data: Any) -> ToolRequest | None:
    try:
        return read_call(data)
    except UnreadableCallError:
        return None


_CALL_FORM = 'write each tool call as {"id", "function": {"name", "arguments"}}'


def read_answer(answer: Any) -> Output:
    """Text, JSON data, an Output, or messages as data or as an SDK's objects."""
    if isinstance(answer, Output):
        return answer
    if isinstance(answer, str):
        output = to_output(answer)
        _note_unread_calls(output, output.payload)
        return output
    try:
        data = _data_of(answer)
        transcript = read_transcript(data)
        output = to_output(answer) if transcript is None else _output_of(transcript, answer, data)
        _note_unread_calls(output, data)
    except UnreadableCallError as error:
        problem = f"the output's messages cannot be read: {error}"
        raise TrialError(f"{problem}\n  fix: {_CALL_FORM}") from None
    return output


def holds_messages(data: Any) -> bool:
    """Whether plain data has messages, and so can show which tools were called."""
    try:
        return read_transcript(data) is not None
    except UnreadableCallError:
        return False


def call_missing_from(output: Output, data: Any) -> Any:
    """The first thing in the data that looks like a tool call, and is not among the output's."""
    return unread_call(
        data, [ToolRequest.of(call.name, call.args, call.id) for call in output.tool_calls]
    )


def _data_of(answer: Any) -> Any:
    try:
        return plain_data(answer)
    except RecursionError:
        # A model may refer to itself in a field that its own serializer leaves out.
        return to_output(answer).payload


def _output_of(transcript: Transcript, answer: Any, data: Any) -> Output:
    chat = transcript.messages
    calls = [tool_call_of(step) for step in steps_of(chat)]
    if transcript.is_in_data:
        return Output(payload=_payload(answer, data), tool_calls=calls)
    messages = spoken_messages(chat)
    # An earlier turn's reply must not stand in for a last one that is empty.
    is_unanswered = bool(messages) and messages[-1].role == "user"
    if is_unanswered and chat[-1].role == "assistant":
        messages.append(Message(role="assistant", text="", turn=messages[-1].turn))
    # How many spoken messages precede each call. A message's text comes before its calls.
    spoken = accumulate(len(spoken_messages([message])) for message in chat)
    positions = [count for count, message in zip(spoken, chat, strict=True) for _ in message.calls]
    output = Output(messages=messages, tool_calls=calls, call_positions=positions)
    if is_unanswered and chat[-1].role == "tool":
        # No empty message is added here: judges' recorded requests have none.
        output.final_reply, output.summary, output.payload = "", "", None
    if output.is_empty or _is_bare_chat(answer):
        return output
    # Suites have paths into the response, such as `payload.usage.total_tokens`.
    output.payload = _payload(answer, data)
    output.reading.is_payload_a_transcript = True
    return output


def _is_bare_chat(answer: Any) -> bool:
    """Whether the answer is only messages with roles, whose payload is the JSON in the reply."""
    if isinstance(answer, dict):
        return answer.get("role") == "assistant" and is_openai_chat([answer])
    return is_openai_chat(answer)


def _payload(answer: Any, data: Any) -> Any:
    if is_run_result(answer):
        return data
    try:
        return to_output(answer).payload
    except (TrialError, TypeError):  # pydantic cannot serialize all of the SDKs' objects whole
        return data


def spoken_messages(chat: list[ChatMessage]) -> list[Message]:
    """What the user and the assistant said."""
    messages, turn = [], 0
    for message in chat:
        if message.role == "user":
            turn += 1
            messages.append(Message(role="user", text=message.text, turn=turn))
        elif message.role == "assistant":
            said = Message(role="assistant", text=message.text, turn=max(turn, 1))
            if said.text or as_history(message.text):
                messages.append(said)
    return messages


def tool_call_of(step: Step) -> ToolCall:
    call = ToolCall(
        id=step.call.id, name=step.call.name, turn=step.turn, args=step.call.args, status="not_run"
    )
    if step.result is not None:
        call.status = "error" if step.result.is_error else status_of(step.result.text)
        call.result_summary = step.result.text
    return call


def _note_unread_calls(output: Output, data: Any) -> None:
    found = call_missing_from(output, data)
    if found is None and not output.tool_calls and _CALL_MARKUP.search(output.final_reply):
        found = output.final_reply
    if found is not None:
        output.reading.why_calls_are_unseen = (
            f"the answer holds what looks like a tool call, and it was not read: {show(found, 200)}"
            "\n  fix: give the messages themselves, as a list or in the API's response object"
        )
