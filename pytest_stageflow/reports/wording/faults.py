"""The findings of `--eval-faults` in words."""

from pytest_stageflow.core.wording import count
from pytest_stageflow.reports.wording.commands import Locate, trials_command
from pytest_stageflow.reports.wording.lines import listing
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.faults import KINDS, FaultFinding
from pytest_stageflow.results.summaries import SuiteSummary


def findings_of(suite: SuiteSummary) -> list[FaultFinding]:
    return suite.faults.findings if suite.faults else []


def finding_title(finding: FaultFinding) -> str:
    return f"{finding.kind} at {finding.where}"


def finding_notes(finding: FaultFinding) -> list[str]:
    runs = f"{count(finding.runs, 'run')} of {count(len(finding.cases), 'case')}"
    return [
        f"{KINDS[finding.kind].meaning}, in {runs} ({listing(finding.faults)})",
        f"with {finding.fault} in call {finding.call} of {finding.case}, {finding.seen}",
        f"fix: {finding.fix}",
    ]


def fault_command(
    results: Results, suite: SuiteSummary, finding: FaultFinding, locate: Locate = str
) -> list[str]:
    """The command that repeats the finding's first fault, and no other."""
    name = suite.key, finding.case, finding.repeat
    trials = [each for each in results.trials if (each.suite_key, each.case, each.repeat) == name]
    words = trials_command(results, trials, locate)
    others = [word for word in words if not word.startswith("--eval-fault")]
    return [*others, f"--eval-fault={finding.call}:{finding.fault}"]
