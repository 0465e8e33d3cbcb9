"""The kinds of extra trial that follow-ups run. None counts in a score."""

from dataclasses import dataclass
from typing import Literal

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
