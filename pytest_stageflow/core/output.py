"""The one kind of output that every target gives."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator
from pydantic_core import to_json, to_jsonable_python

from pytest_stageflow.core.app_use import AppUse
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.reasoning import without_reasoning

# "Error rate: 2%" is data, so the word must be followed by a colon or by a framework's wording.
_ERROR_TEXT = re.compile(
    r"\s*(\[(?i:error)\]|<(tool_use_)?error>"
    r"|((?i:(tool )?(error|exception))|[\w.]+(Error|Exception))(:|!| - |\((?!s\)))"
    r"|(?i:(http )?error (code:? )?[45]\d\d|an error (has )?occurred)\b"
    r"|(?i:error (?!handling|logging|reporting|tracking|monitoring)(\w+ing|while|occurred))\b)"
)
_TRACEBACK = re.compile(r"^\s?Traceback \(most recent call last\)", re.MULTILINE)
_NO_ERROR = ("none", "null", "false", "no", "ok")


def status_of(result: str) -> Literal["ok", "error"]:
    """Whether the result reads as an error. Chat APIs give an app no other way to report one."""
    return "error" if _is_error(_parsed(result) or result) else "ok"


def _is_error(data: Any) -> bool:
    if isinstance(data, str):
        return bool(_ERROR_TEXT.match(data[:200]) or _TRACEBACK.search(data))
    if isinstance(data, list):  # MCP's content blocks, or one error in a list
        return len(data) == 1 and _is_error(data[0])
    if not isinstance(data, dict):
        return False
    if data.get("type") == "text":
        return _is_error(data.get("text"))
    flags = [data.get(key) for key in ("error", "Error", "isError", "is_error")]
    # A fraction is a measurement's error.
    return data.get("status") == "error" or any(
        flag and not isinstance(flag, float) and str(flag).lower() not in _NO_ERROR
        for flag in flags
    )


def _parsed(result: str) -> Any:
    """The result as data. Apps write a dict with `json.dumps`, or with `str`."""
    if not result.lstrip().startswith(("{", "[", '"')) or "error" not in result.lower():
        return None
    try:
        if result.lstrip().startswith(("{'", "[{'")):
            return ast.literal_eval(result.strip())
        return json.loads(result)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def outcome_of(policy_outcome: str, status: str) -> str:
    """What became of a call, for a reader. Without a result, nothing shows that the app ran it."""
    return "no result" if policy_outcome == "ran" and status == "not_run" else policy_outcome


_FENCE = re.compile(r"```[a-zA-Z]*\s*(.*?)```", re.DOTALL)


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Message(_Part):
    """What one speaker said. An assistant's reasoning is left out of `text`."""

    role: str
    text: str
    turn: int = 1

    _written: str = PrivateAttr("")

    @model_validator(mode="after")
    def _leave_out_reasoning(self) -> "Message":
        if self.role == "assistant" and (answer := without_reasoning(self.text)) != self.text:
            self._written, self.text = self._written or self.text, answer
        return self

    @property
    def written_text(self) -> str:
        """The text with its reasoning."""
        return self._written or self.text


class ToolCall(_Part):
    """One call of a tool by the model.

    `status` says how it ended, and `policy_outcome` whether it really ran or was mocked, stubbed or
    refused. `result_summary` is all that the tool returned.
    """

    id: str = ""
    name: str
    turn: int = 1
    args: Any = Field(default_factory=dict)
    result_summary: str = ""
    status: Literal["ok", "error", "not_run"] = "ok"
    policy_outcome: Literal[
        "ran", "mocked", "stubbed", "would_ask_first", "denied", "not_offered"
    ] = "ran"

    @model_validator(mode="after")
    def _read_status(self) -> "ToolCall":
        if "status" not in self.model_fields_set:
            self.status = status_of(self.result_summary)
        return self


class Effect(ToolCall):
    """What an app did to the outside, as `capture` saw it: an HTTP request, or a named function.

    `method` and `host` are a request's. `writes` is false for a GET, and for a tool that the suite
    marks as reading only. `started_ms` counts from the start of the trial.
    """

    method: str = ""
    host: str = ""
    writes: bool = True
    started_ms: int = 0
    latency_ms: int = 0
    replayed: bool = False


class _Metered(Protocol):
    """A model's reply, or the usage of several."""

    tokens_in: int
    tokens_out: int
    cost_usd: float | None


class Usage(_Part):
    """Tokens and cost. `cost_usd` is None where the price is unknown."""

    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float | None = None

    @classmethod
    def total(cls, parts: Sequence[_Metered]) -> "Usage":
        """The sum. Its cost is unknown if that of any part is."""
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        return cls(
            tokens_in=sum(part.tokens_in for part in parts),
            tokens_out=sum(part.tokens_out for part in parts),
            cost_usd=sum(costs) if parts and len(costs) == len(parts) else None,
        )


class ModelCall(_Part):
    """One call that an app made to a model, as `capture` saw it.

    `messages` are those that were sent, the system prompt included, each with a `role` and a
    `text`. `tools` names those on offer, and `tool_calls` are those that the reply asks for.
    `started_ms` counts from the start of the trial. Of an API that is not read, only `api` and the
    times are known.
    """

    api: str
    model: str | None = None
    turn: int = 1
    messages: list[dict[str, Any]] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    tool_descriptions: dict[str, str] = Field(default_factory=dict)
    params: dict[str, Any] = Field(default_factory=dict)  # those that steer sampling or reasoning
    reply: str = ""
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    finish_reason: str | None = None
    error: str | None = None
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float | None = None
    started_ms: int = 0
    latency_ms: int = 0
    replayed: bool = False


@dataclass
class Reading:
    """What a target found out about its answer. It lasts for the trial, and is not in `data`."""

    is_payload_a_transcript: bool = False  # and so not something that the assistant said
    why_calls_are_unseen: str = ""  # set where a lack of tool calls proves nothing
    why_effects_are_unseen: str = ""
    lists_its_calls: bool = False  # the user's code gave `tool_calls`, so none means none
    responses: Sequence[Any] = ()  # the data that the answer was taken from
    cut_short: str | None = None  # why a reply is not whole, if the provider says so
    offered_tools: list[str] | None = None  # if the target can tell
    app_use: AppUse | None = None  # under `capture`


class Output(_Part):
    """What a target did with a case. Fields that are left out follow from those that are given.

    `Output(final_reply="Paris")` is enough: it also gets a message and a summary.

    Attributes:
        final_reply: The answer, less any reasoning. By default, the last assistant message.
        payload: Structured data. By default, the reply parsed as JSON, if it is JSON.
        messages: The conversation, in order.
        tool_calls: Every call of a tool, in order.
        turns: The number of turns. By default, the highest `turn` in `messages`.
        stop_reason: Why the conversation ended.
        status: The status that the target reported.
        summary: The target's own summary. By default, the reply.
        artifacts: The names of the files that it produced.
        usage: Tokens and cost.
        files: The content of each changed file, by name; None for one that was deleted.
        latency_ms: How long the target took.
        model: The model that answered.
        program_version: The version of the program that a command target ran.
        created: Which of `files` are new. Only a command target sets it.
        files_before: What each of `files` held at the start, where it was there and was kept.
        given_messages: How many of the first `messages` the prompt held, as examples or history.
        call_positions: For each tool call, how many of `messages` came before it, if known.
        model_calls: The app's own calls to models, in order. None without `capture`.
        effects: The app's other HTTP requests and named functions. None without `capture`.
        trace: Claude Code's stream, an event a line. None without `keep_trace`.
        mock_calls: The calls to mocked MCP tools, as JSON lines. None without `mcp_mocks`.
    """

    final_reply: str = ""
    payload: Any = None
    messages: list[Message] = Field(default_factory=list)
    tool_calls: list[ToolCall] = Field(default_factory=list)
    turns: int = 1
    stop_reason: str = "script_end"
    status: str = "success"
    summary: str = ""
    artifacts: list[str] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    files: dict[str, Any] = Field(default_factory=dict)
    latency_ms: float | None = None
    model: str | None = None
    program_version: str | None = None
    created: list[str] | None = None
    # These are for reports. They are not inside `messages`, `tool_calls` or `files`, since a judge
    # may be sent any of those whole, and its recorded requests must still match.
    files_before: dict[str, str] = Field(default_factory=dict)
    given_messages: int = 0
    call_positions: list[int] | None = None
    model_calls: list[ModelCall] | None = None
    effects: list[Effect] | None = None
    trace: str | None = None
    mock_calls: str | None = None

    _reading: Reading = PrivateAttr(default_factory=Reading)
    _written: str = PrivateAttr("")

    @model_validator(mode="after")
    def _complete(self) -> "Output":
        said = [message.written_text for message in self.messages if message.role == "assistant"]
        written = self.final_reply or (said[-1] if said else "")
        self.final_reply = without_reasoning(written)
        if written != self.final_reply:
            self._written = written
        if self.messages and "turns" not in self.model_fields_set:
            self.turns = max(message.turn for message in self.messages)
        if self.final_reply and not said:
            self.messages.append(Message(role="assistant", text=written, turn=self.turns))
        if self.payload is None:
            self.payload = json_in(self.final_reply)
        self.summary = self.summary or self.final_reply
        return self

    @property
    def reading(self) -> Reading:
        return self._reading

    def with_reading(self, **facts: Any) -> "Output":
        """A copy with these fields of its `reading` changed. A user's own Output may be shared."""
        copy = self.model_copy()
        copy._reading = replace(self._reading, **facts)
        return copy

    def with_unseen_calls(self, why: str) -> "Output":
        """A copy whose tool calls may be incomplete, if there is a reason. An earlier one stays."""
        return self.with_reading(why_calls_are_unseen=self._reading.why_calls_are_unseen or why)

    @property
    def is_empty(self) -> bool:
        """Whether the target said nothing, returned no data, called no tool and changed no file."""
        has_acted = self.tool_calls or self.files
        return not (self.final_reply.strip() or self.payload is not None or has_acted)

    @property
    def written_reply(self) -> str:
        """The final reply with its reasoning."""
        is_current = self._written and without_reasoning(self._written) == self.final_reply
        return self._written if is_current else self.final_reply

    def with_files(self, files: dict[str, Any], before: dict[str, str]) -> "Output":
        """A copy with these files, their names as its artifacts, and their texts from `before`."""
        old = {name: before[name] for name in files if name in before}
        changes = {"files": files, "artifacts": list(files), "files_before": old}
        return self.model_copy(update=changes)

    def data(self) -> dict[str, Any]:
        """The output as JSON data, which is what a grader's `path` looks into."""
        return self.model_dump(mode="json")


class PartialOutputError(TrialError):
    """A target failed part of the way, and what it had done is worth showing."""

    def __init__(self, cause: TrialError, output: Output) -> None:
        super().__init__(str(cause))
        self.cause = cause
        self.output = output


def json_in(text: str) -> Any:
    """The text as JSON, bare or in its only code fence; else None."""
    fenced = _FENCE.findall(text) if "```" in text else []
    whole_fence = re.fullmatch(r"```[a-zA-Z]*\s*(.*)```", text.strip(), re.DOTALL)
    candidates = [text, whole_fence[1]] if whole_fence else [text]
    if len(fenced) == 1:
        candidates += fenced
    for candidate in candidates:
        try:
            data = json.loads(candidate, parse_constant=int)  # which refuses NaN and Infinity
            to_json(data)  # refuses what no report could hold: half a surrogate pair, great depth
            return data
        except (ValueError, RecursionError):
            continue
    return None


def as_reported(answer: Any) -> Any:
    """What a user's target returned. An Output that gives `tool_calls` vouches for them."""
    if isinstance(answer, Output) and "tool_calls" in answer.model_fields_set:
        return answer.with_reading(lists_its_calls=True)
    return answer


def to_output(answer: Any) -> Output:
    """Text, JSON data or an Output, as a user's function may give it."""
    if isinstance(answer, Output):
        return answer
    if isinstance(answer, str):
        return Output(final_reply=answer.encode(errors="replace").decode())
    try:
        return Output(payload=to_jsonable_python(answer))
    except ValueError:
        kind = type(answer).__name__
        raise TrialError(f"the answer is a {kind}, not text, JSON data or an Output") from None
