"""A test file's checks as one suite. Each check describes only what it knows of that suite."""

import re
from collections.abc import Iterable

from pytest_stageflow.results.records import CaseInfo, GraderGates, SuiteInfo, TrialResult

_LATER_CHECK = re.compile(r" #\d+\Z")


def is_test_file(suite: SuiteInfo) -> bool:
    return suite.path.endswith(".py")


def check_name(test: str, number: int) -> str:
    """The case of a test's check, counted from 1."""
    return test if number == 1 else f"{test} #{number}"


def is_later_check(suite: SuiteInfo, case: str) -> bool:
    """Only a test's first check is known before it runs, and only that one is sure to be made."""
    return is_test_file(suite) and _LATER_CHECK.search(case) is not None


def repeats_of_tests(suite: SuiteInfo) -> dict[str, int]:
    """What collection found, which is the same in every shard."""
    cases = suite.all_cases.items()
    return {name: case.repeats for name, case in cases if not is_later_check(suite, name)}


def pool(suite: SuiteInfo, other: SuiteInfo) -> None:
    """Add to `suite` what another check, worker or shard has found out about it."""
    suite.all_cases = other.all_cases | suite.all_cases
    suite.baseline = suite.baseline or other.baseline
    suite.branch_baseline = suite.branch_baseline or other.branch_baseline
    suite.since_baseline = suite.since_baseline or other.since_baseline
    suite.sources = suite.sources or other.sources
    suite.warnings = list(dict.fromkeys(suite.warnings + other.warnings))
    suite.gaps = list(dict.fromkeys(suite.gaps + other.gaps))
    for grader, gates in other.grader_gates.items():
        suite.grader_gates[grader] = _stricter(suite.grader_gates.get(grader, gates), gates)


def _stricter(one: GraderGates, other: GraderGates) -> GraderGates:
    floors = {}
    for name, floor in one:
        theirs = getattr(other, name)
        if isinstance(floor, float) and isinstance(theirs, float):
            floors[name] = max(floor, theirs)
        else:
            floors[name] = theirs if floor is None else floor
    return GraderGates(**floors)


def keep_checks_not_run(suite: SuiteInfo, trials: Iterable[TrialResult]) -> None:
    """Count the baseline's later checks as cases where their test did not run, and is not gone."""
    if suite.baseline is None or not is_test_file(suite):
        return
    own = (trial for trial in trials if trial.suite_key == suite.key)
    ran = {trial.case for trial in own if trial.outcome != "skipped"}
    for name in suite.baseline.cases:
        test = _LATER_CHECK.sub("", name)
        if test in suite.all_cases and test not in ran:
            repeats = suite.all_cases[test].repeats
            suite.all_cases.setdefault(name, CaseInfo(repeats=repeats, fingerprint=""))
