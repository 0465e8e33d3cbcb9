"""Writing the reports that were asked for, and keeping the run for later ones."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.reports.saving import could_not_write
from pytest_stageflow.reports.wording.lines import Line
from pytest_stageflow.results.document import Results
from pytest_stageflow.store.runs import earlier_runs, keep_run, results_json


def write_reports(results: Results, paths: Mapping[str, Path], root: Path) -> None:
    """Write a report for each form in `paths`. One that cannot be written fails the run."""
    written: dict[str, Path] = {}
    for form, path in paths.items():
        try:
            write_atomically(path, report_text(form, results, root))
        except OSError as error:
            results.problems.append(could_not_write(path, error))
            results.exit_status = results.exit_status or 1
            write_reports(results, written, root)  # so that they show the failure too
        else:
            written[form] = path


def report_text(form: str, results: Results, root: Path) -> str | Iterator[str]:
    """The report in one of the forms "html", "markdown" and "json"."""
    if form == "html":
        from pytest_stageflow.reports.html.page import html_report

        return html_report(results, earlier_runs(root, results))
    if form == "markdown":
        from pytest_stageflow.reports.markdown import markdown_report

        return markdown_report(results)
    return results_json(results)


def keep_recent(root: Path, results: Results) -> Iterator[Line]:
    """Keep the run, and yield a warning if that fails."""
    try:
        keep_run(root, results)
    except OSError as error:
        yield Line(f"warning: this run is not kept in .stageflow/runs ({error.strerror})", "yellow")
