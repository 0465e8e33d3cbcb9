"""Running a judge over labelled outputs."""

import asyncio
from collections import Counter
from dataclasses import replace

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.planning.tracing import check_named_rules
from pytest_stageflow.graders.grading import run_grader
from pytest_stageflow.graders.judges.asking import Judged, all_of
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.suite.labelled import Labelled
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.recorded import RecordedTarget


def judge_named(name: str, plan: Plan) -> Judged:
    """The grader with this id, which must be one that asks a judge."""
    graders = {grader.id: grader for own in reversed(plan.cases) for grader in own.graders}
    judges = {key: grader for key, grader in graders.items() if isinstance(grader, Judged)}
    if name not in judges:
        problem = f'"{name}" asks no judge' if name in graders else f'there is no grader "{name}"'
        fix = suggest(name, judges) or "only a grader that asks a judge can be calibrated"
        raise SuiteError(problem, fix, plan.suite.place_of("graders"))
    return judges[name]


def check_rows(grader: Judged, rows: list[Labelled], plan: Plan) -> None:
    """Find every mistake in the labels before a call is paid for."""
    check_named_rules(plan.suite, [row.case for row in rows])
    for case in (row.case for row in rows):
        try:
            RecordedTarget(kind="recorded").check(case, plan.preparation)
            grader.check(case)
        except SuiteError as error:
            raise SuiteError(error.problem, error.fix, case.where) from None
        if not grader.applies_to(case):
            raise SuiteError("the row names no rule", 'give it "rules"', case.where)


async def judge_rows(grader: Judged, rows: list[Labelled], context: Context) -> list[Grade]:
    """Grade each labelled output, and return the grades in the order of the rows."""
    room = asyncio.Semaphore(2 * context.suite.concurrency)

    async def judge(row: Labelled) -> Grade:
        async with room:
            output = row.transcript or read_answer(row.case.output)
            grade = await run_grader(grader, output, row.case, context)
        return replace(grade, reason=context.client.secrets.hide(grade.reason))

    return await all_of(map(judge, rows))


def calibration_of(grader: Judged, rows: list[Labelled], grades: list[Grade]) -> Calibration:
    """The confusion matrix of the judge's grades against the labels of the sample."""
    pairs = zip(rows, grades, strict=True)
    counts = Counter((row.should_pass, grade.outcome) for row, grade in pairs if row.is_in_sample)
    return Calibration(
        fingerprint=grader.judging_fingerprint(),
        judge=grader.judge_name,
        prompt_version=grader.prompt_version,
        true_positives=counts[True, "passed"],
        false_negatives=counts[True, "failed"],
        true_negatives=counts[False, "failed"],
        false_positives=counts[False, "passed"],
    )
