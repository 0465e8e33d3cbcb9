"""The tool calls of a trial. A call is in one reply, and its result is in a later request."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_stageflow.calls.types import ChatMessage, Result, Step, ToolRequest, steps_of
from pytest_stageflow.calls.wire import ModelRequest, ModelResponse


@dataclass(frozen=True)
class _Waiting:
    """A call with no result yet, the history that it answered, and the like calls before it."""

    step: Step
    history: list[ChatMessage]
    earlier: int


def tool_steps(calls: Iterable[tuple[ModelRequest, ModelResponse]]) -> list[Step]:
    """The tool calls that models made in these model calls, in order, with their results.

    Only a whole response adds calls, so history that is sent again and few-shot examples add none.
    Each step's `turn` is 1: a request does not tell the user's turns from examples.
    """
    steps: list[Step] = []
    waiting: list[_Waiting] = []
    for request, response in calls:
        if request.is_embedding:
            continue
        history = request.messages
        sent = _steps_and_lone_results(history)
        # After a pause, the result of one of the provider's own tools is in the next response.
        late = {each.call_id: each for said in response.messages for each in said.results}
        for each in waiting:
            call = each.step.call
            resumed = late.get(call.id) if call.is_hosted and call.id else None
            each.step.result = resumed or _result_for(each, history, sent)
        waiting = [each for each in waiting if each.step.result is None]
        if not response.is_whole:
            continue
        made = steps_of(response.messages)
        for index, step in enumerate(made):
            if step.result is None:
                earlier = _like(step.call, [*sent, *made[:index]])
                waiting.append(_Waiting(step, history, len(earlier)))
        steps += made
    return steps


def _steps_and_lone_results(messages: list[ChatMessage]) -> list[Step]:
    """With `previous_response_id` a result comes without its call, so it gets a nameless one."""
    steps = steps_of(messages)
    known = {step.call.id for step in steps}
    for message in messages:
        lone = [each for each in message.results if each.call_id and each.call_id not in known]
        steps += [Step(ToolRequest.of("", None, result.call_id), 1, result) for result in lone]
    return steps


def _like(call: ToolRequest, steps: list[Step]) -> list[Step]:
    """The steps that could be this call. Gemini gives no ids, and some servers repeat them."""
    if call.id and any(step.call.id for step in steps):
        return [step for step in steps if step.call.id == call.id]
    return [step for step in steps if (step.call.name, step.call.args) == (call.name, call.args)]


def _result_for(waiting: _Waiting, history: list[ChatMessage], sent: list[Step]) -> Result | None:
    like = _like(waiting.step.call, sent)
    if len(like) > waiting.earlier:
        return like[waiting.earlier].result
    # The app may have dropped old messages. Then the call is the last of its kind.
    is_shortened = history[: len(waiting.history)] != waiting.history
    if like and is_shortened and history and history[-1].results:
        return like[-1].result
    return None
