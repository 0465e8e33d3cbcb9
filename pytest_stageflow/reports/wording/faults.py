"""The findings of `--eval-faults` in words, for every kind of report."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.commands import Locate, trials_command
from pytest_stageflow.reports.wording.lines import listing
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.faults import KINDS, FaultFinding
from pytest_stageflow.results.summaries import SuiteSummary


class FaultText(NamedTuple):
    finding: FaultFinding
    notes: list[str]
    command: list[str]  # repeats the finding's first fault, and no other


def fault_texts(results: Results, suite: SuiteSummary, locate: Locate = str) -> Iterator[FaultText]:
    for finding in suite.faults.findings if suite.faults else ():
        runs = f"{count(finding.runs, 'run')} of {count(len(finding.cases), 'case')}"
        notes = [
            f"{KINDS[finding.kind].meaning}, in {runs} ({listing(finding.faults)})",
            f"with {finding.fault} in call {finding.call} of {finding.case}, {finding.seen}",
            f"fix: {finding.fix}",
        ]
        name = suite.key, finding.case, finding.repeat
        trials = [t for t in results.trials if (t.suite_key, t.case, t.repeat) == name]
        words = trials_command(results, trials, locate)
        command = [word for word in words if not word.startswith("--eval-fault")]
        command.append(f"--eval-fault={finding.call}:{finding.fault}")
        yield FaultText(finding, notes, command)
