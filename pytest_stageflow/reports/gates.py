"""A gate in words."""

from pytest_stageflow.reports.drift import drift_lines
from pytest_stageflow.reports.text import against, one_line
from pytest_stageflow.results.gates import Gate
from pytest_stageflow.results.summaries import SuiteSummary


def gate_text(gate: Gate) -> str:
    if gate.value is None or gate.needs is None:
        return f"{gate.id} ({gate.basis})"
    return f"{gate.id} {against(gate.value, gate.needs)} ({one_line(gate.basis)})"


def gate_failure(suite: SuiteSummary, gate: Gate) -> str:
    lines = [f"gate failed: {gate_text(gate)}"]
    if gate.id == "drift" and suite.drift is not None:
        lines += [line.text for line in drift_lines(suite.label, suite.drift)]
    return "\n".join(lines)
