"""The texts that a baseline leaves out, and what has been edited in them since. Plain data."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from pytest_stageflow.results.statistics import Tally

BlameCause = Literal["edit", "elsewhere", "unknown"]


class SetupTexts(BaseModel):
    """What a target is built from, with a placeholder for each secret."""

    keys: dict[str, Any] = Field(default_factory=dict)  # such as "target" and "model"
    files: dict[str, str] = Field(default_factory=dict)  # by their paths from the suite's folder
    model_file: str | None = None  # the one of `files` that names the model, as an agent file may


class Answer(BaseModel):
    """What the target said and did in one trial."""

    text: str
    tool_calls: list[str] = Field(default_factory=list)
    passed: bool
    whole: str | None = None  # a fingerprint of both, where they were too long to keep
    sent: dict[str, str] = Field(default_factory=dict)  # a captured app's prompts, model and so on
    # It was saved apart from the other cases, on a set-up that the snapshot does not hold.
    on_other_setup: bool = False


class Snapshot(BaseModel):
    """What is kept beside a baseline."""

    baseline: str  # a fingerprint of the baseline's set-up, which ties the two files together
    setup: SetupTexts | None = None
    answers: dict[str, Answer] = Field(default_factory=dict)


class Change(BaseModel):
    """A part of the set-up, at the place where it is written now."""

    file: str | None  # from the suite's folder; None for what a flag or the ini file sets
    line: int | None
    key: str | None = None  # such as "target.params.temperature"; None for a whole file
    before: str
    after: str


class Edit(Change):
    """A changed stretch of a text, or a changed value. A side that has nothing is empty."""


class ChangedText(Change):
    """The whole of a text that has edits, for a report that shows them in their context."""


class SinceBaseline(BaseModel):
    """A suite as it is now, against the snapshot of its baseline."""

    problem: str | None = None  # why the edits are not known
    edits: list[Edit] = Field(default_factory=list)
    texts: list[ChangedText] = Field(default_factory=list)
    answers: dict[str, Answer] = Field(default_factory=dict)  # the old ones, by today's case ids


class Finding(BaseModel):
    """What `--eval-blame` found for one case, and for others that behave like it."""

    case: str
    cause: BlameCause
    edits: list[Edit] = Field(default_factory=list)
    only_together: bool = False  # none of the edits does harm without the others
    reason: str = ""  # why the cause is unknown
    # Passes and runs, all of them fresh.
    old_setup: Tally = (0, 0)
    with_edits: Tally = (0, 0)
    without_edits: Tally = (0, 0)
    similar_cases: list[str] = Field(default_factory=list)
