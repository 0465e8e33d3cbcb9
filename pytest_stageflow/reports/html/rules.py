"""A suite's rules, each with links to its cases and their runs."""

from collections import defaultdict
from collections.abc import Mapping

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.html.suites import Numbers
from pytest_stageflow.reports.html.wording import View, sentence
from pytest_stageflow.reports.wording.report import Section
from pytest_stageflow.reports.wording.rules import (
    AUTHORS,
    EVIDENCE,
    KINDS,
    VERDICTS,
    kept_text,
    level_of,
    mutation_counts,
    mutation_text,
    routing_text,
    rule_counts,
    runs_text,
    standing,
    why_untested,
)
from pytest_stageflow.reports.wording.text import fraction
from pytest_stageflow.results.drift.adaptive import further_repeats
from pytest_stageflow.results.followups import PURPOSES
from pytest_stageflow.results.records import TrialResult, by_case
from pytest_stageflow.results.rules import RuleCase, RuleMutation, RuleSummary, word_on
from pytest_stageflow.suite.rules import DONE_BY

_TONES = {"kept": "good", "broken": "bad"}
_PURPOSES = (None, *PURPOSES)

ByCase = Mapping[str, list[TrialResult]]


def rules_view(section: Section, numbers: Numbers) -> View | None:
    suite, extras = section.suite, section.extras
    if not suite.rules:
        return None
    cases, mutating = by_case([*section.trials, *further_repeats(extras)]), defaultdict(list)
    for trial in extras:
        mutating[trial.mutated_rule].append(trial)
    return {
        "counts": f"{count(len(suite.rules), 'rule')}: {rule_counts(suite.rules)}",
        "mutation": f"Mutation: {mutation_counts(suite)}" if suite.mutates else None,
        "list": [_rule(rule, cases, by_case(mutating[rule.id]), numbers) for rule in suite.rules],
    }


def _status(verdict: str) -> View:
    return {"tone": _TONES.get(verdict, "warn"), "title": VERDICTS[verdict]}


def _rule(rule: RuleSummary, cases: ByCase, extras: ByCase, numbers: Numbers) -> View:
    author = AUTHORS.get(rule.author or "")
    return {
        "id": rule.id,
        "kind": KINDS[rule.kind],
        "text": rule.text,
        "written": f"As written by {author}" if author else "As written",
        "source": rule.source,
        "status": _status(standing(rule)),
        "kept": kept_text(rule) if rule.tests else None,
        "evidence": EVIDENCE[rule.evidence],
        "summary": _summary(rule),
        "mutations": [_mutation(each) for each in rule.mutations],
        "tests": [
            _test(rule.id, test, [*cases.get(test.case, ()), *extras.get(test.case, ())], numbers)
            for test in rule.tests
        ],
    }


def _summary(rule: RuleSummary) -> str:
    if not rule.tests:
        return f"{sentence(why_untested(rule))}."
    text = count(rule.cases, "test case")
    if rule.cases < rule.named_by:
        text = f"Only {rule.cases} of its {rule.named_by} test cases ran"
    if near := sum(test.near_miss for test in rule.tests):
        text += f", {near} of them {'a near miss' if near == 1 else 'near misses'}"
    runs = sorted({test.runs for test in rule.tests})
    times = count(runs[0], "time") if len(runs) == 1 else f"{runs[0]} to {runs[-1]} times"
    kept = fraction((rule.runs_kept, rule.runs))
    return f"{text}. Each ran {times}. The rule was kept in {kept} runs."


def _mutation(mutation: RuleMutation) -> View:
    tone = "good" if mutation.result == "caught" else "warn"
    title = f"Mutation {mutation.result or 'not checked'}"
    if mutation.mutator != "delete":
        title += f" ({DONE_BY[mutation.mutator]})"
    return {"tone": tone, "title": title, "text": mutation_text(mutation)}


def _test(rule: str, test: RuleCase, trials: list[TrialResult], numbers: Numbers) -> View:
    groups = defaultdict(list)
    for trial in sorted(
        trials, key=lambda each: (each.mutator or "", _PURPOSES.index(each.purpose))
    ):
        run = {"number": numbers[trial.key], "word": word_on(rule, trial)}
        groups[trial.mutator, trial.purpose].append(run)
    author = test.author and AUTHORS.get(test.author, test.author)
    return {
        "case": test.case,
        "level": level_of(test),
        "isNearMiss": test.near_miss,
        "status": _status(test.verdict),
        "written": f", as {author} wrote it" if author else "",
        "title": test.title,
        "expected": test.expected_outcome,
        "result": runs_text(test),
        "routing": test.handoffs and routing_text(test.handoffs),
        "groups": list(groups.values()),
    }
