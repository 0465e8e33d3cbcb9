"""What runs the keys `transform` and `promptfoo` of a grader, by promptfoo's rules."""

import json
from functools import partial
from typing import Any

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import BuiltinGrader, Finding, UnreadableError
from pytest_stageflow.graders.checks import is_number
from pytest_stageflow.graders.code import TakesAssertion
from pytest_stageflow.graders.javascript import ThrownError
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


def attach_scripts(grader: BuiltinGrader) -> None:
    """Check the grader's code, and give the grader the functions that run it."""
    attach_transforms(grader)
    if isinstance(grader, TakesAssertion) and grader.promptfoo is not None:
        script = Script(grader.promptfoo, grader.language, "get_assert")
        grader.adopt_assertion(partial(_run_assertion, script, grader))


def attach_transforms(grader: BuiltinGrader) -> None:
    scripts = [Script(code, "javascript", "get_transform") for code in grader.transform]
    grader.adopt_transforms([partial(transformed, script) for script in scripts])


async def _run_assertion(
    script: Script, grader: TakesAssertion, output: Output, case: Case, context: Context
) -> Finding:
    about = context_of(output, case, context) | {"config": grader.config or {}}
    try:
        result = await script.call(context, value_of(output), about)
    except ThrownError as error:
        # Assertions rely on this: `JSON.parse(output).ok` is meant to fail on other text.
        raise UnreadableError(f"the assertion threw {error}") from None
    if script.language == "python":
        result = _from_python(result, grader.pass_at)
    if isinstance(result, bool):
        return Finding(result != grader.negate, f"returned {show(result)}")
    if is_number(result):
        passed = result > 0 if grader.pass_at is None else result >= grader.pass_at
        return Finding.scored(passed != grader.negate, f"scored {result:.3g}", result)
    if isinstance(result, dict) and isinstance(result.get("pass"), bool):
        score = result["score"] if is_number(result.get("score")) else result["pass"]
        reason = str(result.get("reason") or "")
        return Finding.scored(result["pass"] != grader.negate, reason, score)
    wanted = "a boolean, a number or {pass, score, reason}"
    raise UnreadableError(f"the assertion returned {show(result)}, not {wanted}")


def _from_python(result: Any, pass_at: float | None) -> Any:
    """Python may give its result as text, and a mapping's score must reach `pass_at` too."""
    if isinstance(result, str):
        try:
            result = json.loads(result if result.startswith("{") else result.lower())
        except ValueError:
            return result
    if not isinstance(result, dict):
        return result
    result = {"pass": result.get("pass_"), **result}
    if pass_at is not None and is_number(result.get("score")) and result["score"] < pass_at:
        result["pass"] = False
    return result
