"""The rules that turn pass counts into a drift verdict, and that ask for extra repeats."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pytest_stageflow.graders.base import EPSILON
from pytest_stageflow.results.significance import Pair, mean_change, p_by_trials, p_of_drop
from pytest_stageflow.results.statistics import Tally

DriftVerdict = Literal["no_drift", "improved", "inconclusive", "regressed"]
CaseStatus = Literal["regressed", "suspect", "cleared", "noise"]

# Half of 5% goes to the suite as a whole, and half is shared among its cases.
ALPHA = 0.025
# With fewer cases, even a drop in every one has a chance above ALPHA.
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


def _is_suspect(pair: Pair) -> bool:
    return pair.change <= EPSILON - _SUSPECT_DROP


def repeats_wanted(case: Evidence, cases: int) -> int:
    """How many more repeats to run now. Ask again when they have ended."""
    if not (_is_suspect(case.pair) and _is_suspect(case.pooled)):
        return 0
    enough = (n for n in _RUNS_OF_A_SUSPECT if _is_proven(Pair(case.before, (0, n)), cases))
    otherwise = _RUNS_OF_A_SUSPECT[-1 if case.broke else 0]
    # More extras than trials, or passing every one of them could not clear the case.
    most = max(next(enough, otherwise), 2 * case.now[1] + 1)
    return max(0, min(max(_BATCH, case.now[1]), most - case.pooled.now[1]))


def _is_proven(pair: Pair, cases: int) -> bool:
    return pair.change < 0 and p_by_trials([pair]) <= ALPHA / cases


def _is_still_broken(case: Evidence, cases: int) -> bool:
    """A stray pass in the extra repeats does not clear it, but the larger the suite the fewer."""
    passes, runs = case.pooled.now
    # How often an unchanged case does this, if any pass rate is as likely as another.
    by_luck = p_by_trials([case.pooled]) * (passes + case.before[1] + 1)
    by_luck /= (case.before[1] + 1) * (runs + case.before[1] + 1)
    return passes == 0 or (passes / runs < _AS_GOOD_AS_NEVER and by_luck <= ALPHA / cases)


def case_status(case: Evidence, cases: int) -> CaseStatus:
    if (case.broke and _is_still_broken(case, cases)) or _is_proven(case.pooled, cases):
        return "regressed"
    if not _is_suspect(case.pair):
        return "noise"
    if not _is_suspect(case.pooled):
        return "cleared"
    # Among many cases, some always look like this.
    return "suspect" if p_by_trials([case.pooled]) <= _SUSPECTS_BY_LUCK / cases else "noise"


class Decision(NamedTuple):
    verdict: DriftVerdict
    statuses: dict[str, CaseStatus]
    is_broad: bool  # the suite as a whole dropped
    lacks_cases: bool  # it may have, and more cases would tell


def decide(evidence: Mapping[str, Evidence], cases: int) -> Decision:
    """`cases` is how many the baseline has, so a subset judges a case as the whole run would."""
    statuses = {name: case_status(case, cases) for name, case in evidence.items()}
    # Extra repeats stay out of this test: they were run where the trials looked bad.
    pairs = [case.pair for case in evidence.values()]
    change = mean_change(pairs)
    p = p_of_drop(pairs) if change < 0 else 1.0
    verdict: DriftVerdict = "no_drift"
    is_notable = p <= _NOTABLE_P or change <= -_NOTABLE_DROP
    is_notable = is_notable or (change < 0 and len(pairs) < FEWEST_CASES)
    if p <= ALPHA or "regressed" in statuses.values():
        verdict = "regressed"
    elif "suspect" in statuses.values() or is_notable:
        verdict = "inconclusive"
    elif change > 0 and p_of_drop([pair.swapped() for pair in pairs]) <= ALPHA:
        verdict = "improved"
    return Decision(verdict, statuses, p <= ALPHA, is_notable and verdict == "inconclusive")
