"""A suite beside its baseline, and its variants beside each other."""

from collections.abc import Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.html.choices import choice_view
from pytest_stageflow.reports.html.wording import View, rate_view, sentence, unquoted
from pytest_stageflow.reports.wording.causes import drift_status
from pytest_stageflow.reports.wording.comparisons import COLUMNS, cells, comparison_text
from pytest_stageflow.reports.wording.drift import drift_measure, drift_notes
from pytest_stageflow.reports.wording.report import Section
from pytest_stageflow.reports.wording.tallies import passes_text
from pytest_stageflow.reports.wording.text import fraction, points
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.records import by_case
from pytest_stageflow.results.summaries import SuiteSummary

_TONES = {"better": "good", "worse": "bad"}


def comparison_view(sections: Sequence[Section]) -> View | None:
    group, first = [section.suite for section in sections], sections[0].suite
    if len(group) == 1 and first.drift is None:
        return None
    return {
        "name": first.id,
        "path": first.path,
        "suites": [(section.name, section.suite.variant) for section in sections],
        "baseline": first.drift and _baseline(first, first.drift),
        "variants": _variants(group) if len(group) > 1 else None,
        "choice": first.choice and choice_view(first.choice),
        "isChoiceAsked": first.margin is not None,
        "cases": _cases(sections),
    }


def _difference(name: str, tone: str, delta: float, interval: tuple[float, float]) -> View:
    return {
        "name": name,
        "tone": tone,
        "value": delta,
        "interval": interval,
        "text": f"{points(delta)} ({points(interval[0])} to {points(interval[1])})",
    }


def _baseline(suite: SuiteSummary, drift: Drift) -> View:
    status, plot = drift_status(suite), []
    if drift.delta is not None and drift.interval is not None:
        plot.append(_difference("This run", status.tone, drift.delta, drift.interval))
    return {
        "status": status._asdict(),
        "text": sentence(drift_measure(drift)),
        "notes": unquoted(drift_notes(drift)),
        "rates": [
            ("Baseline", rate_view(drift.baseline_pass_rate)),
            ("This run", rate_view(drift.pass_rate)),
        ],
        "differences": plot,
    }


def _variants(group: Sequence[SuiteSummary]) -> View:
    later = [suite for suite in group if suite.is_later_variant]
    notes = [f"{suite.variant} {comparison_text(suite.comparison)}" for suite in later]
    notes += [f"{s.variant} has {count(s.errors, 'error')}" for s in group if s.errors]
    return {
        "against": next(iter(group[0].variants), ""),
        "columns": [sentence(column) for column in COLUMNS],
        "rows": [(suite.variant, cells(suite)) for suite in group],
        "rates": [(suite.variant, rate_view(suite.pass_rate, suite.interval)) for suite in group],
        "differences": [
            _difference(s.variant or "", _TONES.get(c.verdict, "plain"), c.delta, c.interval)
            for s in later
            if (c := s.comparison)
        ],
        "notes": notes,
    }


def _cases(sections: Sequence[Section]) -> View:
    """The cases that differ anywhere: those that moved since the baseline come first."""
    first = sections[0].suite
    moved = {each.case: each for each in first.drift.moved} if first.drift else {}
    found = [each.suite.comparison for each in sections if each.suite.comparison]
    differing = [case for each in found for case in (*each.worse_cases, *each.better_cases)]
    before = first.baseline.cases if first.baseline and first.drift else None
    columns = [by_case(section.trials) for section in sections]
    return {
        "hasBaseline": before is not None,
        "columns": [(each.name, each.suite.variant or "This run") for each in sections],
        "rows": [
            {
                "case": case,
                "before": fraction(before[case].tally) if before and case in before else "-",
                "tallies": [passes_text(column.get(case, ())) for column in columns],
                "status": moved[case].status if case in moved else None,
            }
            for case in dict.fromkeys([*moved, *differing])
        ],
    }
