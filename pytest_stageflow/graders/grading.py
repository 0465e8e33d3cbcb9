"""Running one grader: whatever happens, the result is a grade."""

from typing import Any

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import ModelDownError, SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.grades import Grade, Outcome
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import BuiltinGrader, Finding, Grader, UnreadableError
from pytest_stageflow.graders.code import ask_user_code
from pytest_stageflow.graders.judges.asking import Judged
from pytest_stageflow.suite.callables import describe_crash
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
