"""A judge's calibration in words."""

from pytest_stageflow.reports.text import count, percent, span
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.results.summaries import GraderSummary, SuiteSummary


def rates_text(judge: Calibration) -> str:
    return (
        f"true positive rate {percent(judge.true_positive_rate)}, "
        f"true negative rate {percent(judge.true_negative_rate)}, "
        f"from {count(judge.labels, 'label')}"
    )


def correction_text(suite: SuiteSummary, grader: GraderSummary) -> str | None:
    if (judge := suite.calibrations.get(grader.id)) is None:
        return None
    if judge.lapsed:
        return "its calibration has lapsed, since the rubric or the judge changed: calibrate again"
    if not judge.beats_chance:
        return f"its judge is no better than chance ({rates_text(judge)})"
    if grader.corrected is None:
        return None
    rate, interval = percent(grader.corrected.pass_rate), span(grader.corrected.interval)
    return (
        f"corrected for the judge's errors: {rate} (95% interval {interval}; {rates_text(judge)})"
    )
