"""Running one grader, or a `group` of them: whatever happens, the result is one grade."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, WithJsonSchema

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import ModelDownError, SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.grades import EPSILON, Grade, Outcome, needs_met
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import BuiltinGrader, Finding, Grader, UnreadableError
from pytest_stageflow.graders.code import ask_user_code
from pytest_stageflow.graders.judges.asking import Judged
from pytest_stageflow.suite.fields import describe_crash
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

_REASON_CHARACTERS = 4000


def grade_of(
    grader: Grader, outcome: Outcome, reason: str, score: float | None = None, details: Any = None
) -> Grade:
    return Grade(
        id=grader.id,
        type=grader.type,
        outcome=outcome,
        score=score,
        weight=grader.weight,
        must_pass=grader.must_pass,
        reason=_storable(reason),
        details=details,
    )


def _storable(text: str) -> str:
    return clip(text, _REASON_CHARACTERS).encode(errors="replace").decode()


async def run_grader(grader: Grader, output: Output, case: Case, context: Context) -> Grade:
    """Grade an output. A crash becomes a grade that errs; only SkipTrialError is raised."""
    criteria = ""
    try:
        if isinstance(grader, BuiltinGrader):
            subject = await grader.subject(output, case, context)
            finding = await grader.grade(subject, case, context)
            if isinstance(grader, Judged):
                criteria = grader.criteria(subject, case)
        else:
            finding = await ask_user_code(
                lambda output, case: grader.grade(output, case, context), output, case, context
            )
    except UnreadableError as error:
        return grade_of(grader, "failed", str(error), 0.0, error.details)
    except SkipTrialError:
        raise
    except (TrialError, SuiteError) as error:
        grade = grade_of(grader, "error", str(error))
        grade.stopped = isinstance(error, ModelDownError)
        return grade
    except Exception as error:
        return grade_of(grader, "error", describe_crash(error))
    grade = _to_grade(grader, finding)
    if criteria and grader.negate:
        criteria = f"Negated, so it passes if this does not hold: {criteria}"
    grade.criteria = _storable(criteria)
    if isinstance(grader, Judged):
        grade.judged_by = grader.judging_fingerprint()
    return grade


def _to_grade(grader: Grader, finding: Finding) -> Grade:
    """Turn a finding into a grade, with `negate` applied."""
    if finding.passed is None:
        return grade_of(grader, "skipped", finding.reason, details=finding.details)
    passed, reason = finding.passed, finding.reason
    score = float(passed) if finding.score is None else finding.score
    if grader.negate and not (isinstance(grader, BuiltinGrader) and grader.negates_itself()):
        passed, score, reason = not passed, 1 - score, f"negated: {reason}".removesuffix(": ")
    return grade_of(grader, "passed" if passed else "failed", reason, score, finding.details)


# Keys that concern a whole trial or suite, which a member cannot decide.
_NOT_FOR_MEMBERS = ("must_pass", "when", "min_pass_rate", "min_precision", "min_recall")


class GroupGrader(BuiltinGrader):
    """All of its graders pass, or any, or their weighted score is high enough."""

    graders: Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": "object"}})]
    match: Literal["all", "any"] = "all"
    pass_at: Annotated[float, Field(gt=0)] | None = None

    _members: list[Grader] = PrivateAttr(default_factory=list)

    @property
    def members(self) -> list[Grader]:
        return self._members

    def adopt(self, members: list[Grader]) -> None:
        """Take the parsed `graders`. Only the engine knows all types, so it parses them."""
        self._members = members

    def _builtin(self) -> list[BuiltinGrader]:
        return [member for member in self._members if isinstance(member, BuiltinGrader)]

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if not self._members:
            raise SuiteError("the group has no graders", "list at least one")
        if self.negate:
            # A member also fails when it finds nothing to read, which must never become a pass.
            fix = "negate each of its graders, and swap all for any"
            raise SuiteError("a group cannot be negated", fix)
        if self.pass_at is not None and "match" in self.model_fields_set:
            raise SuiteError('"match" and "pass_at" are both given', "keep one of them")
        for member in self._members:
            for key in _NOT_FOR_MEMBERS:
                if key in member.model_fields_set:
                    problem = f'a grader in a group cannot have "{key}"'
                    raise SuiteError(problem, "move the grader out of the group", member.where)
        for member in self._builtin():
            try:
                member.prepare(preparation, target)
            except SuiteError as error:
                raise error.at(member.where) from None

    def check(self, case: Case) -> None:
        for member in self._builtin():
            member.check(case)

    def only_forbids(self, case: Case) -> bool:
        bans = [is_ban(member, case) for member in self.members]
        # "Not this, or else that" is a ban with an exception.
        return any(bans) if self.match == "any" else all(bans)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        grades = [await run_grader(member, output, case, context) for member in self._members]
        for grade in grades:
            if grade.outcome == "error":
                kind = ModelDownError if grade.stopped else TrialError
                raise kind(f"{grade.id}: {grade.reason}")
        grades = [grade for grade in grades if grade.outcome != "skipped"]
        if not grades:
            return Finding(None, "every grader of the group was skipped")
        missed = [grade for grade in grades if grade.outcome == "failed"]
        reason = "; ".join(f"{grade.id}: {grade.reason}" for grade in missed)
        score = math.fsum(each.weight * _score(each) for each in grades)
        score /= math.fsum(each.weight for each in grades)
        if self.pass_at is not None:
            passed = score + EPSILON >= self.pass_at
            reason = f"scored {score:.3g}, needs {self.pass_at:g}; {reason}".removesuffix("; ")
        elif self.match == "any":
            passed, score = len(missed) < len(grades), max(map(_score, grades))
        else:
            passed = not missed
        finding = Finding.scored(passed, reason or "each grader passed", score)
        if met := needs_met(grades):
            return replace(finding, details={**(finding.details or {}), "met": met})
        return finding


def _score(grade: Grade) -> float:
    return float((grade.details or {}).get("raw_score", grade.score or 0.0))


def is_ban(grader: Grader, case: Case) -> bool:
    return grader.negate or (isinstance(grader, BuiltinGrader) and grader.only_forbids(case))


def reads_workspace(grader: Grader) -> bool:
    members = ungrouped([grader])
    return any(isinstance(each, BuiltinGrader) and each.reads_workspace for each in members)


def ungrouped(graders: Iterable[Grader]) -> Iterator[Grader]:
    """The graders, with each group replaced by its members."""
    for grader in graders:
        if isinstance(grader, GroupGrader):
            yield from ungrouped(grader.members)
        else:
            yield grader
