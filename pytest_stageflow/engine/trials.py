"""One trial: the target, then the graders, then the verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.core import clock
from pytest_stageflow.core.errors import ModelDownError, SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.core.output import Output, PartialOutputError
from pytest_stageflow.core.threads import IN_ENGINE
from pytest_stageflow.engine.gaps import gaps_of
from pytest_stageflow.engine.planning.plans import CasePlan, Plan
from pytest_stageflow.graders.base import Grader
from pytest_stageflow.graders.groups import grade_of, run_grader
from pytest_stageflow.graders.judges.asking import Judged, all_of
from pytest_stageflow.results.followups import Purpose
from pytest_stageflow.results.records import TRIAL, Calls, TrialResult, WrongKind
from pytest_stageflow.results.verdict.trial import verdict
from pytest_stageflow.suite.fields import describe_crash
from pytest_stageflow.suite.rules import Mutation
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import timed

if TYPE_CHECKING:
    from pytest_stageflow.capture.probe import Probe


class WrongAnswer(NamedTuple):
    """What the graders are given in place of the target's answer."""

    kind: WrongKind
    output: Output
    has_workspace: bool = False  # it comes with the workspace as the case starts with it


@dataclass(frozen=True, eq=False)
class Trial:
    """One run of one case. Only an extra trial has a `purpose`, and it counts in no score."""

    plan: Plan
    own: CasePlan
    repeat: int
    purpose: Purpose | None = None
    mutation: Mutation | None = None
    is_fresh: bool = False  # its calls are neither replayed nor stored
    # If given, these entries answer its calls, and any other is refused. It is not graded.
    replays_from: Mapping[str, dict[str, Any]] | None = None
    undo_app_edits: Callable[[ModelRequest], ModelRequest] | None = None
    wrong_answer: WrongAnswer | None = None
    probe: "Probe | None" = None

    def result(self, outcome: Any, reason: str = "", **more: Any) -> TrialResult:
        """A result for this trial, with what reports show of its case."""
        suite, case = self.plan.suite, self.own.case
        return TrialResult(
            suite=suite.id,
            path=suite.relative_path,
            variant=suite.variant,
            case=case.id,
            repeat=self.repeat,
            outcome=outcome,
            reason=reason.encode(errors="replace").decode(),
            source=case.where.under(suite.settings.root) if case.where else "",
            title=case.title,
            tags=case.tags,
            skip=case.skip,
            xfail=case.xfail,
            rules=case.rules,
            difficulty=case.difficulty,
            author=case.author,
            purpose=self.purpose,
            mutated_rule=self.mutation.rule if self.mutation else None,
            mutator=self.mutation.mutator if self.mutation else None,
            wrong_answer=self.wrong_answer.kind if self.wrong_answer else None,
            input=case.input,
            expected=case.expected,
            **more,
        )


class Finished(NamedTuple):
    """What the engine hands back for a trial."""

    result: TrialResult
    replies: dict[str, dict[str, Any]]  # by cache key, for the recording
    extras: tuple[Any, ...] = ()  # each a Finished: the extra trials that followed this one


async def run_trial(trial: Trial, context: Context) -> Finished:
    """Run the target and the graders. Any error becomes the result, and secrets are hidden."""
    IN_ENGINE.set(True)
    started = clock.monotonic()
    try:
        async with context.cleanups:
            result = await _run_and_grade(trial, context)
    except SkipTrialError as skip:
        result = trial.result("skipped", str(skip), lacks_reply=True)
    except PartialOutputError as error:
        stopped = isinstance(error.cause, ModelDownError)
        result = trial.result("error", str(error), output=error.output.data(), stopped=stopped)
        result.app = error.output.reading.app_use
    except (TrialError, SuiteError) as error:
        result = trial.result("error", str(error), stopped=isinstance(error, ModelDownError))
    except Exception as error:
        result = trial.result("error", describe_crash(error))
    account = context.account
    if trial.probe is not None and result.outcome == "error":
        is_late = clock.monotonic() - started >= context.seconds
        if is_late or account.was_refused:
            trial.probe.cut_off()
    for key in sorted(trial.plan.answer_keys):
        if result.outcome == "failed" or repr(key) in result.reason:
            account.warn(
                f'the target does not get "{key}", as it holds the answer; if not, rename it'
            )
    result.warnings, result.gaps = account.warnings, account.gaps
    result.calls = calls_of(account)
    replies = account.used if trial.replays_from is None else {}
    return Finished(redacted(result, context.client.secrets), replies)


def calls_of(account: Account) -> Calls:
    return Calls(
        total=account.calls,
        replayed=account.replayed,
        unpriced=account.unpriced,
        known_cost_usd=account.cost_usd,
    )


def redacted(result: TrialResult, secrets: Secrets) -> TrialResult:
    """The result with every secret hidden."""
    if not secrets.may_be_in(TRIAL.dump_json(result).decode()):
        return result
    data = TRIAL.dump_python(result)
    # A case may be named like a key, and is still found by that name.
    names = {name: data[name] for name in ("suite", "path", "variant", "case")}
    return TRIAL.validate_python(secrets.hide(data) | names)


async def _run_and_grade(trial: Trial, context: Context) -> TrialResult:
    own, threshold = trial.own, trial.plan.info.pass_threshold
    output, data, replayed = None, None, False
    if trial.wrong_answer is not None:
        output, data = trial.wrong_answer.output, trial.wrong_answer.output.data()
        if trial.wrong_answer.has_workspace:
            await trial.plan.target.open_workspace(own.case, context)
    # With nothing to check, the target's call would be money thrown away.
    elif len(own.lacking) < len(own.graders):
        output = await _run_target(trial, context)
        if trial.replays_from is not None:
            return trial.result("passed", output=output.data())
        data, account = output.data(), context.account
        # A target whose calls are all seen gave a stored answer if every call was replayed.
        sees_all_calls = trial.plan.target.has_dry_run() or output.model_calls is not None
        replayed = sees_all_calls and 0 < account.calls == account.replayed
    grades = await _run_graders(own, output, context)
    if output is not None and all(grade.outcome != "failed" for grade in grades):
        graded = {grade.id for grade in grades if grade.outcome != "skipped"}
        graders = [each for each in own.graders if each.id in graded]
        for text in gaps_of(output, graders, own.case, trial.plan.preparation):
            context.account.warn_of_gap(text)
    is_default = "pass_threshold" not in trial.plan.suite.spec.defaults.model_fields_set
    outcome, score, reason = verdict(grades, threshold, is_default=is_default)
    errors = [grade for grade in grades if grade.outcome == "error"]
    stopped = outcome == "error" and bool(errors) and all(grade.stopped for grade in errors)
    return trial.result(
        outcome,
        reason,
        score=score,
        output=data,
        grades=grades,
        stopped=stopped,
        replayed=replayed,
        app=output.reading.app_use if output else None,
    )


async def _run_target(trial: Trial, context: Context) -> Output:
    """The target's output. An empty or failed one is an error, and one over budget a warning."""
    target, started = trial.plan.target, clock.monotonic()
    output = read_answer(await target.run(trial.plan.view_of(trial.own.case), context))
    if output.is_empty or output.status != "success":
        problem = "the output is empty" if output.is_empty else f'its status is "{output.status}"'
        raise PartialOutputError(TrialError(f"the target gave no answer: {problem}"), output)
    if target.runs_user_code():
        output = timed(output, started)
    budget, cost = trial.plan.suite.spec.budget, output.usage.cost_usd
    if budget.latency_ms and (output.latency_ms or 0) > budget.latency_ms:
        context.account.warn(f"over the latency budget of {budget.latency_ms:g} ms")
    if budget.cost_usd and (cost or 0) > budget.cost_usd:
        context.account.warn(f"over the cost budget of ${budget.cost_usd:g}")
    return output


async def _run_graders(own: CasePlan, output: Output | None, context: Context) -> list[Grade]:
    async def grade(grader: Grader) -> Grade:
        if output is None or grader.id in own.lacking:
            return grade_of(grader, "skipped", own.lacking[grader.id])
        return await run_grader(grader, output, own.case, context)

    # Only judges wait for anything, so only they are worth a task each.
    judges = [grader for grader in own.graders if isinstance(grader, Judged)]
    grades = [await grade(grader) for grader in own.graders if not isinstance(grader, Judged)]
    if judges:
        grades += await all_of(map(grade, judges))
    by_id = {grade.id: grade for grade in grades}
    return [by_id[grader.id] for grader in own.graders]
