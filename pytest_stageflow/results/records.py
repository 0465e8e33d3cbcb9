"""The records of a suite and of a trial: plain data that workers send and results files store."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    Field,
    TypeAdapter,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass

from pytest_stageflow.core.app_use import AppUse, Fingerprints
from pytest_stageflow.core.grades import Grade, Outcome
from pytest_stageflow.results import model_calls
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.results.faults import FaultSweep
from pytest_stageflow.results.followups import Purpose
from pytest_stageflow.results.snapshots import Finding, SetupTexts, SinceBaseline
from pytest_stageflow.results.statistics import Tally
from pytest_stageflow.suite.rules import Kind, Mutator

K = TypeVar("K")
V = TypeVar("V")
SuiteKey = tuple[str, str | None]  # a suite's path, and a variant of it
# A kind's position is its trial's `repeat`, and so part of cache keys: add new ones at the end.
WrongKind = Literal["other_case", "echo", "refusal", "numbers", "values"]


class GraderGates(BaseModel):
    min_pass_rate: float | None = None
    min_precision: float | dict[str, float] | None = None
    min_recall: float | dict[str, float] | None = None


class Setup(BaseModel):
    """Fingerprints of what may explain a change in results."""

    model: str | None = None
    keys: dict[str, str] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)
    graders: dict[str, str] = Field(default_factory=dict)


class CaseRecord(BaseModel):
    """One case's line in a baseline."""

    passed: int = Field(ge=0)
    repeats: int = Field(ge=1)
    fingerprint: str = ""
    task_fingerprint: str = ""  # see CaseInfo
    # By grader: how often it passed or failed. None in a baseline that did not store it.
    decided_grades: dict[str, int] | None = None
    failed_grades: dict[str, int] = Field(default_factory=dict)
    # Means over its trials, for the target alone.
    cost_usd: float | None = None
    latency_ms: float | None = None
    tool_calls: float = 0
    app: Fingerprints = Field(default_factory=dict)  # what a captured app sent in every repeat
    app_seen: Fingerprints = Field(default_factory=dict, exclude=True)  # in any; it is not stored

    @model_validator(mode="after")
    def _adds_up(self) -> "CaseRecord":
        if self.passed > self.repeats:
            raise ValueError("it has more passes than repeats")
        for grader, decided in (self.decided_grades or {}).items():
            if not 0 <= self.failed_grades.get(grader, 0) <= decided or decided < 1:
                raise ValueError(f"the counts of {grader} do not add up")
        return self

    @property
    def tally(self) -> Tally:
        return self.passed, self.repeats

    @property
    def grader_tallies(self) -> dict[str, Tally]:
        return {
            grader: (decided - self.failed_grades.get(grader, 0), decided)
            for grader, decided in (self.decided_grades or {}).items()
        }


class Baseline(BaseModel):
    """A suite's pass counts by case, and the set-up that they were measured on."""

    setup: Setup = Field(default_factory=Setup)
    resolved_models: list[str] = Field(default_factory=list)
    program_versions: list[str] = Field(default_factory=list)
    cases: dict[str, CaseRecord]
    # Once matched with a suite's cases: each renamed case's id in the file, by its id now.
    former_ids: dict[str, str] = Field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class CaseInfo:
    """A case as the suite has it now, whether or not it ran."""

    repeats: int
    fingerprint: str
    # Only where the case stores outputs: its fingerprint without them, which outlives new outputs.
    task_fingerprint: str = ""
    has_one_output: bool = False  # every repeat grades the same stored output


class RuleInfo(BaseModel):
    id: str
    kind: Kind = "must"
    text: str = ""
    author: str | None = None
    source: str | None = None  # file and line in the prompt, where the prompt is known
    named_by: int = 0  # cases that the dataset does not skip, whether or not they ran
    named_by_skipped: int = 0


class SuiteInfo(BaseModel):
    """All that gates need besides the trials, so that they can be applied on another machine."""

    id: str
    path: str
    variant: str | None = None
    variants: list[str] = Field(default_factory=list)
    name: str | None = None
    description: str | None = None
    type: str = "capability"
    pass_threshold: float = 0.8
    min_pass_rate: float | None = None
    has_own_cap: bool = False  # the user set a cost cap, in the suite or with a flag
    gate_variants: bool = False
    margin: float | None = None  # set if the command line asks for the cheapest variant
    grader_gates: dict[str, GraderGates] = Field(default_factory=dict)
    min_rule_coverage: float | None = None
    rule_list: list[RuleInfo] = Field(default_factory=list)
    has_unseen_calls: bool = False  # the target is an app without `capture`
    mutates: bool = False
    mutators: list[Mutator] = Field(default=["delete"])
    blames: bool = False  # the cause of a regression is sought
    checks_graders: bool = False  # they are given wrong answers
    # If so, by case: the graders that do more than forbid something.
    demanding_graders: dict[str, list[str]] = Field(default_factory=dict)
    all_cases: dict[str, CaseInfo] = Field(default_factory=dict)
    setup: Setup = Field(default_factory=Setup)
    setup_texts: SetupTexts | None = None  # for the snapshot, if this run becomes a baseline
    # Fingerprints of the files behind the suite, by their paths from the rootdir.
    sources: dict[str, str] = Field(default_factory=dict)
    baseline: Baseline | None = None
    # Where `baseline` is another branch's: the one beside the suite, unless it is the same.
    branch_baseline: Baseline | None = None
    since_baseline: SinceBaseline | None = None
    accepts_drift: bool = False  # the run saves a new baseline
    adaptive: bool = False  # the baseline's cases run once, and are repeated only on need
    why_not_adaptive: str | None = None  # where that was asked for, and every repeat runs
    calibrations: dict[str, Calibration] = Field(default_factory=dict)
    must_pass_graders: list[str] = Field(default_factory=list)  # those that the cases share
    # What collecting the suite found. Each is shown in every report.
    warnings: list[str] = Field(default_factory=list)
    # Those of the warnings that mean something is not checked, which fail the run.
    gaps: list[str] = Field(default_factory=list)

    @property
    def key(self) -> SuiteKey:
        return self.path, self.variant

    @property
    def is_later_variant(self) -> bool:
        return self.variant in self.variants[1:]

    @property
    def is_only_compared(self) -> bool:
        """Whether this is a variant whose failures leave the run alone."""
        return self.is_later_variant and not self.gate_variants

    @property
    def label(self) -> str:
        return self.id if self.variant is None else f"{self.id} [{self.variant}]"

    def starts_once(self, case: str) -> bool:
        """Whether only the case's first repeat is a test, and the others run on need."""
        return self.adaptive and self.baseline is not None and case in self.baseline.cases

    def tests_of(self, case: str) -> int:
        """How many of the case's repeats are pytest tests."""
        return 1 if self.starts_once(case) else self.all_cases[case].repeats

    def weight_of(self, case: str) -> int:
        """How many repeats one test of the case stands for in a rate."""
        return self.all_cases[case].repeats if self.starts_once(case) else 1


@dataclass(slots=True, kw_only=True)
class Calls:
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


# A dataclass with slots, since a run holds many: a pydantic model takes three times the memory.
@dataclass(slots=True, kw_only=True)
class TrialResult:
    """One finished trial. Its fields are a stored format: see docs/reference/formats.md."""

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
    skip: str | None = None  # the dataset's own reason, which tells this skip from any other
    xfail: str | None = None
    rules: list[str] = Field(default_factory=list)
    difficulty: str | None = None
    author: str | None = None
    purpose: Purpose | None = None
    mutated_rule: str | None = None
    mutator: Mutator | None = None  # older files have none, and deleted the rule
    wrong_answer: WrongKind | None = None
    undone_edits: list[int] | None = None  # by their positions in the suite's list of edits
    # What follow-ups found. The suite's last trial to end runs them, and so has it.
    blame: list[Finding] | None = None
    faults: FaultSweep | None = None
    input: Any = None
    expected: Any = None
    output: dict[str, Any] | None = None
    grades: list[Grade] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    # Those of the warnings that mean something was not checked, which fail the run.
    gaps: list[str] = Field(default_factory=list)
    calls: Calls = Field(default_factory=Calls)
    app: AppUse | None = None  # under `capture`
    replayed: bool = False  # the target's answer came from a recording or the cache
    # The error is one that many trials share, such as a wrong key.
    stopped: bool = False
    lacks_reply: bool = False  # --eval-on-miss=skip skipped it

    @field_serializer("output")
    def _store_conversations_once(self, output: dict[str, Any] | None) -> dict[str, Any] | None:
        return model_calls.shortened(output) if output else output

    @field_validator("output")
    @classmethod
    def _make_calls_whole(cls, output: dict[str, Any] | None) -> dict[str, Any] | None:
        return model_calls.whole(output) if output else output

    @property
    def suite_key(self) -> SuiteKey:
        return self.path, self.variant

    @property
    def key(self) -> tuple[Any, ...]:
        why = self.purpose, self.mutated_rule, self.mutator
        return self.path, self.variant, self.case, self.repeat, *why

    @property
    def name(self) -> str:
        return trial_name(self.case, self.variant, self.repeat)

    @property
    def checked_outcome(self) -> Outcome:
        return "error" if self.has_error else self.outcome

    @property
    def is_judged(self) -> bool:
        return self.checked_outcome in ("passed", "failed")

    def outcome_of(self, grader: str) -> Outcome:
        return next((grade.outcome for grade in self.grades if grade.id == grader), "skipped")

    def in_output(self, key: str) -> Any:
        """None if the trial has no output, or its output lacks the key."""
        return self.output.get(key) if self.output else None

    def add_gap(self, text: str) -> None:
        self.warnings.append(text)
        self.gaps.append(text)

    @property
    def failed_grades(self) -> list[Grade]:
        """The one that weighs most comes first."""
        failed = [grade for grade in self.grades if grade.outcome == "failed"]
        return sorted(failed, key=lambda grade: (not grade.must_pass, -grade.weight))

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


TRIAL = TypeAdapter(TrialResult)


def trial_name(case: str, variant: str | None, repeat: int) -> str:
    return f"{case}[r{repeat}]" if variant is None else f"{case}[{variant}-r{repeat}]"


def by_key(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values of each key, in the order given. Any other key has an empty list."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def by_suite(trials: Iterable[TrialResult]) -> dict[SuiteKey, list[TrialResult]]:
    return by_key((trial.suite_key, trial) for trial in trials)


def by_case(trials: Iterable[TrialResult]) -> dict[str, list[TrialResult]]:
    return by_key((trial.case, trial) for trial in trials)


def grades_by_id(trials: Iterable[TrialResult]) -> dict[str, list[Grade]]:
    return by_key((grade.id, grade) for trial in trials for grade in trial.grades)
