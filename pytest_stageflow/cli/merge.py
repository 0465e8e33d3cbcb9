"""`stageflow-eval merge`: join the results of shards, and apply the gates once."""

import argparse
from pathlib import Path

from pytest_stageflow.cli.common import REPORT_FORMS, show
from pytest_stageflow.core.errors import relative
from pytest_stageflow.reports.files import write_reports
from pytest_stageflow.reports.saving import save_baselines
from pytest_stageflow.reports.terminal.summary import summary_lines
from pytest_stageflow.results.merging import merge
from pytest_stageflow.results.verdict.run import OK, settle_exit_status
from pytest_stageflow.store.runs import read_results


def run(options: argparse.Namespace) -> int:
    root = Path.cwd()
    shards = [(relative(path, root), read_results(path)) for path in options.files]
    results = merge(shards, allow_missing=options.allow_missing, accept_drift=options.save_baseline)
    notes = list(save_baselines(results, root)) if options.save_baseline else []
    results.strict = results.strict or options.strict
    settle_exit_status(results, OK, has_other_checks=False)
    paths = {form: path for form in REPORT_FORMS if (path := getattr(options, form))}
    write_reports(results, paths, root)
    again = ["stageflow-eval", "merge", *(name for name, _ in shards), "--html=report.html"]
    if options.allow_missing:
        again.append("--allow-missing")
    show(summary_lines(results, notes, verbose=options.verbose, for_html=again))
    return results.exit_status or OK
