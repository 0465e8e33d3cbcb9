"""`--eval-mutate`: delete or change each rule of the prompt, and see whether its cases notice."""

import math
from dataclasses import replace

from pytest_stageflow.core.errors import Gap, SuiteError
from pytest_stageflow.engine.followups import FollowUpContext
from pytest_stageflow.engine.planning.plans import (
    CasePlan,
    Plan,
    describe_warnings,
    prepared_target,
)
from pytest_stageflow.engine.planning.registry import Registry
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.graders.judges.asking import all_of
from pytest_stageflow.results.followups import Purpose
from pytest_stageflow.results.records import TrialResult, by_case
from pytest_stageflow.results.rules import case_verdict, p_of_mutation, rule_verdict, word_on
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.rules import DONE_BY, NEAR_MISS, Mutation, Rule, source_of
from pytest_stageflow.targets.apps import ADD_CAPTURE, AppTarget
from pytest_stageflow.targets.base import BuiltinTarget

_FRESH_RUNS = 6  # on each side, in each round
_ROUNDS = 2
_P_TO_STOP_EARLY = 0.01


def prepare_mutants(plan: Plan, registry: Registry) -> None:
    """Add to the plan a copy of its target for each tested rule and each mutator."""
    named = {name for own in plan.cases for name in own.case.rules}
    for rule in (rule for rule in plan.suite.rules if rule.id in named):
        is_in_requests = source_of(rule.text, plan.preparation.prompts) is None
        if is_in_requests and not plan.target.is_captured():
            plan.preparation.warnings.append(_out_of_reach(plan.target))
            continue
        for mutator in plan.suite.settings.mutators:
            mutation = Mutation(rule.id, mutator, rule.text)
            if mutation.new_text == rule.text:
                continue
            if is_in_requests:  # the same target serves, and its requests are edited
                preparation = replace(plan.preparation, mutation=mutation)
                plan.mutants[mutation] = replace(plan, preparation=preparation, mutants={})
            else:
                _prepare_target(plan, rule, mutation, registry)
    describe_warnings(plan)


def _prepare_target(plan: Plan, rule: Rule, mutation: Mutation, registry: Registry) -> None:
    preparation = Preparation(plan.suite, mutation=mutation)
    try:
        target = prepared_target(preparation, registry)
    except SuiteError as error:
        problem = f'rule "{rule.id}" cannot be {DONE_BY[mutation.mutator]}: {error.problem}'
        fix = error.fix or "choose other --eval-mutators"
        plan.preparation.warnings.append(Gap(problem, fix, rule.where))
    else:
        plan.mutants[mutation] = replace(plan, preparation=preparation, target=target, mutants={})


def _out_of_reach(target: BuiltinTarget) -> Gap:
    problem = f"rules in a {target.kind} target's own prompt cannot be mutated"
    fix = ADD_CAPTURE if isinstance(target, AppTarget) else "leave this suite out of the run"
    return Gap(f"--eval-mutate: {problem}", fix, target.where)


async def mutate(context: FollowUpContext) -> None:
    """Run the mutants of each kept rule.

    Every trial calls this, and only the suite's last goes on. So mutants spend only what the trials
    left of the cost cap.
    """
    plan = context.trial.plan
    if not plan.mutants or not (ended := by_case(await context.suite_results())):
        return
    # Where a rule is not kept to begin with, there is nothing for a mutation to break.
    kept = (each for each in plan.mutants if _is_kept(each.rule, plan, ended))
    await all_of(_mutate_one(context, each) for each in kept)


def _cases_of(rule: str, plan: Plan) -> list[CasePlan]:
    return [own for own in plan.cases if own.selected and rule in own.case.rules]


def first_mutants(mutation: Mutation, plan: Plan) -> list[Trial]:
    repeats = range(1, plan.suite.repeats + 1)
    cases, mutant = _cases_of(mutation.rule, plan), plan.mutants[mutation]
    return [Trial(mutant, own, repeat, "mutant", mutation) for own in cases for repeat in repeats]


def _is_kept(rule: str, plan: Plan, ended: dict[str, list[TrialResult]]) -> bool:
    verdicts = []
    for own in _cases_of(rule, plan):
        words = [word_on(rule, result) for result in ended[own.case.id]]
        if "skipped" in words:
            return False
        verdicts.append((case_verdict(words), NEAR_MISS in own.case.tags))
    return rule_verdict(verdicts) == "kept"


async def _mutate_one(context: FollowUpContext, mutation: Mutation) -> None:
    """Run a rule's mutants, then rerun the cases that broke, with and without the change."""
    whole, rule = context.trial.plan, mutation.rule
    mutant, repeats = whole.mutants[mutation], whole.suite.repeats

    def trials(plan: Plan, purpose: Purpose, after: int, times: int) -> list[Trial]:
        numbers = range(after + 1, after + times + 1)
        return [Trial(plan, own, repeat, purpose, mutation) for own in cases for repeat in numbers]

    first = await context.run(first_mutants(mutation, whole))
    broken = {result.case for result in first if word_on(rule, result) == "broken"}
    cases = [own for own in _cases_of(rule, whole) if own.case.id in broken]
    fresh: list[TrialResult] = []
    for done in range(_ROUNDS if cases else 0):
        times = math.ceil(_FRESH_RUNS / len(cases))
        after = repeats + done * times
        both = trials(mutant, "confirmation", after, times) + trials(whole, "control", after, times)
        fresh += await context.run(both)
        if p_of_mutation(rule, fresh) <= _P_TO_STOP_EARLY:
            return
