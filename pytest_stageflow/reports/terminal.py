"""The summary at the end of a run, in 80 columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

from pytest_stageflow.reports.calibration import correction_text
from pytest_stageflow.reports.comparisons import side_by_side
from pytest_stageflow.reports.drift import drift_lines
from pytest_stageflow.reports.gates import gate_text
from pytest_stageflow.reports.lines import MOST_LISTED, Line, facts, listing, wrapped
from pytest_stageflow.reports.rules import rule_rows
from pytest_stageflow.reports.text import (
    WIDTH,
    count,
    dollars,
    hanging,
    one_line,
    percent,
    span,
    two_places,
)
from pytest_stageflow.reports.trial import role
from pytest_stageflow.results.labels import LabelReport
from pytest_stageflow.results.records import SuiteKey, TrialResult, by_suite
from pytest_stageflow.results.summaries import Results, SuiteSummary
from pytest_stageflow.results.verdicts import fails_run
from pytest_stageflow.suite.data import clip

_MOST_CLASSES = 20


def summary_lines(results: Results) -> Iterator[Line]:
    trials, names = by_suite(results.trials), suite_names(results)
    verdicts = [
        line
        for suite in results.suites
        if suite.drift
        for line in drift_lines(names[suite.key], suite.drift)
    ]
    yield from [*verdicts, Line("")] if verdicts else ()
    for _, group in groupby(results.suites, lambda suite: suite.path):
        variants = list(group)
        for suite in variants:
            yield from _suite_lines(names[suite.key], suite, trials[suite.key])
            yield Line("")
        if len(variants) > 1:
            rows = [(suite.variant or "", suite) for suite in variants]
            yield from side_by_side(f"{one_line(variants[0].id)}: variants", rows)
            yield Line("")
    skipped_extras = [each for each in results.extra_trials if each.outcome == "skipped"]
    yield from _shared_notes([*results.trials, *skipped_extras])
    yield from _run_lines(results)


def suite_names(results: Results) -> dict[SuiteKey, str]:
    """By id, or by path where two suites share one."""
    ids = Counter(name for name, _ in {(suite.id, suite.path) for suite in results.suites})
    return {
        suite.key: suite.label
        if ids[suite.id] == 1
        else suite.label.replace(suite.id, suite.path, 1)
        for suite in results.suites
    }


def cost_text(suites: list[SuiteSummary]) -> str:
    known = sum(suite.calls.known_cost_usd for suite in suites)
    if any(suite.cost_usd is None for suite in suites):
        return f"cost unknown (over {dollars(known)})" if known else "cost unknown"
    return f"cost {dollars(known)}"


def replayed_text(suites: list[SuiteSummary]) -> str:
    total = sum(suite.calls.total for suite in suites)
    return f"{sum(suite.calls.replayed for suite in suites)} of {count(total, 'call')} replayed"


def _suite_lines(name: str, suite: SuiteSummary, trials: list[TrialResult]) -> Iterator[Line]:
    is_red = any(fails_run(trial, suite) for trial in trials)
    is_red = is_red or not all(gate.passed for gate in suite.gates)
    style = "red" if is_red else "yellow" if suite.failed or suite.skipped else "green"
    name = clip(one_line(name), 60) + (" (regression)" if suite.type == "regression" else "")
    if suite.interval is None:
        yield from facts("", [name, "NOTHING CHECKED", f"{suite.skipped} skipped"], "yellow")
        return
    rate = f"{percent(suite.pass_rate)} (95% interval {span(suite.interval)})"
    top = [
        name,
        f"{suite.passed}/{suite.ran} passed",
        rate,
        f"score {two_places(suite.mean_score)}",
    ]
    yield from facts("", top, style)
    k = str(len(suite.pass_at_k))
    parts = [f"pass@{k} {percent(suite.pass_at_k[k])}", f"pass^{k} {percent(suite.pass_all_k[k])}"]
    parts += [f"{len(suite.flaky_cases)} flaky", count(suite.errors, "error")]
    parts += [f"{suite.skipped} skipped"] if suite.skipped else []
    yield from facts("  ", [*parts, cost_text([suite]), replayed_text([suite])])
    if suite.is_later_variant:  # the comparison below says what differs
        return
    yield from _grader_lines(suite)
    for grader in suite.graders:
        if grader.labels is not None:
            yield from _label_lines(grader.id, grader.labels)
    yield from _miss_lines(suite, trials)
    if suite.rules:
        yield from rule_rows(suite)
    for gate in suite.gates:
        verdict, style = ("passed", "") if gate.passed else ("FAILED", "red")
        yield from wrapped(f"  gate {verdict}: ", gate_text(gate), style)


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
        if not grader.ran:
            yield Line("      NOT CHECKED: this grader decided no trial", "yellow")
        if (seen := grader.handoffs) is not None:
            wrong = f"{count(seen.wrong, 'wrong hand-off')} in {seen.runs - seen.expected}"
            yield Line(f"      {wrong}, {seen.missed} missed in {seen.expected}")
        if text := correction_text(suite, grader):
            yield from (Line(line) for line in hanging("      ", text))


def _label_lines(name: str, report: LabelReport) -> Iterator[Line]:
    width = min(max(map(len, [name, *report.classes])), 20)
    yield Line(f"  {clip(name, width + 2):<{width + 2}}  precision  recall    F1  answered")
    worst_first = sorted(report.classes, key=lambda label: report.classes[label].f1)
    for label in sorted(worst_first[:_MOST_CLASSES]):
        scores = report.classes[label]
        numbers = f"{two_places(scores.precision):>9}  {scores.recall:6.2f}  {scores.f1:.2f}"
        answers = sorted(report.confusion[label].items(), key=lambda pair: -pair[1])
        row = ", ".join(f"{clip(one_line(answer), 20)} {times}" for answer, times in answers)
        lead = f"    {clip(one_line(label), width):<{width}}  {numbers}  "
        yield Line(clip(lead + row, WIDTH))
    if len(worst_first) > _MOST_CLASSES:
        yield Line(f"    {len(worst_first) - _MOST_CLASSES} better classes are in the results file")


def _miss_lines(suite: SuiteSummary, trials: list[TrialResult]) -> Iterator[Line]:
    broken: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        for grader in trial.must_pass_failures:
            broken[grader].append(f"{trial.case}[r{trial.repeat}]" + " (xfail)" * bool(trial.xfail))
    for grader, names in broken.items():
        yield from wrapped("  must_pass failed: ", f"{grader} in {listing(names)}", "red")
    missed = [each for each in trials if each.outcome == "failed" and not each.must_pass_failures]
    if missed:
        yield from wrapped("  score too low: ", listing(dict.fromkeys(t.case for t in missed)))
    if suite.flaky_cases:
        yield from wrapped("  flaky: ", listing(suite.flaky_cases))
    if hidden := suite.failed_grades_in_passing_trials:
        yield Line(f"  {count(hidden, 'failed grade')} inside passing trials; -vv shows them")


def _shared_notes(trials: list[TrialResult]) -> Iterator[Line]:
    """Each cause once, however many trials it touched."""
    errors = Counter(trial.problem for trial in trials if trial.outcome == "error")
    for problem, times in errors.most_common(MOST_LISTED):
        yield from wrapped(f"ERROR in {count(times, 'trial')}: ", clip(problem, 600), "red")
    if len(errors) > MOST_LISTED:
        yield Line(f"and {count(len(errors) - MOST_LISTED, 'other error')}", "red")
    skips = Counter(trial.reason for trial in trials if trial.outcome == "skipped")
    for reason, times in skips.most_common(MOST_LISTED):
        yield from wrapped(f"NOT CHECKED: {count(times, 'trial')} skipped: ", reason, "yellow")
    warnings = Counter(warning for trial in trials for warning in trial.warnings)
    for warning, times in warnings.most_common(MOST_LISTED):
        yield from wrapped(f"warning in {count(times, 'trial')}: ", clip(warning, 300), "yellow")


def _run_lines(results: Results) -> Iterator[Line]:
    suites = results.suites
    if unpriced := sum(suite.calls.unpriced for suite in suites):
        text = f"{count(unpriced, 'call')} had no known price, so the cost cap does not cover them"
        yield from wrapped("warning: ", text, "yellow")
    if not results.complete:
        yield Line("The run stopped early or is not whole, so no gate was applied.", "red")
    if results.deferred:
        yield Line("Gates and drift are NOT CHECKED here, but by stageflow-eval merge.", "yellow")
    if extras := sum(trial.outcome != "skipped" for trial in results.extra_trials):
        yield Line(f"{count(extras, 'extra trial')} ran: their calls count, their scores do not.")
    for problem in results.problems:
        yield from wrapped("ERROR: ", problem, "red")
    passed, ran = sum(suite.passed for suite in suites), sum(suite.ran for suite in suites)
    tally = f"{passed} of {count(ran, 'trial')} passed" if ran else "No trial was checked"
    yield from facts("", [tally, cost_text(suites), replayed_text(suites)], "bold")
