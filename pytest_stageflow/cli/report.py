"""`stageflow-eval report`: the HTML or Markdown report of a run that has ended."""

import argparse
from pathlib import Path

from pytest_stageflow.cli.common import DEFAULT_PAGE
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.reports.files import report_text
from pytest_stageflow.reports.saving import could_not_write
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.store.runs import kept_files, read_results, root_of_runs


def run(options: argparse.Namespace) -> int:
    root = root_of_runs(Path.cwd())
    # Only the newest run is tried: if it is damaged, an older one must not be reported instead.
    source = options.results or next(iter(kept_files(root)), None)
    if source is None:
        fix = "run pytest first, or name a file that --eval-json=PATH wrote"
        raise SuiteError("no run is kept in .stageflow/runs, here or in a folder above", fix)
    results = read_results(source)
    for form, path in _paths(options).items():
        try:
            write_atomically(path, report_text(form, results, root))
        except OSError as error:
            raise SuiteError(could_not_write(path, error), f"give --{form} another path") from None
        if path.is_file() and not path.is_symlink():  # not if it is, say, /dev/stdout
            print(f"wrote {path}, for the run of {one_line(results.started)}")
    return 0


def _paths(options: argparse.Namespace) -> dict[str, Path]:
    """Where to write each form of report. No path may be used twice, or be the results file."""
    given = {form: path for form in ("html", "markdown") if (path := getattr(options, form))}
    paths = {form: path.expanduser() for form, path in given.items()} or {"html": DEFAULT_PAGE}
    taken = {options.results.resolve()} if options.results else set()
    for form, path in paths.items():
        if path.resolve() in taken:
            raise SuiteError(f"{path} would be overwritten", f"give --{form} a path of its own")
        taken.add(path.resolve())
    return paths
