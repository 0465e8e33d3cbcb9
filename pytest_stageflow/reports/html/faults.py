"""The findings of `--eval-faults`, each with the broken run beside the clean one."""

import shlex

from pytest_stageflow.reports.html.wording import View, sentence
from pytest_stageflow.reports.wording.faults import (
    fault_command,
    finding_notes,
    finding_title,
    findings_of,
)
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.summaries import SuiteSummary


def fault_views(results: Results, suite: SuiteSummary) -> list[View]:
    return [
        {
            "title": finding_title(finding),
            "isKnown": finding.is_known,
            "notes": [sentence(note) for note in finding_notes(finding)],
            "clean": finding.clean.model_dump(),
            "broken": finding.broken.model_dump(),
            "command": shlex.join(fault_command(results, suite, finding)),
        }
        for finding in findings_of(suite)
    ]
