"""An output as promptfoo's code sees it: one value, which is text or data, and a context."""

from typing import Any

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.promptfoo.runtime.scripts import Script
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.values import ValueOutput, compact


def value_of(output: Output) -> Any:
    """The `output` argument. Tool calls have the shape that OpenAI's chat API gives them."""
    if isinstance(output, ValueOutput):
        return output.payload if output._is_data else output.final_reply
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": compact(call.args)},
        }
        for call in output.tool_calls
    ]
    if calls and output.final_reply:
        return {"role": "assistant", "content": output.final_reply, "tool_calls": calls}
    return calls or output.final_reply or output.data()["payload"]


def context_of(output: Output, case: Case, context: Context) -> dict[str, Any]:
    """The `context` argument."""
    asked = [message.text for message in output.messages if message.role == "user"]
    metadata = output._metadata if isinstance(output, ValueOutput) else None
    usage = output.usage
    tokens = {"prompt": usage.tokens_in, "completion": usage.tokens_out}
    return {
        "vars": case.input,
        "prompt": asked[-1] if asked else None,
        "test": {"vars": case.input, "description": case.title, "metadata": case.metadata or {}},
        "provider": {"label": context.suite.variant},
        "metadata": metadata,
        "providerResponse": {
            "output": value_of(output),
            "metadata": metadata,
            "cost": usage.cost_usd,
            "tokenUsage": tokens | {"total": sum(tokens.values())},
        },
    }


async def transformed(script: Script, output: Output, case: Case, context: Context) -> Output:
    """The output with the script's result in place of its reply and its payload."""
    about = context_of(output, case, context)
    about |= {"prompt": {"label": about["prompt"]}, "json": output.data()["payload"]}
    try:
        value = await script.call(context, value_of(output), about)
    except TrialError as error:
        raise TrialError(f"the transform failed: {error}") from None
    if value is None:
        raise TrialError("the transform returned nothing")
    replaced = ("final_reply", "payload", "summary", "messages")
    kept = {name: part for name, part in output if name not in replaced}
    result = ValueOutput.of(value, about["metadata"], **kept)
    result.messages[:0] = [message for message in output.messages if message.role == "user"]
    result._reading = output.reading
    return result
