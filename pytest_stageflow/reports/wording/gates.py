"""A gate in words."""

from pytest_stageflow.reports.wording.text import against, one_line
from pytest_stageflow.results.gates import Gate
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.accounts import part_of


def gate_text(gate: Gate, suite: SuiteSummary) -> str:
    basis = one_line(gate.basis)
    if part := part_of(suite):
        basis += f"; {part}"
    if gate.value is None or gate.needs is None:
        return f"{gate.id} ({basis})"
    return f"{gate.id} {against(gate.value, gate.needs)} ({basis})"


def gate_line(gate: Gate, suite: SuiteSummary) -> str:
    state = "passed" if gate.passed else "FAILED"
    if gate.passed and gate.id == "drift" and suite.drift and suite.drift.verdict == "inconclusive":
        state = "undecided"
    return f"gate {state}: {gate_text(gate, suite)}"
