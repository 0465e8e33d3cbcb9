"""A suite against two baselines: the base branch's, and the one that its own branch has saved."""

from collections.abc import Sequence

from pytest_stageflow.results.drift.comparison import Drift, drift_of
from pytest_stageflow.results.records import Baseline, CaseRecord, SuiteInfo, TrialResult


def drift_on_branch(
    suite: SuiteInfo, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> Drift | None:
    """The comparison with the suite's baseline, and whether its branch has saved what dropped."""
    if suite.baseline is None:
        return None
    drift = drift_of(suite, suite.baseline, trials, extras)
    own = suite.branch_baseline
    if own is None:
        return drift
    # The old answers and edits are the base's, so they would not explain a drop from `own`.
    own_drift = drift_of(suite.model_copy(update={"since_baseline": None}), own, trials, extras)
    if own_drift.verdict == "regressed":
        return drift if drift.verdict == "regressed" else own_drift
    # To delete a case from the baseline is not to save its drop.
    if own_drift.compared >= drift.compared:
        drift.is_saved = _is_saved(drift, own_drift, suite.baseline, own)
    return drift


def _is_saved(drift: Drift, own_drift: Drift, base: Baseline, own: Baseline) -> bool:
    if drift.verdict not in ("regressed", "inconclusive") or drift.errors or drift.unchecked:
        return False
    if drift.must_pass_failures:
        return False
    lowered = {name for name, was in base.cases.items() if _is_lower(own.cases.get(name), was)}
    if own_drift.verdict != "inconclusive":
        return bool(lowered)
    # Something else may have dropped too, so only cases that are known by name can be accepted.
    named = set(drift.regressed_cases)
    return bool(named) and named <= lowered and not drift.is_broad


def _is_lower(record: CaseRecord | None, was: CaseRecord) -> bool:
    """Whether the case, or one of its graders, passes less often."""
    if record is None:
        return False
    graders = record.grader_tallies.keys() & was.grader_tallies.keys()
    pairs = [(record.grader_tallies[name], was.grader_tallies[name]) for name in graders]
    pairs.append((record.tally, was.tally))
    return any(now[0] * before[1] < before[0] * now[1] for now, before in pairs)
