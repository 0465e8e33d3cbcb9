"""A grade inside an ordinary test is a trial of one recorded case. Its test file is the suite."""

from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from pydantic_core import to_jsonable_python

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import parse
from pytest_stageflow.core.output import Output
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.planning.references import since_baseline
from pytest_stageflow.engine.trials import Finished, Trial, redacted
from pytest_stageflow.plugin.marks import EVAL_TEST, EvalFile, EvalTest, name_in_file
from pytest_stageflow.plugin.running.executor import ENDED
from pytest_stageflow.plugin.running.planner import Planner
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.results.checks import check_name
from pytest_stageflow.results.records import CaseInfo, SuiteInfo
from pytest_stageflow.store.documents import BASELINE_SUFFIX
from pytest_stageflow.suite.fingerprints import file_fingerprints
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.spec import SuiteSpec


@dataclass
class Attempt:
    """What one run of a test has done with the fixture so far."""

    checks: int = 0
    unawaited: int = 0
    excuses: list[str] = field(default_factory=list)  # for misses that are left to the gates


ATTEMPT = pytest.StashKey[Attempt]()


def eval_test(item: pytest.Item) -> EvalTest:
    """A test that asks for the fixture only as it runs was not seen at collection."""
    return item.stash.get(EVAL_TEST, None) or EvalTest(EvalFile(), name_in_file(item))


class Checks:
    """A plugin of each process that runs trials, used on pytest's thread."""

    def __init__(self, planner: Planner, secrets: Secrets) -> None:
        self._planner = planner
        self._secrets = secrets
        self._described: dict[Path, SuiteInfo] = {}

    def trial(
        self,
        item: pytest.Item,
        number: int,
        answer: Any,
        graders: list[Any],
        given: dict[str, Any],
        pass_threshold: float | None,
    ) -> Trial:
        """The trial of a test's check. `given` has the case's keys. Raises SuiteError."""
        test, where = eval_test(item), Location(item.path, (item.location[1] or 0) + 1)
        name = check_name(test.case, number)
        case = parse(Case, {"id": name, **to_jsonable_python(given, fallback=repr)}, where)
        # None would read as a mistake in the call, but it is the app that gave no answer.
        case.output = Output() if answer is None else answer
        defaults = {"min_pass_rate": test.file.min_pass_rate}
        if pass_threshold is not None:
            defaults["pass_threshold"] = pass_threshold
        keys = {"target": {"kind": "recorded"}, "dataset": [], "graders": graders}
        spec = parse(SuiteSpec, {**keys, "defaults": defaults}, where)
        suite = Suite(item.path.stem, item.path, spec, [case], self._planner.settings, where=where)
        (plan,) = self._planner.plans(suite, item.ihook)
        if _is_eval(item):
            shared, info = self._description(test.file, plan), plan.info
            info.baseline, info.since_baseline = shared.baseline, shared.since_baseline
            info.branch_baseline = shared.branch_baseline
            cases, info.sources = shared.all_cases, shared.sources
            repeats = test.file.repeats.get(test.case, 1)
            cases.setdefault(name, CaseInfo(repeats=repeats, fingerprint=""))
            plan.info.all_cases, plan.info.accepts_drift = cases, suite.settings.saves_baseline
        return Trial(plan, plan.cases[0], test.repeat)

    def _description(self, file: EvalFile, plan: Plan) -> SuiteInfo:
        """The file's cases and its baseline, which all of its checks share."""
        if plan.suite.path not in self._described:
            reference, repeats = self._planner.reference_of(plan), dict(file.repeats)
            baseline = reference.baseline if reference else None
            for name, record in baseline.cases.items() if baseline else ():
                if any(name.startswith(f"{each}::") for each in file.unopened):
                    repeats[name] = record.repeats
            cases = {name: CaseInfo(repeats=n, fingerprint="") for name, n in repeats.items()}
            self._described[plan.suite.path] = SuiteInfo(
                id=plan.info.id,
                path=plan.info.path,
                all_cases=cases,
                baseline=baseline,
                branch_baseline=reference.on_branch if reference else None,
                since_baseline=since_baseline(reference, None) if reference else None,
                sources=file_fingerprints([plan.suite.path], plan.suite.settings.root),
            )
        return self._described[plan.suite.path]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        try:
            return (yield)
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            self._count_unchecked(item, error)
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        try:
            result = yield
            attempt = item.stash.get(ATTEMPT, None)
            if attempt and attempt.unawaited:
                pytest.fail("a call of stageflow.acheck was not awaited to its end", pytrace=False)
            if attempt and not attempt.checks and eval_test(item).is_marked:
                pytest.fail("the test made no check", pytrace=False)
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            self._count_unchecked(item, error)
            raise
        self._count_unchecked(item, None)
        if attempt and attempt.excuses:
            pytest.xfail(one_line(attempt.excuses[0]))
        return result

    def _count_unchecked(self, item: pytest.Item, error: BaseException | None) -> None:
        """A test that ends before its first check still counts, or its gates would look better."""
        if EVAL_TEST not in item.stash or item.stash.get(ENDED, None) or not _is_eval(item):
            return
        try:
            trial = self.trial(item, 1, "-", [{"type": "contains", "value": "-"}], {}, 1)
        except SuiteError:
            return  # a damaged baseline or recording, which every check of the file reports
        if error is None:
            result = trial.result("skipped", "the test made no check")
        elif isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            result = trial.result("skipped", str(error))
        else:
            cause = one_line(f"{type(error).__name__}: {error}")
            result = trial.result("error", f"the test ended without a grade: {cause}")
        item.stash[ENDED] = [(trial, Finished(redacted(result, self._secrets), {}))]


def _is_eval(item: pytest.Item) -> bool:
    """Whether the test's file is held to all of its cases, as a suite is."""
    option = item.config.option
    if eval_test(item).file.is_marked or option.eval_save_baseline:
        return True
    if option.eval_baseline is not None:
        return bool(option.eval_baseline != "none")
    return item.path.with_name(item.path.stem + BASELINE_SUFFIX).exists()
