"""What a run knows of a suite and of a trial, as it crosses from a worker and reaches a file."""

import math
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from pytest_stageflow.graders.grading import Grade, Outcome


class GraderGates(BaseModel):
    min_pass_rate: float | None = None
    min_precision: float | dict[str, float] | None = None
    min_recall: float | dict[str, float] | None = None


class SuiteInfo(BaseModel):
    id: str
    path: str
    name: str | None = None
    description: str | None = None
    type: str = "capability"
    pass_threshold: float = 0.8
    min_pass_rate: float | None = None
    grader_gates: dict[str, GraderGates] = Field(default_factory=dict)


class Calls(BaseModel):
    """A trial's model calls, for its target and its judges alike."""

    total: int = 0
    replayed: int = 0
    unpriced: int = 0
    known_cost_usd: float = 0.0

    @classmethod
    def sum_of(cls, parts: Iterable["Calls"]) -> "Calls":
        every = list(parts)
        return cls(
            total=sum(part.total for part in every),
            replayed=sum(part.replayed for part in every),
            unpriced=sum(part.unpriced for part in every),
            known_cost_usd=math.fsum(part.known_cost_usd for part in every),
        )


class TrialResult(BaseModel):
    suite: str
    path: str
    variant: str | None = None
    case: str
    repeat: int
    outcome: Outcome
    score: float | None = None
    reason: str = ""
    nodeid: str = ""
    source: str = ""
    title: str | None = None
    tags: list[str] = Field(default_factory=list)
    xfail: str | None = None
    input: Any = None
    expected: Any = None
    output: dict[str, Any] | None = None
    grades: list[Grade] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    calls: Calls = Field(default_factory=Calls)
    # The error is one that many trials share, such as a wrong key.
    stopped: bool = False

    @property
    def must_pass_failures(self) -> list[str]:
        return [grade.id for grade in self.grades if grade.must_pass and grade.outcome == "failed"]

    @property
    def has_error(self) -> bool:
        """Also true where a `must_pass` failure decided the outcome over a grader's error."""
        return self.outcome == "error" or any(grade.outcome == "error" for grade in self.grades)

    @property
    def problem(self) -> str:
        """What kept the trial from being checked."""
        errors = (grade.reason for grade in self.grades if grade.outcome == "error")
        return next(errors, self.reason)
