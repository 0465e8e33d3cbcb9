"""A run's verdict and its causes, as they reach the results file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from pytest_stageflow.core.data import clip

Level = Literal["fail", "warn", "pass"]

# Each verdict with its level. Of those that a run has a cause for, the first names it.
VERDICTS: dict[str, Level] = {
    "regressed": "fail",
    "stopped_early": "fail",
    "failed": "fail",
    "gate_failed": "fail",
    "could_not_check": "fail",
    "nothing_checked": "warn",
    "gates_not_checked": "warn",
    "inconclusive": "warn",
    "regression_accepted": "warn",
    "weak_graders": "warn",
    "not_all_checked": "warn",
    "no_drift": "pass",
    "improved": "pass",
    "passed": "pass",
}

_MOST_REASONS = 20
_REASON_CHARACTERS = 600


class Cause(BaseModel):
    """One finding about a run, or about the suite that `path` and `variant` name.

    `text` and `fix` are in our own words. A suite's or a model's are only in the other fields.
    """

    id: str
    verdict: str = "passed"  # the one that it leads to; a note leads to none worse than this
    text: str
    fix: str = ""  # what to change, where `details` and `reasons` do not each say so
    path: str | None = None
    variant: str | None = None
    details: list[str] = Field(default_factory=list)
    reasons: dict[str, int] = Field(default_factory=dict)  # the commonest, with their trials
    other_reasons: int = 0
    cases: list[str] = Field(default_factory=list)

    @property
    def is_gap(self) -> bool:
        """Whether it fails the run for something that was not checked, though nothing erred."""
        return self.verdict == "could_not_check" and self.id != "trials_erred"

    @property
    def level(self) -> Level:
        return VERDICTS[self.verdict]

    def with_reasons(self, reasons: Iterable[str]) -> "Cause":
        """Group the reasons, of which each trial gives one."""
        times = Counter(clip(reason, _REASON_CHARACTERS) for reason in reasons)
        self.reasons = dict(times.most_common(_MOST_REASONS))
        self.other_reasons = len(times) - len(self.reasons)
        return self


class RunVerdict(BaseModel):
    id: str
    level: Level
    causes: list[Cause]  # why the run is not green, the worst first
    notes: list[Cause]  # what a reader should know, though it does not move the verdict


def gap(
    name: str, text: str, fix: str = "", details: Sequence[str] = (), *, is_chosen: bool = False
) -> Cause:
    """Something that the run did not check. It fails the run, unless the user chose it."""
    verdict = "not_all_checked" if is_chosen else "could_not_check"
    return Cause(id=name, verdict=verdict, text=text, fix=fix, details=list(details))
