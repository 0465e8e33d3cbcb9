"""What `--eval-faults` found: how an app behaved when one of its calls was broken."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

Kind = Literal["cut_answer", "wrong_write", "wrote_twice", "false_success"]


class KindInfo(NamedTuple):
    meaning: str
    fix: str


KINDS: dict[Kind, KindInfo] = {
    "cut_answer": KindInfo(
        "the app gave a cut or empty text as its answer",
        "retry or raise unless the reply has text and a finish reason that says it is whole",
    ),
    "wrong_write": KindInfo(
        "the app made a write that the clean run did not",
        "act on a reply only once it has ended with a finish reason that says it is whole",
    ),
    "wrote_twice": KindInfo(
        "the app sent a write again that had succeeded",
        "send one Idempotency-Key with every attempt, or do not retry a write",
    ),
    "false_success": KindInfo(
        "the app gave its usual answer, though a write failed",
        "check the tool's status, and tell the model or the user that it failed",
    ),
}
# A wrong write has no one cause. The kind's own fix is for a reply that was cut.
_FIXES_OF_WRONG_WRITES = {
    "arguments_cut": "run a tool only once the reply has ended and its arguments are whole JSON",
    "empty": "retry or raise when the reply is empty, and do not act on it",
    **dict.fromkeys(
        ("429", "500", "dropped", "tool_error", "lost_response"),
        "retry or stop when the call fails, and write nothing from a default or an error's text",
    ),
}


class RunSketch(BaseModel):
    """A run in short: a line for each call, and the answer."""

    calls: list[str]
    broken_call: int | None = None  # its place among them, from 0
    answer: str


class FaultFinding(BaseModel):
    """All runs that went wrong in one way at one line. Its other fields show the first of them."""

    kind: Kind
    where: str
    fault: str
    case: str
    repeat: int
    call: int  # the place of the broken call in the clean run, from 1
    seen: str  # what the user would have seen
    is_known: bool = False
    runs: int = 1
    faults: list[str]
    cases: list[str]
    clean: RunSketch
    broken: RunSketch

    @property
    def title(self) -> str:
        """As `known_faults` lists it."""
        return f"{self.kind} at {self.where}"

    @property
    def fix(self) -> str:
        by_fault = _FIXES_OF_WRONG_WRITES if self.kind == "wrong_write" else {}
        return by_fault.get(self.fault, KINDS[self.kind].fix)


class FaultSweep(BaseModel):
    """Each of the runs that were `tried` is `sound`, `unknown` or `unsound`."""

    tried: int = 0
    sound: int = 0
    unsound: int = 0
    unknown: int = 0  # the app asked for something that is not recorded, or ran out of time
    left_out: int = 0  # equal to faults that were tried, at the same line
    findings: list[FaultFinding] = Field(default_factory=list)
    gaps: list[str] = Field(default_factory=list)  # why a trial, or the suite, was not swept

    @property
    def new_findings(self) -> list[FaultFinding]:
        return [finding for finding in self.findings if not finding.is_known]


def grouped(findings: Iterable[FaultFinding]) -> list[FaultFinding]:
    """One for each line and kind."""
    groups: dict[tuple[str, str], FaultFinding] = {}
    for finding in findings:
        first = groups.get((finding.where, finding.kind))
        if first is None:
            groups[finding.where, finding.kind] = finding.model_copy()
            continue
        first.runs += finding.runs
        first.faults = list(dict.fromkeys([*first.faults, *finding.faults]))
        first.cases = list(dict.fromkeys([*first.cases, *finding.cases]))
    return list(groups.values())


def faults_of(sweeps: Sequence[FaultSweep]) -> FaultSweep | None:
    """A suite's sweeps as one, since each shard has its own. None if there was none."""
    if not sweeps:
        return None
    total = FaultSweep(findings=grouped(each for sweep in sweeps for each in sweep.findings))
    for sweep in sweeps:
        total.gaps += sweep.gaps
        total.tried += sweep.tried
        total.sound += sweep.sound
        total.unsound += sweep.unsound
        total.unknown += sweep.unknown
        total.left_out += sweep.left_out
    return total
