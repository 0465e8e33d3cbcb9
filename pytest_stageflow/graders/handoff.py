"""`handoff`: the agent goes to a person when it should, and only then."""

from typing import Any

from pytest_stageflow.graders.base import (
    BuiltinGrader,
    Finding,
    LacksValueError,
    OutputPath,
    UnreadableError,
    why_missing,
)
from pytest_stageflow.suite.cases import Case
from pytest_stageflow.suite.data import show, truth_of
from pytest_stageflow.suite.errors import SuiteError, suggest
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.output import Output
from pytest_stageflow.targets.tools import names_match

_REASONS = {
    (True, True): "went to a person, as it should",
    (False, False): "stayed with the agent, as it should",
    (True, False): "missed hand-off: it should have gone to a person",
    (False, True): "wrong hand-off: it should have stayed with the agent",
}


def _share(value: Any) -> float | None:
    """From 0 to 1, or a percentage with its sign. The scale of a bare 7 is anyone's guess."""
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return share if 0 <= share <= 1 else None


class HandoffGrader(BuiltinGrader):
    """The agent went to a person exactly if `expected.handoff` is true."""

    tool: str | None = None
    path: OutputPath | None = None
    confidence: OutputPath | None = None

    def prepare(self, suite: Suite, target: BuiltinTarget) -> None:
        if self.tool is None and self.path is None:
            fix = 'give "tool", or "path" to a value that is true on a hand-off'
            raise SuiteError("the grader cannot tell a hand-off", fix)
        offered = target.offered_tools()
        is_unknown = self.tool is None or offered is None
        if not is_unknown and not any(names_match(self.tool or "", name) for name in offered or []):
            problem = f'grader "{self.id}": no such tool is offered: "{self.tool}"'
            suite.warnings.append(
                SuiteError(problem, suggest(self.tool, offered or []), self.where)
            )

    def check(self, case: Case) -> None:
        self._is_expected(case)

    def _is_expected(self, case: Case) -> bool:
        given = case.expected.get("handoff") if isinstance(case.expected, dict) else None
        if given is None:
            raise LacksValueError("the case has no expected.handoff", "set it to true or false")
        if (expected := truth_of(given)) is None:
            problem = f"expected.handoff cannot be {show(given, 60)}"
            raise SuiteError(problem, "write true or false", case.where)
        return expected

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        expected = self._is_expected(case)
        details: dict[str, Any] = {"expects_handoff": expected, "handed_off": None}
        if (confidence := self._confidence(output, context)) is not None:
            details["confidence"] = confidence
        went = details["handed_off"] = self._went(output, details)
        return Finding(went == expected, _REASONS[expected, went], details=details)

    def _went(self, output: Output, details: dict[str, Any]) -> bool:
        if self.tool and any(names_match(self.tool, call.name) for call in output.tool_calls):
            return True
        value = self.path.find(output.data()) if self.path else None
        if self.path is None or (value is None and self.tool):
            return False
        if value is None:
            raise UnreadableError(why_missing(self.path, output), details)
        if (went := truth_of(value)) is None:
            raise UnreadableError(f"{self.path} is {show(value, 60)}, not true or false", details)
        return went

    def _confidence(self, output: Output, context: Context) -> float | None:
        if self.confidence is None or (value := self.confidence.find(output.data())) is None:
            return None
        if (share := _share(value)) is None:
            context.account.warn(f"{self.confidence} is not from 0 to 1, so it is left out")
        return share
