"""`conversation_check`: the shape of a conversation."""

import re
from collections import Counter
from collections.abc import Iterator

from pydantic import Field, NonNegativeInt, PositiveInt

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.output import Output
from pytest_stageflow.core.wording import count
from pytest_stageflow.graders.base import BuiltinGrader, Finding, UnreadableError
from pytest_stageflow.graders.checks import Check
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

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
