"""Failure groups in words, for every kind of report."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.wording.commands import Commands
from pytest_stageflow.reports.wording.lines import listing
from pytest_stageflow.reports.wording.tallies import why_missed
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.results.failure_groups import FailureGroup, Kind, answer_text
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary

SHOWN_OF_A_GROUP = 3  # the trials that are printed in full, and that its command reruns
_LEADS: dict[Kind, str] = {
    "error": "erred with {}",
    "write": "first wrong write: {}",
    "label": 'given the label "{}"',
    "answer": 'answers like "{}"',
    "reason": "{}",
}


class GroupText(NamedTuple):
    title: str  # its size, and what its trials share
    traits: str
    example: str
    command: str
    trials: list[TrialResult]

    @property
    def is_one_error(self) -> bool:
        """Whether the verdict's causes, which count each error's trials, already say it all."""
        problems = {trial.problem for trial in self.trials}
        return self.trials[0].outcome == "error" and len(problems) == 1


def group_texts(
    suite: SuiteSummary, trials: Sequence[TrialResult], commands: Commands
) -> Iterator[GroupText]:
    by_name = {(trial.case, trial.repeat): trial for trial in trials}
    for group in suite.failure_groups:
        own = [by_name[name] for name in group.trials]
        command = commands.for_tests(first_of_each_case(own))
        traits = one_line("; ".join(group.traits))
        yield GroupText(_title(group), traits, _example(own[0], group.kind), command, own)


def first_of_each_case(trials: Sequence[TrialResult]) -> list[TrialResult]:
    """The few that stand for a group."""
    firsts: dict[str, TrialResult] = {}
    for trial in trials:
        firsts.setdefault(trial.case, trial)
    return list(firsts.values())[:SHOWN_OF_A_GROUP]


def _title(group: FailureGroup) -> str:
    size = count(len(group.cases), "case")
    if len(group.trials) > len(group.cases):
        size += f" ({len(group.trials)} trials)"
    if group.graders:
        size += f" failed {listing(group.graders)}"
    return one_line(f"{size}: {_LEADS[group.kind].format(group.shared)}".removesuffix(": "))


def _example(trial: TrialResult, kind: Kind) -> str:
    """It shows what the title does not."""
    text = why_missed(trial).partition("\n")[0]
    if kind == "reason":
        text = f'"{answer_text(trial)}"'
    return clip(one_line(f"{trial.case}: {text}"), 200)
