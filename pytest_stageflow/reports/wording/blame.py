"""What `--eval-blame` found, in words."""

from collections.abc import Iterator

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.edits import diff_notes, edit_notes, edit_place
from pytest_stageflow.reports.wording.lines import listing
from pytest_stageflow.reports.wording.text import fraction, one_line
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.snapshots import Finding


def blame_notes(drift: Drift) -> Iterator[str]:
    """The cause of each case that was searched. Nothing if none was asked for."""
    blame = drift.blame
    if blame is None:
        return
    if not blame.findings:
        yield "cause: unknown, since no search ran: not every trial of the suite came to its end"
    for finding in blame.findings:
        lead = "cause" if len(blame.findings) == 1 else f"cause of {one_line(finding.case)}"
        if finding.cause == "edit":
            yield from _edit_notes(lead, finding, len(drift.edits))
        elif finding.cause == "elsewhere":
            yield (
                f"{lead}: elsewhere. The old set-up fails too ({fraction(finding.old_setup)}), so "
                f"look to {_other_suspects(drift, finding.case)}."
            )
        else:
            yield f"{lead}: unknown; {one_line(finding.reason)}"
        if finding.similar_cases:
            how = "passing again without that" if finding.cause == "edit" else "failing on it too"
            yield f"{how}: {listing([finding.case, *finding.similar_cases])}"
    if blame.findings and blame.unexamined_cases:
        yield f"no cause was sought for {listing(blame.unexamined_cases)}"


def _other_suspects(drift: Drift, case: str) -> str:
    """The old set-up ran with today's graders, case and code, so a change to those comes first."""
    undone = {edit.file for edit in drift.edits}
    suspects = [
        change
        for change in drift.changed
        if change.startswith(("grader ", "defaults.", "resolved model ", "program version "))
        or change == f"case {case}"
        or (change.endswith(".py") and change not in undone)
    ]
    if suspects:
        return f"what changed and cannot be undone: {listing(suspects)}"
    return "the provider, or to code that changed"


def _edit_notes(lead: str, finding: Finding, edits: int) -> Iterator[str]:
    own = finding.edits
    share, them = f"{len(own)} of {count(edits, 'edit')}", "it" if len(own) == 1 else "them"
    tallies = (
        f"With {them} {fraction(finding.with_edits)}, "
        f"without {them} {fraction(finding.without_edits)}."
    )
    if len(own) == 1:
        yield f"{lead}: {edit_place(own[0])}, {share}. {tallies}"
        yield from diff_notes(own[0])
    else:
        how = ", which do harm only together" if finding.only_together else ""
        yield f"{lead}: {share}{how}. {tallies}"
        yield from edit_notes(own, "blamed: ")
