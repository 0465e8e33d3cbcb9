"""Extra trials, run by the last trial of a suite to end, in whichever worker that is."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.engine.planning.plans import CasePlan, Plan
from pytest_stageflow.engine.trials import Finished, Trial
from pytest_stageflow.graders.judges.asking import all_of
from pytest_stageflow.results.drift.adaptive import needed_repeats
from pytest_stageflow.results.drift.decisions import Evidence, decide, is_confirmed, repeats_wanted
from pytest_stageflow.results.drift.evidence import Outcomes, evidence_of
from pytest_stageflow.results.followups import FollowUpResult
from pytest_stageflow.results.records import Baseline, CaseRecord, TrialResult
from pytest_stageflow.scheduling.leases import Leases


@dataclass
class FollowUpContext:
    """What a follow-up gets: a trial that has ended, and the one way to run a case again.

    The engine makes one for each trial, and uses it on its loop only. A follow-up that is about
    the whole suite calls `gather`, and goes on only in the trial that gets the values.
    """

    trial: Trial
    result: TrialResult
    replies: dict[str, dict[str, Any]]  # those that the trial used, as a recording holds them
    leases: Leases
    run_one: Callable[[Trial], Awaitable[Finished]]
    room: asyncio.Semaphore
    secrets: Secrets
    extras: list[Finished] = field(default_factory=list)

    async def gather(self, topic: str, size: int, value: Any) -> list[Any] | None:
        """Hand in a value for a topic of this plan. The last of `size` trials gets all values."""
        return await self.leases.gather(repr((self.trial.plan.info.key, topic)), size, value)

    async def run(self, trials: list[Trial]) -> list[TrialResult]:
        """Run extra trials. Their results are reported with those of the trial that ended."""

        async def in_turn(trial: Trial) -> Finished:
            async with self.room:
                return await self.run_one(trial)

        ended: list[Finished] = await all_of(map(in_turn, trials))
        self.extras += ended
        return [each.result for each in ended]


FollowUp = Callable[[FollowUpContext], Awaitable[FollowUpResult | None]]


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
    gathered = await context.gather("drift", plan.selected, tuple(Outcomes.of(context.result)))
    if not gathered:
        return
    ended = [Outcomes(*each) for each in gathered]
    # A part of a suite may be a shard, whose drop the other shards can outweigh or add to.
    is_whole = all(_has_all_trials(plan, own) for own in plan.cases if own.case.skip is None)
    ended += await _run_needed_repeats(context, ended, is_whole=is_whole)
    if plan.suite.has_extra_repeats:
        await _repeat_suspects(context, baseline, ended, is_whole=is_whole)


async def _run_needed_repeats(
    context: FollowUpContext, ended: list[Outcomes], *, is_whole: bool
) -> list[Outcomes]:
    """An adaptive run's second round. Repeats keep their numbers, and so their cache keys."""
    plan = context.trial.plan
    gated = {own.case.id: own for own in plan.cases if own.case.xfail is None}
    first = [trial for trial in ended if trial.case in gated]
    needed = set(needed_repeats(plan.info, first, is_whole=is_whole))
    trials = [
        Trial(plan, own, repeat, "repeat")
        for name, own in gated.items()
        if name in needed
        for repeat in range(2, plan.info.all_cases[name].repeats + 1)
    ]
    return [Outcomes.of(result) for result in await context.run(trials)]


async def _repeat_suspects(
    context: FollowUpContext, baseline: Baseline, ended: list[Outcomes], *, is_whole: bool
) -> None:
    """Run the cases that dropped again, until they are cleared or the verdict is certain."""
    plan = context.trial.plan
    cases = _compared_cases(plan, baseline, ended)
    suspects = [case for case in cases if case.wanted()]
    if suspects and is_whole and all(len(case.now) == plan.suite.repeats for case in cases):
        evidence = {case.own.case.id: case.evidence for case in cases}
        if decide(evidence, len(baseline.cases)).has_overall_drop:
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

    own: CasePlan
    before: CaseRecord
    baseline_cases: int
    now: list[Outcomes]
    extra: list[Outcomes] = field(default_factory=list)

    @property
    def evidence(self) -> Evidence:
        return evidence_of(self.before, None, self.now, self.extra)

    def wanted(self) -> int:
        """How many repeats to run next. After an error, more would only hide it."""
        if not all(trial.is_judged for trial in (*self.now, *self.extra)):
            return 0
        return repeats_wanted(self.evidence, self.baseline_cases)

    def is_regressed(self) -> bool:
        return is_confirmed(self.evidence, self.baseline_cases)

    async def repeat(self, context: FollowUpContext) -> None:
        plan = context.trial.plan

        async def run(repeats: Iterable[int]) -> list[Outcomes]:
            trials = [Trial(plan, self.own, repeat, "suspect") for repeat in repeats]
            return [Outcomes.of(result) for result in await context.run(trials)]

        # A shard that has part of a case looks at the rest first, as a whole run would have.
        repeats = plan.target.repeats(self.own.case, plan.suite)
        seen = {trial.repeat for trial in self.now}
        self.now += await run(repeat for repeat in range(1, repeats + 1) if repeat not in seen)
        while self.wanted():
            first = repeats + len(self.extra) + 1
            self.extra += await run(range(first, first + self.wanted()))


def _compared_cases(plan: Plan, baseline: Baseline, ended: list[Outcomes]) -> list[_ComparedCase]:
    by_case = defaultdict(list)
    for trial in ended:
        by_case[trial.case].append(trial)
    cases = []
    for own in plan.cases:
        before, now = baseline.cases.get(own.case.id), by_case[own.case.id]
        if before and own.case.xfail is None and any(trial.is_judged for trial in now):
            cases.append(_ComparedCase(own, before, len(baseline.cases), now))
    return cases


def _has_all_trials(plan: Plan, own: CasePlan) -> bool:
    """Whether this run has every test of the case, as a shard or a selection may not."""
    return own.selected == plan.info.tests_of(own.case.id)
