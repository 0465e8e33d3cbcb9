"""The output of a target that makes one chat call."""

from typing import Any

from pytest_stageflow.calls.messages.reading import read_messages
from pytest_stageflow.calls.messages.transcripts import spoken_messages, tool_call_of
from pytest_stageflow.calls.types import Reply, Step
from pytest_stageflow.core.output import Message, Output, Usage


def from_reply(chat: list[dict[str, Any]], reply: Reply) -> Output:
    """The output of a single chat call. We run no tool that it asks for."""
    turn = max(1, sum(entry["role"] == "user" for entry in chat))
    hosted = [call.model_copy(update={"turn": turn}) for call in reply.hosted_calls]
    asked = [tool_call_of(Step(call, turn)) for call in reply.tool_calls]
    stubbed = [call.model_copy(update={"policy_outcome": "stubbed"}) for call in asked]
    said = spoken_messages(read_messages(chat) or [])
    # Whatever the assistant says in the request was written for it, as an example or a history.
    answers = [number for number, message in enumerate(said, 1) if message.role == "assistant"]
    return Output(
        given_messages=max(answers, default=0),
        call_positions=[len(said)] * len(hosted) + [len(said) + bool(reply.text)] * len(asked),
        messages=[*said, Message(role="assistant", text=reply.text, turn=turn)],
        tool_calls=[*hosted, *stubbed],
        usage=Usage.total([reply]),
        latency_ms=reply.latency_ms,
        model=reply.model,
    ).with_reading(cut_short=reply.cut_short)
