"""The findings of `--eval-check-graders`, as causes of the verdict."""

from collections.abc import Iterator, Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.results.grader_check import GraderCheck
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.verdict.causes import Cause, gap

# The causes that a run has only under the flag.
CHECK_CAUSES = ("toothless_cases", "graders_never_failed", "graders_unchecked", "cases_unchecked")


def grader_causes(check: GraderCheck, extras: Sequence[TrialResult]) -> Iterator[Cause]:
    # That no wrong answer reaches a grader is a weakness. That its judge is down is a fault.
    is_weak = not any(trial.stopped for trial in extras if trial.wrong_answer is not None)
    fix = "" if is_weak else "mend the error, or run without --eval-check-graders"
    if names := [grader.name for grader in check.graders if grader.verdict == "never_failed"]:
        text = f"{count(len(names), 'grader')} never failed a wrong answer"
        yield Cause(id="graders_never_failed", verdict="weak_graders", text=text, details=names)
    if cases := check.toothless_cases:
        text = f"{count(len(cases), 'case')} passed on every wrong answer"
        yield Cause(
            id="toothless_cases", verdict="weak_graders", text=text, details=cases, cases=cases
        )
    if graders := [grader for grader in check.graders if grader.verdict == "not_checked"]:
        text = f"{count(len(graders), 'grader')} could not be checked with wrong answers"
        details = [f"{grader.name}: {grader.reason}" for grader in graders]
        yield gap("graders_unchecked", text, fix, details, is_chosen=is_weak)
    if cases := check.unchecked_cases:
        text = f"{count(len(cases), 'case')} could not be checked with wrong answers"
        cause = gap("cases_unchecked", text, fix, cases, is_chosen=is_weak)
        cause.cases = cases
        yield cause
    text = f"the graders failed {check.failed} of {count(check.wrong_answers, 'wrong answer')}"
    if cases := check.ban_only_cases:
        text += f"; none was tried on {count(len(cases), 'case')} whose graders only forbid"
    yield Cause(id="grader_check", text=text, cases=cases)
