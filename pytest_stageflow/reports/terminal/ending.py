"""The end of the terminal summary: notes, the verdict, its causes, and what to run next."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.causes import lead_of, wording_of
from pytest_stageflow.reports.wording.commands import (
    TO_ACCEPT,
    Locate,
    accept_command,
    cause_command,
)
from pytest_stageflow.reports.wording.drift import drift_lines
from pytest_stageflow.reports.wording.faults import FaultText, fault_texts
from pytest_stageflow.reports.wording.gates import gate_text
from pytest_stageflow.reports.wording.lines import MOST_LISTED, Line, listing, wrapped
from pytest_stageflow.reports.wording.overall import costly_xfails_text, suite_names
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.causes import Cause, RunVerdict
from pytest_stageflow.results.verdict.run import xfail_counts

STYLES = {"fail": "red", "warn": "yellow", "pass": "green"}


def cause_lines(results: Results, causes: Sequence[Cause], locate: Locate = str) -> Iterator[Line]:
    """The lines that explain each cause, in the order given."""
    names, pooled = suite_names(results), set()
    suites = {suite.key: suite for suite in results.suites}
    for cause in causes:
        style = "red" if cause.level == "fail" else "yellow"
        suite = suites.get((cause.path or "", cause.variant))
        name = one_line(names[suite.key]) if suite else ""
        form = wording_of(cause).form
        if form == "implied" or cause.id in pooled:
            continue
        if form == "pooled":
            pooled.add(cause.id)
            yield from _pooled_lines([c for c in causes if c.id == cause.id], style)
        elif form == "drift" and suite and suite.drift:
            yield from _drift_lines(cause, suite, name, locate)
        elif form == "gates" and suite:
            for gate in (gate for gate in suite.gates if gate.id in cause.details):
                yield from wrapped(f"{name}: gate FAILED: ", gate_text(gate, suite), style)
        elif form == "faults" and suite:
            yield from _fault_lines(fault_texts(results, suite, locate), name)
        elif form == "details":
            for detail in cause.details:
                yield from wrapped(lead_of(cause), detail, style)
        else:
            yield from _sentence_lines(cause, name, style)


def _drift_lines(cause: Cause, suite: SuiteSummary, name: str, locate: Locate) -> Iterator[Line]:
    assert suite.drift is not None
    yield from drift_lines(name, suite.drift, is_accepted=cause.verdict == "regression_accepted")
    if command := accept_command(suite, locate):
        yield Line(f"  {TO_ACCEPT}")
        yield command_line("    ", command)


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


def closing_lines(
    results: Results, verdict: RunVerdict, locate: Locate, report: Sequence[str]
) -> Iterator[Line]:
    """The lines under the verdict: its causes, and the command to run next."""
    yield from cause_lines(results, verdict.causes, locate)
    if costly := xfail_counts(results)[0]:
        yield Line(costly_xfails_text(costly), "red")
    if results.failed_by_strict:
        yield Line("The run is strict, so it exits with 1.", "red")
    elif verdict.id == "nothing_checked" and results.exit_status:
        yield Line(f"A run that checked nothing exits with {results.exit_status}.", "yellow")
    yield command_line("Next: ", _next_command(results, verdict, locate) or report, "bold")


def command_line(lead: str, command: Sequence[str], style: str = "") -> Line:
    """Never wrapped, so that it can be pasted."""
    return Line(lead + one_line(shlex.join(command)), style)


def _next_command(results: Results, verdict: RunVerdict, locate: Locate) -> list[str]:
    """The command that shows the most about the worst cause. Empty if the HTML report does."""
    for cause in verdict.causes:
        if cause.id == "deferred":
            return ["stageflow-eval", "merge", "SHARD.json", "..."]
        if command := cause_command(results, cause, locate):
            return command
    return [] if results.trials else ["pytest", "--collect-only", "-q"]
