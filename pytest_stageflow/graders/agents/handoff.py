"""`handoff`: the agent goes to a person when it should, and only then."""

from typing import Any

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import show, truth_of
from pytest_stageflow.core.errors import SuiteError, TrialError, suggest
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import (
    BuiltinGrader,
    Finding,
    LacksValueError,
    OutputPath,
    UnreadableError,
    is_wrong_at,
    why_missing,
)
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.targets.agent.tools import names_match
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

_REASONS = {
    (True, True): "went to a person, as it should",
    (False, False): "stayed with the agent, as it should",
    (True, False): "missed hand-off: it should have gone to a person",
    (False, True): "wrong hand-off: it should have stayed with the agent",
}


def _share(value: Any) -> float | None:
    """From 0 to 1, or a percentage with its sign. A bare 7 has no known scale: None."""
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return share if 0 <= share <= 1 else None


def _earlier_replies(output: Output) -> list[Output]:
    """A hand-off in any turn is one, whatever is said after it."""
    said = [message.text for message in output.messages if message.role == "assistant"]
    return [Output(final_reply=text) for text in said[:-1]]


class HandoffGrader(BuiltinGrader):
    """The agent went to a person exactly if `expected.handoff` is true."""

    tool: str | None = None
    path: OutputPath | None = None
    confidence: OutputPath | None = None

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if self.tool is None and self.path is None:
            fix = 'give "tool", or "path" to a value that is true on a hand-off'
            raise SuiteError("the grader cannot tell a hand-off", fix)
        if self.tool and not target.can_report_calls():
            fix = 'use "path", or a target that reports them'
            raise SuiteError(f'grader "{self.id}" can never see this target\'s tool calls', fix)
        offered = target.offered_tools()
        # A later variant may lack the tool on purpose.
        if self.tool is None or offered is None or not preparation.suite.is_first_variant:
            return
        if not any(names_match(self.tool, name) for name in offered):
            problem = f'no such tool is offered: "{self.tool}", so no hand-off would be seen'
            raise SuiteError(problem, suggest(self.tool, offered, "add it to the target's tools"))

    def check(self, case: Case) -> None:
        self.is_expected(case)

    def is_expected(self, case: Case) -> bool:
        given = case.expected.get("handoff") if isinstance(case.expected, dict) else None
        if given is None:
            raise LacksValueError("the case has no expected.handoff", "set it to true or false")
        if (expected := truth_of(given)) is None:
            problem = f"expected.handoff cannot be {show(given, 60)}"
            raise SuiteError(problem, "write true or false", case.where)
        return expected

    def only_forbids(self, case: Case) -> bool:
        return self.path is None and not self.is_expected(case)

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        if self.transform or self.tool or self.path is None:
            return True
        return is_wrong_at(self.path, wrong, right)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        if self.tool and (why := output.reading.why_calls_are_unseen):
            raise TrialError(f"tool calls cannot be checked: {why}")
        expected = self.is_expected(case)
        details: dict[str, Any] = {"expects_handoff": expected, "handed_off": None}
        deciding = next(filter(self._hands_off, _earlier_replies(output)), output)
        if (confidence := self._confidence(deciding, context)) is not None:
            details["confidence"] = confidence
        is_called = any(names_match(self.tool or "", call.name) for call in output.tool_calls)
        handed_off = details["handed_off"] = is_called or self._read(deciding, details, context)
        return Finding(handed_off == expected, _REASONS[expected, handed_off], details=details)

    def _hands_off(self, output: Output) -> bool:
        return self.path is not None and truth_of(self.path.find(output.data())) is True

    def _read(self, output: Output, details: dict[str, Any], context: Context) -> bool:
        if self.path is None:
            return False
        if (value := self.path.find(output.data())) is None:
            if not self.tool:
                raise UnreadableError(why_missing(self.path, output), details)
            context.account.warn(f"{why_missing(self.path, output)}, so only the tool counts")
            return False
        if (handed_off := truth_of(value)) is None:
            raise UnreadableError(f"{self.path} is {show(value, 60)}, not true or false", details)
        return handed_off

    def _confidence(self, output: Output, context: Context) -> float | None:
        if self.confidence is None or (value := self.confidence.find(output.data())) is None:
            return None
        if (share := _share(value)) is None:
            context.account.warn(f"{self.confidence} is not from 0 to 1, so it is left out")
        return share
