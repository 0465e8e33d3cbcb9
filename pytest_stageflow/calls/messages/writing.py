"""`ChatMessage` back to data, in the shape of OpenAI's Chat Completions."""

from pytest_stageflow.calls.apis.fields import Data
from pytest_stageflow.calls.apis.parts import chat_call
from pytest_stageflow.calls.types import ChatMessage, steps_of
from pytest_stageflow.core.data import unused_name


def as_openai_chat(messages: list[ChatMessage], *, marks_errors: bool = False) -> list[Data]:
    """The messages as a model can be sent them. A call with no id gets one, as does its result.

    `marks_errors` adds `is_error` to a failed tool's result. The reader knows it; the API does not.
    """
    steps = steps_of(messages)
    taken = {step.call.id for step in steps}
    # By identity, since two calls or results may well be equal.
    ids: dict[int, str] = {}
    for number, step in enumerate(steps, 1):
        ids[id(step.call)] = step.call.id or unused_name(f"call_{number}", taken)
        if step.result is not None:
            ids[id(step.result)] = ids[id(step.call)]
    chat: list[Data] = []
    for message in messages:
        said: Data = {"role": message.role, "content": message.text}
        if message.calls:
            said["content"] = message.text or None
            said["tool_calls"] = [
                chat_call(ids[id(call)], call.name, call.args) for call in message.calls
            ]
        results = [
            {"role": "tool", "tool_call_id": ids.get(id(each), each.call_id), "content": each.text}
            | ({"is_error": True} if marks_errors and each.is_error else {})
            for each in message.results
        ]
        if message.role == "tool":
            chat += results
        elif message.role == "assistant":
            chat += [said, *results]
        else:
            chat += [*results, said]
    return chat
