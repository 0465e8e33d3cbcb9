"""Rules in words: a row for each in the summary, and a page for one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.wording.lines import Line, facts, listing, wrapped
from pytest_stageflow.reports.wording.text import fraction, one_line, percent
from pytest_stageflow.reports.wording.trial import exchange_lines
from pytest_stageflow.results.handoffs import Handoffs
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.rules import RuleCase, RuleMutation, RuleSummary, word_on
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.suite.rules import DONE_BY, Mutation, Mutator

KINDS = {"must": "Must do", "must_not": "Must not do", "may": "May do"}
VERDICTS = {
    "broken": "Broken",
    "unknown": "Unknown",
    "not_triggered": "Not triggered",
    "partly_run": "Partly run",
    "kept": "Kept",
    "untested": "Untested",
}
EVIDENCE = {"none": "No evidence", "light": "Lightly tested", "good": "Well tested"}
AUTHORS = {"human": "a person", "model": "a model"}
_STYLES = {
    "broken": "red",
    "unknown": "red",
    "not_triggered": "yellow",
    "partly_run": "yellow",
    "untested": "yellow",
}
_MESSAGE_CHARACTERS = 600


def standing(rule: RuleSummary) -> str:
    """The rule's verdict, except that a case which did not run may yet break a kept rule."""
    if rule.verdict == "kept" and rule.cases < rule.named_by:
        return "partly_run"
    return rule.verdict


def kept_text(rule: RuleSummary) -> str:
    """Counts the cases that did not run too, so that a part never reads as the whole."""
    text = f"Kept in {rule.kept} of {count(max(rule.cases, rule.named_by), 'case')}"
    if rule.cases < rule.named_by:
        text += f"; {rule.named_by - rule.cases} did not run"
    return text


def rule_counts(rules: Sequence[RuleSummary]) -> str:
    counts: Counter[str] = Counter(map(standing, rules))
    return ", ".join(f"{counts[key]} {VERDICTS[key].lower()}" for key in VERDICTS if counts[key])


def mutation_counts(suite: SuiteSummary) -> str:
    kept = [rule for rule in suite.rules if rule.verdict == "kept"]
    if suite.mutators == ["delete"]:
        parts = [_mutator_counts(kept, "delete")]
    else:
        parts = [f"{DONE_BY[each]} {_mutator_counts(kept, each)}" for each in suite.mutators]
    if unkept := len(suite.rules) - len(kept):
        parts.append(f"{unkept} not kept, so not mutated")
    return "; ".join(parts)


def _mutator_counts(kept: Sequence[RuleSummary], mutator: Mutator) -> str:
    counts = Counter(
        each.result for rule in kept for each in rule.mutations if each.mutator == mutator
    )
    unchanged = sum(Mutation(rule.id, mutator, rule.text).new_text == rule.text for rule in kept)
    text = f"{counts['caught']} caught, {counts['survived']} survived"
    if unchecked := len(kept) - unchanged - counts["caught"] - counts["survived"]:
        text += f", {unchecked} NOT CHECKED"
    if unchanged:
        text += f", {unchanged} with no number"
    return text


def mutation_title(mutation: RuleMutation) -> str:
    return f"{DONE_BY[mutation.mutator]}: {mutation.result or 'not checked'}"


def mutation_text(mutation: RuleMutation) -> str:
    mutants, done = mutation.mutants, DONE_BY[mutation.mutator]
    if mutants.problem is not None:
        return f"Mutation could not be checked: {one_line(mutants.problem)}"
    if mutation.mutator == "delete":
        change, state, fresh = done, "gone", "without the rule"
        why_not = "the model does it anyway, or the tests are too weak"
    else:
        change, state, fresh = f"{done} ({one_line(mutation.text)})", done, f"with the rule {done}"
        why_not = "the tests cannot notice, or the model ignores the prompt here"
    text = f"With the rule {change}, it was kept in {fraction(mutants.deleted)} runs."
    if mutants.confirmation[1]:
        text += f" Fresh runs of {listing(mutants.noticed_by)}: {fraction(mutants.confirmation)}"
        text += f" {fresh}, {fraction(mutants.control)} with it"
        text += "." if mutation.mutator == "delete" else " as written."
    if mutation.result == "caught":
        return f"Mutation caught: its tests notice when it is {state}. {text}"
    return f"Mutation survived: {why_not}. {text}"


def runs_text(test: RuleCase) -> str:
    text = f"Kept in {test.kept} of {count(test.runs, 'run')}"
    if test.did_not_arise:
        text += f"; did not arise in {test.did_not_arise}"
    if test.errors:
        text += f"; {count(test.errors, 'error')}"
    return f"{text}."


def routing_text(seen: Handoffs) -> str:
    """Whether one case should have been handed off to a person, and how often it was."""
    text = "Should go to a person." if seen.expected else "Should not go to a person."
    # What the agent did leads, or a miss would be worded as a success "in 0 of 5 runs".
    done = {
        "went to a person": seen.handed_off,
        "stayed with the agent": seen.stayed,
        "said neither": seen.unreadable,
    }
    parts = [f"{what} in {times}" for what, times in done.items() if times]
    text += f" Of {count(seen.runs, 'run')}, it {', and '.join(parts)}."
    if seen.confidence is not None:
        ends = dict.fromkeys(map(percent, seen.confidence))
        text += f" Its confidence: {' to '.join(ends)}."
    return text


def level_of(test: RuleCase) -> str:
    return "Near miss" if test.near_miss else (test.difficulty or "case").capitalize()


def rule_rows(suite: SuiteSummary) -> Iterator[Line]:
    """One line for each rule that ran, the worst first."""
    yield from wrapped(f"  {count(len(suite.rules), 'rule')}: ", rule_counts(suite.rules), "bold")
    ran = [rule for rule in suite.rules if rule.verdict != "untested"]
    only_deletes = suite.mutators == ["delete"]
    width = min(max((len(rule.id) for rule in ran), default=0), 24)
    for rule in sorted(ran, key=lambda rule: list(VERDICTS).index(standing(rule))):
        verdict = VERDICTS[standing(rule)].lower().replace("not triggered", "no trigger")
        row = f"    {clip(one_line(rule.id), width):<{width}}  {verdict:<10}"
        cases = max(rule.cases, rule.named_by)
        row += f" {rule.kept}/{cases} cases {f'{rule.runs_kept}/{rule.runs}':>5} runs"
        row += f"  {rule.evidence:<5} {(only_deletes and rule.mutation) or ''}"
        yield Line(row.rstrip(), _STYLES.get(standing(rule), ""))
        if rule.mutations and not only_deletes:
            yield from wrapped("      ", ", ".join(map(mutation_title, rule.mutations)))
    untested = [rule for rule in suite.rules if rule.verdict == "untested"]
    for lead, has_cases in (("untested", False), ("untested in this run", True)):
        if names := [rule.id for rule in untested if bool(rule.named_by) == has_cases]:
            yield from wrapped(f"    {lead}: ", ", ".join(map(one_line, names)), "yellow")
    if suite.mutates:
        yield from wrapped("  mutation: ", mutation_counts(suite), "bold")
    problems = Counter(each.mutants.problem for rule in suite.rules for each in rule.mutations)
    for problem, times in problems.items():
        if problem is not None:
            lead = f"  {count(times, 'mutant')} NOT CHECKED: "
            yield from wrapped(lead, clip(one_line(problem), 300), "yellow")


def why_untested(rule: RuleSummary) -> str:
    if rule.named_by:
        return "none of its cases ran"
    return "every case that names it is skipped" if rule.named_by_skipped else "no case names it"


def rule_page(rule: RuleSummary, trials: Sequence[TrialResult]) -> Iterator[Line]:
    about = [f"Rule {one_line(rule.id)}", KINDS[rule.kind]]
    about += [f"written by {AUTHORS[rule.author]}"] if rule.author in AUTHORS else []
    yield from facts("", about + ([one_line(rule.source)] if rule.source else []), "bold")
    yield from (Line(""), *wrapped("    ", rule.text), Line(""))
    if not rule.tests:
        yield Line(f"Untested: {why_untested(rule)}.", "yellow")
        return
    verdict = standing(rule)
    parts = [] if verdict == "kept" else [VERDICTS[verdict]]
    parts.append(f"{kept_text(rule)} ({fraction((rule.runs_kept, rule.runs))} runs)")
    yield from facts("", [*parts, EVIDENCE[rule.evidence]], _STYLES.get(verdict, "green"))
    if rule.cases < rule.named_by:
        yield Line(f"Only {rule.cases} of its {rule.named_by} cases ran.", "yellow")
    for mutation in rule.mutations:
        yield from wrapped("", mutation_text(mutation))
    for number, test in enumerate(rule.tests, 1):
        yield Line("")
        yield from _case_lines(number, rule.id, test, [t for t in trials if t.case == test.case])


def _case_lines(
    number: int, rule: str, test: RuleCase, trials: list[TrialResult]
) -> Iterator[Line]:
    top = [f"{number}. {level_of(test)}", VERDICTS[test.verdict], one_line(test.case)]
    top += [f"written by {one_line(AUTHORS.get(test.author, test.author))}"] if test.author else []
    yield from facts("", top, _STYLES.get(test.verdict, "green"))
    expected = test.expected_outcome and f"Expected: {test.expected_outcome}"
    routing = test.handoffs and routing_text(test.handoffs)
    for text in (test.title, expected, runs_text(test), routing):
        if text:
            yield from wrapped("    ", text)
    shown = next((trial for trial in trials if word_on(rule, trial) != "kept"), trials[0])
    yield Line(f"    Run {shown.repeat}:")
    yield from (Line(f"    {line}") for line in exchange_lines(shown, _MESSAGE_CHARACTERS, 76))
    for grade in shown.grades:
        if grade.outcome != "passed" or grade.type == "rule":
            yield from wrapped("    ", f"{grade.id} {grade.outcome}: {grade.reason}")
    if shown.outcome == "error":
        yield from wrapped("    error: ", shown.problem, "red")
