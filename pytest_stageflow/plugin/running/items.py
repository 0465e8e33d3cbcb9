"""A trial as a pytest item. It errs in setup and fails in the call, as pytest counts them."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import pytest

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.engine.trials import Finished, Trial
from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.running import turns
from pytest_stageflow.plugin.running.async_fixtures import (
    AsyncFixtures,
    asyncio_backend,
    need_anyio,
)
from pytest_stageflow.plugin.running.executor import ENDED, Executor
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.reports.wording.trial import grade_lines, grade_property, trial_text
from pytest_stageflow.results.records import TrialResult, trial_name
from pytest_stageflow.results.verdict.trial import excuse
from pytest_stageflow.targets.context import Surroundings

_RERUN_WARNING = (
    "a rerun reports the trial's first result again, since trying until it passes would raise "
    "the pass rate; use defaults.repeats and min_pass_rate, or defaults.retries for errors"
)


def trial_function(fixture_names: list[str]) -> Callable[..., None]:
    """pytest learns which fixtures an item needs from a function's signature."""

    def trial() -> None: ...

    names = dict.fromkeys(fixture_names)
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    trial.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return trial


def fixture_info(file: pytest.Module, fixture_names: list[str]) -> Any:
    """The fixtures that a plan's items need. They share this, since it is slow to work out."""
    info = _compat.fixture_info(file, trial_function(fixture_names))
    backends = _compat.fixtures_named("anyio_backend", file)
    if not backends or not need_anyio(_compat.fixtures_in(info), file.config):
        return info
    if backends[-1].params:
        _compat.add_fixture(file, "anyio_backend", asyncio_backend)
    # anyio runs async fixtures only for a test that asks for a backend.
    return _compat.fixture_info(file, trial_function(["anyio_backend", *fixture_names]))


class _WithNodeId(pytest.Item):
    """pytest 9.2 takes `[r1]` for part of the name unless told, and `--lf` then finds no match."""

    def __init__(self, name: str, parent: pytest.Collector, **rest: Any) -> None:
        super().__init__(name, parent, **{**rest, "nodeid": f"{parent.nodeid}::{name}"})


class TrialItem(pytest.Function, _WithNodeId):
    """One trial. Its setup waits for the result, and its call only reports a miss."""

    def __init__(
        self, *, trial: Trial, executor: Executor, async_fixtures: AsyncFixtures, **rest: Any
    ) -> None:
        super().__init__(**rest)
        self.trial = self.stash[turns.TRIAL] = trial
        self._executor = executor
        self._async_fixtures = async_fixtures
        self.finished: Finished | None = None
        # What this item last raised, to tell its own failure from a fixture's.
        self.failure: BaseException | None = None
        self.is_in_subtests = False
        self._is_renewing = False
        case = trial.own.case
        self.extra_keyword_matches.update([case.id, *case.tags])
        if case.skip is not None:
            self.add_marker(pytest.mark.skip(reason=one_line(case.skip)))

    def note_selected(self) -> None:
        """Collection has ended, and this item is to run."""
        self.trial.own.selected += 1
        self._async_fixtures.watch(_compat.fixtures_used(self))
        if self.trial.plan.has_async_code:
            self._async_fixtures.open_own_loop()

    def reportinfo(self) -> tuple[Path, int, str]:
        suite, case = self.trial.plan.suite, self.trial.own.case
        name = trial_name(f"{case.id} ", suite.variant, self.trial.repeat)
        return self.path, 0, one_line(f"{suite.id}: {name}")

    def setup(self) -> None:
        super().setup()
        if self.config.option.setuponly or self._is_renewing:
            return
        if self.finished is None:
            self.finished = self._run_trial()
            self.user_properties += _properties(self.finished.result)
        elif _RERUN_WARNING not in self.finished.result.warnings:
            self.finished.result.warnings.append(_RERUN_WARNING)
        result = self.finished.result
        if result.outcome == "skipped":
            raise _compat.skip_at_item(one_line(result.reason))
        if result.outcome == "error":
            self._fail(result)

    def _run_trial(self) -> Finished:
        plan = self.trial.plan
        takes_turns = bool(self._per_test_fixtures())
        inline = takes_turns or (plan.runs_user_code and plan.suite.concurrency == 1)
        inline = inline or self._takes_a_connection()
        self.stash[ENDED] = []  # forgets an earlier attempt, at which a fixture failed
        return self._executor.run(
            self,
            self.trial,
            self._surroundings(),
            inline=inline,
            looks_ahead=not inline and not turns.are_sockets_limited(),
            renew=self._renew if takes_turns else None,
        )

    def _surroundings(self) -> Surroundings:
        plan = self.trial.plan
        asked = {name: self.funcargs[name] for name in plan.fixture_names}
        surroundings = self._async_fixtures.surroundings(_compat.fixtures_used(self), asked)
        names = self._per_test_fixtures()
        is_inline = names or (asked and plan.suite.concurrency == 1) or self._takes_a_connection()
        if is_inline and plan.has_async_code:
            surroundings = self._async_fixtures.on_this_thread(surroundings)
        if plan.suite.concurrency == 1:
            return surroundings
        if names:
            return replace(surroundings, warnings=[turns.fixture_warning(names)])
        if turns.are_sockets_limited():
            return replace(surroundings, warnings=[turns.SOCKET_WARNING])
        return surroundings

    def _takes_a_connection(self) -> bool:
        """Whether a fixture gives a sqlite3 object, which works only on the thread that made it."""
        values = (self.funcargs[name] for name in self.trial.plan.fixture_names)
        return any(type(value).__module__ == "sqlite3" for value in values)

    def _renew(self, extra: Trial) -> Surroundings:
        """Give an extra trial fresh per-test fixtures."""
        self._is_renewing = True
        self.stash[turns.EXTRA_TRIAL] = extra
        try:
            _compat.set_up_again(self)
        finally:
            self._is_renewing = False
        return self._surroundings()

    def _per_test_fixtures(self) -> list[str]:
        """The fixtures that the trial depends on, and whose work is gone between items."""
        plan = self.trial.plan
        if not plan.runs_user_code:
            return turns.environment_fixtures(self)
        names = [name for name in plan.fixture_names if name == "request"]
        # A fixture that another one asks for is left out: it has at least as wide a scope.
        for name in _compat.direct_fixture_names(self):
            definitions = _compat.fixtures_used(self).get(name)
            if definitions and turns.is_per_test(definitions[-1], self):
                names.append(name)
        return names

    def runtest(self) -> None:
        assert self.finished is not None
        result = self.finished.result
        if self.config.option.eval_subtests:
            self._report_subtests(result)
        if result.outcome == "failed":
            self._fail(result)

    def _fail(self, result: TrialResult) -> None:
        whole = self.config.get_verbosity() >= 2
        text = trial_text(result, self.trial.plan.info.pass_threshold, whole=whole)
        self.failure = pytest.fail.Exception(text, pytrace=False)
        raise self.failure

    def _report_subtests(self, result: TrialResult) -> None:
        request = cast("pytest.FixtureRequest", self.funcargs["request"])
        subtests = request.getfixturevalue("subtests")
        # A failed subtest fails its parent, so a miss that the verdict allows is an xfail.
        allowed = result.outcome == "passed" or excuse(result, self.trial.plan.info)
        self.is_in_subtests = True
        try:
            for grade in result.grades:
                with subtests.test(grade.id):
                    _assert_grade(grade, miss_is_allowed=bool(allowed))
        finally:
            self.is_in_subtests = False


def _assert_grade(grade: Grade, *, miss_is_allowed: bool) -> None:
    if grade.outcome == "skipped":
        pytest.skip(one_line(grade.reason))
    if grade.outcome != "passed":
        if miss_is_allowed:
            raise pytest.xfail.Exception(one_line(grade.reason), pytrace=False)
        pytest.fail("\n".join(grade_lines([grade])).strip(), pytrace=False)


def _properties(result: TrialResult) -> list[tuple[str, object]]:
    grades = map(grade_property, result.grades)
    score = [] if result.score is None else [("stageflow.score", f"{result.score:.4g}")]
    return list(map(_shared, [("stageflow.outcome", result.outcome), *score, *grades]))


@lru_cache(maxsize=1024)
def _shared(pair: tuple[str, str]) -> tuple[str, object]:
    """Share equal pairs to save memory: pytest keeps every item's properties to the end."""
    return pair
