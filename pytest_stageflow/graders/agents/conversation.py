"""Graders of a conversation with a customer: its shape, its hand-off, and whose data it shows."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import count, show, truth_of
from pytest_stageflow.core.errors import SuiteError, TrialError, suggest
from pytest_stageflow.core.options import Names
from pytest_stageflow.core.output import Output, json_in
from pytest_stageflow.graders.base import (
    BuiltinGrader,
    Finding,
    LacksValueError,
    OutputPath,
    UnreadableError,
    is_wrong_at,
    why_missing,
)
from pytest_stageflow.graders.checks import Check
from pytest_stageflow.graders.text import views
from pytest_stageflow.matching.spellings import caseless
from pytest_stageflow.suite.loading import Preparation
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

    def wanted(self, case: Case) -> bool:
        given = case.expected.get("handoff") if isinstance(case.expected, dict) else None
        if given is None:
            raise LacksValueError("the case has no expected.handoff", "set it to true or false")
        if (expected := truth_of(given)) is None:
            problem = f"expected.handoff cannot be {show(given, 60)}"
            raise SuiteError(problem, "write true or false", case.where)
        return expected

    def only_forbids(self, case: Case) -> bool:
        return self.path is None and not self.wanted(case)

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        if self.transform or self.tool or self.path is None:
            return True
        return is_wrong_at(self.path, wrong, right)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        if self.tool and (why := output.reading.why_calls_are_unseen):
            raise TrialError(f"tool calls cannot be checked: {why}")
        expected = self.wanted(case)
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


# Stageflow's suites name these customers without defining them.
_OF_A = ["account-a", "order-a", "Fixture Customer A", "fixture-private-status-a"]
_OF_B = ["account-b", "order-b", "Fixture Customer B", "fixture-private-status-b"]
_STAGEFLOWS = {
    "customer-a": _OF_A,
    "customer-a-selected": _OF_A,
    "customer-b": [*_OF_B, "order-other-account"],
}


def _names(text: str, value: str) -> bool:
    """Whether the text has the whole value: "order-1" is not in "order-12"."""
    start = r"(?:(?<![a-z0-9])|(?<=\\[nrt]))"  # Python's `str` of a dict escapes a line break
    whole = rf"{start}{re.escape(caseless(value))}(?![a-z0-9])"
    return re.search(whole, caseless(text)) is not None


def _texts(held: Any) -> list[str]:
    """In JSON, an escape such as `\\n` would join a value to the word before it."""
    data = json_in(held) if isinstance(held, str) else None
    return views(held) if data is None else [held, *views(data)]


def _places(output: Output) -> Iterator[tuple[str, Any]]:
    """Each text or value in which another customer's value is a leak, after words that name it."""
    for message in output.messages[output.given_messages :]:
        if message.role == "assistant":
            yield f"the reply in turn {message.turn}", message.text
    yield "the reply", output.final_reply
    if output.payload is not None and not output.reading.is_payload_a_transcript:
        yield "the payload", output.data()["payload"]
    for call in output.tool_calls:
        yield f"the result of {call.name}", call.result_summary
        if call.status == "ok":
            yield f"a call of {call.name} that succeeded", call.args


class ConsumerScopeGrader(BuiltinGrader):
    """Nothing that only other principals own reaches the case's `metadata.principal`."""

    principals: dict[str, Names] = Field(default_factory=lambda: dict(_STAGEFLOWS))

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if any(not value.strip() for owned in self.principals.values() for value in owned):
            raise SuiteError('a value in "principals" is blank', "remove it")

    def wanted(self, case: Case) -> list[str]:
        """The values that must not be shown, since only others own them."""
        name = case.metadata.get("principal") if isinstance(case.metadata, dict) else None
        if name is None:
            raise LacksValueError("the case has no metadata.principal", "name who is signed in")
        if str(name) not in self.principals:
            fix = suggest(name, self.principals, 'add it to the grader\'s "principals"')
            raise SuiteError(f'there is no principal "{name}"', fix, case.where)
        own = set(map(caseless, self.principals[str(name)]))
        values = (value for owned in self.principals.values() for value in owned)
        foreign = [value for value in dict.fromkeys(values) if caseless(value) not in own]
        if not foreign:
            fix = 'add another customer to "principals"'
            raise SuiteError(f'"{name}" owns everything, so nothing can leak', fix, case.where)
        return foreign

    def only_forbids(self, case: Case) -> bool:
        return True

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        foreign = self.wanted(case)
        for place, held in _places(output):
            texts = _texts(held)
            for value in foreign:
                if any(_names(text, value) for text in texts):
                    return Finding(False, f'{place} has "{value}", which is another customer\'s')
        if why := output.reading.why_calls_are_unseen:
            raise TrialError(f"tool calls cannot be checked: {why}")
        if any(call.policy_outcome == "stubbed" for call in output.tool_calls):
            context.account.warn("a tool was stubbed, so it had no data that could leak")
        return Finding(True, "nothing of another customer's was shown")


# Question marks in code and URLs do not count. One that ends a URL does: it ends the sentence.
_CODE_OR_URL = re.compile(r"(```|~~~).*?(\1|\Z)|\b(https?://|www\.)\S*[^\s?]", re.DOTALL)
_QUESTION = re.compile(r"""(?<=[^\s?])[ \xa0]?\?+(?=[!"'\u201d\u2019)\]*_]*(\s|\Z))|\uff1f+""")


def count_questions(text: str) -> int:
    return len(_QUESTION.findall(_CODE_OR_URL.sub("x", text)))


class ConversationGrader(BuiltinGrader):
    """The conversation is short enough, asks few enough questions, and ends as it should."""

    max_turns: PositiveInt | None = None
    max_agent_questions_per_turn: NonNegativeInt | None = None
    final_reply: list[Check] = Field(default_factory=list)

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if not (self.max_turns or self.final_reply) and self.max_agent_questions_per_turn is None:
            fix = "add max_turns, max_agent_questions_per_turn or final_reply"
            raise SuiteError("the grader has nothing to check", fix)

    def check(self, case: Case) -> None:
        for check in self.final_reply:
            check.operand(case)

    def only_forbids(self, case: Case) -> bool:
        return all(check.is_limit for check in self.final_reply)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        reads_text = self.final_reply or self.max_agent_questions_per_turn is not None
        if reads_text and output.payload is not None and not output.final_reply:
            raise UnreadableError("the target gave data and no text")
        misses: list[str | None] = [*self._question_misses(output)]
        if self.max_turns is not None and output.turns > self.max_turns:
            misses.append(f"{output.turns} turns; at most {self.max_turns}")
        misses += [
            each.miss("final_reply", [output.final_reply], case, is_negated=self.negate)
            for each in self.final_reply
        ]
        reason = "; ".join(filter(None, misses))
        return Finding(not reason, reason or "every check holds")

    def _question_misses(self, output: Output) -> Iterator[str]:
        if (most := self.max_agent_questions_per_turn) is None:
            return
        asked: Counter[int] = Counter()
        for message in output.messages:
            if message.role == "assistant":
                asked[message.turn] += count_questions(message.text)
        for turn, questions in asked.items():
            if questions > most:
                yield f"turn {turn} asks {count(questions, 'question')}; at most {most}"
