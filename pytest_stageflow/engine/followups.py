"""Extra trials, run by the last trial of a case to end, in whichever worker that is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pytest_stageflow.engine.trials import Finished, Trial
from pytest_stageflow.graders.judging import all_of
from pytest_stageflow.models.leases import Leases
from pytest_stageflow.results.decisions import Evidence, repeats_wanted
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.statistics import tally


@dataclass
class Sequel:
    """A trial that has ended, and the means to run more on its behalf."""

    trial: Trial
    result: TrialResult
    leases: Leases
    run_one: Callable[[Trial], Awaitable[Finished]]
    at_once: int
    extras: list[Finished] = field(default_factory=list)

    async def gather(self, topic: str, size: int, value: Any) -> list[Any] | None:
        return await self.leases.gather(repr((self.trial.plan.info.key, topic)), size, value)

    async def run(self, trials: list[Trial]) -> list[TrialResult]:
        ended: list[Finished] = []
        for start in range(0, len(trials), self.at_once):
            ended += await all_of(map(self.run_one, trials[start : start + self.at_once]))
        self.extras += ended
        return [each.result for each in ended]


FollowUp = Callable[[Sequel], Awaitable[None]]


async def repeat_suspect(sequel: Sequel) -> None:
    """Run a case that dropped again, until it is cleared or the drop is beyond doubt."""
    plan, own = sequel.trial.plan, sequel.trial.own
    baseline, case = plan.info.baseline, own.case
    if baseline is None or case.id not in baseline.cases or case.xfail is not None:
        return
    if plan.info.accepts_drift or not plan.target.can_repeat():
        return
    outcomes = await sequel.gather(f"case {case.id}", own.selected, sequel.result.checked_outcome)
    if not outcomes or tally(outcomes)[1] < len(outcomes):
        return
    evidence = Evidence(baseline.cases[case.id].tally, tally(outcomes))
    more: list[str] = []
    while tally(more)[1] == len(more) and (wanted := repeats_wanted(evidence, len(baseline.cases))):
        first = plan.target.repeats(case, plan.suite) + len(more) + 1
        trials = [Trial(plan, own, repeat, "suspect") for repeat in range(first, first + wanted)]
        more += [result.checked_outcome for result in await sequel.run(trials)]
        evidence = evidence._replace(extra=tally(more))
