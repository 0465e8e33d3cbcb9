"""Running a judge over labelled outputs."""

import asyncio
from collections import Counter
from dataclasses import replace

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.planning.tracing import check_named_rules
from pytest_stageflow.graders.groups import grade_of, run_grader
from pytest_stageflow.graders.judges.asking import Judged, all_of, joint_fingerprint
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.suite.labelled import Labelled
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.recorded import RecordedTarget


def judges_named(name: str, plan: Plan) -> dict[str, Judged]:
    """By case: its grader with this id, which must be one that asks a judge."""
    graders = [(own.case.id, grader) for own in plan.cases for grader in own.graders]
    judges = [(case, grader) for case, grader in graders if isinstance(grader, Judged)]
    if named := {case: grader for case, grader in judges if grader.id == name}:
        return named
    exists = any(grader.id == name for _, grader in graders)
    problem = f'"{name}" asks no judge' if exists else f'there is no grader "{name}"'
    names = {grader.id for _, grader in judges}
    fix = suggest(name, sorted(names)) or "only a grader that asks a judge can be calibrated"
    raise SuiteError(problem, fix, plan.suite.place_of("graders"))


def judge_of(row: Labelled, judges: dict[str, Judged]) -> Judged:
    """That of the row's case. A row with no such case needs all cases to have the same."""
    if row.case.id in judges:
        return judges[row.case.id]
    first = next(iter(judges.values()))
    distinct = {id(judge): judge for judge in judges.values()}
    if joint_fingerprint(distinct.values()) != first.judging_fingerprint():
        problem = f'"{first.id}" differs from case to case, and the row names none of its cases'
        raise SuiteError(problem, 'give the row the "id" of its case', row.case.where)
    return first


def has_marked_grade(row: Labelled, judges: dict[str, Judged]) -> bool:
    """Whether the label was given to a grade of the judge as it is today."""
    is_same_judge = row.judged_by == judge_of(row, judges).judging_fingerprint()
    return row.had_passed is not None and is_same_judge


def check_rows(judges: dict[str, Judged], rows: list[Labelled], plan: Plan) -> None:
    """Find every mistake in the labels before a call is paid for."""
    check_named_rules(plan.suite, [row.case for row in rows])
    for row in rows:
        case, grader = row.case, judge_of(row, judges)
        try:
            RecordedTarget(kind="recorded").check(case, plan.preparation)
            grader.check(case)
        except SuiteError as error:
            raise SuiteError(error.problem, error.fix, case.where) from None
        if not grader.applies_to(case):
            raise SuiteError("the row names no rule", 'give it "rules"', case.where)


async def judge_rows(
    judges: dict[str, Judged], rows: list[Labelled], context: Context
) -> list[Grade]:
    """The grade of each row. One that was marked stands, since a judge may not repeat itself."""
    room = asyncio.Semaphore(2 * context.suite.concurrency)

    async def judge(row: Labelled) -> Grade:
        grader = judge_of(row, judges)
        if has_marked_grade(row, judges):
            return grade_of(grader, "passed" if row.had_passed else "failed", "(as it was marked)")
        async with room:
            output = row.transcript or read_answer(row.case.output)
            grade = await run_grader(grader, output, row.case, context)
        return replace(grade, reason=context.client.secrets.hide(grade.reason))

    return await all_of(map(judge, rows))


def calibration_of(
    judges: dict[str, Judged], rows: list[Labelled], grades: list[Grade]
) -> Calibration:
    """The confusion matrix of the judge's grades against the labels of the sample."""
    pairs = zip(rows, grades, strict=True)
    counts = Counter((row.should_pass, grade.outcome) for row, grade in pairs if row.is_in_sample)
    return Calibration(
        fingerprint=joint_fingerprint(judges.values()),
        judge=", ".join(dict.fromkeys(judge.judge_name for judge in judges.values())),
        prompt_version=max(judge.prompt_version for judge in judges.values()),
        true_positives=counts[True, "passed"],
        false_negatives=counts[True, "failed"],
        true_negatives=counts[False, "failed"],
        false_positives=counts[False, "passed"],
    )
