"""A trial's captured calls, put in its output."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from pytest_stageflow.calls.messages.transcripts import tool_call_of
from pytest_stageflow.calls.tool_steps import tool_steps
from pytest_stageflow.calls.types import ChatMessage, ToolRequest, steps_of
from pytest_stageflow.capture.exchanges import DROPPED, CapturedCall
from pytest_stageflow.core.output import Effect, ModelCall, Output, ToolCall, Usage

_PARAMS = """
    temperature top_p top_k max_tokens max_completion_tokens max_output_tokens stop stop_sequences
    presence_penalty frequency_penalty reasoning_effort reasoning thinking tool_choice
    generationConfig
""".split()  # noqa: SIM905


def with_calls(
    output: Output, calls: Sequence[CapturedCall], effects: Sequence[CapturedCall]
) -> Output:
    """The output with these calls and effects, and the tool calls, usage and model that follow."""
    model_calls = [_model_call(call) for call in calls]
    fields: dict[str, Any] = {"model_calls": model_calls, "effects": list(map(_effect, effects))}
    if calls:
        fields["usage"] = Usage.total(model_calls)
        fields["tool_calls"] = _joined(_tool_calls(calls), output.tool_calls)
        fields["model"] = output.model or _last_chat_model(calls)
    if output.latency_ms is not None:
        correction = _latency_correction([*calls, *effects])
        fields["latency_ms"] = max(0, round(output.latency_ms + correction))
    return output.model_copy(update=fields)


def _effect(call: CapturedCall) -> Effect:
    assert call.effect is not None
    response = call.http_response
    effect = call.effect.model_copy()
    effect.started_ms = round(call.sent_ms)
    effect.latency_ms = round(call.latency_ms)
    effect.replayed = call.is_replayed
    if response is None:
        effect.status = "not_run"
        return effect
    effect.status = "ok" if 200 <= response.status < 400 else "error"
    try:
        effect.result_summary = response.body.decode() if response.status else DROPPED
    except UnicodeDecodeError:
        effect.result_summary = f"{len(response.body)} bytes of {response.content_type}"
    return effect


def _model_call(call: CapturedCall) -> ModelCall:
    shown = ModelCall(
        api=call.api,
        turn=call.turn,
        started_ms=round(call.sent_ms),
        latency_ms=round(call.latency_ms),
        replayed=call.is_replayed,
    )
    if call.request is None or call.response is None:
        return shown
    reply = call.response.reply
    shown.model = call.request.model or reply.model
    shown.messages = [_message(message) for message in call.request.messages]
    shown.tools = [tool.name for tool in call.request.tools]
    shown.tool_descriptions = {tool.name: tool.description for tool in call.request.tools}
    shown.params = {name: value for name, value in call.request.body.items() if name in _PARAMS}
    shown.reply, shown.finish_reason = reply.text, reply.finish_reason
    shown.tool_calls = [_request(each) for each in reply.tool_calls]
    shown.tokens_in, shown.tokens_out = reply.tokens_in, reply.tokens_out
    shown.cost_usd, shown.error = reply.cost_usd, call.response.problem or None
    return shown


def _request(call: ToolRequest) -> dict[str, Any]:
    return {"name": call.name, "args": call.args, "id": call.id}


def _message(message: ChatMessage) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "role": message.role,
        "text": message.text.encode(errors="replace").decode(),
    }
    if message.calls:
        shown["tool_calls"] = [_request(call) for call in message.calls]
    if message.results:
        shown["tool_results"] = [asdict(result) for result in message.results]
    return shown


def _tool_calls(calls: Sequence[CapturedCall]) -> list[ToolCall]:
    pairs, turns = [], []
    for call in calls:
        if call.request is not None and call.response is not None:
            pairs.append((call.request, call.response))
            if call.response.is_whole:
                turns += [call.turn] * len(steps_of(call.response.messages))
    if not turns:
        return []
    steps = tool_steps(pairs)
    for step, turn in zip(steps, turns, strict=True):
        step.turn = turn
    return [tool_call_of(step) for step in steps]


def _joined(seen: list[ToolCall], reported: list[ToolCall]) -> list[ToolCall]:
    """The app's own account adds results that no model was sent, and calls that none made."""
    others = list(reported)
    for call in seen:
        same = next((each for each in others if _is_same(each, call)), None)
        if same is not None:
            others.remove(same)
            if call.status == "not_run" or same.status == "error":
                call.status, call.result_summary = same.status, same.result_summary
    return [*seen, *others]


def _is_same(one: ToolCall, other: ToolCall) -> bool:
    has_same_id = bool(one.id) and one.id == other.id
    return one.name == other.name and (has_same_id or one.args == other.args)


def _last_chat_model(calls: Sequence[CapturedCall]) -> str | None:
    for call in reversed(calls):
        if call.request and call.response and not call.is_embedding:
            return call.response.reply.model or call.request.model
    return None


def _latency_correction(calls: Sequence[CapturedCall]) -> float:
    """Replayed calls count for as long as they once took, and the wait for a slot for nothing."""
    live = [call for call in calls if not call.is_replayed]
    with_waits = _covered((call.asked_ms, call.sent_ms + call.latency_ms) for call in live)
    return _in_flight(call for call in calls if call.is_replayed) + _in_flight(live) - with_waits


def _in_flight(calls: Iterable[CapturedCall]) -> float:
    return _covered((call.sent_ms, call.sent_ms + call.latency_ms) for call in calls)


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """The time that lies in at least one of the spans."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
