"""A grade: what one grader decided about one output."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic.dataclasses import dataclass

# The tolerance when a score is compared with a threshold, for floating-point rounding.
EPSILON = 1e-9


Outcome = Literal["passed", "failed", "error", "skipped"]


@dataclass(slots=True, kw_only=True)
class Grade:
    """One grader's result for one trial, as it is stored in results."""

    id: str
    type: str = ""
    outcome: Outcome
    score: float | None = None
    weight: float = 1
    must_pass: bool = False
    reason: str = ""
    details: dict[str, Any] | None = None
    criteria: str = ""  # what a judge held the output to, such as its rubric
    judged_by: str = ""  # a fingerprint of that judge and its instructions
    stopped: bool = False  # it erred since its model is no longer being called


def needs_met(grades: Iterable[Grade]) -> dict[str, bool]:
    """What the grades' checks need, such as a call of a tool, and whether any grade had it."""
    met: dict[str, bool] = {}
    for grade in grades:
        for need, was_there in (grade.details or {}).get("met", {}).items():
            met[need] = met.get(need, False) or was_there
    return met
