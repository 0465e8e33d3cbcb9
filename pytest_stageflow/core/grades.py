"""A grade: what one grader decided about one output."""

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
    stopped: bool = False  # it erred since its model is no longer being called
