"""`stageflow-eval rules show`."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from pytest_stageflow.cli.common import show, whole_path
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.reports.wording.lines import Line, wrapped
from pytest_stageflow.reports.wording.rules import rule_page, rule_rows
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.store.runs import read_results, recent_runs, root_of_runs


def run(options: argparse.Namespace) -> int:
    path = whole_path(options.suite)
    runs: Iterable[Results] = recent_runs(root_of_runs(path.parent))
    if options.results:
        runs = [read_results(options.results)]
    results, suite = _last_with(options.suite, path, runs)
    rules = {rule.id: rule for rule in suite.rules}
    if not rules:
        raise SuiteError(f"{suite.id} had no rules", "add some with stageflow-eval rules extract")
    if options.rule is not None and options.rule not in rules:
        raise SuiteError(f'there is no rule "{options.rule}"', suggest(options.rule, rules))
    show(wrapped("", f"{suite.label}, from the run of {results.started[:19]} UTC"))
    if options.rule is None:
        show(rule_rows(suite))
    else:
        trials = [trial for trial in results.trials if trial.suite_key == suite.key]
        show([Line(""), *rule_page(rules[options.rule], trials)])
    return 0


def _last_with(name: str, path: Path, runs: Iterable[Results]) -> tuple[Results, SuiteSummary]:
    for results in runs:
        # The longest path is the closest match, and of equals the first is the first variant.
        for suite in sorted(results.suites, key=lambda suite: -len(suite.path)):
            if suite.id == name or path.as_posix().endswith(f"/{suite.path}"):
                return results, suite
    raise SuiteError(f"no run of {name} was found", "run it with pytest first")
