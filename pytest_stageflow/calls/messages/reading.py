"""Finding the messages in an answer, and handing each part to its API's converter."""

import re
from dataclasses import dataclass
from typing import Any

from pytest_stageflow.calls.apis import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    openai_chat,
    openai_responses,
    otel,
    pydantic_ai,
    vercel,
)
from pytest_stageflow.calls.apis.fields import (
    Data,
    content_text,
    get,
    list_at,
    read_result,
    role_named,
    run_together,
    text_at,
)
from pytest_stageflow.calls.types import ChatMessage, Piece, Role, UnreadableCallError

_PART_READERS = (
    openai_responses.read_part,
    anthropic.read_part,
    langchain.read_part,
    vercel.read_part,
    otel.read_part,
    pydantic_ai.read_part,
    gemini.read_part,
    bedrock.read_part,
)
_BODY_KEYS = {"content", "parts", "tool_calls", "toolCalls", "function_call", "refusal"}
_WRAPPER_KEYS = ("messages", "message", "contents", "output")
_METADATA_KEY = re.compile(
    r"(.*_)?id|.*Id|model|usage|metadata|status|system|tools|created(_at)?|(stop|finish)_reason"
    r"|final_output"
)


@dataclass(frozen=True)
class Transcript:
    """The messages in an answer.

    `is_in_data` is set where they are only a field of an app's own data. The calls were made all
    the same, but the answer is the data, and not the last message.
    """

    messages: list[ChatMessage]
    is_in_data: bool = False


def read_transcript(data: Any) -> Transcript | None:
    """Reads a message, a list of them or a response object. None for any other plain data.

    Raises UnreadableCallError if a message holds a call that names no tool.
    """
    if is_openai_chat(data):
        return Transcript(read_messages(data) or [])
    entries = data if isinstance(data, list) else [data]
    response = _unwrap(data) if isinstance(data, dict) else None
    if response is not None:
        messages = read_messages(response)
        return None if messages is None else Transcript(messages)
    if any(map(_is_message, entries)):
        messages = read_messages(entries)
        return Transcript(messages) if messages and _has_answer(messages) else None
    try:
        return _read_wrapped(data) or _read_bare_parts(entries)
    except UnreadableCallError:
        return None  # it may be ordinary data; `unread_call` still finds the call


def is_openai_chat(value: Any) -> bool:
    """Whether this is a list that OpenAI's APIs would take as a conversation."""
    roles = ("system", "developer", "user", "assistant", "tool", "function")
    keys = {"content", "tool_calls", "function_call"}
    if not isinstance(value, list) or not value:
        return False
    return all(
        isinstance(item, dict)
        and (
            item.get("type") in ("function_call", "function_call_output", "reasoning")
            or (item.get("role") in roles and bool(keys & item.keys()))
        )
        for item in value
    )


def read_messages(entries: list[Any]) -> list[ChatMessage] | None:
    """Converts messages and Responses items, in order. None if an entry is neither."""
    has_items = any(map(openai_responses.is_item, entries))
    messages = []
    for entry in openai_responses.without_granted_approvals(entries):
        if _is_message(entry):
            messages.append(pydantic_ai.read_message(entry) or _read_message(entry))
            continue
        pieces = read_part(entry)
        if pieces is None and has_items:
            pieces = openai_responses.read_unknown_item(entry)
        if pieces is None:
            return None
        if pieces:
            message = ChatMessage.of("assistant", pieces)
            if not (message.text or message.calls):
                message.role = "tool"
            messages.append(message)
    return messages


def read_part(part: Any) -> list[Piece] | None:
    """What a part holds, or None if no converter knows it. Reasoning holds nothing."""
    if isinstance(part, dict):
        for read in _PART_READERS:
            pieces = read(part)
            if pieces is not None:
                return pieces
    return None


def _unwrap(response: Data) -> list[Any] | None:
    """The messages of an API's response object."""
    if _is_message(response):
        return None
    for api in (openai_responses, openai_chat, gemini, bedrock, vercel):
        entries: list[Any] | None = api.unwrap(response)
        if entries is not None:
            return entries
    message = response.get("message")
    if _is_message(message) and get(response, "done", "finish_reason") is not None:
        return [message]  # Ollama, Cohere's v2, or one of OpenAI's choices
    if "text" in response and get(response, "generation_id"):  # Cohere's v1
        calls = get(response, "tool_calls")
        return [{"role": "assistant", "content": response["text"], "tool_calls": calls}]
    return None


def _read_wrapped(data: Any) -> Transcript | None:
    """Messages under a usual key, as in a LangGraph state or an app's own response."""
    for key in _WRAPPER_KEYS:
        value = get(data, key)
        entries = value if isinstance(value, list) else [value]
        messages = read_messages(entries) if any(map(_is_message, entries)) else None
        if messages and _has_answer(messages):
            is_state = key == "messages" and "role" not in entries[-1]
            has_own_data = not all(_METADATA_KEY.fullmatch(name) for name in data.keys() - {key})
            return Transcript(messages, is_in_data=has_own_data and not is_state)
    return None


def _read_bare_parts(parts: list[Any]) -> Transcript | None:
    """Content without its message. Only a call, thinking or a citation tells it from data."""
    if not all(text_at(part, "type", "part_kind") or _is_keyed_part(part) for part in parts):
        return None
    message = ChatMessage.of("assistant", run_together(_read_parts(parts)))
    has_thinking = any(get(part, "thinking") and get(part, "signature") for part in parts)
    is_cited = any(get(part, "citations") and get(part, "type") == "text" for part in parts)
    return Transcript([message]) if message.calls or has_thinking or is_cited else None


def _is_keyed_part(part: Any) -> bool:
    """Gemini's and Bedrock's parts have no type, and one field that is set."""
    if not isinstance(part, dict):
        return False
    keys = [key for key in part if part[key] is not None and not key.startswith("thought")]
    return len(keys) == 1


def _has_answer(messages: list[ChatMessage]) -> bool:
    return any(message.role == "assistant" for message in messages)


def _is_message(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    if entry.get("kind") in ("request", "response") and "parts" in entry:
        return all(text_at(part, "part_kind") for part in list_at(entry, "parts"))
    fields = langchain.with_role(entry) or entry
    return role_named(text_at(fields, "role")) is not None and bool(_BODY_KEYS & fields.keys())


def _read_message(entry: Data) -> ChatMessage:
    """A message with a role. The APIs differ in its parts, and in where it lists its calls."""
    fields = entry if role_named(text_at(entry, "role")) else langchain.with_role(entry) or entry
    role: Role = role_named(fields["role"]) or "user"
    content, parts = fields.get("content"), list_at(fields, "parts")
    pieces = _read_parts(parts) if parts else _read_content(content)
    if not parts:
        for invocation in list_at(fields, "tool_invocations"):
            pieces += vercel.read_invocation(invocation)
    if role == "assistant" and _is_one_text(fields):
        pieces = run_together(pieces)
    pieces = openai_chat.executed_tools(fields) + pieces
    # Gemini may cut a text into parts anywhere, even inside a word.
    is_gemini = bool(parts) and not any(get(part, "type") for part in parts)
    message = ChatMessage.of(role, pieces, "" if is_gemini else "\n")
    if role == "tool" and (get(fields, "tool_call_id") or not message.results):
        # Such a message's own id is not the call's.
        result = read_result({**fields, "id": None}, content_text(content) or message.text)
        return ChatMessage("tool", results=[result])
    if role == "user" and any(read_part(part) is None for part in list_at(fields, "content")):
        message.role = "user"  # an attachment beside tool results starts a turn, as text does
    if not message.text:
        message.text = text_at(fields, "refusal") or text_at(fields.get("audio"), "transcript")
    if parts and not message.text and isinstance(content, str):
        message.text = content
    listed = openai_chat.listed_calls(fields)
    listed += langchain.other_calls(fields, listed)
    # LangChain lists the calls that are in the content once more.
    listed_ids = {call.id for call in listed if call.id}
    message.calls = [call for call in message.calls if call.id not in listed_ids] + listed
    return message


def _is_one_text(message: Data) -> bool:
    """A response is cut into parts wherever a citation starts or ends, even inside a sentence."""
    parts = list_at(message, "content")
    is_cited = any(get(part, "citations", "citations_content", "annotations") for part in parts)
    return is_cited or "stop_reason" in message or message.get("type") == "message"


def _read_content(content: Any) -> list[Piece]:
    """Content that is not a list of parts is text, or data that the model gave as its reply."""
    if isinstance(content, list):
        are_typed = all(isinstance(part, dict) and "type" in part for part in content)
        read = [read_part(part) for part in content]
        has_tools = any(not isinstance(piece, str) for pieces in read for piece in pieces or [])
        if are_typed or has_tools or None not in read:
            return _read_parts(content)
    return [] if content is None else [content_text(content)]


def _read_parts(parts: list[Any]) -> list[Piece]:
    pieces: list[Piece] = []
    for part in parts:
        read = read_part(part)
        if read is not None:
            pieces += read
        elif isinstance(part, str):
            pieces.append(part)
        elif get(part, "text") is not None:
            pieces.append(str(part["text"]))
    return pieces
