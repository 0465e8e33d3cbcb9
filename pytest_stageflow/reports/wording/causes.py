"""How a verdict and its causes are put into words, for the terminal, Markdown and HTML alike."""

from typing import Literal, NamedTuple

from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.causes import VERDICTS, Cause
from pytest_stageflow.results.verdict.run import drift_verdict

Tone = Literal["bad", "warn", "good", "plain"]
STYLES = {"bad": "red", "warn": "yellow", "good": "green", "plain": ""}  # in the terminal
_TONES: dict[str, Tone] = {"fail": "bad", "warn": "warn", "pass": "good"}


class Status(NamedTuple):
    tone: Tone
    title: str


def status_of(verdict: str) -> Status:
    return Status(_TONES[VERDICTS[verdict]], verdict.replace("_", " ").capitalize())


def drift_status(suite: SuiteSummary) -> Status:
    return status_of(drift_verdict(suite) or "passed")


# How a cause is laid out:
#   sentence  its text, details and fix
#   details   each detail is a whole message, which names its own place
#   pooled    its reasons are counted over all suites, since one wrong key affects every suite
#   drift     the suite's comparison with its baseline
#   gates     each gate that failed
#   faults    each finding of the fault sweep
#   implied   the terminal leaves it out, since a suite's line or the verdict says as much
Form = Literal["sentence", "details", "pooled", "drift", "gates", "faults", "implied"]


class Wording(NamedTuple):
    form: Form = "sentence"
    lead: str | None = None  # in the terminal; "{}" stands for the trials of a pooled reason
    note_title: str = "Warnings"  # its heading in a report, if it does not move the verdict


_WORDINGS = {
    "drift": Wording("drift"),
    "gates": Wording("gates"),
    "faults": Wording("faults"),
    "fault_sweep": Wording(lead="", note_title="Broken calls"),
    "live_writes": Wording(lead="", note_title="Live tools"),
    "problems": Wording("details", "ERROR: "),
    "suite_gaps": Wording("details"),
    "suite_warnings": Wording("details"),
    "trials_erred": Wording("pooled", "ERROR in {}: "),
    "trial_gaps": Wording("pooled", "NOT CHECKED in {}: "),
    "trials_skipped": Wording("pooled", "NOT CHECKED: {} skipped: "),
    "skipped": Wording("pooled", "NOT CHECKED: {} skipped: ", "Skipped"),
    "trial_warnings": Wording("pooled", "warning in {}: "),
    "part": Wording("implied", note_title="Part of a suite"),
    "no_trials": Wording("implied"),
    "suite_skipped": Wording("implied"),
    "deferred": Wording(lead=""),
    "adaptive": Wording(lead="", note_title="Repeats"),
    "grader_check": Wording(lead="", note_title="Wrong answers"),
    "grader_idle": Wording(note_title="Idle grader"),
    "misses_allowed": Wording(note_title="Allowed"),
    "trials_without_calls": Wording(note_title="No model call"),
}


def wording_of(cause: Cause) -> Wording:
    return _WORDINGS.get(cause.id, Wording())


def lead_of(cause: Cause) -> str:
    """What starts the cause's line in the terminal."""
    if (lead := wording_of(cause).lead) is not None:
        return lead
    if cause.verdict == "weak_graders":
        return "WEAK: "
    if cause.level == "pass":
        return "warning: "
    return "NOT CHECKED: " if cause.level == "warn" or cause.is_gap else ""
