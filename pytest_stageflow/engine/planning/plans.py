"""A suite made ready to run, with every mistake found before a model is called."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any

from pytest_stageflow.calls.store.recordings import Recording, read_recording, recording_path
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import place, unused_name
from pytest_stageflow.core.errors import Gap, Location, SuiteError, nearest, suggest
from pytest_stageflow.core.options import parse_tagged
from pytest_stageflow.engine.planning.columns import answer_keys, settle_headers, without_keys
from pytest_stageflow.engine.planning.comparing import with_compared_models
from pytest_stageflow.engine.planning.descriptions import describe
from pytest_stageflow.engine.planning.references import References, reference_for, since_baseline
from pytest_stageflow.engine.planning.registry import Registry
from pytest_stageflow.engine.planning.setup_texts import live_setup, source_fingerprints
from pytest_stageflow.engine.planning.tracing import check_named_rules, check_quotes
from pytest_stageflow.graders.base import BuiltinGrader, Grader, LacksValueError
from pytest_stageflow.graders.groups import GroupGrader, ungrouped
from pytest_stageflow.readers.files import collecting_warnings, noting_files
from pytest_stageflow.results.drift.edits import LiveSetup
from pytest_stageflow.results.records import SuiteInfo
from pytest_stageflow.results.snapshots import SetupTexts
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.suite.rules import Mutation
from pytest_stageflow.suite.spec import ModelSpec
from pytest_stageflow.targets.base import BuiltinTarget, UsersTarget

_PROMPTFOO_KEYS = {"transform", "promptfoo"}


@dataclass
class CasePlan:
    """A case with the graders that apply to it."""

    case: Case
    graders: list[Grader] = field(default_factory=list)
    # Graders whose value the case lacks, by id, with the reason.
    lacking: dict[str, str] = field(default_factory=dict)
    selected: int = 0  # how many of its trials this run has, over all workers


@dataclass(frozen=True)
class History:
    """What it takes to build a suite's target with edits since the baseline undone."""

    old: SetupTexts
    now: LiveSetup
    registry: Registry


@dataclass
class Plan:
    """One variant of a suite, ready to run.

    It is filled in on pytest's thread during collection, and only read after that.
    """

    preparation: Preparation
    target: BuiltinTarget
    cases: list[CasePlan]
    info: SuiteInfo
    recording: Recording
    runs_user_code: bool
    mutants: dict[Mutation, "Plan"] = field(default_factory=dict)
    history: History | None = None  # if its baseline has a snapshot
    # Keys of the input that graders compare with, which the target does not get.
    answer_keys: set[str] = field(default_factory=set)

    @property
    def suite(self) -> Suite:
        return self.preparation.suite

    @cached_property
    def graders(self) -> list[Grader]:
        """Each once, the cases' own included."""
        return list({id(grader): grader for own in self.cases for grader in own.graders}.values())

    @cached_property
    def fixture_names(self) -> list[str]:
        """The pytest fixtures that the target or a grader takes. In a trial, they share them."""
        names = list(self.target.fixture_names())
        for grader in ungrouped(self.graders):
            if isinstance(grader, BuiltinGrader):
                names += grader.fixture_names()
        return list(dict.fromkeys(names))

    @cached_property
    def has_async_code(self) -> bool:
        functions = [
            getattr(each, "call", None) for each in (self.target, *ungrouped(self.graders))
        ]
        return any(iscoroutinefunction(each) or isasyncgenfunction(each) for each in functions)

    def view_of(self, case: Case) -> Case:
        """The case as the target may see it."""
        return without_keys(self.target.view_of(case), self.answer_keys)

    @cached_property
    def selected(self) -> int:
        """How many of its trials this run has, over all workers. Ask only after collection."""
        return sum(own.selected for own in self.cases)


@contextmanager
def _locating_errors(where: Location | None, case: Case | None = None) -> Iterator[None]:
    """Give a SuiteError from the block a file and line if it has none, and name the case."""
    try:
        yield
    except SuiteError as error:
        error.at(where)
        if case is not None and error.where != case.where:
            error.problem += f' (case "{case.id}" at {case.where})'
        raise


def make_plans(
    suite: Suite, registry: Registry, references: References | None, *, reads_recording: bool
) -> list[Plan]:
    """A plan for each variant. Only the first is held to the rules' text and to a baseline."""
    check_named_rules(suite, suite.cases)
    entries = read_recording(recording_path(suite.path, suite.id)) if reads_recording else []
    recording = Recording(entries)
    of_reading = list(suite.load_warnings)
    with collecting_warnings(of_reading):
        try:
            variants = with_compared_models(suite, partial(_model_of, registry), of_reading)
            plans = [_plan(variant, registry, recording) for variant in variants]
        except SuiteError as error:
            # A reader's wrong guess, such as a case taken for the header, may be the real cause.
            error.fix += "".join(f"\nwarning: {warning}" for warning in suite.load_warnings)
            raise
    first = plans[0]
    of_reading = settle_headers(of_reading, first.preparation, first.target)
    check_quotes(first.preparation, first.target)
    if suite.keys is not None:
        _compare_with_baseline(first, references, registry)
        if suite.wants_adaptive:
            first.info.why_not_adaptive = _why_not_adaptive(first)
            first.info.adaptive = first.info.why_not_adaptive is None
    for plan in plans:
        plan.preparation.warnings[:0] = of_reading
        describe_warnings(plan)
    return plans


def _model_of(registry: Registry, suite: Suite) -> ModelSpec | None:
    preparation = Preparation(suite)
    prepared_target(preparation, registry)
    return preparation.model


def _compare_with_baseline(plan: Plan, references: References | None, registry: Registry) -> None:
    info, now = plan.info, live_setup(plan.preparation)
    info.setup_texts, info.sources = now.texts, source_fingerprints(plan.preparation)
    reference = reference_for(plan.preparation, info.all_cases, references)
    if reference is None:
        return
    info.baseline, info.since_baseline = reference.baseline, since_baseline(reference, now)
    info.branch_baseline = reference.on_branch
    info.blames = plan.suite.settings.blames
    if reference.snapshot is not None and reference.snapshot.setup is not None:
        plan.history = History(reference.snapshot.setup, now, registry)


def _why_not_adaptive(plan: Plan) -> str | None:
    if plan.info.accepts_drift:
        return "a baseline is saved from every repeat"
    if len(plan.info.variants) > 1:
        return "variants are compared on every repeat"
    if not plan.target.can_repeat():
        return "every stored output is graded"
    if plan.suite.repeats == 1:
        return "it has only one repeat"
    if plan.info.baseline is None:
        return "it has no baseline"
    return None


def describe_warnings(plan: Plan) -> None:
    """Put the suite's warnings in its results, in words that are the same on every machine."""
    suite, info = plan.suite, plan.info
    for warning in plan.preparation.warnings:
        where = (warning.where or Location(suite.path)).under(suite.settings.root)
        text = f"{where}: {warning.problem}; {warning.fix}".removesuffix("; ")
        if text not in info.warnings:
            info.warnings.append(text)
            if isinstance(warning, Gap):
                info.gaps.append(text)


def _plan(suite: Suite, registry: Registry, recording: Recording) -> Plan:
    preparation = Preparation(suite)
    target = prepared_target(preparation, registry)
    of_target = list(preparation.warnings)
    active = [case for case in suite.cases if case.skip is None]
    for case in active:
        with _locating_errors(target.where, case):
            target.check(case, preparation)
    cases = [CasePlan(case) for case in suite.cases]
    with noting_files(preparation.files):
        shared = _parse_graders(suite.spec.graders, suite.place_of("graders"), [], registry)
        for grader in shared:
            _assign(grader, cases, preparation, target)
    for own in cases:
        where = own.case.where or suite.place_of("dataset")
        for grader in _parse_graders(own.case.graders, where, shared, registry):
            # The copy shares the lists of findings, and shows the grader its one case.
            of_case = replace(preparation, suite=replace(suite, cases=[own.case]))
            _assign(grader, [own], of_case, target)
    graders = {id(grader): grader for own in cases for grader in own.graders}.values()
    if not shared and not any(case.graders for case in suite.cases):
        fix = "add one, such as {type: contains, value: ...}"
        raise SuiteError("the suite has no graders", fix, suite.place_of("graders"))
    info = describe(preparation, target, shared, list(graders))
    info.must_pass_graders = [grader.id for grader in shared if grader.must_pass]
    if info.is_later_variant:
        preparation.warnings = of_target  # a variant without some tool is no mistake in a grader
    every = [*graders, *ungrouped(graders)]  # a group may have a transform of its own
    user_code = (not isinstance(each, BuiltinGrader) or each.runs_user_code() for each in every)
    runs_user_code = target.runs_user_code() or any(user_code)
    plan = Plan(preparation, target, cases, info, recording, runs_user_code)
    plan.answer_keys = answer_keys(preparation, target, plan.graders)
    return plan


def prepared_target(preparation: Preparation, registry: Registry) -> BuiltinTarget:
    suite = preparation.suite
    with noting_files(preparation.files), preparation.overlay.in_force():
        target = parse_tagged(registry.targets, "kind", suite.spec.target, suite.place_of("target"))
        if "task" in suite.spec.model_fields_set and target.kind != "stage":
            fix = "remove it, or put its text in the prompt"
            raise SuiteError('only a stage target reads "task"', fix, suite.place_of("task"))
        if not isinstance(target, BuiltinTarget):
            target = UsersTarget(kind=target.kind, own=target)
        with _locating_errors(target.where):
            target.prepare(preparation)
            target.apply_flags(preparation)
    return target


def _parse_graders(
    entries: Any, where: Location, beside: list[Grader], registry: Registry
) -> list[Grader]:
    """Parse a list of graders, and give each an id that none `beside` it has."""
    if entries is None:
        return []
    if not isinstance(entries, list):
        raise SuiteError('"graders" must be a list', 'put a "- " before each grader', where)
    graders = [
        parse_tagged(registry.graders, "type", entry, place(entries, index, where))
        for index, entry in enumerate(entries)
    ]
    taken = {grader.id: grader for grader in beside}
    for grader in graders:
        first = taken.setdefault(grader.id, grader) if grader.id else grader
        if first is not grader:
            problem = f'two graders have the id "{grader.id}"; the other is at {first.where}'
            raise SuiteError(problem, "rename one", grader.where)
    for grader in graders:
        grader.id = grader.id or unused_name(grader.type, taken)
        taken[grader.id] = grader
        if isinstance(grader, GroupGrader):
            grader.adopt(_parse_graders(grader.graders, grader.where or where, [], registry))
        if isinstance(grader, BuiltinGrader) and _PROMPTFOO_KEYS & grader.model_fields_set:
            # Imported here, so that other suites never load it.
            from pytest_stageflow.promptfoo.runtime.graders import attach_scripts

            with _locating_errors(grader.where):
                attach_scripts(grader)
    return graders


def _assign(
    grader: Grader, cases: list[CasePlan], preparation: Preparation, target: BuiltinTarget
) -> None:
    """Give the grader to each case that it applies to."""
    tags = {tag for own in cases for tag in own.case.tags}
    if grader.when and not tags & set(grader.when):
        problem = f'grader "{grader.id}" applies to no case: none has the tag "{grader.when[0]}"'
        raise SuiteError(problem, suggest(grader.when[0], tags, "tag one"), grader.where)
    _warn_of_misspelt_tags(grader, tags, preparation)
    if isinstance(grader, BuiltinGrader):
        with _locating_errors(grader.where):
            grader.prepare(preparation, target)
        cases = [own for own in cases if grader.applies_to(own.case)]
    tagged = [own for own in cases if not grader.when or set(own.case.tags) & set(grader.when)]
    active = [own for own in tagged if own.case.skip is None]
    lacks = list(filter(None, (_add_grader(grader, own) for own in active)))
    if active and len(lacks) == len(active):
        problem = f'grader "{grader.id}" applies to no case: {lacks[0].problem}'
        raise SuiteError(problem, lacks[0].fix, grader.where)


def _warn_of_misspelt_tags(grader: Grader, tags: set[str], preparation: Preparation) -> None:
    """A tag that is nearly right lets its cases slip past the grader."""
    for wanted in grader.when:
        near = [tag for tag in sorted(tags - set(grader.when)) if _is_misspelling(wanted, tag)]
        if near:
            problem = f'grader "{grader.id}" passes over the cases tagged "{near[0]}"'
            fix = f'tag them "{wanted}", or rename their tag if it means something else'
            preparation.warnings.append(Gap(problem, fix, grader.where))
        elif wanted not in tags:
            problem = f'grader "{grader.id}": no case has the tag "{wanted}"'
            fix = suggest(wanted, tags, 'give a case that tag, or take it out of "when"')
            preparation.warnings.append(Gap(problem, fix, grader.where))


def _is_misspelling(wanted: str, tag: str) -> bool:
    """Whether `tag` is `wanted` in another case, with other separators, or with a typo."""
    if wanted.lower() in re.split(r"[,\s]+", tag.lower()):
        return True
    ours, theirs = (re.findall(r"[^\W_]+", name.lower()) for name in (wanted, tag))
    if not ours or len(ours) != len(theirs):
        return bool(ours) and "".join(ours) == "".join(theirs)
    if ours == theirs:
        return len(wanted) == len(tag)  # "c" and "c++" are two tags
    return all(a == b or _is_typo(a, b) for a, b in zip(ours, theirs, strict=True))


def _is_typo(word: str, other: str) -> bool:
    """Siblings such as tier1 and tier2, en and es, or safe and unsafe are meant to differ."""
    if not (word + other).isalpha() or word[0] != other[0] or abs(len(word) - len(other)) > 1:
        return False
    return sorted(word) == sorted(other) or nearest(word, [other], cutoff=0.8) is not None


def _add_grader(grader: Grader, own: CasePlan) -> LacksValueError | None:
    """Add the grader to the case. Returns the error if the case lacks a value that it needs."""
    own.graders.append(grader)
    if not isinstance(grader, BuiltinGrader):
        return None
    with _locating_errors(grader.where, own.case):
        try:
            grader.check(own.case)
        except LacksValueError as lack:
            if grader.must_pass:
                problem = f'must_pass grader "{grader.id}" cannot run: {lack.problem}'
                fix = f'{lack.fix.rstrip("?")}, or narrow the grader with "when"'
                raise SuiteError(problem, fix, own.case.where) from None
            own.lacking[grader.id] = lack.problem
            return lack
    return None
