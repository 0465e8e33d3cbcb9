"""From grades to a trial's verdict."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pytest_stageflow.core.grades import EPSILON, Grade, Outcome
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.gates import Gate
from pytest_stageflow.results.records import SuiteInfo, TrialResult


class Verdict(NamedTuple):
    outcome: Outcome
    score: float | None
    reason: str


def verdict(grades: Sequence[Grade], pass_threshold: float, *, is_default: bool = False) -> Verdict:
    """A threshold that the user set always decides. The default one fails no trial on its own."""
    erred = sorted(grade.id for grade in grades if grade.outcome == "error")
    broken = sorted(grade.id for grade in grades if grade.must_pass and grade.outcome == "failed")
    score = None if erred else _score(grades)
    if broken:
        return Verdict("failed", score, f"must_pass failed: {', '.join(broken)}")
    if score is None:
        return Verdict("error", None, f"could not grade: {', '.join(erred)}")
    if all(grade.outcome == "skipped" for grade in grades):
        return Verdict("error", None, "no grader applied, so nothing was checked")
    missed = ", ".join(sorted(grade.id for grade in grades if grade.outcome == "failed"))
    if score + EPSILON >= pass_threshold or (is_default and not missed):
        return Verdict("passed", score, "")
    return Verdict("failed", score, f"score too low: {missed}".removesuffix(": "))


def _score(grades: Sequence[Grade]) -> float:
    counted = [grade for grade in grades if not grade.must_pass and grade.outcome != "skipped"]
    if not counted:
        return 1.0
    # fsum is exact, so the order of the graders cannot move the result.
    weighted = math.fsum(grade.weight * (grade.score or 0.0) for grade in counted)
    return weighted / math.fsum(grade.weight for grade in counted)


def excuse(result: TrialResult, suite: SuiteInfo) -> str | None:
    """Why a failed trial does not fail its test, if it does not. Nothing excuses an error."""
    if result.outcome != "failed" or result.has_error:
        return None
    if result.xfail is not None:
        return result.xfail
    if suite.is_only_compared:
        return f"{result.reason} (compared with variant {suite.variants[0]})"
    if result.must_pass_failures:
        return None
    if suite.min_pass_rate is not None:
        return f"{result.reason} (counts toward min_pass_rate)"
    if suite.baseline is not None and result.case in suite.baseline.cases:
        return f"{result.reason} (compared with the baseline)"
    return None


def made_a_gate_fail(result: TrialResult, gates: Sequence[Gate], drift: Drift | None) -> bool:
    """Whether a miss that was left to the suite's gates turned out to count against the run."""
    failed = {gate.id for gate in gates if not gate.passed}
    if result.outcome != "failed" or result.xfail is not None:
        return False
    if "min_pass_rate" in failed:
        return True
    missed = {grade.id for grade in result.grades if grade.outcome == "failed"}
    if any(name.rpartition(".")[0] in missed for name in failed):
        return True
    if drift is None or "drift" not in failed:
        return False
    if result.case in drift.regressed_cases:
        return True
    # Where no single case is to blame, every one that dropped has a share.
    is_shared = drift.is_broad or not drift.regressed_cases
    return is_shared and any(each.case == result.case and each.change < 0 for each in drift.moved)


def fails_run(result: TrialResult, suite: SuiteInfo) -> bool:
    return result.outcome in ("failed", "error") and excuse(result, suite) is None
