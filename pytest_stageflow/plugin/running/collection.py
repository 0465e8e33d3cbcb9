"""A suite file as a pytest collector.

A suite whose app pays for calls as it is imported waits until a trial of it is selected.
"""

import re
import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.running.items import TrialItem, fixture_info, trial_function
from pytest_stageflow.plugin.running.wiring import parts_of
from pytest_stageflow.reports.wording.text import visible
from pytest_stageflow.results.records import trial_name
from pytest_stageflow.suite.loading import Suite, load_suite, variants_of

_MAY_SELECT_NO_TRIAL = ("collectonly", "keyword", "markexpr", "deselect", "lf", "showfixtures")
_NOT_IN_NODE_IDS = re.compile(r"::|[\[\]\0-\x1f\x7f-\x9f]|:\Z")
# litellm silences this for its own import, but pytest resets the filters as items go by meanwhile.
_LITELLM_NOISE = "ignore:.*`ReadOnly` qualifier"


class StandIn(pytest.Item):
    """Has a trial's name, marks and keywords, for pytest to select by."""

    def runtest(self) -> None:
        pytest.fail("this trial was selected after its suite had been passed over", pytrace=False)


class _Postponed:
    """A plugin that collects a suite after all, if one of its stand-ins is selected."""

    def __init__(self, file: pytest.Collector, stand_ins: list[pytest.Item]) -> None:
        self._file = file
        self._names = {each.nodeid for each in stand_ins}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        file = self._file
        if not any(item.parent is file for item in items):
            return
        report = file.ihook.pytest_make_collect_report(collector=file)
        if report.failed:
            file.ihook.pytest_collectreport(report=report)
        trials = {each.nodeid: each for each in report.result}
        kept = []
        for item in items:
            if item.parent is not file:
                kept.append(item)
            elif trial := trials.get(item.nodeid):
                trial.own_markers += item.own_markers  # a conftest may have marked it
                kept.append(trial)
        items[:] = kept + [trial for name, trial in trials.items() if name not in self._names]


class SuiteWarning(pytest.PytestWarning):
    """Something in a suite that is allowed, but is probably a mistake."""


class SuiteFile(_compat.ModuleWithoutSource):
    """A Module, so that module-scoped fixtures last for one suite."""

    _is_postponed = False
    _has_services = False

    def collect(self) -> list[pytest.Item]:
        parts = parts_of(self.config)
        planner, secrets = parts.planner, parts.secrets
        try:
            settings = replace(planner.settings, has_fixture=self._has_fixture)
            suite = load_suite(self.path, settings)
            self.extra_keyword_matches.add(suite.id)
            self.add_marker("stageflow")
            plans = self._plans(suite)
            if plans is None:
                return self._stand_ins(suite)
            planner.admit(plans)
            items = [item for plan in plans for item in self._items(plan)]
        except SuiteError as error:
            error.at(Location(self.path, 1))
            raise self.CollectError(visible(secrets.hide(str(error)))) from None
        self.add_marker(pytest.mark.filterwarnings(_LITELLM_NOISE))
        for plan in plans:
            plan.info.warnings = secrets.hide(plan.info.warnings)
            plan.info.gaps = secrets.hide(plan.info.gaps)
        found = [warning for plan in plans for warning in plan.preparation.warnings]
        for warning in {str(each): each for each in found}.values():
            _warn(warning, self.path)
        return items

    def teardown(self) -> None:
        """Stop the suite's services. Only this can report a call made after its last trial."""
        if not self._has_services:
            return
        from pytest_stageflow.targets.http.serving import stop_services

        if gaps := stop_services(self.path):
            pytest.fail("\n".join(gaps), pytrace=False)

    def _plans(self, suite: Suite) -> list[Plan] | None:
        make_plans = partial(parts_of(self.config).planner.plans, suite, self.ihook)
        targets = [variant.spec.target for variant in variants_of(suite)]
        self._has_services = any(target.get("kind") == "http" for target in targets)
        functions = [target for target in targets if target.get("kind") == "python"]
        if all(target.get("capture", False) is False for target in functions):
            return make_plans()
        from pytest_stageflow.plugin.running.app_setup import plan_with_hooks

        may_select_none = any(self.config.getoption(flag, None) for flag in _MAY_SELECT_NO_TRIAL)
        may_pay = self._is_postponed or not may_select_none
        return plan_with_hooks(self.config, suite, make_plans, may_pay=may_pay)

    def _stand_ins(self, suite: Suite) -> list[pytest.Item]:
        self._is_postponed = True
        items: list[pytest.Item] = []
        for variant in variants_of(suite):
            for case in variant.cases:
                for repeat in range(1, variant.repeats + 1):
                    name = trial_name(_NOT_IN_NODE_IDS.sub("_", case.id), variant.variant, repeat)
                    nodeid = f"{self.nodeid}::{name}"
                    items.append(StandIn.from_parent(self, name=name, nodeid=nodeid))
                    items[-1].extra_keyword_matches.update([case.id, *case.tags])
        if self.config.option.collectonly:
            problem = "the app calls a model or a tool as it is imported, so it was not checked"
            _warn(SuiteError(problem, "add --eval-cache=only to check it", suite.where), self.path)
        else:
            self.config.pluginmanager.register(_Postponed(self, items))
        return items

    def _has_fixture(self, name: str) -> bool:
        # pytest makes `request` on the spot, so it has no definition.
        return name == "request" or bool(_compat.fixtures_named(name, self))

    def _items(self, plan: Plan) -> Iterator[pytest.Item]:
        wanted = list(plan.fixture_names)
        if self.config.option.eval_subtests:
            wanted.append("request")
        function, fixtures = trial_function(wanted), fixture_info(self, wanted)
        names: dict[str, str] = {}
        for own in plan.cases:
            case = own.case
            name = _NOT_IN_NODE_IDS.sub("_", case.id)
            if names.setdefault(name, case.id) != case.id:
                problem = f'"{case.id}" and "{names[name]}" would both be the test {name}'
                raise SuiteError(problem, "rename one", case.where)
            for repeat in range(1, plan.info.tests_of(case.id) + 1):
                yield TrialItem.from_parent(
                    self,
                    name=trial_name(name, plan.suite.variant, repeat),
                    trial=Trial(plan, own, repeat),
                    executor=parts_of(self.config).executor,
                    async_fixtures=parts_of(self.config).async_fixtures,
                    callobj=function,
                    fixtureinfo=fixtures,
                )


def _warn(warning: SuiteError, path: Path) -> None:
    where = warning.where or Location(path)
    text = visible(f"{warning.problem}; {warning.fix}".removesuffix("; "))
    warnings.warn_explicit(SuiteWarning(text), None, str(where.path), where.line or 1)
