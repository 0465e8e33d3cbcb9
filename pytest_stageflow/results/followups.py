"""What follow-ups leave in the results: extra trials, and findings. Neither counts in a score."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Purpose = Literal["repeat", "suspect", "mutant", "confirmation", "control", "blame", "wrong_answer"]


@dataclass(frozen=True)
class PurposeInfo:
    """All that reports and files know of a kind of extra trial.

    In the texts, `{done}` stands for what was done to a rule, such as "deleted".
    """

    heading: str
    explanation: str
    flag: str | None  # makes a run of the suite run it again; None if its case's tests do
    format: int  # the first format of the results file that has it


PURPOSES: dict[Purpose, PurposeInfo] = {
    "repeat": PurposeInfo(
        "Needed repeats",
        "A repeat that the verdict of an adaptive run needed.",
        flag="--eval-adaptive",
        format=2,
    ),
    "suspect": PurposeInfo(
        "Extra repeats",
        "An extra repeat of a case that dropped since the baseline.",
        flag=None,
        format=1,
    ),
    "mutant": PurposeInfo(
        "Rule {done}",
        "An extra trial, with a rule of the prompt {done}.",
        flag="--eval-mutate",
        format=1,
    ),
    "confirmation": PurposeInfo(
        "Rule {done}, fresh runs",
        "A fresh trial with a rule {done}, to confirm that this matters.",
        flag="--eval-mutate",
        format=1,
    ),
    "control": PurposeInfo(
        "Prompt whole, fresh runs beside the {done} rule",
        "A fresh trial with the prompt whole, to set beside those with a rule {done}.",
        flag="--eval-mutate",
        format=1,
    ),
    "blame": PurposeInfo(
        "Search for the cause",
        "A fresh trial with some edits undone, to find the cause of a regression.",
        flag="--eval-blame",
        format=2,
    ),
    "wrong_answer": PurposeInfo(
        "Wrong answers, which should fail",
        "The graders were given a wrong answer, which they should fail.",
        flag="--eval-check-graders",
        format=2,
    ),
}

_Own = TypeVar("_Own", bound="FollowUpResult")


class FollowUpResult(BaseModel):
    """What a follow-up returns. Its `failures` fail a gate called `name`, and `gaps` are amber.

    A subclass gives `name` a default and adds its own fields. Workers and files hold any subclass
    as this class, with those fields as extras, and `among` gives the subclass back.
    """

    model_config = ConfigDict(extra="allow")

    name: str
    failures: list[str] = Field(default_factory=list)
    gaps: list[str] = Field(default_factory=list)

    def stored(self) -> "FollowUpResult":
        return FollowUpResult(**self.model_dump(mode="json"))

    @classmethod
    def among(cls: type[_Own], results: Iterable["FollowUpResult"]) -> list[_Own]:
        name = cls.model_fields["name"].default
        return [cls.model_validate(each.model_dump()) for each in results if each.name == name]
