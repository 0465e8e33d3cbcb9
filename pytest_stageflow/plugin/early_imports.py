"""A conftest or a test file may import an app before its suite has put it under `capture`."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_stageflow.plugin.imports import import_whole
from pytest_stageflow.plugin.options import is_suite

_IMPORT_LATER = "import the app inside a test or a fixture, so that its suite imports it first"
_ADD_CAPTURE = 'add "capture: true" to the target, and run once with --eval-record'


def is_offline(options: Any) -> bool:
    return bool(options.eval_cache == "only" or options.eval_dry_run)


@contextmanager
def refusing_model_calls(config: pytest.Config, options: Any, fix: str = "") -> Iterator[None]:
    """On a replay or a dry run. Raises UsageError if there was one, whatever became of it."""
    if not is_offline(options):
        yield
        return
    import_whole("pytest_stageflow.capture.in_process.hooks")
    from pytest_stageflow.capture.guard import Guard
    from pytest_stageflow.capture.in_process import hooks, owners

    hooks.install_for(config.add_cleanup, is_dry=options.eval_dry_run)
    app = owners.App(Guard(None, is_offline=True, fix=fix or _IMPORT_LATER), is_setup=True)
    try:
        with owners.running_app(app):
            yield
    finally:
        app.close()
        if problem := app.guard.report(None):
            raise pytest.UsageError(problem) from None


class EarlyImports:
    """A plugin of each run that records, replays or estimates."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        config = collector.config
        fix = _ADD_CAPTURE if is_suite(collector.path, config) else _IMPORT_LATER
        report = None
        try:
            with refusing_model_calls(config, config.option, fix):
                report = yield
        except pytest.UsageError as error:
            if report is None:
                raise
            report.outcome, report.longrepr, report.result = "failed", str(error), []
        if isinstance(collector, pytest.Directory):
            # A suite then imports its app, and records its calls, before a test file does.
            report.result.sort(key=lambda node: not is_suite(node.path, config))
        return report
