"""The summary at the end of a run, in 80 columns."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.terminal.ending import cause_lines, closing_lines, command_line
from pytest_stageflow.reports.wording.calibration import correction_text
from pytest_stageflow.reports.wording.causes import STYLES, drift_status
from pytest_stageflow.reports.wording.choices import choice_notes
from pytest_stageflow.reports.wording.commands import Locate
from pytest_stageflow.reports.wording.comparisons import comparison_text, side_by_side
from pytest_stageflow.reports.wording.drift import drift_lines, drift_notes
from pytest_stageflow.reports.wording.gates import gate_line
from pytest_stageflow.reports.wording.lines import Line, facts, listing, wrapped
from pytest_stageflow.reports.wording.overall import lacks_baseline
from pytest_stageflow.reports.wording.report import Report, Section
from pytest_stageflow.reports.wording.rules import rule_counts, rule_rows
from pytest_stageflow.reports.wording.tallies import cost_text, handoffs_text, replayed_text
from pytest_stageflow.reports.wording.text import (
    WIDTH,
    hanging,
    one_line,
    percent,
    span,
    two_places,
)
from pytest_stageflow.reports.wording.trial import role
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.labels import LabelReport
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.accounts import part_of

_MOST_CLASSES = 20
_MOST_GROUPS = 8
_MOST_TAGS = 8


def summary_lines(
    results: Results,
    notes: Sequence[Line],
    locate: Locate = str,
    shown: Callable[[str], bool] = lambda warning: False,
    *,
    verbose: bool,
    for_html: Sequence[str] = ("stageflow-eval", "report"),
) -> Iterator[Line]:
    """The whole summary: each suite, then `notes`, then the verdict and its causes.

    `shown` says whether pytest has already printed a warning, which is then left out.
    `for_html` is the command that makes this run's HTML report.
    """
    report = Report(results, locate)
    above = list(_suite_lines(report, verbose=verbose))
    seen: set[str] = set()
    for cause in (*report.verdict.causes, *report.verdict.notes):
        if cause.id in ("suite_gaps", "suite_warnings"):  # a suite's variants share them
            cause.details = [text for text in cause.details if text not in seen]
            seen.update(cause.details)
        if cause.id == "suite_warnings":
            cause.details = [text for text in cause.details if not shown(text)]
    above += cause_lines(report, report.verdict.notes)
    # An adaptive run's repeats have a note of their own.
    others = (trial for trial in results.extra_trials if trial.purpose != "repeat")
    if extras := sum(trial.outcome != "skipped" for trial in others):
        text = f"{count(extras, 'extra trial')} ran: their calls count, their scores do not."
        above.append(Line(text))
    above += notes
    yield from above
    if above and above[-1].text:
        yield Line("")
    yield from closing_lines(report, shlex.join(for_html))


def _suite_lines(report: Report, *, verbose: bool) -> Iterator[Line]:
    """Each suite with its variants: in full if it failed or under -v, and otherwise in brief."""
    needs_replay_note = False
    for sections in report.by_file():
        variants = [section.suite for section in sections]
        in_full = verbose or any(section.status.tone == "bad" for section in sections)
        for suite, section in zip(variants, sections, strict=True):
            yield from _headline(section.name, suite, STYLES[section.status.tone], in_full=in_full)
            if suite.ran and in_full:
                yield from _detail_lines(section.name, suite, section.trials)
                yield from _group_lines(section)
                yield Line("")
            elif suite.ran:
                yield from _brief_lines(suite)
                if suite.drift and suite.drift.replayed and drift_status(suite).tone == "good":
                    needs_replay_note = True
        if in_full and len(variants) > 1:
            rows = [(suite.variant or "", suite) for suite in variants]
            yield from side_by_side(f"{one_line(variants[0].id)}: variants", rows)
            yield Line("")
        if variants[0].choice is not None:
            answer, *standings = choice_notes(variants[0].choice)
            yield from wrapped("", answer, "bold")
            for text in standings:
                yield from wrapped("  ", text)
            yield Line("")
    if needs_replay_note:
        yield Line("Answers were replayed, so they tell nothing about the provider.")


def _headline(name: str, suite: SuiteSummary, style: str, *, in_full: bool) -> Iterator[Line]:
    parts = [clip(one_line(name), 60) + (" (regression)" if suite.type == "regression" else "")]
    if suite.interval is None:
        return facts("", [*parts, "NOTHING CHECKED", f"{suite.skipped} skipped"], "yellow")
    parts.append(f"{suite.passed}/{suite.ran} passed")
    parts.append(f"{percent(suite.pass_rate)} (95% interval {span(suite.interval)})")
    if part := part_of(suite):
        parts.append(part)
    if in_full:
        parts.append(f"score {two_places(suite.mean_score)}")
    return facts("", parts, style)


def _brief_lines(suite: SuiteSummary) -> Iterator[Line]:
    """For a suite that did not fail: the checks that it passed, and any notes."""
    if suite.is_later_variant:
        if suite.comparison is not None:
            yield from wrapped("  ", f"{suite.variant} {comparison_text(suite.comparison)}")
        return
    if parts := _passed_checks(suite):
        yield from facts("  ", parts)
    if suite.drift is not None and drift_status(suite).tone == "good":
        # The note on replayed answers is printed once, after the last suite.
        for note in drift_notes(suite.drift.model_copy(update={"replayed": 0})):
            yield from wrapped("  ", note)
    for grader in suite.graders:
        if grader.corrected is None and (doubt := correction_text(suite, grader)):
            yield from wrapped("  ", f"{grader.id}: {doubt}", "yellow")
    if suite.rules and suite.mutates:  # the user asked for these with --eval-mutate
        yield from rule_rows(suite)


def _passed_checks(suite: SuiteSummary) -> list[str]:
    held = [gate for gate in suite.gates if gate.passed and gate.id != "drift"]
    parts = [gate_line(gate, suite) for gate in held]
    if len(held) > 1 or (held and (suite.rules or suite.drift)):
        parts = [f"{count(len(held), 'gate')} passed"]
    drift, status = suite.drift, drift_status(suite)
    if drift is not None and status.tone == "good":
        rates = f"{percent(drift.baseline_pass_rate)} -> {percent(drift.pass_rate)}"
        parts.append(f"{status.title}: {rates} over {count(drift.compared, 'case')}")
    if suite.rules and not suite.mutates:
        parts.append(f"{count(len(suite.rules), 'rule')}: {rule_counts(suite.rules)}")
    if lacks_baseline(suite):
        parts.append("no baseline")
    return parts


def _detail_lines(name: str, suite: SuiteSummary, trials: list[TrialResult]) -> Iterator[Line]:
    """Failed gates, and drift that is not green, are left to the verdict's causes."""
    k = str(len(suite.pass_at_k))
    parts = [f"pass@{k} {percent(suite.pass_at_k[k])}", f"pass^{k} {percent(suite.pass_all_k[k])}"]
    if suite.adaptive:  # one round cannot give them
        parts = []
    parts += [f"{len(suite.flaky_cases)} flaky", count(suite.errors, "error")]
    parts += [f"{suite.skipped} skipped"] if suite.skipped else []
    parts += [cost_text([suite]), replayed_text([suite])]
    parts += ["no baseline"] if lacks_baseline(suite) else []
    yield from facts("  ", parts)
    if suite.is_later_variant:  # the comparison below says what differs
        return
    yield from _grader_lines(suite)
    for grader in suite.graders:
        if grader.labels is not None:
            yield from _label_lines(grader.id, grader.labels)
    yield from _tag_lines(suite)
    yield from _miss_lines(suite, trials)
    if suite.rules:
        yield from rule_rows(suite)
    for gate in suite.gates:
        if gate.passed:
            yield from wrapped("  ", gate_line(gate, suite))
    if suite.drift is not None and drift_status(suite).tone == "good":
        yield from drift_lines(name, suite.drift)


def _grader_lines(suite: SuiteSummary) -> Iterator[Line]:
    graders = suite.graders
    width = min(max((len(grader.id) for grader in graders), default=0), 30)
    for grader in graders:
        tally = f"{grader.passed}/{grader.ran}"
        parts = [f"{clip(grader.id, width):<{width}}  {role(grader):<9} {tally:>9} passed"]
        parts += [] if grader.must_pass else [f"score {two_places(grader.mean_score)}"]
        parts += [count(grader.errors, "error")] if grader.errors else []
        parts += [f"{grader.skipped} skipped"] if grader.skipped else []
        yield from facts("    ", parts)
        if grader.handoffs is not None:
            yield from map(Line, hanging("      ", handoffs_text(grader.handoffs)))
        if text := correction_text(suite, grader):
            yield from (Line(line) for line in hanging("      ", text))


def _tag_lines(suite: SuiteSummary) -> Iterator[Line]:
    rated = [(tag, tag.interval) for tag in suite.tags if tag.interval]
    if not rated:
        return
    yield Line("  by tag:")
    width = min(max(len(tag.id) for tag, _ in rated[:_MOST_TAGS]), 26)
    for tag, interval in rated[:_MOST_TAGS]:
        name, tally = clip(one_line(tag.id), width), f"{tag.passed}/{tag.ran}"
        rate = f"{percent(tag.pass_rate):>4} (95% interval {span(interval)})"
        yield Line(f"    {name:<{width}}  {tally:>9} passed  {rate}")
    if (hidden := len(rated) - _MOST_TAGS) > 0:
        yield Line(f"    {count(hidden, 'more tag')}, none lower, in the results file")


def _label_lines(name: str, report: LabelReport) -> Iterator[Line]:
    width = min(max(map(len, [name, *report.classes])), 20)
    yield Line(f"  {clip(name, width + 2):<{width + 2}}  precision  recall    F1  answered")
    for label in report.worst(_MOST_CLASSES):
        scores = report.classes[label]
        numbers = f"{two_places(scores.precision):>9}  {scores.recall:6.2f}  {scores.f1:.2f}"
        answers = sorted(report.confusion[label].items(), key=lambda pair: -pair[1])
        row = ", ".join(f"{clip(one_line(answer), 20)} {times}" for answer, times in answers)
        lead = f"    {clip(one_line(label), width):<{width}}  {numbers}  "
        yield Line(clip(lead + row, WIDTH))
    if (hidden := len(report.classes) - _MOST_CLASSES) > 0:
        yield Line(f"    {hidden} better classes are in the results file")


def _miss_lines(suite: SuiteSummary, trials: list[TrialResult]) -> Iterator[Line]:
    broken: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        for grader in trial.must_pass_failures:
            mark = " (xfail)" if trial.xfail else ""
            broken[grader].append(f"{trial.case}[r{trial.repeat}]{mark}")
    for grader, names in broken.items():
        yield from wrapped("  must_pass failed: ", f"{grader} in {listing(names)}", "red")
    missed = [each for each in trials if each.outcome == "failed" and not each.must_pass_failures]
    grouped = {name for group in suite.failure_groups for name in group.trials}
    if alone := [each.case for each in missed if (each.case, each.repeat) not in grouped]:
        yield from wrapped("  score too low: ", listing(dict.fromkeys(alone)))
    if suite.flaky_cases:
        yield from wrapped("  flaky: ", listing(suite.flaky_cases))
    if hidden := suite.failed_grades_in_passing_trials:
        yield Line(f"  {count(hidden, 'failed grade')} inside passing trials; -vv shows them")


def _group_lines(section: Section) -> Iterator[Line]:
    groups = [group for group in section.groups if not group.is_one_error]
    for group in groups[:_MOST_GROUPS]:
        yield from wrapped("  ", f"{group.title}; {group.traits}".removesuffix("; "), "bold")
        yield from wrapped("    example ", group.example)
        yield command_line("    ", group.command)
    if (hidden := len(groups) - _MOST_GROUPS) > 0:
        yield Line(f"  {count(hidden, 'smaller group')} in the HTML report and the results file")
