"""The `stageflow` fixture, which grades a value inside an ordinary test."""

from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

import pytest

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import listed
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.plugin.running.checks import ATTEMPT, Attempt, eval_test
from pytest_stageflow.plugin.running.executor import ENDED
from pytest_stageflow.plugin.running.outbox import COULD_NOT_CHECK
from pytest_stageflow.plugin.running.wiring import parts_of
from pytest_stageflow.reports.wording.text import visible
from pytest_stageflow.reports.wording.trial import grade_property, headline, trial_text
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.verdict.trial import excuse
from pytest_stageflow.targets.context import Surroundings

_Graders = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Stageflow:
    """The value of the `stageflow` fixture. Each `check` counts as a trial in the summary."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._test = eval_test(item)
        self._attempt = item.stash[ATTEMPT] = Attempt()
        self._parts = parts_of(item.config)

    def check(
        self,
        answer: Any,
        *graders: _Graders,
        input: Any = None,
        expected: Any = None,
        pass_threshold: float | None = None,
    ) -> TrialResult:
        """Grade text, JSON data, a message list or an `Output`, and fail the test if it misses.

        A miss raises AssertionError, unless the test's `stageflow` mark leaves it to a gate or a
        baseline. A grade that could not be made fails the test outright.
        """
        __tracebackhide__ = True
        trial = self._trial(answer, graders, pass_threshold, input=input, expected=expected)
        finished = self._parts.executor.run(self._item, trial, Surroundings(), inline=True)
        return self._report(trial, finished.result)

    def acheck(
        self,
        answer: Any,
        *graders: _Graders,
        input: Any = None,
        expected: Any = None,
        pass_threshold: float | None = None,
    ) -> Coroutine[Any, Any, TrialResult]:
        """As `check`, to be awaited. The test's event loop goes on, so checks can be gathered."""
        __tracebackhide__ = True
        trial = self._trial(answer, graders, pass_threshold, input=input, expected=expected)
        self._attempt.unawaited += 1

        async def run() -> TrialResult:
            __tracebackhide__ = True
            finished = await self._parts.executor.run_async(self._item, trial)
            self._attempt.unawaited -= 1
            return self._report(trial, finished.result)

        return run()

    def _trial(
        self, answer: Any, graders: Sequence[_Graders], threshold: float | None, **given: Any
    ) -> Trial:
        __tracebackhide__ = True
        entries = [dict(grader) for each in graders for grader in listed(each)]
        number = self._attempt.checks = self._attempt.checks + 1
        try:
            return self._parts.checks.trial(self._item, number, answer, entries, given, threshold)
        except SuiteError as error:
            self._item.stash[COULD_NOT_CHECK] = True
            raise pytest.fail.Exception(visible(str(error)), pytrace=False) from None

    def _report(self, trial: Trial, result: TrialResult) -> TrialResult:
        __tracebackhide__ = True
        item, pass_threshold = self._item, trial.plan.info.pass_threshold
        self._number_rerun(result)
        item.user_properties += map(grade_property, result.grades)
        if result.outcome == "skipped":
            pytest.skip(result.reason)
        if result.outcome == "passed":
            return result
        reason = excuse(result, trial.plan.info)
        if reason is not None and self._leaves_misses_to_gates():
            self._attempt.excuses.append(reason)  # the test goes on, and may yet fail
            return result
        whole = item.config.get_verbosity() >= 2
        _, _, details = trial_text(result, pass_threshold, whole=whole).partition("\n\n")
        text = f"{headline(result, pass_threshold)}\n\n{details}"
        if result.has_error:
            pytest.fail(text)
        raise AssertionError(text)

    def _leaves_misses_to_gates(self) -> bool:
        """A plain test stays strict, even if a baseline has been saved for its file."""
        wants_failure = self._item.config.option.runxfail or self._item.get_closest_marker("xfail")
        return self._test.is_marked and not wants_failure

    def _number_rerun(self, result: TrialResult) -> None:
        cases = [trial.own.case.id for trial, _ in self._item.stash[ENDED]]
        earlier = cases.count(result.case) - 1
        if earlier:
            result.repeat += earlier * self._test.file.repeats.get(self._test.case, 1)
            result.warnings.append("a test was rerun, and each attempt counts as a repeat")
