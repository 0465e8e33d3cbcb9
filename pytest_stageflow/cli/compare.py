"""`stageflow-eval compare A B`: two results files side by side."""

import argparse
from pathlib import Path

from pytest_stageflow.cli.common import show
from pytest_stageflow.core.errors import SuiteError, relative
from pytest_stageflow.reports.wording.comparisons import side_by_side
from pytest_stageflow.reports.wording.lines import Line, listing, wrapped
from pytest_stageflow.results.pairing import pair_runs
from pytest_stageflow.store.runs import read_results


def run(options: argparse.Namespace) -> int:
    runs = {"A": read_results(options.first), "B": read_results(options.second)}
    pairs, unpaired = pair_runs(runs["A"], runs["B"])
    if not any(pair.second.comparison for pair in pairs):
        raise SuiteError("no case was judged in both files", "name two runs of the same suite")
    for (name, results), path in zip(runs.items(), (options.first, options.second), strict=True):
        note = "" if results.complete else " (this run is not whole)"
        show(wrapped(f"{name}: ", relative(path, Path.cwd()) + note, "yellow" if note else ""))
    for first, second, changed in pairs:
        show([Line(""), *side_by_side(second.label, [("A", first), ("B", second)])])
        if changed:
            show(wrapped("  changed: ", listing(changed)))
    if unpaired:
        show([Line(""), *wrapped("in one file only: ", listing(unpaired), "yellow")])
    return 0
