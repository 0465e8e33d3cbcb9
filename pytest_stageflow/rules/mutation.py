"""`--eval-mutate`: delete each rule from the prompt, and see whether its cases notice."""

import math
from collections import defaultdict
from dataclasses import replace

from pytest_stageflow.engine.followups import Sequel
from pytest_stageflow.engine.plans import CasePlan, Plan, prepared_target
from pytest_stageflow.engine.registry import Registry
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.results.records import Purpose, TrialResult
from pytest_stageflow.results.rules import case_verdict, p_of_mutation, rule_verdict, word_on
from pytest_stageflow.suite.errors import SuiteError
from pytest_stageflow.suite.rules import NEAR_MISS, source_of

_FRESH_RUNS = 6  # on each side, in each round
_ROUNDS = 2
_BEYOND_DOUBT = 0.01


def prepare_mutants(plan: Plan, registry: Registry) -> None:
    named = {name for own in plan.cases for name in own.case.rules}
    for rule in (rule for rule in plan.suite.rules if rule.id in named):
        if source_of(rule.text, plan.suite.prompts) is None:
            problem = f"rules in a {plan.target.kind} target's own prompt cannot be mutated"
            plan.suite.warnings.append(SuiteError(problem, "", plan.target.where))
            continue
        suite = replace(plan.suite.afresh(), deleted=rule.text)
        try:
            target = prepared_target(suite, registry)
        except SuiteError as error:
            problem = f'rule "{rule.id}" cannot be deleted: {error.problem}'
            plan.suite.warnings.append(SuiteError(problem, "", rule.where))
        else:
            plan.mutants[rule.id] = replace(plan, suite=suite, target=target, mutants={})


async def mutate(sequel: Sequel) -> None:
    plan, case = sequel.trial.plan, sequel.trial.own.case
    for rule in (name for name in dict.fromkeys(case.rules) if name in plan.mutants):
        cases = [own for own in plan.cases if own.selected and rule in own.case.rules]
        size, word = sum(own.selected for own in cases), word_on(rule, sequel.result)
        words = await sequel.gather(f"rule {rule}", size, (case.id, word))
        # Where the rule is not kept to begin with, there is nothing for its deletion to break.
        if words and _is_kept(words, cases):
            await _mutate_one(sequel, rule, cases)


def _is_kept(words: list[tuple[str, str]], cases: list[CasePlan]) -> bool:
    by_case = defaultdict(list)
    for case, word in words:
        by_case[case].append(word)
    verdicts = [(case_verdict(by_case[own.case.id]), NEAR_MISS in own.case.tags) for own in cases]
    return rule_verdict(verdicts) == "kept" and all(word != "skipped" for _, word in words)


async def _mutate_one(sequel: Sequel, rule: str, cases: list[CasePlan]) -> None:
    whole = sequel.trial.plan
    mutant, repeats = whole.mutants[rule], whole.suite.repeats

    def trials(plan: Plan, purpose: Purpose, after: int, times: int) -> list[Trial]:
        numbers = range(after + 1, after + times + 1)
        return [Trial(plan, own, repeat, purpose, rule) for own in cases for repeat in numbers]

    first = await sequel.run(trials(mutant, "mutant", 0, repeats))
    hurt = {result.case for result in first if word_on(rule, result) == "broken"}
    cases = [own for own in cases if own.case.id in hurt]
    fresh: list[TrialResult] = []
    for done in range(_ROUNDS if cases else 0):
        times = math.ceil(_FRESH_RUNS / len(cases))
        after = repeats + done * times
        both = trials(mutant, "confirmation", after, times) + trials(whole, "control", after, times)
        fresh += await sequel.run(both)
        if p_of_mutation(rule, fresh) <= _BEYOND_DOUBT:
            return
