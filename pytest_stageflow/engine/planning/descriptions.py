"""What results and reports know of a suite."""

from collections import Counter
from collections.abc import Iterable

from pytest_stageflow.calls.secrets import without_credentials
from pytest_stageflow.core.cases import Case
from pytest_stageflow.graders.base import Grader
from pytest_stageflow.graders.judges.asking import Judged, joint_fingerprint
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.results.choosing import DEFAULT_MARGIN
from pytest_stageflow.results.records import CaseInfo, GraderGates, RuleInfo, Setup, SuiteInfo
from pytest_stageflow.store.calibrations import read_calibrations
from pytest_stageflow.store.documents import CALIBRATION_SUFFIX
from pytest_stageflow.suite.fingerprints import file_fingerprints, fingerprint
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.suite.rules import source_of
from pytest_stageflow.targets.apps import AppTarget
from pytest_stageflow.targets.base import BuiltinTarget


def describe(
    preparation: Preparation, target: BuiltinTarget, shared: list[Grader], graders: list[Grader]
) -> SuiteInfo:
    """`graders` holds the cases' own too."""
    suite = preparation.suite
    spec, settings = suite.spec, suite.settings
    info = SuiteInfo(
        id=suite.id,
        path=suite.relative_path,
        variant=suite.variant,
        variants=list(spec.variants or ()),
        name=spec.name,
        description=spec.description,
        type=spec.type,
        pass_threshold=spec.defaults.pass_threshold,
        min_pass_rate=spec.defaults.min_pass_rate,
        gate_variants=spec.defaults.gate_variants,
        grader_gates=_grader_gates(graders),
        has_unseen_calls=isinstance(target, AppTarget) and not target.is_captured(),
    )
    # A cap on the whole run may be meant for other suites than an app that shows no call.
    is_capped_by_flag = settings.has_max_cost and not info.has_unseen_calls
    info.has_own_cap = is_capped_by_flag or "max_cost_usd" in spec.defaults.model_fields_set
    if suite.keys is None:  # a test's own check has no dataset, and no files beside it
        return info
    info.all_cases = {case.id: _case_info(case, suite, target) for case in suite.cases}
    info.setup, info.accepts_drift = _setup(preparation, shared), settings.saves_baseline
    info.rule_list, info.min_rule_coverage = _rules(preparation), settings.min_rule_coverage
    info.mutators = list(settings.mutators)
    info.mutates = settings.mutates and not info.is_later_variant
    info.margin = settings.margin
    if settings.compared_models and settings.margin is None:
        info.margin = DEFAULT_MARGIN
    info.calibrations = _calibrations(suite, graders)
    return info


def _case_info(case: Case, suite: Suite, target: BuiltinTarget) -> CaseInfo:
    task = [case.input, case.expected, case.goal, case.graders]
    stores_outputs = case.output is not None or bool(case.outputs)
    return CaseInfo(
        repeats=target.repeats(case, suite),
        fingerprint=fingerprint([*task, case.output, case.outputs]),
        task_fingerprint=fingerprint(task) if stores_outputs else "",
        has_one_output=case.output is not None and not target.can_repeat(),
    )


def _grader_gates(graders: list[Grader]) -> dict[str, GraderGates]:
    gates = {}
    for grader in graders:
        floors = {name: getattr(grader, name, None) for name in GraderGates.model_fields}
        if any(floor is not None for floor in floors.values()):
            gates[grader.id] = GraderGates(**floors)
    return gates


def _setup(preparation: Preparation, graders: list[Grader]) -> Setup:
    suite, spec = preparation.suite, preparation.suite.spec
    keys = {f"target.{key}": value for key, value in spec.target.items() if key != "model"}
    keys |= {key: getattr(spec, key) for key in ("task", "conversation") if key in suite.keys}
    keys["defaults.pass_threshold"] = float(spec.defaults.pass_threshold)
    if preparation.model is not None and preparation.model.params:
        keys["model.params"] = without_credentials(preparation.model.params)
    return Setup(
        model=preparation.model.name if preparation.model else None,
        keys={name: fingerprint(keys[name]) for name in sorted(keys)},
        files=file_fingerprints(preparation.files, suite.path.parent),
        graders={each.id: _fingerprint(each) for each in sorted(graders, key=lambda g: g.id)},
    )


def _fingerprint(grader: Grader) -> str:
    if not isinstance(grader, Judged):
        return fingerprint(
            {name: getattr(grader, name) for name in grader.model_fields_set - {"description"}}
        )
    return fingerprint([grader.judging_fingerprint(), grader.weight, grader.must_pass, grader.when])


def _rules(preparation: Preparation) -> list[RuleInfo]:
    suite = preparation.suite
    named = Counter(name for case in suite.cases if case.skip is None for name in set(case.rules))
    sources = (source_of(rule.text, preparation.prompts) for rule in suite.rules)
    return [
        RuleInfo(
            **vars(rule),
            source=source.under(suite.settings.root) if source else None,
            named_by=named[rule.id],
            named_by_skipped=sum(rule.id in case.rules for case in suite.cases) - named[rule.id],
        )
        for rule, source in zip(suite.rules, sources, strict=True)
    ]


def _calibrations(suite: Suite, graders: Iterable[Grader]) -> dict[str, Calibration]:
    stored = read_calibrations(suite.file_beside(CALIBRATION_SUFFIX))
    own = [grader for grader in graders if grader.id in stored]
    for name in {grader.id for grader in own}:
        judges = [each for each in own if each.id == name and isinstance(each, Judged)]
        calibration = stored[name]
        calibration.lapsed = not judges or joint_fingerprint(judges) != calibration.fingerprint
        calibration.prompts_changed = any(
            judge.prompt_version != calibration.prompt_version for judge in judges
        )
    return {grader.id: stored[grader.id] for grader in own}
