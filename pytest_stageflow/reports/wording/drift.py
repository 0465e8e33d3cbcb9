"""A drift verdict in words, for every kind of report."""

from collections.abc import Iterator

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.blame import blame_notes
from pytest_stageflow.reports.wording.causes import STYLES, status_of
from pytest_stageflow.reports.wording.edits import Quote, edit_notes, was_and_now_notes
from pytest_stageflow.reports.wording.lines import MOST_LISTED, Line, listing, wrapped
from pytest_stageflow.reports.wording.text import difference, fraction, hanging, one_line, percent
from pytest_stageflow.results.drift.answers import WasAndNow
from pytest_stageflow.results.drift.comparison import CaseChange, Drift, GraderChange

_MOST_ANSWERS = 3
_STATUSES = {
    "regressed": "regressed",
    "suspect": "may have regressed",
    "cleared": "cleared",
    "noise": "dropped",
}


def drift_lines(name: str, drift: Drift, *, is_accepted: bool = False) -> Iterator[Line]:
    tone, title = status_of("regression_accepted" if is_accepted else drift.verdict)
    lead = f"{title.upper() if tone == 'bad' else title}: "
    yield from wrapped(lead, f"{name}, {drift_measure(drift)}", STYLES[tone])
    for note in drift_notes(drift):
        text = note.lstrip()
        if text == note:
            yield from wrapped("  ", note)
        else:
            yield from map(Line, hanging("    ", text, indent=6))


def drift_measure(drift: Drift) -> str:
    if drift.delta is None or drift.interval is None:
        return "no case was judged both now and in the baseline"
    rates = f"{percent(drift.baseline_pass_rate)} -> {percent(drift.pass_rate)}"
    change = difference(drift.delta, drift.interval)
    return f"{rates} over {count(drift.compared, 'case')}, {change}"


def drift_notes(drift: Drift) -> Iterator[str]:
    """The notes under a drift verdict, one sentence each. Quoted texts are indented."""
    if drift.is_saved:
        yield "this branch has saved the drop in its own baseline"
    if drift.is_broad and drift.regressed_graders:
        yield f"the suite as a whole dropped; failing more: {listing(drift.regressed_graders)}"
    elif drift.is_broad:
        yield "the suite as a whole dropped"
    if drift.traits and (drift.verdict == "regressed" or drift.is_saved):
        yield one_line("; ".join(drift.traits))
    yield from _grader_notes(drift)
    yield from _case_notes(drift)
    yield from blame_notes(drift)
    yield from _reasons_for_doubt(drift)
    yield from _context(drift)


def _reasons_for_doubt(drift: Drift) -> Iterator[str]:
    if drift.errors:
        yield f"{count(drift.errors, 'trial')} erred, and could not be compared"
    if drift.unchecked:
        yield f"extra repeats could not be run: {one_line(drift.unchecked)}"
    if drift.must_pass_failures and drift.verdict != "regressed":
        yield f"must_pass failed in extra repeats: {listing(drift.must_pass_failures)}"
    if drift.lacking_repeats and not drift.unchecked:
        yield (
            f"the verdict needed repeats of {listing(drift.lacking_repeats)} that did not run; "
            "--eval-no-adaptive runs them all"
        )
    if drift.xfailed_cases:
        yield f"not compared, since they are marked xfail: {listing(drift.xfailed_cases)}"
    if drift.silent_graders:
        yield f"not compared, since they decided nothing: {listing(drift.silent_graders)}"
    suspects = [each for each in drift.moved if each.status == "suspect"]
    if suspects and drift.verdict != "regressed":
        if not any(each.extra[1] for each in suspects):
            yield "no extra repeats ran that could tell a broken case from a flaky one"
        yield "a baseline with more repeats would tell more of single cases"
    if drift.cases_needed:
        needed = f"about {drift.cases_needed} cases would do"
        yield f"the suite is too small to tell this drop from noise: {needed}"


def _context(drift: Drift) -> Iterator[str]:
    if drift.cases_without_grader_counts:
        yield (
            "the baseline lacks graders' counts for "
            f"{count(drift.cases_without_grader_counts, 'case')}, so only whole trials are "
            "compared there; --eval-save-baseline adds them"
        )
    if drift.changed:
        yield f"changed since the baseline: {listing(drift.changed)}"
    elif drift.verdict != "no_drift" and drift.compared:
        yield "no file, model, grader or case that the baseline knows of has changed"
    if drift.verdict == "regressed" and not (drift.blame and drift.blame.edits):
        yield from edit_notes(drift.edits, "edited: ")
        if drift.edits and drift.blame is None:
            yield "--eval-blame finds the edit that caused this"
    if drift.edits_unknown and (drift.changed or drift.verdict == "regressed"):
        yield f"edits and old answers cannot be shown: {one_line(drift.edits_unknown)}"
    yield from (f"warning: {warning}" for warning in drift.warnings)
    if drift.replayed:
        which = "The" if drift.replayed == drift.answers else f"{drift.replayed} of {drift.answers}"
        yield (
            f"{which} answers were replayed, so they tell nothing about the provider; "
            "--eval-cache=refresh asks it again"
        )


def _grader_notes(drift: Drift) -> Iterator[str]:
    # Where the whole suite dropped, its own note names the graders.
    shown = [each for each in drift.dropped_graders if each.case or not drift.is_broad]
    shown.sort(key=lambda each: list(_STATUSES).index(each.status))
    yield from map(_grader_note, shown[:MOST_LISTED])
    if len(shown) > MOST_LISTED:
        others = dict.fromkeys(each.grader for each in shown[MOST_LISTED:])
        yield f"and more in the results file, of the graders {listing(others)}"


def _grader_note(each: GraderChange) -> str:
    where = "" if each.case is None else f" on {one_line(each.case)}"
    return f"{_STATUSES[each.status]}: grader {one_line(each.grader)}{where} {_tallies(each)}"


def _tallies(each: CaseChange | GraderChange) -> str:
    text = f"{fraction(each.before)} -> {fraction(each.now)}"
    if each.extra[1]:
        text += f", then {fraction(each.extra)} in extra repeats"
    return text


def _case_notes(drift: Drift) -> Iterator[str]:
    has_drop = drift.is_broad or drift.verdict == "inconclusive"
    shown = [
        e for e in drift.moved if e.status != "noise" or e.extra[1] or (has_drop and e.change < 0)
    ]
    shown.sort(key=lambda each: list(_STATUSES).index(each.status))
    answers = _answers_to_show(drift, [each.case for each in shown])
    for each in shown[:MOST_LISTED]:
        yield _case_note(each)
        if each.case in answers:
            yield from was_and_now_notes(answers.pop(each.case))
    for case, both in answers.items():  # these still pass, and a grader dropped on them
        yield Quote(f"answers of {one_line(case)}:")
        yield from was_and_now_notes(both)
    if len(shown) > MOST_LISTED:
        yield f"and {count(len(shown) - MOST_LISTED, 'more case')} in the results file"


def _answers_to_show(drift: Drift, listed: list[str]) -> dict[str, WasAndNow]:
    """Those of the first few cases that regressed, or may have."""
    if drift.verdict != "regressed" and not drift.is_saved:
        return {}
    cleared = {each.case for each in drift.moved if each.status in ("cleared", "noise")}
    known = {each.case: each for each in drift.was_and_now}
    cases = [case for case in dict.fromkeys([*listed, *known]) if case in known]
    cases = [case for case in cases if case not in cleared] or cases
    return {case: known[case] for case in cases[:_MOST_ANSWERS]}


def _case_note(each: CaseChange) -> str:
    text = f"{_STATUSES[each.status]}: {one_line(each.case)} {_tallies(each)}"
    return text + (f"; failing: {listing(each.graders)}" if each.graders else "")
