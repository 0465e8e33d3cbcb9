"""The run's verdict in words, for the Markdown and HTML reports and the end of the terminal's."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.causes import wording_of
from pytest_stageflow.reports.wording.commands import accept_command
from pytest_stageflow.reports.wording.drift import drift_measure, drift_notes
from pytest_stageflow.reports.wording.edits import Quote
from pytest_stageflow.reports.wording.faults import fault_texts
from pytest_stageflow.reports.wording.gates import gate_text
from pytest_stageflow.reports.wording.lines import MOST_LISTED, listing
from pytest_stageflow.reports.wording.rules import rule_counts
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import SuiteKey
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.accounts import part_of
from pytest_stageflow.results.verdict.causes import VERDICTS, Cause, RunVerdict
from pytest_stageflow.results.verdict.run import drift_verdict, xfail_counts

Tone = Literal["bad", "warn", "good", "plain"]
WORST_FIRST: tuple[Tone, ...] = ("bad", "warn", "good", "plain")

_TONES: dict[str, Tone] = {"fail": "bad", "warn": "warn", "pass": "good"}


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


class Status(NamedTuple):
    tone: Tone
    title: str


class Overall(NamedTuple):
    """The run's verdict, worded once for both the Markdown and the HTML report."""

    status: Status
    tally: str
    remarks: list[Remark]  # the worst first
    suites: dict[str, Status]  # by name


def overall(results: Results) -> Overall:
    verdict, names = results.verdict, suite_names(results)
    suites = {suite.key: suite for suite in results.suites}
    remarks = []
    for cause in (*verdict.causes, *verdict.notes):
        if cause.path is None:
            remarks.append(_remark(results, cause, None))
        else:
            key = cause.path, cause.variant
            remarks.append(_remark(results, cause, suites[key])._replace(suite=names[key]))
    for key, suite in suites.items():
        remarks += [remark._replace(suite=names[key]) for remark in _findings(suite)]
    remarks.sort(key=lambda remark: WORST_FIRST.index(remark.tone))
    statuses = {names[key]: suite_status(results, verdict, each) for key, each in suites.items()}
    return Overall(status_of(verdict.id), _tally(results), remarks, statuses)


def status_of(verdict: str) -> Status:
    return Status(_TONES[VERDICTS[verdict]], verdict.replace("_", " ").capitalize())


def drift_status(suite: SuiteSummary) -> Status:
    return status_of(drift_verdict(suite) or "passed")


def suite_status(results: Results, verdict: RunVerdict, suite: SuiteSummary) -> Status:
    for cause in verdict.causes:
        if (cause.path, cause.variant) == suite.key:
            return status_of(cause.verdict)
    if not results.complete:
        return Status("warn", "Stopped early")
    if results.deferred:
        return status_of("gates_not_checked")
    return Status("plain", "Variant") if suite.is_only_compared else drift_status(suite)


def suite_names(results: Results) -> dict[SuiteKey, str]:
    """The name to show for each suite: its id, or its path where two suites share an id."""
    ids = Counter(name for name, _ in {(suite.id, suite.path) for suite in results.suites})
    names = {suite.key: suite.label for suite in results.suites}
    for suite in results.suites:
        if ids[suite.id] > 1:
            names[suite.key] = suite.label.replace(suite.id, suite.path, 1)
    return names


def lacks_baseline(suite: SuiteSummary) -> bool:
    """Whether the suite could have a baseline and has none. Later variants never have one."""
    could = bool(suite.all_cases) and not suite.is_later_variant
    return could and suite.baseline is None and not suite.accepts_drift


def costly_xfails_text(number: int) -> str:
    return f"{count(number, 'trial')} that pytest shows as xfailed made a gate fail."


def _tally(results: Results) -> str:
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


def _remark(results: Results, cause: Cause, suite: SuiteSummary | None) -> Remark:
    wording = wording_of(cause)
    tone, title = status_of(cause.verdict)
    if cause.level == "pass":
        tone, title = "plain", wording.note_title
    text, accept = cause.text, ""
    notes = [*cause.details, *_reason_notes(cause.reasons, cause.other_reasons)]
    if cause.fix:
        notes.append(f"fix: {cause.fix}")
    if suite is not None and suite.drift is not None and wording.form == "drift":
        text, notes = drift_measure(suite.drift), list(drift_notes(suite.drift))
        accept = shlex.join(accept_command(suite) or [])
    if suite is not None and wording.form == "gates":
        text, notes = "", [gate_text(g, suite) for g in suite.gates if g.id in cause.details]
    if suite is not None and wording.form == "faults":
        notes = list(_fault_notes(results, suite))
    return Remark(tone, title, text, notes, cases=cause.cases, verdict=cause.verdict, accept=accept)


def _fault_notes(results: Results, suite: SuiteSummary) -> Iterator[str]:
    for finding, notes, command in fault_texts(results, suite):
        if not finding.is_known:
            yield finding.title
            yield from (Quote(f"  {note}") for note in (*notes, f"again: {shlex.join(command)}"))


def _reason_notes(reasons: Mapping[str, int], others: int) -> list[str]:
    notes = [f"{count(times, 'trial')}: {reason}" for reason, times in reasons.items()]
    if more := others + len(notes[MOST_LISTED:]):
        return [*notes[:MOST_LISTED], f"and {count(more, 'other cause')}"]
    return notes


def _findings(suite: SuiteSummary) -> Iterator[Remark]:
    """What the suite's figures show, where it is no cause of the verdict."""
    status = drift_status(suite)
    if suite.drift is not None and status.tone == "good":
        yield Remark(*status, drift_measure(suite.drift), list(drift_notes(suite.drift)))
    broken = [rule.id for rule in suite.rules if rule.verdict == "broken"]
    if broken and not suite.is_later_variant:
        yield Remark("plain", "Rules", rule_counts(suite.rules), [f"broken: {listing(broken)}"])
