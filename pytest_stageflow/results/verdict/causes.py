"""A run's verdict and its causes, as they reach the results file."""

import re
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
_LOG_LINES = 6
_QUOTED_LINE = re.compile(r"\n +(recorded |now |and \d+ more line|\| ).*")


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
        """Group the reasons, of which each trial gives one. The first of a group stands for it."""
        examples: dict[str, str] = {}
        times = Counter(examples.setdefault(cause_in(each), _clipped(each)) for each in reasons)
        self.reasons = dict(times.most_common(_MOST_REASONS))
        self.other_reasons = len(times) - len(self.reasons)
        return self


def cause_in(reason: str) -> str:
    """The reason without the lines that quote a request or a log, which differ in each trial."""
    return _QUOTED_LINE.sub("", reason)


def _clipped(reason: str) -> str:
    """A long one keeps its fix. Of a quoted log it keeps the end, where the exception is."""
    problem, separator, fix = reason.partition("\n  fix: ")
    heading, bar, log = problem.partition("\n  | ")
    log = "\n".join(log.split("\n")[-_LOG_LINES:]).removeprefix("  | ")
    return clip(heading, _REASON_CHARACTERS) + bar + log + separator + clip(fix, _REASON_CHARACTERS)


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
