"""The rules that turn pass counts into a drift verdict, and that ask for extra repeats."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.results.drift.significance import (
    Pair,
    mean_change,
    p_of_breaks,
    p_of_case,
    p_of_drop,
)
from pytest_stageflow.results.records import by_key
from pytest_stageflow.results.statistics import Tally

DriftVerdict = Literal["no_drift", "improved", "inconclusive", "regressed"]
CaseStatus = Literal["regressed", "suspect", "cleared", "noise"]

# Half of the 5% significance level is for the whole suite. Its cases share the rest (Bonferroni).
ALPHA = 0.025
# Shared among a suite's graders. It comes on top of ALPHA, so it is kept small.
_GRADERS_ALPHA = 0.01
_UNREPEATED_ALPHA = 0.01
# With fewer cases, only a large drop can be told from noise.
FEWEST_CASES = 6
_SUSPECT_DROP = 0.5
_AS_GOOD_AS_NEVER = 0.2
_SUSPECTS_BY_LUCK = 2
_NOTABLE_DROP = 0.1
_NOTABLE_P = 0.05
_RUNS_OF_A_SUSPECT = range(12, 31)
_BATCH = 4


class Evidence(NamedTuple):
    """One case: its baseline, its own trials, and its extra repeats."""

    before: Tally
    now: Tally
    extra: Tally = (0, 0)
    # The same counts for each grader that decided on this case both before and now.
    graders: Mapping[str, "Evidence"] = MappingProxyType({})

    @property
    def pair(self) -> Pair:
        return Pair(self.before, self.now)

    @property
    def broke(self) -> bool:
        """It always passed, and now never did."""
        return self.before[0] == self.before[1] and self.now[0] == 0

    @property
    def pooled(self) -> Pair:
        return Pair(self.before, (self.now[0] + self.extra[0], self.now[1] + self.extra[1]))

    @property
    def looks_worse(self) -> bool:
        return is_suspect(self.pair) or any(grader.broke for grader in self.graders.values())


def pairs_by_grader(cases: Iterable[Evidence]) -> dict[str, list[Pair]]:
    return by_key((name, grader.pair) for case in cases for name, grader in case.graders.items())


def is_suspect(pair: Pair) -> bool:
    """Whether a case fell far enough to be worth more runs."""
    return pair.change <= EPSILON - _SUSPECT_DROP


def repeats_wanted(case: Evidence, cases: int) -> int:
    """How many more repeats to run now. Ask again when they have ended."""
    wanted = _repeats_to_judge(case, cases)
    if wanted or _repeated_status(case, cases) == "regressed":
        return wanted
    broken = (grader for grader in case.graders.values() if grader.broke)
    tests = cases * len(case.graders)
    wanted = max((_repeats_to_judge(grader, tests) for grader in broken), default=0)
    # A grader that skips every extra repeat would otherwise ask for more without end.
    most = max(_RUNS_OF_A_SUSPECT[-1], 2 * case.now[1] + 1)
    return max(0, min(wanted, most - case.pooled.now[1]))


def _repeats_to_judge(case: Evidence, cases: int) -> int:
    if not (is_suspect(case.pair) and is_suspect(case.pooled)):
        return 0
    enough = (n for n in _RUNS_OF_A_SUSPECT if _is_proven(Pair(case.before, (0, n)), cases))
    otherwise = _RUNS_OF_A_SUSPECT[-1 if case.broke else 0]
    # Allow more extra repeats than trials, or even passing them all could not clear the case.
    most = max(next(enough, otherwise), 2 * case.now[1] + 1)
    return max(0, min(max(_BATCH, case.now[1]), most - case.pooled.now[1]))


def _is_proven(pair: Pair, cases: int) -> bool:
    return pair.change < 0 and p_of_case(pair) <= ALPHA / cases


def _is_still_broken(case: Evidence, cases: int) -> bool:
    """Whether extra repeats confirm a break. The larger the suite, the fewer may pass."""
    passes, runs = case.pooled.now
    # The chance that an unchanged case does this, under a uniform prior on its pass rate.
    by_luck = p_of_case(case.pooled) * (passes + case.before[1] + 1)
    by_luck /= (case.before[1] + 1) * (runs + case.before[1] + 1)
    return passes == 0 or (passes / runs < _AS_GOOD_AS_NEVER and by_luck <= ALPHA / cases)


def _repeated_status(case: Evidence, cases: int) -> CaseStatus:
    """What a case's own runs show. A break counts only once extra repeats have confirmed it."""
    stays_broken = case.broke and case.extra[1] > 0 and _is_still_broken(case, cases)
    if stays_broken or _is_proven(case.pooled, cases):
        return "regressed"
    if not is_suspect(case.pair):
        return "noise"
    if not is_suspect(case.pooled):
        return "cleared"
    # Among many cases, some always look like this.
    return "suspect" if p_of_case(case.pooled) <= _SUSPECTS_BY_LUCK / cases else "noise"


def is_confirmed(case: Evidence, cases: int) -> bool:
    """Its extra repeats have ended in a regression, which no other case can take back."""
    if not case.extra[1] or repeats_wanted(case, cases):
        return False
    graders = (grader for grader in case.graders.values() if grader.broke)
    statuses = [_repeated_status(grader, cases * len(case.graders)) for grader in graders]
    return "regressed" in (_repeated_status(case, cases), *statuses)


def _is_unrepeated_break(case: Evidence) -> bool:
    return case.broke and not case.extra[1]


def _unrepeated_breaks_stand(every: Collection[Evidence]) -> bool:
    """Whether breaks that got no extra repeats are regressions. The other cases show the noise.

    They are if no other case is flaky enough to have looked the same, or if there are more of
    them than such flaky cases explain.
    """
    broken = sum(map(_is_unrepeated_break, every))
    alike = [case.pair for case in every if case.pair.could_look_broken]
    return broken > 0 and (len(alike) == broken or p_of_breaks(alike, broken) <= _UNREPEATED_ALPHA)


def _case_statuses(evidence: Mapping[str, Evidence], cases: int) -> dict[str, CaseStatus]:
    breaks_stand = _unrepeated_breaks_stand(evidence.values())
    statuses = {name: _repeated_status(case, cases) for name, case in evidence.items()}
    for name, case in evidence.items():
        if _is_unrepeated_break(case) and statuses[name] != "regressed":
            statuses[name] = "regressed" if breaks_stand else "suspect"
    return statuses


class GraderDecision(NamedTuple):
    overall: CaseStatus  # over all of its cases
    broken: dict[str, CaseStatus]  # the cases on which it always passed, and now never did


def _grader_decisions(
    evidence: Mapping[str, Evidence], cases: int, sample: Mapping[str, Evidence]
) -> dict[str, GraderDecision]:
    every = [grader for case in evidence.values() for grader in case.graders.values()]
    breaks_stand = _unrepeated_breaks_stand(every)
    pairs = pairs_by_grader(sample.values())
    broken: dict[str, dict[str, CaseStatus]] = defaultdict(dict)
    for name, case in evidence.items():
        for grader, counts in case.graders.items():
            if breaks_stand and _is_unrepeated_break(counts):
                broken[grader][name] = "regressed"
            elif counts.broke:
                broken[grader][name] = _repeated_status(counts, cases * len(case.graders))
    # A grader of one case cannot pass the test over cases, so it takes no share of the level.
    tests = max(1, sum(len(own) > 1 for own in pairs.values()))
    return {
        grader: GraderDecision(_overall_status(pairs[grader], tests), broken[grader])
        for grader in [*pairs, *broken]
    }


def _overall_status(pairs: list[Pair], graders: int) -> CaseStatus:
    p = p_of_drop(pairs) if pairs and mean_change(pairs) < 0 else 1.0
    if p <= _GRADERS_ALPHA / graders:
        return "regressed"
    return "suspect" if p <= _NOTABLE_P / graders else "noise"


class Decision(NamedTuple):
    verdict: DriftVerdict
    statuses: dict[str, CaseStatus]
    graders: dict[str, GraderDecision]
    is_broad: bool  # the suite as a whole dropped
    lacks_cases: bool  # it may have, and more cases would tell

    @property
    def has_overall_drop(self) -> bool:
        """The suite or a grader dropped over all cases, whatever extra repeats may show."""
        return self.is_broad or any(each.overall == "regressed" for each in self.graders.values())


def decide(
    evidence: Mapping[str, Evidence],
    cases: int,
    sample: Mapping[str, Evidence] | None = None,
    lacking: Collection[str] = (),
) -> Decision:
    """`cases` is how many the baseline has, so a subset judges a case as the whole run would.

    In an adaptive run, a `sample` takes the place of `evidence` in the tests over all cases. Those
    in `lacking` did not get repeats that they needed: one miss does not prove that such a case
    broke, and nothing has cleared it.
    """
    sample = sample or evidence
    known = {name: case for name, case in evidence.items() if name not in lacking}
    statuses, graders = _case_statuses(known, cases), _grader_decisions(known, cases, sample)
    for name in lacking:
        statuses[name] = "suspect" if evidence[name].looks_worse else "noise"
    found = set(statuses.values())
    for grader in graders.values():
        found |= {grader.overall, *grader.broken.values()}
    # Extra repeats stay out of this test: they were run where the trials looked bad.
    pairs = [case.pair for case in sample.values()]
    change = mean_change(pairs)
    p = p_of_drop(pairs) if change < 0 else 1.0
    verdict: DriftVerdict = "no_drift"
    is_notable = p <= _NOTABLE_P or change <= -_NOTABLE_DROP
    is_notable = is_notable or (change < 0 and len(pairs) < FEWEST_CASES)
    if p <= ALPHA or "regressed" in found:
        verdict = "regressed"
    elif "suspect" in found or is_notable or lacking:
        verdict = "inconclusive"
    elif change > 0 and p_of_drop([pair.swapped() for pair in pairs]) <= ALPHA:
        verdict = "improved"
    lacks_cases = is_notable and verdict == "inconclusive"
    return Decision(verdict, statuses, graders, p <= ALPHA, lacks_cases)
