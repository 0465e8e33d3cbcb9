"""`stageflow-eval merge`: join the results of shards, and apply the gates once."""

import argparse
from pathlib import Path
from typing import Any

from pytest_stageflow.cli.common import show, whole_path
from pytest_stageflow.core.errors import relative

_FORMS = ("json", "html", "markdown")


def add_to(commands: Any) -> None:
    parser = commands.add_parser("merge", help="join the results of shards, and apply the gates")
    add = parser.add_argument
    add("files", metavar="RESULTS", nargs="+", type=whole_path, help="a shard's --eval-json file")
    for form in _FORMS:
        add(f"--{form}", metavar="PATH", type=whole_path, help=f"write the whole as {form}")
    add("--allow-missing", action="store_true", help="gate on the trials that are there")
    saving = "as --eval-save-baseline; run it in the rootdir"
    add("--save-baseline", action="store_true", help=saving)
    add("--strict", "--eval-strict", action="store_true", help="exit with 1 on a verdict of warn")
    add("-v", "--verbose", action="store_true", help="show the details of suites that passed")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from pytest_stageflow.reports.files import write_reports
    from pytest_stageflow.reports.saving import save_baselines
    from pytest_stageflow.reports.terminal.ending import Invocation
    from pytest_stageflow.reports.terminal.summary import summary_lines
    from pytest_stageflow.results.merging import merge
    from pytest_stageflow.results.verdict.run import OK, settle_exit_status
    from pytest_stageflow.store.runs import read_results

    root = Path.cwd()
    shards = [(relative(path, root), read_results(path)) for path in options.files]
    results = merge(shards, allow_missing=options.allow_missing, accept_drift=options.save_baseline)
    notes = list(save_baselines(results, root)) if options.save_baseline else []
    results.strict = results.strict or options.strict
    settle_exit_status(results, OK, has_other_checks=False)
    paths = {form: path for form in _FORMS if (path := getattr(options, form))}
    write_reports(results, paths, root)
    again = ["stageflow-eval", "merge", *(name for name, _ in shards), "--html=report.html"]
    if options.allow_missing:
        again.append("--allow-missing")
    show(summary_lines(results, notes, Invocation(report=again), verbose=options.verbose))
    return results.exit_status or OK
