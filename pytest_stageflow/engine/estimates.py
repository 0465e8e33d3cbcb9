"""`--eval-dry-run`: the calls that trials would make.

No call is sent. Of the user's code, only a captured function runs.
"""

from dataclasses import replace

from pytest_stageflow.calls.estimates import stand_in
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Output, to_output
from pytest_stageflow.engine.trials import Trial, calls_of
from pytest_stageflow.graders.base import BuiltinGrader, ReadsPath
from pytest_stageflow.graders.groups import run_grader, ungrouped
from pytest_stageflow.results.records import Calls
from pytest_stageflow.targets.context import Context


async def estimate(trial: Trial, context: Context) -> Calls:
    """Count a trial's calls. The context's client replays what is stored and makes up the rest."""
    own = trial.own
    if len(own.lacking) == len(own.graders):
        return Calls()
    output, is_real = await foreseen_answer(trial, context)
    for grader in ungrouped(each for each in own.graders if each.id not in own.lacking):
        if isinstance(grader, BuiltinGrader) and grader.calls_models:
            # A stand-in has no data, and a judge that finds nothing at its path is never asked.
            asked = grader.on_reply() if isinstance(grader, ReadsPath) and not is_real else grader
            await run_grader(asked, output, own.case, context)
    return calls_of(context.account)


async def foreseen_answer(trial: Trial, context: Context) -> tuple[Output, bool]:
    """The trial's answer as far as a dry run can tell, and whether it is more than a stand-in."""
    case, target, account = trial.own.case, trial.plan.target, context.account
    if trial.wrong_answer is not None:
        output = trial.wrong_answer.output
        return output, output.payload is not None or bool(output.tool_calls)
    if target.has_dry_run():
        context = replace(context, preparation=trial.plan.preparation)
        try:
            output = to_output(await target.run(trial.plan.view_of(case), context))
        except TrialError as error:
            account.warn_of_gap(f"a trial ended early, so its later calls are not counted: {error}")
        else:
            return output, account.calls == account.replayed
    return Output(final_reply=stand_in(case.id)), False
