"""The end of the terminal summary: notes, the verdict, its causes, and what to run next."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.causes import STYLES, lead_of, wording_of
from pytest_stageflow.reports.wording.commands import TO_ACCEPT
from pytest_stageflow.reports.wording.drift import drift_lines
from pytest_stageflow.reports.wording.faults import FaultText
from pytest_stageflow.reports.wording.gates import gate_text
from pytest_stageflow.reports.wording.lines import MOST_LISTED, Line, facts, listing, wrapped
from pytest_stageflow.reports.wording.overall import costly_xfails_text
from pytest_stageflow.reports.wording.report import Report
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.results.verdict.causes import Cause
from pytest_stageflow.results.verdict.run import xfail_counts


def cause_lines(report: Report, causes: Sequence[Cause]) -> Iterator[Line]:
    """The lines that explain each cause, in the order given."""
    pooled = set()
    for cause in causes:
        style = "red" if cause.level == "fail" else "yellow"
        section, form = report.section_of(cause), wording_of(cause).form
        suite, name = (section.suite, one_line(section.name)) if section else (None, "")
        if form == "implied" or cause.id in pooled:
            continue
        if form == "pooled":
            pooled.add(cause.id)
            yield from _pooled_lines([c for c in causes if c.id == cause.id], style)
        elif form == "drift" and suite and suite.drift:
            is_accepted = cause.verdict == "regression_accepted"
            yield from drift_lines(name, suite.drift, is_accepted=is_accepted)
            yield from _accept_lines(report.commands.to_accept(suite))
        elif form == "gates" and suite:
            for gate in (gate for gate in suite.gates if gate.id in cause.details):
                yield from wrapped(f"{name}: gate FAILED: ", gate_text(gate, suite), style)
        elif form == "faults" and section:
            yield from _fault_lines(section.faults, name)
        elif form == "details":
            for detail in cause.details:
                yield from wrapped(lead_of(cause), detail, style)
        else:
            yield from _sentence_lines(cause, name, style)


def _accept_lines(command: str) -> list[Line]:
    return [Line(f"  {TO_ACCEPT}"), command_line("    ", command)] if command else []


def _fault_lines(faults: Iterable[FaultText], name: str) -> Iterator[Line]:
    for finding, notes, command in faults:
        if not finding.is_known:
            yield from wrapped(f"{name}: FAULT: ", finding.title, "red")
            for note in notes:
                yield from wrapped("  ", note, "")
            yield command_line("  again: ", command)


def _sentence_lines(cause: Cause, suite: str, style: str) -> Iterator[Line]:
    text = f"{suite}: {cause.text}" if suite else cause.text
    if cause.details:
        text += f" ({listing(cause.details)})"
    lead = lead_of(cause)
    is_plain_note = cause.level == "pass" and not lead
    yield from wrapped(lead, text, "" if is_plain_note else style)
    if cause.fix:
        yield from wrapped("  fix: ", cause.fix, style)


def _pooled_lines(causes: Sequence[Cause], style: str) -> Iterator[Line]:
    reasons: Counter[str] = Counter()
    for cause in causes:
        reasons.update(cause.reasons)
    for reason, times in reasons.most_common(MOST_LISTED):
        lead = lead_of(causes[0]).format(count(times, "trial"))
        yield from wrapped(lead, reason, style)
    more = max(len(reasons) - MOST_LISTED, 0) + sum(cause.other_reasons for cause in causes)
    if more:
        yield Line(f"and {count(more, 'other cause')}", style)


def closing_lines(report: Report, for_html: str) -> Iterator[Line]:
    """The verdict, its causes, and the command to run next."""
    results, verdict = report.results, report.verdict
    passed, ran = sum(s.passed for s in results.suites), sum(s.ran for s in results.suites)
    tally = f"{passed} of {count(ran, 'trial')} passed" if ran else "No trial was checked"
    yield from facts("", [tally, report.cost, report.replayed])
    yield Line(f"Verdict: {report.status.title}", STYLES[report.status.tone])
    yield from cause_lines(report, verdict.causes)
    if costly := xfail_counts(results)[0]:
        yield Line(costly_xfails_text(costly), "red")
    if results.failed_by_strict:
        yield Line("The run is strict, so it exits with 1.", "red")
    elif verdict.id == "nothing_checked" and results.exit_status:
        yield Line(f"A run that checked nothing exits with {results.exit_status}.", "yellow")
    yield command_line("Next: ", _next_command(report, for_html), "bold")


def command_line(lead: str, command: str, style: str = "") -> Line:
    """Never wrapped, so that it can be pasted."""
    return Line(lead + one_line(command), style)


def _next_command(report: Report, for_html: str) -> str:
    """The command that shows the most about the worst cause."""
    for cause in report.verdict.causes:
        if cause.id == "deferred":
            return "stageflow-eval merge SHARD.json ..."
        if command := report.commands.for_cause(cause):
            return command
    return for_html if report.results.trials else "pytest --collect-only -q"
