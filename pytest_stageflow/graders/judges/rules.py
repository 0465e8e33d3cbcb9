"""`rule`: a judge decides each of the case's rules apart."""

from collections import Counter
from typing import Any

from pydantic import PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import Finding
from pytest_stageflow.graders.judges import prompts
from pytest_stageflow.graders.judges.asking import (
    Form,
    Judged,
    Vote,
    all_of,
    transcript,
    vote_details,
)
from pytest_stageflow.suite.preparation import Preparation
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
