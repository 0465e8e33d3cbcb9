"""The extra trials in which wrong answers take the target's place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

from pytest_stageflow.core.output import Output
from pytest_stageflow.engine.followups import FollowUpContext
from pytest_stageflow.engine.grader_check.answers import Answer, wrong_answers
from pytest_stageflow.engine.grader_check.reach import reached_part
from pytest_stageflow.engine.planning.plans import CasePlan, Plan
from pytest_stageflow.engine.trials import Trial, WrongAnswer
from pytest_stageflow.graders.groups import is_ban, reads_workspace
from pytest_stageflow.results.grader_check import UNREACHED
from pytest_stageflow.results.records import TrialResult, WrongKind

_NOT_FOR_FIXTURE = (
    "--eval-check-graders does not cover the checks of the stageflow fixture; "
    "give it only suites to run"
)
# These hold the right answer, and are large.
_RECORDS_OF_THE_RUN = ("model_calls", "trace", "mock_calls", "files_before")
# How many of the following cases are looked at for an answer that is wrong for this one.
_MOST_OTHERS = 200


def prepare_check(plan: Plan) -> None:
    """Note in the suite's results which graders should fail a wrong answer, case by case."""
    plan.info.checks_graders = True
    plan.info.demanding_graders = {
        own.case.id: [
            grader.id
            for grader in own.graders
            if grader.id not in own.lacking and not is_ban(grader, own.case)
        ]
        for own in plan.cases
    }


async def check_graders(context: FollowUpContext) -> None:
    """Grade wrong answers. Every trial calls this, and the suite's last goes on."""
    plan, result = context.trial.plan, context.result
    if plan.suite.settings.checks_graders and plan.suite.keys is None:
        result.add_gap(_NOT_FOR_FIXTURE)
    if not plan.info.checks_graders:
        return
    if not (ended := await context.gather("answers", _answer_in(result))):
        return
    # Each case's first answer that passed, whichever ended first, so a replay makes the same calls.
    best: dict[str, tuple[bool, dict[str, Any]]] = {}
    for has_failed, _, case, output in sorted(filter(None, ended), key=lambda each: each[:3]):
        best.setdefault(case, (not has_failed, output))
    answers = []
    for own in plan.cases:
        if own.case.id in best:
            has_passed, output = best[own.case.id]
            answers.append(Answer(own.case, Output.model_validate(output), has_passed))
    await context.run(wrong_trials(plan, answers))


def _answer_in(result: TrialResult) -> tuple[bool, int, str, dict[str, Any]] | None:
    """Plain data, since it may travel to another worker."""
    if result.output is None or not result.is_judged:
        return None
    output = {key: value for key, value in result.output.items() if key not in _RECORDS_OF_THE_RUN}
    return result.outcome != "passed", result.repeat, result.case, output


def wrong_trials(
    plan: Plan, answers: Sequence[Answer], *, for_all_graders: bool = False
) -> Iterator[Trial]:
    """A trial for each wrong answer that reaches a grader which demands something."""
    cases = {own.case.id: own for own in plan.cases}
    for position, answer in enumerate(answers):
        own = cases[answer.case.id]
        demanding = set(plan.info.demanding_graders[own.case.id])
        steps = range(1, min(len(answers), _MOST_OTHERS + 1))
        others = (answers[(position + step) % len(answers)] for step in steps)
        made = wrong_answers(answer, others)
        # One answer that did nothing is enough to try the workspace as the case starts with it.
        idle = "refusal" if "refusal" in made else "echo"
        needs_workspace = any(map(reads_workspace, own.graders))
        for kind, output in made.items():
            wrong = WrongAnswer(kind, output, has_workspace=needs_workspace and kind == idle)
            reached = own if for_all_graders else _reached(own, wrong, answer)
            if demanding - reached.lacking.keys():
                # Each kind keeps its number, which is part of a judge's cache key.
                number = get_args(WrongKind).index(kind) + 1
                yield Trial(plan, reached, number, "wrong_answer", wrong_answer=wrong)


def _reached(own: CasePlan, wrong: WrongAnswer, answer: Answer) -> CasePlan:
    """The case with the graders left out that are not given this wrong answer."""
    right = answer.output if answer.has_passed else None
    graders, reasons = [], dict(own.lacking)
    for grader in own.graders:
        part = None if grader.id in reasons else reached_part(wrong, grader, own.case, right)
        if part is None:
            reasons.setdefault(grader.id, UNREACHED)
        graders.append(part or grader)
    return replace(own, graders=graders, lacking=reasons)
