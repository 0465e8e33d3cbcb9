"""Gates: conditions on a whole suite, such as a minimum pass rate."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from pytest_stageflow.core.grades import EPSILON, Grade
from pytest_stageflow.matching.spellings import label_of
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.faults import FaultSweep
from pytest_stageflow.results.labels import label_report
from pytest_stageflow.results.records import GraderGates, SuiteInfo, TrialResult, grades_by_id
from pytest_stageflow.results.rules import RuleSummary

NO_RULES_TO_COVER = "--eval-min-rule-coverage is given, but no suite that ran has rules"


class Gate(BaseModel):
    id: str
    passed: bool
    value: float | None = None
    needs: float | None = None
    basis: str


def _gate(name: str, value: float, needs: float, basis: str) -> Gate:
    return Gate(id=name, passed=value + EPSILON >= needs, value=value, needs=needs, basis=basis)


def _rate_gate(name: str, outcomes: Iterable[str], needs: float | None) -> Iterator[Gate]:
    ran = [outcome for outcome in outcomes if outcome != "skipped"]
    if needs is not None and ran:
        passes = ran.count("passed")
        yield _gate(name, passes / len(ran), needs, f"{passes} of {len(ran)} passed")


def gates_of(suite: SuiteInfo, trials: Sequence[TrialResult]) -> list[Gate]:
    """`trials` are those that count, so none is an xfail."""
    gates = [*_rate_gate("min_pass_rate", (each.outcome for each in trials), suite.min_pass_rate)]
    grades = grades_by_id(trials)
    for name, floors in suite.grader_gates.items():
        outcomes = (grade.outcome for grade in grades[name])
        gates += _rate_gate(f"{name}.min_pass_rate", outcomes, floors.min_pass_rate)
        gates += _label_gates(name, grades[name], floors)
    return gates


def drift_gates(suite: SuiteInfo, drift: Drift | None) -> Iterator[Gate]:
    if drift is None or drift.is_saved or suite.accepts_drift:
        return
    if drift.unchecked and drift.verdict != "regressed":
        yield Gate(id="drift", passed=False, basis="extra repeats could not be run")
    elif drift.must_pass_failures and drift.verdict != "regressed":
        yield Gate(id="drift", passed=False, basis="a must_pass grader failed in an extra repeat")
    elif drift.verdict == "regressed" or (drift.compared and not drift.errors):
        # With errors, or with nothing compared, there is no evidence that the gate held.
        basis = drift.verdict.replace("_", " ")
        yield Gate(id="drift", passed=drift.verdict != "regressed", basis=basis)


def coverage_gates(suite: SuiteInfo, rules: Sequence[RuleSummary]) -> Iterator[Gate]:
    if rules and suite.min_rule_coverage is not None:
        tested = sum(rule.evidence != "none" for rule in rules)
        basis = f"{tested} of {len(rules)} rules are tested"
        yield _gate("rule_coverage", tested / len(rules), suite.min_rule_coverage, basis)


def fault_gates(sweep: FaultSweep | None) -> Iterator[Gate]:
    if sweep is not None and (found := sweep.new_findings):
        more = f", and {len(found) - 1} more" if len(found) > 1 else ""
        yield Gate(id="faults", passed=False, basis=found[0].title + more)


def _label_gates(name: str, grades: list[Grade], gates: GraderGates) -> Iterator[Gate]:
    if (report := label_report(grades)) is None:
        return
    for measure, floors in (("precision", gates.min_precision), ("recall", gates.min_recall)):
        if floors is None:
            continue
        named = floors if isinstance(floors, dict) else dict.fromkeys(report.classes, floors)
        # A class that was never predicted has no precision, which must not count as enough.
        found = [
            (getattr(report.classes[label_of(label)], measure) or 0.0, needs, label)
            for label, needs in named.items()
            if label_of(label) in report.classes
        ]
        if found:
            value, needs, label = min(found, key=lambda each: each[0] - each[1])
            yield _gate(f"{name}.min_{measure}", value, needs, f'{measure} of "{label}"')
