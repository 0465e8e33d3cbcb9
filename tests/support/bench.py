"""A suite planned and run by the engine alone, with no pytest around it and no server."""

from functools import partial

import pytest
from harness import Folder, Trials

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.engine.planning.plans import make_plans
from pytest_stageflow.engine.planning.registry import builtin_types
from pytest_stageflow.engine.runner import Engine, RunSettings
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.results.records import TRIAL
from pytest_stageflow.scheduling.broker import Broker
from pytest_stageflow.suite.loading import Settings, load_suite
from pytest_stageflow.targets.context import Surroundings


class Ended(Trials):
    def __init__(self, results):
        self.trials = [TRIAL.dump_python(result, mode="json") for result in results]


class Bench(Folder):
    """Like `Project`, for tests that only look at a plan, its mistakes or its trials."""

    def __init__(self, path):
        self.path = path

    def plan(self):
        (file,) = self.path.glob("*.eval.yaml")
        suite = load_suite(file, Settings(root=self.path, suite_patterns=("*.eval.yaml",)))
        registry = builtin_types()
        (plan,) = make_plans(suite, registry, None, reads_recording=True)
        return plan

    def mistake(self):
        """The message with which the suite is refused."""
        with pytest.raises(SuiteError) as raised:
            self.plan()
        return str(raised.value)

    def run(self):
        plan = self.plan()
        trials = [
            Trial(plan, own, repeat + 1)
            for own in plan.cases
            for repeat in range(plan.target.repeats(own.case, plan.suite))
        ]
        engine = self._engine()
        try:
            engine.submit(trials, Surroundings(), inline=False)
            return Ended(engine.wait(trial, lambda: True, 0).result for trial in trials)
        finally:
            engine.close()

    def _engine(self):
        settings = RunSettings(
            root=self.path,
            run_id="bench",
            cache_mode="on",
            on_miss="error",
            max_failures=0,
            is_dry=False,
            follow_ups=(),
        )
        broker = Broker(None)
        engine = Engine(settings, partial(broker.receive, "main"), Secrets())
        broker.connect("main", engine.receive)
        return engine
