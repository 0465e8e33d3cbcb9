"""Which cases `--eval-blame` looks into, and what it makes of its findings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from pytest_stageflow.results.drift.decisions import Evidence, decide
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.snapshots import BlameCause, Edit, Finding

_CAUSES: tuple[BlameCause, ...] = ("edit", "elsewhere", "unknown")


class Symptom(NamedTuple):
    """How a case regressed: its trials fail, or a grader does that is too light to fail them."""

    graders: tuple[str, ...] = ()

    def is_gone(self, run: TrialResult) -> bool:
        if self.graders:
            return all(run.outcome_of(grader) == "passed" for grader in self.graders)
        return run.outcome == "passed"


def symptoms_of(evidence: Mapping[str, Evidence], cases: int) -> dict[str, Symptom]:
    """The cases behind a regression, the clearest first. Empty if there is no regression."""
    decision = decide(evidence, cases) if evidence else None
    if decision is None or decision.verdict != "regressed":
        return {}
    ranked = []
    for name, case in evidence.items():
        status = decision.statuses[name]
        graders = [
            grader
            for grader, counts in case.graders.items()
            if counts.pair.change < 0
            and "regressed"
            in (decision.graders[grader].overall, decision.graders[grader].broken.get(name))
        ]
        # Extra repeats stop at the first case that they confirm, so suspects count too.
        has_dropped = case.pair.change < 0 and decision.is_broad
        if status in ("regressed", "suspect") or has_dropped:
            rank = (status != "regressed", case.pooled.change)
            ranked.append((rank, name, Symptom()))
        elif graders:
            rank = (False, min(case.graders[grader].pooled.change for grader in graders))
            ranked.append((rank, name, Symptom(tuple(graders))))
    ranked.sort(key=lambda each: each[0])
    return {name: symptom for _, name, symptom in ranked}


class Blame(BaseModel):
    """The cause of a suite's regression."""

    cause: BlameCause  # the most telling of the findings'
    edits: list[Edit] = Field(default_factory=list)  # those of all findings
    findings: list[Finding] = Field(default_factory=list)
    unexamined_cases: list[str] = Field(default_factory=list)  # they regressed too


def blame_of(findings: Sequence[Finding], regressed: Sequence[str]) -> Blame:
    causes = {finding.cause for finding in findings}
    edits: list[Edit] = []
    for finding in findings:
        edits += [edit for edit in finding.edits if edit not in edits]
    examined = {case for each in findings for case in (each.case, *each.similar_cases)}
    return Blame(
        cause=next((cause for cause in _CAUSES if cause in causes), "unknown"),
        edits=edits,
        findings=list(findings),
        unexamined_cases=[case for case in regressed if case not in examined],
    )
