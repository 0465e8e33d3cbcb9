"""From each rule to its cases, their trials, and what those say of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel, Field, model_validator

from pytest_stageflow.core.data import as_text
from pytest_stageflow.results.drift.significance import Pair, p_by_trials
from pytest_stageflow.results.handoffs import Handoffs, handoffs_of
from pytest_stageflow.results.records import RuleInfo, SuiteInfo, TrialResult, by_case, by_key
from pytest_stageflow.results.statistics import Tally
from pytest_stageflow.suite.rules import DONE_BY, NEAR_MISS, Mutation, Mutator

RuleVerdict = Literal["kept", "broken", "untested", "not_triggered", "unknown"]

GOOD_EVIDENCE = 10
_ALPHA = 0.05
_BY_OUTCOME = {"passed": "kept", "failed": "broken", "error": "error", "skipped": "skipped"}
_LEVELS = {"easy": 0, "medium": 1, "hard": 2}


class RuleCase(BaseModel):
    """What one case shows about one rule. The counts are of its repeats."""

    case: str
    title: str | None
    difficulty: str | None
    author: str | None
    near_miss: bool
    expected_outcome: str | None
    verdict: RuleVerdict
    runs: int
    kept: int
    broken: int
    did_not_arise: int
    errors: int
    handoffs: Handoffs | None


class Mutants(BaseModel):
    """Runs in which the rule was kept, of those in which it arose."""

    deleted: Tally  # or changed, as the mutator says
    confirmation: Tally  # the same again, on the cases that had failed
    control: Tally  # the same cases with the prompt whole
    noticed_by: list[str]
    problem: str | None


class RuleMutation(BaseModel):
    """What one mutator showed about a rule's tests."""

    mutator: Mutator
    text: str  # what stood in the rule's place
    result: Literal["caught", "survived"] | None
    mutants: Mutants


class RuleSummary(RuleInfo):
    verdict: RuleVerdict
    kept: int
    cases: int
    runs_kept: int
    runs: int
    evidence: Literal["none", "light", "good"]
    mutation: Literal["caught", "survived"] | None
    mutants: Mutants | None  # with `mutation`, those of the first of `mutations`
    mutations: list[RuleMutation] = Field(default_factory=list)
    tests: list[RuleCase]

    @model_validator(mode="after")
    def _list_a_lone_deletion(self) -> "RuleSummary":
        """Older files have no `mutations`."""
        if self.mutants and not self.mutations:
            self.mutations = [
                RuleMutation(mutator="delete", text="", result=self.mutation, mutants=self.mutants)
            ]
        return self


def word_on(rule: str, trial: TrialResult) -> str:
    """What a trial shows about a rule: kept, broken, did_not_arise, error or skipped.

    The `rule` grader decides if the trial has one, and otherwise the trial's outcome does.
    """
    own = [grade for grade in trial.grades if grade.type == "rule"]
    words = [(grade.details or {}).get("rules", {}).get(rule, "error") for grade in own]
    worst = (word for word in ("broken", "error", "did_not_arise", "kept") if word in words)
    return next(worst, _BY_OUTCOME[trial.outcome])


def case_verdict(words: Sequence[str]) -> RuleVerdict:
    if "broken" in words:
        return "broken"
    if "error" in words:
        return "unknown"
    return "not_triggered" if "did_not_arise" in words else "kept"


def rule_verdict(cases: Sequence[tuple[RuleVerdict, bool]]) -> RuleVerdict:
    """From each case's verdict, and whether it is a near miss, which cannot show a rule kept."""
    verdicts = {verdict for verdict, _ in cases}
    if bad := verdicts & {"broken", "unknown"}:
        return "broken" if "broken" in bad else "unknown"
    if ("kept", False) in cases:
        return "kept"
    return "not_triggered" if cases else "untested"


def kept_tally(rule: str, trials: Iterable[TrialResult]) -> Tally:
    words = Counter(word_on(rule, trial) for trial in trials)
    return words["kept"], words["kept"] + words["broken"]


def _by_purpose(trials: Iterable[TrialResult]) -> dict[str | None, list[TrialResult]]:
    return by_key((trial.purpose, trial) for trial in trials)


def p_of_mutation(rule: str, extras: Sequence[TrialResult]) -> float:
    """The p-value for "mutating the rule makes its cases fail".

    The first mutants are left out: they selected the cases, so they would bias the test.
    """
    pairs = []
    for own in map(_by_purpose, by_case(extras).values()):
        pairs.append(Pair(kept_tally(rule, own["control"]), kept_tally(rule, own["confirmation"])))
    return p_by_trials(pairs)


def _case(rule: str, trials: Sequence[TrialResult]) -> RuleCase:
    first, words = trials[0], [word_on(rule, trial) for trial in trials]
    outcome = first.expected.get("outcome") if isinstance(first.expected, dict) else None
    handoff_grades = (next((g for g in t.grades if g.type == "handoff"), None) for t in trials)
    return RuleCase(
        case=first.case,
        title=first.title,
        difficulty=first.difficulty,
        author=first.author,
        near_miss=NEAR_MISS in first.tags,
        expected_outcome=None if outcome is None else as_text(outcome),
        verdict=case_verdict(words),
        runs=len(words),
        kept=words.count("kept"),
        broken=words.count("broken"),
        did_not_arise=words.count("did_not_arise"),
        errors=words.count("error"),
        handoffs=handoffs_of(filter(None, handoff_grades)),
    )


def _mutation(
    rule: RuleInfo, mutator: Mutator, cases: int, extras: Sequence[TrialResult]
) -> RuleMutation:
    runs = _by_purpose(extras)
    deleted, done = runs["mutant"], DONE_BY[mutator]
    unchecked = (trial for trial in extras if word_on(rule.id, trial) in ("error", "skipped"))
    problem = next((trial.problem for trial in unchecked), None)
    tally = kept_tally(rule.id, deleted)
    # A rule with a source was changed in that file, and so in no request.
    uses = [trial.app for trial in deleted if trial.app and rule.source is None]
    reached = sum(use.is_rule_mutated for use in uses)
    if problem is None and uses and not reached:
        problem = f'rule "{rule.id}" is in no request of its cases, so mutating it changed nothing'
    # One case is enough to catch a mutant, but all must have run to say that it survived.
    is_caught = p_of_mutation(rule.id, extras) <= _ALPHA
    if problem is None and not is_caught:
        if cases < rule.named_by:
            problem = f"only {cases} of the rule's {rule.named_by} cases ran"
        elif reached * 2 < len(uses):
            problem = f'rule "{rule.id}" was in the requests of only {reached} of {len(uses)} runs'
        elif tally[1] * 2 < len(deleted):
            problem = f"once {done}, the rule arose in only {tally[1]} of {len(deleted)} runs"
    mutants = Mutants(
        deleted=tally,
        confirmation=kept_tally(rule.id, runs["confirmation"]),
        control=kept_tally(rule.id, runs["control"]),
        noticed_by=list(by_case(each for each in deleted if word_on(rule.id, each) == "broken")),
        problem=problem,
    )
    result: Literal["caught", "survived"] | None = None
    if problem is None:
        result = "caught" if is_caught else "survived"
    text = Mutation(rule.id, mutator, rule.text).new_text
    return RuleMutation(mutator=mutator, text=text, result=result, mutants=mutants)


def _evidence(cases: int) -> Literal["none", "light", "good"]:
    if cases >= GOOD_EVIDENCE:
        return "good"
    return "light" if cases else "none"


def _summary(
    rule: RuleInfo, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> RuleSummary:
    tests = [_case(rule.id, own) for own in by_case(trials).values()]
    tests.sort(key=lambda test: (test.near_miss, _LEVELS.get(test.difficulty or "", len(_LEVELS))))
    verdict = rule_verdict([(test.verdict, test.near_miss) for test in tests])
    decisive = sum(
        t.verdict == "broken" or (t.verdict == "kept" and not t.near_miss) for t in tests
    )
    mutants = by_key((trial.mutator or "delete", trial) for trial in extras)
    tried = [mutator for mutator in DONE_BY if mutator in mutants] if verdict == "kept" else []
    mutations = [_mutation(rule, mutator, len(tests), mutants[mutator]) for mutator in tried]
    return RuleSummary(
        **vars(rule),
        verdict=verdict,
        kept=sum(test.verdict == "kept" for test in tests),
        cases=len(tests),
        runs_kept=sum(test.kept for test in tests),
        runs=sum(test.runs for test in tests),
        evidence=_evidence(decisive),
        mutation=mutations[0].result if mutations else None,
        mutants=mutations[0].mutants if mutations else None,
        mutations=mutations,
        tests=tests,
    )


def rules_of(
    suite: SuiteInfo, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> list[RuleSummary]:
    ran = (trial for trial in trials if trial.outcome != "skipped")
    naming = by_key((rule, trial) for trial in ran for rule in set(trial.rules))
    mutating = by_key((trial.mutated_rule, trial) for trial in extras)
    return [_summary(rule, naming[rule.id], mutating[rule.id]) for rule in suite.rule_list]
