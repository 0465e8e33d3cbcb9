"""The findings of `--eval-faults` in words, for every kind of report."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.commands import Commands
from pytest_stageflow.reports.wording.lines import listing
from pytest_stageflow.results.faults import KINDS, FaultFinding
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary


class FaultText(NamedTuple):
    finding: FaultFinding
    notes: list[str]
    command: str


def fault_texts(
    suite: SuiteSummary, trials: list[TrialResult], commands: Commands
) -> Iterator[FaultText]:
    for finding in suite.faults.findings if suite.faults else ():
        runs = f"{count(finding.runs, 'run')} of {count(len(finding.cases), 'case')}"
        notes = [
            f"{KINDS[finding.kind].meaning}, in {runs} ({listing(finding.faults)})",
            f"with {finding.fault} in call {finding.call} of {finding.case}, {finding.seen}",
            f"fix: {finding.fix}",
        ]
        yield FaultText(finding, notes, commands.for_fault(finding, trials))
