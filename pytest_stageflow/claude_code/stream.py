"""Reading what `claude -p --output-format stream-json --verbose` prints."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, field_validator

from pytest_stageflow.calls.apis.fields import content_text
from pytest_stageflow.calls.finish_reasons import meaning_of
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.claude_code.hook_answers import did_not_start
from pytest_stageflow.core.data import clip, show
from pytest_stageflow.core.errors import ModelDownError, TrialError
from pytest_stageflow.core.output import Message, Output, ToolCall, Usage, status_of

_NO_MODEL = "<synthetic>"  # on messages that the program wrote itself, such as API errors
_EVENT = re.compile(r'"type"\s*:\s*"(assistant|user|result|system)"')
_NOT_OFFERED = re.compile(
    r"<tool_use_error>(Error: No such tool|Unknown skill|Skill .* cannot be used with Skill tool)"
)
_HOOK_ENDINGS = ("hook_stopped", "tool_deferred")
_LOG_IN = "set ANTHROPIC_API_KEY to a valid key, or log the program in"
# Fixes, by the program's name for the error or by HTTP status. No retry cures a permanent one.
_PERMANENT_ERRORS: dict[object, str] = {
    **dict.fromkeys(("authentication_failed", 401, 403), _LOG_IN),
    **dict.fromkeys(("billing_error", 402), "add credit to the account"),
    **dict.fromkeys(("model_not_found", 404), 'correct --model in "run"'),
}
_OTHER_ERRORS: dict[object, str] = {
    **dict.fromkeys(("rate_limit", 429), "lower defaults.concurrency, or run again later"),
    "error_max_turns": 'raise --max-turns in "run", if it needs that many',
    "error_max_budget_usd": 'raise --max-budget-usd in "run"',
}


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class _Block(_Part):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = Field(default_factory=dict)
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class _Message(_Part):
    model: str | None = None
    content: list[_Block] | str = ""


class _Turn(_Part):
    message: _Message
    parent_tool_use_id: str | None = None  # set inside a subagent
    error: str | None = None
    tool_result_meta: list[dict[str, Any]] = Field(default_factory=list)


class _Tokens(_Part):
    model_config = ConfigDict(populate_by_name=True)

    input_tokens: int = Field(default=0, alias="inputTokens")
    output_tokens: int = Field(default=0, alias="outputTokens")
    cache_read_input_tokens: int = Field(default=0, alias="cacheReadInputTokens")
    cache_creation_input_tokens: int = Field(default=0, alias="cacheCreationInputTokens")

    @property
    def all_input(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens


class _Result(_Part):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[str] = Field(default_factory=list)
    api_error_status: int | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    deferred_tool_use: dict[str, Any] | None = None
    startup_failure_reason: str | None = None
    local_command: str | None = None
    structured_output: Any = None
    total_cost_usd: NonNegativeFloat | None = None
    usage: _Tokens = Field(default_factory=_Tokens)
    by_model: dict[str, _Tokens] = Field(default_factory=dict, alias="modelUsage")
    permission_denials: list[dict[str, Any]] = Field(default_factory=list)


class Start(_Part):
    """The stream's `init` event: what the program loaded."""

    claude_code_version: str | None = None
    model: str | None = None
    tools: list[str] | None = None
    plugins: list[dict[str, Any]] | None = None
    plugin_errors: list[dict[str, Any]] = Field(default_factory=list)

    @field_validator("tools")
    @classmethod
    def _as_the_model_calls_them(cls, tools: list[str] | None) -> list[str] | None:
        """The list keeps the old name of the tool that starts subagents."""
        return tools and ["Agent" if name == "Task" else name for name in tools]


class Stream:
    """One run's events, parsed when it is made. The trial that ran the program owns it.

    Any text can be given, so that a failed run still has an output to show. `fault` says whether
    the run was complete and successful.
    """

    def __init__(self, text: str) -> None:
        self.start: Start | None = None
        self._result: _Result | None = None
        self._is_finished = False
        self._replies: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self._call_positions: dict[str, int] = {}  # by id: the messages before the call
        self._denied: set[str] = set()
        self._model: str | None = None
        self._api_error: str | None = None  # the latest, until a model answers
        self._notices: list[str] = []
        self._bad_line = ""
        self._hook_crash = ""
        self._head = text[:200]
        # Not `splitlines`: JSON text may hold a raw U+2028.
        for number, line in enumerate(text.split("\n"), 1):
            try:
                # Skip a wrapper's own lines, unless one is mixed up with an event.
                if line.lstrip().startswith("{") or _EVENT.search(line):
                    self._read_event(_parsed(line))
            except (ValueError, RecursionError):
                self._bad_line = self._bad_line or f"line {number} is {show(line)}"

    def _read_event(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "system":
            self._read_system(event)
        elif kind == "assistant":
            self._read_assistant(_Turn.model_validate(event))
        elif kind == "user":
            self._read_tool_results(_Turn.model_validate(event))
        elif kind == "result":
            self._result, self._is_finished = _Result.model_validate(event), True
            self._denied |= {str(e.get("tool_use_id")) for e in self._result.permission_denials}
            deferred = self._result.deferred_tool_use or {}
            if call := self._calls.get(str(deferred.get("id"))):
                call.policy_outcome = "would_ask_first"

    def _read_system(self, event: dict[str, Any]) -> None:
        kind = event.get("subtype")
        if kind == "init":
            self.start = Start.model_validate(event)
        elif kind == "api_retry":
            self._api_error = str(event.get("error"))
        elif kind == "permission_denied":
            self._denied.add(str(event.get("tool_use_id")))
        elif kind == "model_fallback":
            self._notices.append(f"the program fell back to {event.get('fallback_model')}")
        elif kind == "hook_response" and event.get("exit_code") not in (None, 0):
            self._read_hook_exit(event)

    def _read_hook_exit(self, event: dict[str, Any]) -> None:
        stderr = str(event.get("stderr") or "").strip()
        said = clip(stderr.rpartition("\n")[2], 200)
        crash = f"a {event.get('hook_name')} hook crashed with exit {event['exit_code']}"
        if event["exit_code"] != 2:
            self._notices.append(f"{crash}: {said}".removesuffix(": "))
        elif did_not_start(stderr):
            self._hook_crash = f"{crash}, which the program takes for a block: {said}"

    def _read_assistant(self, turn: _Turn) -> None:
        is_spoken = turn.message.model != _NO_MODEL and not (turn.error or turn.parent_tool_use_id)
        for block in _blocks(turn):
            if is_spoken and block.type == "text" and block.text.strip():
                self._replies.append(block.text)
            if block.type == "tool_use":
                call = ToolCall(id=block.id, name=block.name, args=block.input, status="not_run")
                self._calls.setdefault(block.id, call)
                self._call_positions.setdefault(block.id, 1 + len(self._replies))  # 1: the prompt
        if turn.parent_tool_use_id:
            return
        self._api_error, self._is_finished = turn.error, False
        if is_spoken:
            self._model = turn.message.model or self._model

    def _read_tool_results(self, turn: _Turn) -> None:
        for meta in turn.tool_result_meta:
            decision = meta.get("permission_decision")
            if isinstance(decision, dict) and decision.get("decision") == "reject":
                self._denied.add(str(meta.get("id")))
        for block in _blocks(turn):
            if block.type == "tool_result" and (call := self._calls.get(block.tool_use_id)):
                text = content_text(block.content)
                call.result_summary = text
                call.status = "error" if block.is_error else "ok"
                # The program flags the failures of its own tools, and a server may not.
                if call.name.startswith("mcp__") and not block.is_error:
                    call.status = status_of(text)
                if block.is_error and _NOT_OFFERED.match(text):
                    call.status, call.policy_outcome = "not_run", "not_offered"

    def output(self, prompt: str) -> Output:
        result, start = self._result or _Result(), self.start or Start()
        denied = {"status": "not_run", "policy_outcome": "denied"}
        said = [Message(role="assistant", text=text) for text in self._replies]
        # `modelUsage` includes subagents, and `usage` does not.
        tokens = list(result.by_model.values()) or [result.usage]
        return Output(
            final_reply="" if result.is_error else result.result or "",
            payload=result.structured_output,
            messages=[Message(role="user", text=prompt), *said],
            tool_calls=[
                call.model_copy(update=denied) if call.id in self._denied else call
                for call in self._calls.values()
            ],
            call_positions=[self._call_positions[name] for name in self._calls],
            usage=Usage(
                tokens_in=sum(each.all_input for each in tokens),
                tokens_out=sum(each.output_tokens for each in tokens),
                cost_usd=result.total_cost_usd,
            ),
            stop_reason="hook_stopped" if result.terminal_reason in _HOOK_ENDINGS else "script_end",
            model=self._model or start.model,
            program_version=start.claude_code_version,
        ).with_reading(cut_short=self._cut_short())

    def _cut_short(self) -> str | None:
        reason = self._result.stop_reason if self._result else None
        return Reply(finish_reason=meaning_of(reason or "")).cut_short

    def warnings(self) -> Iterator[str]:
        yield from self._notices
        for call in self._calls.values():
            if call.name == "Skill" and call.policy_outcome == "not_offered":
                yield f"a skill was asked for and not loaded: {show(call.args)}"
        if cut_short := self._cut_short():
            yield f"the reply {cut_short}"

    def fault(self, process_error: TrialError | None) -> TrialError | None:
        """Why the run cannot be graded, or None. The stream's own error says the most."""
        result = self._result if self._is_finished else None
        if result and (result.is_error or result.subtype != "success" or self._api_error):
            said = result.result or "; ".join(result.errors) or result.subtype
            if result.startup_failure_reason:
                return ModelDownError(f"the program did not start: {clip(said, 300)}")
            causes = (self._api_error, result.api_error_status, result.subtype)
            return _failure(f"the program failed: {clip(said, 300)}", *causes)
        if result is None and self._api_error in (*_PERMANENT_ERRORS, *_OTHER_ERRORS):
            return _failure(f"the program's API calls failed: {self._api_error}", self._api_error)
        if self._hook_crash:
            return TrialError(self._hook_crash)
        return process_error or self._incompleteness(result)

    def _incompleteness(self, result: _Result | None) -> TrialError | None:
        if self._bad_line:
            return TrialError(f"the program's stream is damaged: {self._bad_line}")
        has_events = self.start is not None or self._replies or self._calls
        if result is None and not has_events:
            fix = "run it with -p --output-format stream-json --verbose"
            return TrialError(f"the output is not a stream: {show(self._head)}\n  fix: {fix}")
        if result is None:
            return TrialError("the program's stream was cut off before its result")
        if result.local_command and not result.by_model:
            return TrialError(f"no model answered: /{result.local_command} is a built-in command")
        if not has_events:
            fix = "use --output-format stream-json, not json"
            return TrialError(f"the output is a result alone, without tool calls\n  fix: {fix}")
        return None


def trace_of(text: str) -> str:
    """The stream's events, less those on hooks that only our own flags make the program print."""

    def is_kept(line: str) -> bool:
        try:
            event = _parsed(line)
        except (ValueError, TypeError, RecursionError):
            return False
        is_about_hook = str(event.get("subtype")).startswith("hook_")
        return not is_about_hook or event.get("hook_event") in ("SessionStart", "Setup")

    return "\n".join(filter(is_kept, text.split("\n")))


def _parsed(line: str) -> dict[str, Any]:
    # JavaScript cuts text between the halves of a surrogate pair, which no report could hold.
    whole = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
    return dict(json.loads(whole))


def _blocks(turn: _Turn) -> list[_Block]:
    content = turn.message.content
    return [_Block(type="text", text=content)] if isinstance(content, str) else content


def _failure(problem: str, *causes: object) -> TrialError:
    for fixes, kind in ((_PERMANENT_ERRORS, ModelDownError), (_OTHER_ERRORS, TrialError)):
        for cause in causes:
            if cause in fixes:
                return kind(f"{problem}\n  fix: {fixes[cause]}")
    return TrialError(problem)
