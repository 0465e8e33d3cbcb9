"""Variants, or runs, side by side."""

from collections.abc import Iterator, Sequence

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.wording.lines import Line, listing, wrapped
from pytest_stageflow.reports.wording.text import (
    difference,
    duration,
    exact_dollars,
    one_line,
    percent,
    span,
)
from pytest_stageflow.results.comparisons import Comparison
from pytest_stageflow.results.drift.decisions import FEWEST_CASES
from pytest_stageflow.results.summaries import SuiteSummary

COLUMNS = ("passed", "pass rate", "95% interval", "cost a trial", "latency")
VERDICTS = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
_STYLES = {"better": "green", "worse": "red", "unclear": ""}


def cells(suite: SuiteSummary) -> tuple[str, ...]:
    cost = suite.mean_cost_usd
    return (
        f"{suite.passed}/{suite.ran}",
        percent(suite.pass_rate),
        span(suite.interval) if suite.interval else "-",
        "unknown" if cost is None else exact_dollars(cost),
        duration(suite.mean_latency_ms),
    )


def comparison_text(comparison: Comparison | None) -> str:
    if comparison is None:
        return "has no judged case in common with the first"
    verdict = f"is {VERDICTS[comparison.verdict]} {one_line(comparison.against)}"
    if comparison.verdict == "unclear" and comparison.compared < FEWEST_CASES:
        verdict = f"has too few cases for a verdict against {one_line(comparison.against)}"
    measure = difference(comparison.delta, comparison.interval)
    return f"{verdict}: {measure} over {count(comparison.compared, 'case')}"


def side_by_side(title: str, rows: Sequence[tuple[str, SuiteSummary]]) -> Iterator[Line]:
    yield Line(one_line(title), "bold")
    table = [("", *COLUMNS), *((clip(one_line(name), 22), *cells(suite)) for name, suite in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *rest in table:
        figures = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        yield Line("  ".join(["", name.ljust(widths[0]), *figures]))
    for name, suite in rows:
        if suite.errors:
            yield from wrapped("  ", f"{name} has {count(suite.errors, 'error')}", "red")
    for name, suite in rows[1:]:
        found = suite.comparison
        style = _STYLES[found.verdict] if found else "yellow"
        yield from wrapped("  ", f"{name} {comparison_text(found)}", style)
        if found and found.worse_cases:
            yield from wrapped("    lower on: ", listing(found.worse_cases))
        if found and found.better_cases:
            yield from wrapped("    higher on: ", listing(found.better_cases))
