"""Extra trials, run by the last trial of a suite to end, in whichever worker that is."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.engine.planning.plans import CasePlan, Plan
from pytest_stageflow.engine.trials import Finished, Trial
from pytest_stageflow.graders.judges.asking import all_of
from pytest_stageflow.results.drift.adaptive import needed_repeats
from pytest_stageflow.results.drift.decisions import Evidence, decide, is_confirmed, repeats_wanted
from pytest_stageflow.results.drift.evidence import evidence_by_case
from pytest_stageflow.results.model_use import counted_trials
from pytest_stageflow.results.records import TRIAL, Baseline, TrialResult, by_case
from pytest_stageflow.results.summaries import in_order
from pytest_stageflow.scheduling.leases import Leases


@dataclass
class FollowUpContext:
    """What a follow-up gets: a trial that has ended, and the one way to run a case again.

    The engine makes one for each trial, and uses it on its loop only. A follow-up that is about
    the whole suite calls `suite_results` or `gather` in every trial, and goes on only in the one
    that gets them. What it finds goes into a field of that trial's `result`.
    """

    trial: Trial
    result: TrialResult
    replies: dict[str, dict[str, Any]]  # those that the trial used, as a recording holds them
    leases: Leases
    run_one: Callable[[Trial], Awaitable[Finished]]  # as `run`, but it is not reported
    secrets: Secrets
    extras: list[Finished] = field(default_factory=list)
    _suite_results: list[TrialResult] | None = None

    async def gather(self, topic: str, value: Any) -> list[Any]:
        """Hand in a value of built-in types. The last trial gets all values, the others none."""
        plan = self.trial.plan
        return await self.leases.gather(repr((plan.info.key, topic)), plan.selected, value) or []

    async def suite_results(self) -> list[TrialResult]:
        """The last trial gets the results of all, in order, less their inputs and outputs."""
        if self._suite_results is None:
            own = replace(self.result, input=None, expected=None, output=None)
            gathered = await self.gather("results", TRIAL.dump_json(own))
            results = map(TRIAL.validate_json, gathered)
            self._suite_results = in_order(results, [self.trial.plan.info]) if gathered else []
        return self._suite_results

    async def run(self, trials: Iterable[Trial]) -> list[TrialResult]:
        """Run extra trials. Their results are reported with those of the trial that ended."""
        ended: list[Finished] = await all_of(map(self.run_one, trials))
        self.extras += ended
        return [each.result for each in ended]


FollowUp = Callable[[FollowUpContext], Awaitable[None]]


async def repeat_cases(context: FollowUpContext) -> None:
    """Run what the drift verdict still needs: an adaptive run's repeats, then extra repeats.

    The suite's last trial does it, since only all trials together show what that is. No trial
    waits for another, so workers cannot block each other.
    """
    plan = context.trial.plan
    # A drop that the branch has saved needs no proof, and no extra repeat of it was recorded.
    baseline = plan.info.branch_baseline or plan.info.baseline
    if baseline is None or plan.info.accepts_drift or not plan.target.can_repeat():
        return
    if not (plan.suite.has_extra_repeats or plan.info.adaptive):
        return
    if not (ended := counted_trials(plan.info, await context.suite_results())):
        return
    # A part of a suite may be a shard, whose drop the other shards can outweigh or add to.
    is_whole = all(_has_all_trials(plan, own) for own in plan.cases if own.case.skip is None)
    # An adaptive run's second round. Repeats keep their numbers, and so their cache keys.
    needed = set(needed_repeats(plan.info, ended, is_whole=is_whole))
    repeats = await context.run(
        Trial(plan, own, repeat, "repeat")
        for own in plan.cases
        if own.case.id in needed
        for repeat in range(2, plan.info.all_cases[own.case.id].repeats + 1)
    )
    if plan.suite.has_extra_repeats:
        await _repeat_suspects(context, baseline, [*ended, *repeats], is_whole=is_whole)


async def _repeat_suspects(
    context: FollowUpContext, baseline: Baseline, ended: list[TrialResult], *, is_whole: bool
) -> None:
    """Run the cases that dropped again, until they are cleared or the verdict is certain."""
    plan = context.trial.plan
    trials, evidence = by_case(ended), evidence_by_case(plan.info, baseline, ended)
    compared = (own for own in plan.cases if own.case.id in evidence)
    cases = [_ComparedCase(plan, own, baseline, trials[own.case.id]) for own in compared]
    suspects = [case for case in cases if case.wanted()]
    has_all = is_whole and all(len(case.now) == plan.suite.repeats for case in cases)
    if suspects and has_all and decide(evidence, len(baseline.cases)).has_overall_drop:
        return
    # The worst go first, in groups that double: one confirmed case settles the verdict, and many
    # flaky ones should not wait in line. The order is fixed, so a replay asks for the same calls.
    suspects.sort(key=lambda case: case.evidence.pair.change)
    size = 1
    while suspects:
        group, suspects = suspects[:size], suspects[size:]
        await all_of(case.repeat(context) for case in group)
        if any(case.is_regressed() and _has_all_trials(plan, case.own) for case in group):
            return
        size *= 2


@dataclass
class _ComparedCase:
    """A case's runs so far. It lives within one call of `_repeat_suspects`."""

    plan: Plan
    own: CasePlan
    baseline: Baseline
    now: list[TrialResult]
    extra: list[TrialResult] = field(default_factory=list)

    @property
    def evidence(self) -> Evidence:
        by_id = evidence_by_case(self.plan.info, self.baseline, self.now, self.extra)
        return by_id[self.own.case.id]

    def wanted(self) -> int:
        """How many repeats to run next. After an error, more would only hide it."""
        if not all(trial.is_judged for trial in (*self.now, *self.extra)):
            return 0
        return repeats_wanted(self.evidence, len(self.baseline.cases))

    def is_regressed(self) -> bool:
        return is_confirmed(self.evidence, len(self.baseline.cases))

    async def repeat(self, context: FollowUpContext) -> None:
        plan = self.plan

        async def run(repeats: Iterable[int]) -> list[TrialResult]:
            return await context.run(Trial(plan, self.own, repeat, "suspect") for repeat in repeats)

        # A shard that has part of a case looks at the rest first, as a whole run would have.
        repeats = plan.target.repeats(self.own.case, plan.suite)
        seen = {trial.repeat for trial in self.now}
        self.now += await run(repeat for repeat in range(1, repeats + 1) if repeat not in seen)
        while self.wanted():
            first = repeats + len(self.extra) + 1
            self.extra += await run(range(first, first + self.wanted()))


def _has_all_trials(plan: Plan, own: CasePlan) -> bool:
    """Whether this run has every test of the case, as a shard or a selection may not."""
    return own.selected == plan.info.tests_of(own.case.id)
