"""A trial as a pytest item. It errs in setup and fails in the call, as pytest counts them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest

from pytest_stageflow.engine.trials import Finished, Trial
from pytest_stageflow.graders.grading import Grade
from pytest_stageflow.plugin.run import RUN
from pytest_stageflow.reports.text import one_line
from pytest_stageflow.reports.trial import grade_lines, grade_property, headline, trial_text
from pytest_stageflow.results.records import TrialResult, trial_name
from pytest_stageflow.results.verdicts import excuse

if TYPE_CHECKING:
    from pytest_stageflow.plugin.collection import SuiteFile


def trial_function(fixture_names: list[str]) -> Callable[..., None]:
    """pytest learns which fixtures an item needs from a function's signature."""

    def trial() -> None: ...

    names = dict.fromkeys(fixture_names)
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    trial.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return trial


class _WithNodeId(pytest.Item):
    """pytest 9.2 takes `[r1]` for part of the name unless told, and `--lf` then finds no match."""

    def __init__(self, name: str, parent: pytest.Collector, **rest: Any) -> None:
        super().__init__(name, parent, **{**rest, "nodeid": f"{parent.nodeid}::{name}"})


class TrialItem(pytest.Function, _WithNodeId):
    def __init__(self, *, trial: Trial, **rest: Any) -> None:
        super().__init__(**rest)
        self.trial = trial
        self.finished: Finished | None = None
        # What this item last raised, to tell its own failure from a fixture's.
        self.failure: BaseException | None = None
        self.is_in_subtests = False
        self._is_renewing = False
        case = trial.own.case
        self.extra_keyword_matches.update([case.id, *case.tags])
        if case.skip is not None:
            self.add_marker(pytest.mark.skip(reason=one_line(case.skip)))

    @property
    def file(self) -> SuiteFile:
        return cast("SuiteFile", self.parent)

    @property
    def fixture_info(self) -> Any:
        return self._fixtureinfo

    def reportinfo(self) -> tuple[Path, int, str]:
        suite, case = self.trial.plan.suite, self.trial.own.case
        name = trial_name(f"{case.id} ", suite.variant, self.trial.repeat)
        return self.path, 0, one_line(f"{suite.id}: {name}")

    @property
    def headline(self) -> str:
        assert self.finished is not None
        return headline(self.finished.result, self.trial.plan.info.pass_threshold)

    def setup(self) -> None:
        self.finished = None
        per_test = self._per_test_fixtures()
        environment = dict(os.environ) if per_test else None
        super().setup()
        if self.config.option.setuponly or self._is_renewing:
            return
        plan = self.trial.plan
        # What a per-test fixture sets up is gone between items, so the trial cannot run ahead.
        is_bound = bool(per_test) and (plan.runs_user_code or environment != dict(os.environ))
        inline = is_bound or (plan.runs_user_code and plan.suite.concurrency == 1)
        self.finished = self.config.stash[RUN].running.result_of(
            self, self._fixtures(), inline=inline, renew=self._renew if is_bound else None
        )
        result = self.finished.result
        self.user_properties += _properties(result)
        if result.outcome == "skipped":
            raise pytest.skip.Exception(one_line(result.reason), _use_item_location=True)
        if result.outcome == "error":
            self._fail(result)

    def _fixtures(self) -> dict[str, Any]:
        return {name: self.funcargs[name] for name in self.trial.plan.target.fixture_names()}

    def _renew(self) -> dict[str, Any]:
        """Tear the per-test fixtures down and set them up again. pytest has no public way."""
        # tmp_path's teardown looks for a report.
        ended = pytest.CallInfo.from_call(lambda: None, "setup")
        self.ihook.pytest_runtest_makereport(item=self, call=ended)
        state = self.session._setupstate
        self._is_renewing = True
        try:
            state.teardown_exact(cast("pytest.Item", self.parent))
        finally:
            try:
                self._initrequest()
                state.setup(self)
            finally:
                self._is_renewing = False
        return self._fixtures()

    def _per_test_fixtures(self) -> list[str]:
        """Those that the target asks for, or that a conftest applies. Not other plugins' own."""
        asked = self.trial.plan.target.fixture_names()
        per_test = [name for name in asked if name == "request"]
        for name, definitions in self.fixture_info.name2fixturedefs.items():
            fixture = definitions[-1]
            is_users = name in asked or "site-packages" not in _source_of(fixture.func)
            if fixture.scope in ("function", "class") and is_users:
                per_test.append(name)
        return per_test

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
        subtests = cast("pytest.FixtureRequest", self.funcargs["request"]).getfixturevalue(
            "subtests"
        )
        # A failed subtest fails its parent, so a miss that the verdict allows is an xfail.
        allowed = result.outcome == "passed" or excuse(result, self.trial.plan.info)
        self.is_in_subtests = True
        try:
            for grade in result.grades:
                with subtests.test(grade.id):
                    _assert_grade(grade, miss_is_allowed=bool(allowed))
        finally:
            self.is_in_subtests = False


def _source_of(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return str(getattr(code, "co_filename", "")).replace("dist-packages", "site-packages")


def _assert_grade(grade: Grade, *, miss_is_allowed: bool) -> None:
    if grade.outcome == "skipped":
        pytest.skip(one_line(grade.reason))
    if grade.outcome != "passed":
        if miss_is_allowed:
            raise pytest.xfail.Exception(one_line(grade.reason), pytrace=False)
        pytest.fail("\n".join(grade_lines([grade])).strip(), pytrace=False)


def _properties(result: TrialResult) -> list[tuple[str, object]]:
    grades = [(f"stageflow.grade.{grade.id}", grade_property(grade)) for grade in result.grades]
    score = [] if result.score is None else [("stageflow.score", f"{result.score:.4g}")]
    return list(map(_shared, [("stageflow.outcome", result.outcome), *score, *grades]))


@lru_cache(maxsize=1024)
def _shared(pair: tuple[str, str]) -> tuple[str, object]:
    """pytest keeps every item's properties to the end, and most are alike."""
    return pair
