"""The run's verdict in words, for the Markdown and HTML reports and the end of the terminal's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.causes import Tone, drift_status, status_of, wording_of
from pytest_stageflow.reports.wording.drift import drift_measure, drift_notes
from pytest_stageflow.reports.wording.edits import Quote
from pytest_stageflow.reports.wording.gates import gate_text
from pytest_stageflow.reports.wording.lines import MOST_LISTED, listing
from pytest_stageflow.reports.wording.report import Report, Section
from pytest_stageflow.reports.wording.rules import rule_counts
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.accounts import part_of
from pytest_stageflow.results.verdict.causes import Cause
from pytest_stageflow.results.verdict.run import xfail_counts

_WORST_FIRST = ("bad", "warn", "good", "plain")


class Remark(NamedTuple):
    """One finding of a report. Users' text is only in `notes`, `suite` and `cases`."""

    tone: Tone
    title: str
    text: str = ""
    notes: Sequence[str] = ()
    suite: str | None = None
    cases: Sequence[str] = ()
    verdict: str = "passed"  # the one that it leads to
    accept: str = ""  # the command that accepts a regression


def remarks_of(report: Report) -> list[Remark]:
    """The worst first."""
    remarks = [_remark(report, cause) for cause in (*report.verdict.causes, *report.verdict.notes)]
    remarks += [remark for section in report.sections.values() for remark in _findings(section)]
    return sorted(remarks, key=lambda remark: _WORST_FIRST.index(remark.tone))


def lacks_baseline(suite: SuiteSummary) -> bool:
    """Whether the suite could have a baseline and has none. Later variants never have one."""
    could = bool(suite.all_cases) and not suite.is_later_variant
    return could and suite.baseline is None and not suite.accepts_drift


def costly_xfails_text(number: int) -> str:
    return f"{count(number, 'trial')} that pytest shows as xfailed made a gate fail."


def tally_text(results: Results) -> str:
    passed, ran = sum(s.passed for s in results.suites), sum(s.ran for s in results.suites)
    if not ran:
        return "No trial was checked."
    suites = count(len({suite.path for suite in results.suites}), "suite")
    sentences = [f"{passed} of {count(ran, 'trial')} passed in {suites}."]
    if partial := {suite.path for suite in results.suites if part_of(suite)}:
        sentences.append(f"{count(len(partial), 'suite')} ran only in part.")
    costly, harmless = xfail_counts(results)
    if costly:
        sentences.append(costly_xfails_text(costly))
    if harmless:
        meaning = "known misses, or misses left to a gate or a comparison"
        sentences.append(f"{harmless} {'more ' if costly else ''}xfailed: {meaning}.")
    if skipped := sum(suite.skipped for suite in results.suites):
        sentences.append(f"{skipped} skipped.")
    if results.failed_by_strict:
        sentences.append("The run is strict, so it exits with 1.")
    return " ".join(sentences)


def _remark(report: Report, cause: Cause) -> Remark:
    wording, section = wording_of(cause), report.section_of(cause)
    tone, title = status_of(cause.verdict)
    if cause.level == "pass":
        tone, title = "plain", wording.note_title
    text, accept = cause.text, ""
    notes = [*cause.details, *_reason_notes(cause.reasons, cause.other_reasons)]
    if cause.fix:
        notes.append(f"fix: {cause.fix}")
    if section and wording.form == "drift" and (drift := section.suite.drift):
        text, notes = drift_measure(drift), list(drift_notes(drift))
        accept = report.commands.to_accept(section.suite)
    elif section and wording.form == "gates":
        gates = [gate for gate in section.suite.gates if gate.id in cause.details]
        text, notes = "", [gate_text(gate, section.suite) for gate in gates]
    elif section and wording.form == "faults":
        notes = list(_fault_notes(section))
    name = section.name if section else None
    return Remark(tone, title, text, notes, name, cause.cases, cause.verdict, accept)


def _fault_notes(section: Section) -> Iterator[str]:
    for finding, notes, command in section.faults:
        if not finding.is_known:
            yield finding.title
            yield from (Quote(f"  {note}") for note in (*notes, f"again: {command}"))


def _reason_notes(reasons: Mapping[str, int], others: int) -> list[str]:
    notes = [f"{count(times, 'trial')}: {reason}" for reason, times in reasons.items()]
    if more := others + len(notes[MOST_LISTED:]):
        return [*notes[:MOST_LISTED], f"and {count(more, 'other cause')}"]
    return notes


def _findings(section: Section) -> Iterator[Remark]:
    """What the suite's figures show, where it is no cause of the verdict."""
    suite, name, status = section.suite, section.name, drift_status(section.suite)
    if suite.drift is not None and status.tone == "good":
        yield Remark(*status, drift_measure(suite.drift), list(drift_notes(suite.drift)), name)
    broken = [rule.id for rule in suite.rules if rule.verdict == "broken"]
    if broken and not suite.is_later_variant:
        yield Remark(
            "plain", "Rules", rule_counts(suite.rules), [f"broken: {listing(broken)}"], name
        )
