"""`kind: python`: the user's own function."""

import inspect
import time
from typing import Any

from pydantic import PrivateAttr

from pytest_stageflow.models.broker import Ending
from pytest_stageflow.models.calls import TrialError
from pytest_stageflow.suite.cases import Case
from pytest_stageflow.suite.data import as_text, plain
from pytest_stageflow.suite.errors import SuiteError
from pytest_stageflow.suite.fields import Function
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.spec import Conversation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.output import Message, Output, Usage, to_output
from pytest_stageflow.targets.scenarios import read_scenario, user_turns
from pytest_stageflow.targets.transcripts import is_message_list

_CASE_DATA = ("input", "case", "messages")


class PythonTarget(BuiltinTarget):
    """Calls a function. Parameters other than input, case and messages are fixtures."""

    call: Function

    _parameters: list[str] = PrivateAttr()
    _conversation: Conversation = PrivateAttr()

    def prepare(self, suite: Suite) -> None:
        self._conversation = suite.spec.conversation
        self._parameters = [
            name
            for name, parameter in inspect.signature(self.call).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and (name in _CASE_DATA or parameter.default is parameter.empty)
        ]
        if "expected" in self._parameters:
            raise SuiteError('a target cannot take "expected"', "leave the comparing to a grader")

    def check(self, case: Case) -> None:
        if self._holds_conversation(case):
            read_scenario(case, self._conversation)

    def fixture_names(self) -> list[str]:
        return [name for name in self._parameters if name not in _CASE_DATA]

    def runs_user_code(self) -> bool:
        return True

    def _holds_conversation(self, case: Case) -> bool:
        return "messages" in self._parameters and case.input_key("script") is not None

    async def run(self, case: Case, context: Context) -> Output:
        if not self._holds_conversation(case):
            return await self._ask(case, _single_turn(case), context)
        scenario = read_scenario(case, self._conversation)
        script, stop_reason = user_turns(scenario, self._conversation)
        chat, outputs = scenario.opening_chat(), []
        for message in script:
            chat.append({"role": "user", "content": message})
            outputs.append(await self._ask(case, chat, context))
            chat.append({"role": "assistant", "content": _said(outputs[-1])})
        return _joined(script, outputs, stop_reason)

    async def _ask(self, case: Case, chat: list[Any], context: Context) -> Output:
        given = {**context.fixtures, "input": case.input, "case": case, "messages": plain(chat)}
        arguments = {name: given[name] for name in self._parameters}
        async with context.client.slot(context.account) as slot:
            started = time.perf_counter()
            output = to_output(await context.run_user_code(self.call, **arguments))
            slot.ending = Ending("answered", output.usage.cost_usd or 0.0)
        context.account.cost_usd += slot.ending.cost_usd
        if output.is_empty:
            raise TrialError("the function gave no answer")
        if output.latency_ms is None:
            elapsed = round((time.perf_counter() - started) * 1000)
            return output.model_copy(update={"latency_ms": elapsed})
        return output


def _single_turn(case: Case) -> list[Any]:
    for given in (case.input, case.input_key("messages")):
        if is_message_list(given):
            return list(given)
    values = list(case.input.values()) if isinstance(case.input, dict) else []
    return [{"role": "user", "content": as_text(values[0] if len(values) == 1 else case.input)}]


def _said(output: Output) -> str:
    return output.final_reply or ("" if output.payload is None else as_text(output.payload))


def _joined(script: list[str], outputs: list[Output], stop_reason: str) -> Output:
    messages, calls = [], []
    for turn, (asked, output) in enumerate(zip(script, outputs, strict=True), 1):
        messages.append(Message(role="user", text=asked, turn=turn))
        messages.append(Message(role="assistant", text=_said(output), turn=turn))
        calls += [call.model_copy(update={"turn": turn}) for call in output.tool_calls]
    whole = {
        "messages": messages,
        "tool_calls": calls,
        "turns": len(script),
        "stop_reason": stop_reason,
        "usage": Usage.total([output.usage for output in outputs]),
        "latency_ms": sum(output.latency_ms or 0 for output in outputs),
    }
    return outputs[-1].model_copy(update=whole)
