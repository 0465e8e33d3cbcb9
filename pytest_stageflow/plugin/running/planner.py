"""Turns suites into plans, under this run's flags."""

from pathlib import Path
from typing import Any

import pytest

from pytest_stageflow.calls.store.recordings import recording_path
from pytest_stageflow.core import limits
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.engine.grader_check.trials import prepare_check
from pytest_stageflow.engine.planning.plans import Plan, make_plans
from pytest_stageflow.engine.planning.references import (
    Reference,
    References,
    reference_for,
    with_snapshot,
)
from pytest_stageflow.engine.planning.registry import gather_types, register_builtins
from pytest_stageflow.plugin.options import report_path, report_paths
from pytest_stageflow.rules.mutation import prepare_mutants
from pytest_stageflow.store.baselines import read_baseline
from pytest_stageflow.store.documents import BASELINE_SUFFIX
from pytest_stageflow.suite.loading import Preparation, Settings, Suite


class Planner:
    """Each process that runs trials has one, which is used on pytest's thread."""

    def __init__(self, config: pytest.Config, references: str | None) -> None:
        self._config = config
        register_builtins(config.pluginmanager)
        reports = [*report_paths(config).values(), report_path(config, "xmlpath")]
        reports.append(report_path(config, "eval_baseline"))
        self.settings = Settings(
            root=config.rootpath,
            suite_patterns=tuple(config.getini("stageflow_files")),
            model=config.option.eval_model,
            compared_models=tuple(config.option.eval_compare or ()),
            margin=config.option.eval_margin,
            judge=config.option.eval_judge,
            user_model=config.option.eval_user_model,
            ini_model=config.getini("stageflow_model"),
            ini_judge=config.getini("stageflow_judge"),
            prefers_direct=config.getini("stageflow_client") == "direct",
            repeats=config.option.eval_repeats,
            concurrency=config.option.eval_concurrency,
            allow_real_tools=config.option.eval_allow_real_tools,
            saves_baseline=config.option.eval_save_baseline,
            allows_extra_repeats=not config.option.eval_no_extra_repeats,
            blames=config.option.eval_blame,
            checks_graders=config.option.eval_check_graders,
            only_fault=config.option.eval_fault,
            only_replays=config.option.eval_cache == "only",
            records=config.option.eval_record,
            has_max_cost=config.option.eval_max_cost is not None,
            adaptive=config.option.eval_adaptive,
            mutates=config.option.eval_mutate,
            mutators=config.option.eval_mutators or ("delete",),
            min_rule_coverage=config.option.eval_min_rule_coverage,
            report_files=tuple(path for path in reports if path),
        )
        self._references = References.model_validate_json(references) if references else None
        # Each suite with its number of trials, by the path of its recording, which none may share.
        self._admitted: dict[Path, tuple[Suite, int]] = {}

    def plans(self, suite: Suite, hook: Any) -> list[Plan]:
        """A plan for each variant. `hook` decides which conftest files supply types."""
        option, registry = self._config.option, gather_types(hook)
        # A recording that will be rewritten is read too, so that damage shows before any call.
        reads = option.eval_cache in ("on", "only") or option.eval_record
        plans = make_plans(suite, registry, self._references, reads_recording=reads)
        if plans[0].info.mutates:
            prepare_mutants(plans[0], registry)
        if suite.settings.checks_graders and suite.keys is not None:
            prepare_check(plans[0])
        return plans

    def reference_of(self, plan: Plan) -> Reference | None:
        """The baseline of a test file, whose cases are matched by name alone."""
        if self._references is None:
            file = plan.suite.file_beside(BASELINE_SUFFIX)
            baseline = read_baseline(file)
            return with_snapshot(plan.suite.id, baseline, file) if baseline else None
        found = Preparation(plan.suite)
        reference = reference_for(found, {}, self._references)
        plan.info.warnings += [warning.problem for warning in found.warnings]
        return reference

    def admit(self, plans: list[Plan]) -> None:
        """Check what only the run as a whole can get wrong."""
        suite = plans[0].suite
        recording = recording_path(suite.path, suite.id)
        other, _ = self._admitted.get(recording, (suite, 0))
        if other.path != suite.path:
            problem = f'{other.path.name} in the same folder also has the id "{suite.id}"'
            raise SuiteError(problem, "give each its own", suite.place_of("id"))
        trials = sum(case.repeats for plan in plans for case in plan.info.all_cases.values())
        self._admitted[recording] = (suite, trials)
        if sum(count for _, count in self._admitted.values()) > limits.TRIALS:
            del self._admitted[recording]
            problem = f"with this suite the run has more than {limits.TRIALS:,} trials"
            raise SuiteError(
                problem, "use fewer repeats, or several runs", suite.place_of("dataset")
            )

    def trial_counts(self, files: set[Path]) -> dict[str, int]:
        """How many trials each suite among these files has, selected or not."""
        admitted = self._admitted.values()
        return {suite.relative_path: count for suite, count in admitted if suite.path in files}
