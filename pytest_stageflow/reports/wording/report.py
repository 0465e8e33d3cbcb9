"""A run's results by suite, as the terminal, Markdown and HTML reports all go through them."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from pytest_stageflow.reports.wording.causes import Status, drift_status, status_of
from pytest_stageflow.reports.wording.commands import Commands, Locate
from pytest_stageflow.reports.wording.faults import FaultText, fault_texts
from pytest_stageflow.reports.wording.groups import GroupText, group_texts
from pytest_stageflow.reports.wording.tallies import cost_text, replayed_text
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import SuiteKey, TrialResult, by_suite
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.causes import Cause


class Section(NamedTuple):
    """One suite, or one variant of it."""

    suite: SuiteSummary
    name: str  # has its path in place of its id, where two suites share an id
    status: Status
    trials: list[TrialResult]
    extras: list[TrialResult]
    groups: list[GroupText]
    faults: list[FaultText]


class Report:
    """`locate` fits the paths in its commands to the folder in which they will be run."""

    def __init__(self, results: Results, locate: Locate = str) -> None:
        self.results = results
        self.verdict = results.verdict
        self.status = status_of(self.verdict.id)
        self.cost = cost_text(results.suites, results.uncounted_cost_usd)
        self.replayed = replayed_text(results.suites)
        self.commands = Commands(results, locate)
        self.sections: dict[SuiteKey, Section] = {}
        ids = Counter(name for name, _ in {(suite.id, suite.path) for suite in results.suites})
        trials, extras = by_suite(results.trials), by_suite(results.extra_trials)
        for suite in results.suites:
            name, own = suite.label, trials[suite.key]
            if ids[suite.id] > 1:
                name = name.replace(suite.id, suite.path, 1)
            groups = list(group_texts(suite, own, self.commands))
            faults = list(fault_texts(suite, own, self.commands))
            status, more = self._status(suite), extras[suite.key]
            self.sections[suite.key] = Section(suite, name, status, own, more, groups, faults)

    def by_file(self) -> list[list[Section]]:
        """Each suite's variants."""
        files = groupby(self.sections.values(), lambda section: section.suite.path)
        return [list(group) for _, group in files]

    def section_of(self, cause: Cause) -> Section | None:
        return self.sections.get((cause.path or "", cause.variant))

    def _status(self, suite: SuiteSummary) -> Status:
        for cause in self.verdict.causes:
            if (cause.path, cause.variant) == suite.key:
                return status_of(cause.verdict)
        if not self.results.complete:
            return Status("warn", "Stopped early")
        if self.results.deferred:
            return status_of("gates_not_checked")
        return Status("plain", "Variant") if suite.is_only_compared else drift_status(suite)
