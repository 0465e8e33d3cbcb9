"""A judge's calibration in words."""

from collections.abc import Iterator

from pytest_stageflow.core.data import as_text, clip, count
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.reports.wording.lines import Line, wrapped
from pytest_stageflow.reports.wording.text import one_line, percent, span
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.results.statistics import interval
from pytest_stageflow.results.summaries import GraderSummary, SuiteSummary
from pytest_stageflow.suite.labelled import Labelled

_FEW_LABELS = 20


def rates_text(judge: Calibration) -> str:
    return (
        f"true positive rate {percent(judge.true_positive_rate)}, "
        f"true negative rate {percent(judge.true_negative_rate)}, "
        f"from {count(judge.labels, 'label')}"
    )


def correction_text(suite: SuiteSummary, grader: GraderSummary) -> str | None:
    """The grader's pass rate corrected for its judge's errors, or why there is none."""
    if (judge := suite.calibrations.get(grader.id)) is None:
        return None
    if judge.prompts_changed:
        made = f"it was made with version {judge.prompt_version} of the judges' prompts"
        return f"its calibration has lapsed, since {made}: calibrate again"
    if judge.lapsed:
        return "its calibration has lapsed, since the rubric or the judge changed: calibrate again"
    if not judge.beats_chance:
        return f"its judge is no better than chance ({rates_text(judge)})"
    if grader.corrected is None:
        if not grader.passed + grader.failed:
            return None
        return (
            f"its calibration ({rates_text(judge)}) does not fit these grades: label some of them"
        )
    rate, interval = percent(grader.corrected.pass_rate), span(grader.corrected.interval)
    basis = f"95% interval {interval}; {rates_text(judge)}"
    return f"corrected for the judge's errors: {rate} ({basis})"


def disagreement_lines(rows: list[Labelled], grades: list[Grade]) -> Iterator[Line]:
    for (case, should_pass, *_), grade in zip(rows, grades, strict=True):
        if grade.outcome != ("passed" if should_pass else "failed") and grade.outcome != "error":
            said = {"passed": "pass", "failed": "fail"}.get(grade.outcome, "nothing to grade")
            label = "pass" if should_pass else "fail"
            title = f"{case.where} {case.id}: labelled {label}, judged {said}"
            yield from wrapped("", title, "yellow")
            yield from wrapped("  output: ", clip(one_line(as_text(case.output)), 300))
            yield from wrapped("  judge: ", clip(one_line(grade.reason), 300))


def picked_lines(rows: list[Labelled], grades: list[Grade]) -> Iterator[Line]:
    """How the judge did on the rows that are in no rate."""
    agreed = [
        grade.outcome == ("passed" if row.should_pass else "failed")
        for row, grade in zip(rows, grades, strict=True)
        if not row.is_in_sample
    ]
    if agreed:
        text = f"Left out of the rates: {count(len(agreed), 'row')} not chosen at random."
        yield from wrapped("", f"{text} The judge agrees with {sum(agreed)} of them.")


def calibration_lines(name: str, judge: Calibration) -> Iterator[Line]:
    title = f"{name}, judged by {one_line(judge.judge)}, against {count(judge.labels, 'label')}"
    yield from wrapped("", title, "bold")
    rates = (
        ("agreement", judge.true_positives + judge.true_negatives, judge.labels),
        ("true positive rate", judge.true_positives, judge.positives),
        ("true negative rate", judge.true_negatives, judge.negatives),
    )
    for label, right, total in rates:
        spread = span(interval(right / total, total))
        rate = percent(right / total)
        yield Line(f"  {label:<18} {rate:>5}  {right} of {total} (95% interval {spread})")
    yield Line(f"  Cohen's kappa      {judge.kappa:>5.2f}")
    if not judge.beats_chance:
        yield Line("This judge is no better than chance, so no rate is corrected by it.", "red")
    elif min(judge.positives, judge.negatives) < _FEW_LABELS:
        text = f"With under {_FEW_LABELS} labels of a kind, corrected rates have wide intervals."
        yield Line(text, "yellow")
