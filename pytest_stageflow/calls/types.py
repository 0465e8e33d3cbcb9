"""What is asked of a model and what it answers, whichever provider carries the call."""

import datetime
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from pytest_stageflow.calls.finish_reasons import is_unknown
from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.output import ToolCall
from pytest_stageflow.core.reasoning import as_history, without_reasoning
from pytest_stageflow.suite.spec import ModelSpec

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class Request:
    """A chat completion in OpenAI's message format or, if `embed` has texts, their embeddings."""

    model: ModelSpec
    messages: list[dict[str, Any]] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    tools: list[dict[str, Any]] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    schema_in_prompt: bool = False  # the messages already ask for the schema
    embed: list[str] | None = None
    vote: int = 0  # gives each of a judge's votes its own cache key

    @property
    def all_params(self) -> dict[str, Any]:
        """The model's parameters, overridden by this request's."""
        return {**self.model.params, **self.params}

    @property
    def token_limit(self) -> int | None:
        """The most tokens that the reply may have, if the user set that."""
        limit = self.all_params.get("max_tokens") or self.all_params.get("max_completion_tokens")
        return limit if isinstance(limit, int) else None


class ToolRequest(BaseModel):
    """A tool call as the model wrote it. `arguments` should be JSON, but may not be."""

    id: str
    name: str
    arguments: str
    carry: dict[str, Any] = Field(default_factory=dict)  # as `Reply.carry`, for this call
    is_hosted: bool = Field(default=False, exclude=True)  # the provider runs it, and not the app

    @classmethod
    def of(cls, name: str, args: Any, id: str = "", *, is_hosted: bool = False) -> "ToolRequest":
        """From arguments that are either data, or the model's own text."""
        return cls(id=id, name=name, arguments=as_text(args), is_hosted=is_hosted)

    @cached_property
    def args(self) -> Any:
        return parse_arguments(self.arguments)


def parse_arguments(arguments: Any) -> Any:
    """The arguments as data, or else the text as the model wrote it."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


class UnreadableCallError(ValueError):
    """Something is marked as a tool call, but does not say which tool was called."""

    def __init__(self, call: Any) -> None:
        super().__init__(f"a tool call names no tool: {show(call, 200)}")


@dataclass(frozen=True)
class Result:
    """What a tool gave back. APIs without call ids name the tool, or rely on the order."""

    text: str
    call_id: str = ""
    name: str = ""
    is_error: bool = False


# What one part of a message's content holds. A string is text that was said.
Piece = str | ToolRequest | Result


@dataclass
class ChatMessage:
    """One message of a conversation. `text` leaves out parts that are marked as reasoning."""

    role: Role
    text: str = ""
    calls: list[ToolRequest] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @classmethod
    def of(cls, role: Role, pieces: list[Piece], separator: str = "\n") -> "ChatMessage":
        """Sorts the pieces. Tool results that are sent in the user's name start no new turn."""
        texts = [piece for piece in pieces if isinstance(piece, str)]
        calls = [piece for piece in pieces if isinstance(piece, ToolRequest)]
        results = [piece for piece in pieces if isinstance(piece, Result)]
        if role == "user" and results and not texts:
            role = "tool"
        return cls(role, separator.join(texts), calls, results)


@dataclass
class Step:
    """A call, the user's turn in which it was made, and its result if the messages hold one."""

    call: ToolRequest
    turn: int
    result: Result | None = None


def steps_of(messages: list[ChatMessage]) -> list[Step]:
    """Every call in order. A result answers the earliest open call that it fits."""
    steps: list[Step] = []
    unanswered: list[Step] = []
    turn = 0
    for message in messages:
        if message.role == "user":
            turn += 1
        made = [Step(call, max(turn, 1)) for call in message.calls]
        steps += made
        unanswered += made
        for result in message.results:
            for index, step in enumerate(unanswered):
                if _answers(result, step.call):
                    unanswered.pop(index).result = result
                    break
    return steps


def _answers(result: Result, call: ToolRequest) -> bool:
    if result.call_id and call.id:
        return result.call_id == call.id
    if result.name:
        return result.name == call.name
    return not call.id


class Reply(BaseModel):
    """A model's reply. Its fields are the stored format of the cache and of recordings."""

    text: str = ""
    tool_calls: list[ToolRequest] = Field(default_factory=list)
    hosted_calls: list[ToolCall] = Field(default_factory=list)  # the provider ran these itself
    finish_reason: str | None = None
    # What a provider wants back with the next call, such as signed reasoning blocks.
    carry: dict[str, Any] = Field(default_factory=dict)
    # The model ended its turn with no text after a tool's result, which is a whole answer.
    is_silent: bool = False
    vectors: list[list[float]] = Field(default_factory=list)
    model: str | None = None
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float | None = None
    latency_ms: int = 0

    @property
    def answer(self) -> str:
        """The text without the model's reasoning."""
        return without_reasoning(self.text)

    @property
    def history_text(self) -> str:
        """The text to repeat in a later request."""
        text = as_history(self.text)
        return text if text or self.tool_calls else self.answer

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to grade or act on."""
        return not (self.answer.strip() or self.tool_calls or self.vectors or self.is_silent)

    @property
    def cut_short(self) -> str | None:
        """Why the reply is not whole, if the provider says so."""
        return {
            "length": "was cut off at the token limit",
            "content_filter": "was stopped by the provider's content filter",
        }.get(self.finish_reason or "")

    @property
    def warning(self) -> str | None:
        """A warning, if the provider's finish reason does not say whether the reply is whole."""
        if not is_unknown(self.finish_reason):
            return None
        ending = f'a reply ended with the unknown reason "{self.finish_reason}"'
        outcome = "it is graded, but not cached or recorded; ask again, or use another server"
        return f"{ending}, so it may not be whole: {outcome}"


class _EventRun(BaseModel):
    """An event of a stream, and how the `more` events that follow differ from it."""

    data: Any = None
    text: str | None = None
    more: int = Field(0, ge=0, le=1_000_000)
    columns: dict[str, list[Any]] = Field(default_factory=dict, alias="with")

    @model_validator(mode="after")
    def _is_whole(self) -> "_EventRun":
        is_even = all(len(column) == self.more for column in self.columns.values())
        if not (is_even and self.model_fields_set & {"data", "text"}):
            raise ValueError("a part of the event is missing")
        return self


class CapturedReply(BaseModel):
    """The stored format of an app's own call, which `capture/` writes and plays back.

    A `Reply` drops too much for an SDK, so this has the response itself: `response` if it was JSON,
    `events` if it was a stream, or else `text` or `base64`. A tool's response and a call that
    failed also have a `status`. `capture/replay/` explains the rest.
    """

    api: str
    address: str = ""
    model: str = ""
    form: str = ""
    request: dict[str, Any]
    input: str = ""
    repeat: int = 1
    sample: int = 1
    response: Any = None
    events: list[_EventRun] = Field(default_factory=list)
    text: str = ""
    content_type: str = ""
    started_ms: int = 0
    latency_ms: int = 0
    keys: list[str] = Field(default_factory=list)  # the names of variables, never their values
    status: int | None = None  # 0 if the connection dropped
    headers: list[tuple[str, str]] = Field(default_factory=list)
    base64: str = ""
    days: list[datetime.date] = Field(default_factory=list)  # the dates of "today" in the request

    @model_validator(mode="after")
    def _has_response(self) -> "CapturedReply":
        if self.status is None and not (self.response or self.events or self.text):
            raise ValueError("it has no response")
        return self


def is_captured(stored: Mapping[str, Any]) -> bool:
    """Whether a stored reply is a `CapturedReply`, and not a `Reply`."""
    return "request" in stored


def format_of(stored: Mapping[str, Any]) -> int:
    """The lowest format of cache entries and recordings that can hold the reply."""
    if not is_captured(stored):
        return 1
    return 3 if "status" in stored else 2


def validated(stored: Any, format_number: object) -> Reply | CapturedReply:
    """A stored reply as the type that its format has. Raises ValidationError."""
    return (Reply if format_number == 1 else CapturedReply).model_validate(stored)
