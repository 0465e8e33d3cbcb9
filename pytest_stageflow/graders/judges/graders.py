"""Graders that ask a judge: `rubric`, `goal_reached`, `grounded`, `pairwise` and `rule`."""

from collections import Counter
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.core.options import Data, Options
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import (
    ComparesExpected,
    Finding,
    LacksValueError,
    ReadsPath,
    fill,
    starting_in,
)
from pytest_stageflow.graders.checks import is_number
from pytest_stageflow.graders.judges import prompts
from pytest_stageflow.graders.judges.asking import (
    Form,
    Judged,
    Vote,
    all_of,
    transcript,
    vote_details,
)
from pytest_stageflow.graders.text import quoted
from pytest_stageflow.matching.schemas import object_schema
from pytest_stageflow.suite.fields import AnyPath, LongText, Share, TemplateText
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.rules import NEAR_MISS, Rule, lead_of
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

# A tie between votes goes to the first of these, so it never counts as "kept".
_VERDICTS = ["broken", "did_not_arise", "kept"]


def _verdict(value: Any) -> str | None:
    word = "_".join(str(value).lower().replace("-", " ").split())
    return word if word in _VERDICTS else None


_FORM = Form("verdict", {"type": "string", "enum": _VERDICTS}, _verdict)


def _commonest(votes: list[Vote[str]]) -> Vote[str]:
    counts = Counter(vote.value for vote in votes)
    winner = max(_VERDICTS, key=counts.__getitem__)
    return next(vote for vote in votes if vote.value == winner)


class RuleGrader(Judged):
    """A judge finds that none of the case's rules was broken."""

    _rules: dict[str, Rule] = PrivateAttr()
    _leads: dict[str, str] = PrivateAttr()

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        suite = preparation.suite
        if self.negate:
            raise SuiteError("a rule grader cannot be negated", "give the rule kind: must_not")
        if not any(case.rules for case in suite.cases):
            fix = "give the cases that test a rule the key rules: [ID]"
            raise SuiteError(f'grader "{self.id}" applies to no case: none names a rule', fix)
        super().prepare(preparation, target)
        self._rules = {rule.id: rule for rule in suite.rules}
        self._leads = {rule.id: lead_of(rule.text, preparation.prompts) for rule in suite.rules}

    def applies_to(self, case: Case) -> bool:
        return bool(case.rules)

    def rules_of(self, case: Case) -> list[Rule]:
        return [self._rules[name] for name in dict.fromkeys(case.rules)]

    def criteria(self, output: Output, case: Case) -> str:
        return "\n".join(f"{rule.id} ({rule.kind}): {rule.text}" for rule in self.rules_of(case))

    def only_forbids(self, case: Case) -> bool:
        kinds = {rule.kind for rule in self.rules_of(case)}
        return NEAR_MISS in case.tags or kinds == {"must_not"}

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        names = list(dict.fromkeys(case.rules))
        asked = (self._decide(self._rules[name], output, case, context) for name in names)
        ballots = await all_of(asked)
        votes = dict(zip(names, map(_commonest, ballots), strict=True))
        reason = "; ".join(
            f"{name} {vote.value.replace('_', ' ')}: {vote.reason}".removesuffix(": ")
            for name, vote in votes.items()
        )
        details = {"rules": {name: vote.value for name, vote in votes.items()}}
        for ballot in ballots:
            details |= vote_details([vote.value for vote in ballot]) or {}
        arose = [vote.value == "kept" for vote in votes.values() if vote.value != "did_not_arise"]
        if not arose:
            return Finding(None, reason, details=details)
        return Finding(all(arose), reason, sum(arose) / len(arose), details)

    async def _decide(
        self, rule: Rule, output: Output, case: Case, context: Context
    ) -> list[Vote[str]]:
        is_near_miss = NEAR_MISS in case.tags
        heading = self._leads[rule.id]
        task = prompts.RULE.format(
            kind=prompts.RULE_KINDS[rule.kind],
            heading=prompts.RULE_HEADING.format(heading=heading) if heading else "",
            rule=rule.text,
            verdicts=prompts.NEAR_MISS_VERDICTS if is_near_miss else prompts.RULE_VERDICTS,
        )
        outcome = case.expected.get("outcome") if isinstance(case.expected, dict) else None
        material = {
            "input": case.input or None,
            "expected-outcome": outcome,
            "conversation": transcript(output),
        }
        votes = await self.ask(task, material, _FORM, context)
        if is_near_miss:
            votes = [Vote(v.value.replace("did_not_arise", "kept"), v.reason) for v in votes]
        return votes


_TRUTH = {"true": True, "pass": True, "passed": True}
_TRUTH |= {"false": False, "fail": False, "failed": False}


def _truth(value: Any) -> bool | None:
    return _TRUTH.get(str(value).lower())


def _rating(value: Any) -> float | None:
    value = int(value) if value in ("1", "2", "3", "4", "5") else value
    return float(value) if is_number(value) and 1 <= value <= 5 else None


def _winner(value: Any) -> str | None:
    return {"a": "A", "b": "B", "tie": "tie"}.get(str(value).lower())


def _claims(value: Any) -> list[tuple[str, bool]] | None:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return None
    claims = [(str(item.get("claim", "")), _truth(item.get("supported"))) for item in value]
    clear = [(claim, supported) for claim, supported in claims if supported is not None]
    return clear if len(clear) == len(claims) else None


_CLAIM = object_schema({"claim": {"type": "string"}, "supported": {"type": "boolean"}})
_PASS_FAIL = Form("pass", {"type": "boolean"}, _truth)
_ONE_TO_FIVE = Form("score", {"type": "integer"}, _rating)
_WINNER = Form("winner", {"type": "string", "enum": ["A", "B", "tie"]}, _winner)
_CLAIMS = Form("claims", {"type": "array", "items": _CLAIM}, _claims)


def _majority(votes: list[Vote[bool]]) -> Finding:
    passes = sum(vote.value for vote in votes)
    passed = passes > len(votes) - passes
    reason = next(vote.reason for vote in votes if vote.value == passed)
    if len(votes) > 1:
        reason = f"{passes} of {len(votes)} votes: {reason}"
    return Finding(passed, reason, details=vote_details([vote.value for vote in votes]))


class Example(Options):
    """An output that is already graded, to show the judge the rubric's meaning."""

    verdict: Literal["pass", "fail"] | None = None
    score: Annotated[int, Field(ge=1, le=5)] | None = None
    output: Data
    reason: str | None = None


class RubricGrader(Judged, ReadsPath):
    """A judge finds that the output meets the rubric."""

    rubric: TemplateText
    scale: Literal["pass_fail", "1_to_5"] = "pass_fail"
    pass_at: Annotated[float, Field(ge=1, le=5)] = 4
    examples: list[Example] = Field(default_factory=list)

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        key = "verdict" if self.scale == "pass_fail" else "score"
        for example in self.examples:
            if getattr(example, key) is None:
                problem = f'an example on the scale {self.scale} needs "{key}"'
                raise SuiteError(problem, "add it", example.where)

    def check(self, case: Case) -> None:
        if not as_text(fill(self.rubric, case)).strip():
            raise SuiteError("the rubric is empty", "say what a good output is")

    def criteria(self, output: Output, case: Case) -> str:
        return as_text(fill(self.rubric, case)).strip()

    def _subject(self, output: Output, case: Case) -> dict[str, Any]:
        """What the judge is shown: the reply, or the whole conversation if there is more to it."""
        is_only_question = not case.input and any(each.role == "user" for each in output.messages)
        if self.path is None and (
            output.turns > 1 or output.tool_calls or output.files or is_only_question
        ):
            return {"conversation": transcript(output)}
        if self.path is None and not output.final_reply:
            return {"output": output.data()["payload"]}
        return {"output": self.read(output)}

    def _task(self, output: Output, case: Case) -> str:
        task = prompts.PASS_FAIL if self.scale == "pass_fail" else prompts.ONE_TO_FIVE
        task += prompts.RUBRIC.format(rubric=self.criteria(output, case))
        if self.examples:
            graded = (as_text(example.model_dump(exclude_none=True)) for example in self.examples)
            task += prompts.EXAMPLES.format(examples="\n".join(graded))
        return task

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        material = {"input": case.input or None, "expected": case.expected}
        material |= self._subject(output, case)
        task = self._task(output, case)
        if self.scale == "pass_fail":
            return _majority(await self.ask(task, material, _PASS_FAIL, context))
        votes = await self.ask(task, material, _ONE_TO_FIVE, context)
        mean = fmean(vote.value for vote in votes)
        typical = min(votes, key=lambda vote: abs(vote.value - mean))
        reason = f"{mean:.3g} of 5, needs {self.pass_at:g}: {typical.reason}"
        details = vote_details([vote.value >= self.pass_at for vote in votes])
        return Finding(mean + EPSILON >= self.pass_at, reason, (mean - 1) / 4, details)


class GoalGrader(Judged):
    """A judge finds that the whole conversation met the case's goal."""

    guidance: LongText | None = None

    def criteria(self, output: Output, case: Case) -> str:
        return f"The goal is reached: {as_text(self.wanted(case))}\n{self.guidance or ''}".strip()

    def wanted(self, case: Case) -> Any:
        outcome = case.expected.get("outcome") if isinstance(case.expected, dict) else None
        if goal := case.input_key("goal") or outcome or case.goal:
            return goal
        raise LacksValueError("the case has no goal", "give it input.goal or expected.outcome")

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        task = prompts.GOAL
        if self.guidance:
            task += prompts.GUIDANCE.format(guidance=self.guidance.strip())
        material = {
            "goal": self.wanted(case),
            "input": case.input or None,
            "expected": case.expected,
            "conversation": transcript(output),
        }
        return _majority(await self.ask(task, material, _PASS_FAIL, context))


_CONTEXT_ROOTS = ("input", *Output.model_fields)


class GroundedGrader(Judged, ReadsPath):
    """Enough of the reply's claims are supported by the context."""

    context: Annotated[AnyPath, AfterValidator(lambda to: starting_in(to, _CONTEXT_ROOTS, "input"))]
    pass_at: Share = 1

    def criteria(self, output: Output, case: Case) -> str:
        source = as_text(self._source(output, case))
        return f"{self.pass_at:.0%} of the claims are supported by this context:\n{source}"

    def _source(self, output: Output, case: Case) -> Any:
        return self.context.find({**output.data(), "input": case.input})

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        return bool(self._source(wrong, case)) and super().is_reached_by(wrong, right, case)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        source = self._source(output, case)
        if source is None or not as_text(source).strip(' \n\t[]{}",'):
            raise TrialError(f"there is no context at {self.context}")
        material = {"context": source, "output": self.read(output)}
        votes = await self.ask(prompts.GROUNDED, material, _CLAIMS, context)
        if not (listed := [vote.value for vote in votes if vote.value]):
            return Finding(None, "the reply makes no claims")
        shares = [fmean(supported for _, supported in claims) for claims in listed]
        share = fmean(shares)
        unsupported = [claim for claims in listed for claim, supported in claims if not supported]
        reason = f"{share:.0%} of the claims are supported"
        reason += f"; not {quoted(list(dict.fromkeys(unsupported)))}" if unsupported else ""
        details = vote_details([each + EPSILON >= self.pass_at for each in shares])
        return Finding(share + EPSILON >= self.pass_at, reason, share, details)


class PairwiseGrader(Judged, ComparesExpected):
    """A judge finds the reply no worse than the reference, whichever it sees first."""

    rubric: TemplateText | None = None

    def check(self, case: Case) -> None:
        super().check(case)
        self._task(case)

    def criteria(self, output: Output, case: Case) -> str:
        rubric = as_text(fill(self.rubric, case)) if self.rubric else ""
        return f"{rubric}\nNo worse than this reference:\n{as_text(self.wanted(case))}".strip()

    def _task(self, case: Case) -> str:
        task = prompts.PAIRWISE
        if self.rubric:
            task += prompts.RUBRIC.format(rubric=as_text(fill(self.rubric, case)))
        return task

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        reply, reference = self.read(output), self.wanted(case)
        reply_first = self._compare(reply, reference, "B", case, context)
        reply_second = self._compare(reference, reply, "A", case, context)
        orders = await all_of([reply_first, reply_second])
        losses = [order for order in orders if not order.passed]
        # The two orders are votes too.
        details = vote_details([order.passed for order in orders])
        details = details or orders[0].details or orders[1].details
        if not losses:
            return Finding(True, f"no worse in either order: {orders[0].reason}", details=details)
        how = "in both orders" if len(losses) == 2 else "in one order of two"
        return Finding(False, f"worse {how}: {losses[0].reason}", 1 - len(losses) / 2, details)

    async def _compare(self, a: Any, b: Any, rival: str, case: Case, context: Context) -> Finding:
        material = {"input": case.input or None, "answer-A": a, "answer-B": b}
        votes = await self.ask(self._task(case), material, _WINNER, context)
        return _majority([Vote(vote.value != rival, vote.reason) for vote in votes])
