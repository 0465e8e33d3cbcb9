"""Counts and costs in a few words, as all the reports show them."""

from collections.abc import Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.text import dollars, fraction
from pytest_stageflow.results.handoffs import Handoffs
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary


def cost_text(suites: list[SuiteSummary], uncounted_usd: float = 0.0) -> str:
    if uncounted_usd:
        return f"cost {amount_spent(suites)}, and {dollars(uncounted_usd)} outside these results"
    return f"cost {amount_spent(suites)}"


def amount_spent(suites: list[SuiteSummary]) -> str:
    known = sum(suite.calls.known_cost_usd for suite in suites)
    if any(suite.cost_usd is None for suite in suites):
        return f"unknown (over {dollars(known)})" if known else "unknown"
    return dollars(known)


def replayed_text(suites: list[SuiteSummary]) -> str:
    total = sum(suite.calls.total for suite in suites)
    return f"{sum(suite.calls.replayed for suite in suites)} of {count(total, 'call')} replayed"


def handoffs_text(seen: Handoffs) -> str:
    """Each kind of mistake, among the trials in which it could be made.

    "0 of 0" would read as a clean record, so a kind that no trial tested is named as such.
    """
    parts = ["no trial should go to a person", "no trial should stay with the agent"]
    if seen.expected:
        parts[0] = f"missed {seen.missed} of {count(seen.expected, 'due hand-off')}"
    if staying := seen.runs - seen.expected:
        parts[1] = f"handed off {seen.wrong} of {staying} that should stay"
    if seen.unreadable:
        parts.append(f"{seen.unreadable} said neither, and failed")
    return "; ".join(parts)


def passes_text(trials: Sequence[TrialResult]) -> str:
    outcomes = [trial.outcome for trial in trials if trial.outcome != "skipped"]
    return fraction((outcomes.count("passed"), len(outcomes))) if outcomes else "-"


def why_missed(trial: TrialResult) -> str:
    """The reason of the failed grade that weighs most, or else the trial's own problem."""
    if trial.outcome != "failed" or not trial.failed_grades:
        return trial.problem
    worst = trial.failed_grades[0]
    return f"{worst.id}: {worst.reason}".removesuffix(": ")
