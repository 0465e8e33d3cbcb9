"""A failed gate as a failed test."""

import time
from functools import partial
from typing import Literal

import pytest

from pytest_stageflow.plugin._compat import LAST_FAILED
from pytest_stageflow.reports.wording.drift import drift_lines
from pytest_stageflow.reports.wording.gates import gate_text
from pytest_stageflow.reports.wording.text import one_line, visible
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.gates import Gate
from pytest_stageflow.results.summaries import SuiteSummary

SEE_THE_SUMMARY = "The stageflow summary names the misses, and --xfail-tb shows each in full."
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


def report_failed_gates(results: Results, session: pytest.Session) -> None:
    """Log a failed test for each failed gate, which the terminal and JUnit then show."""
    config = session.config
    session.testscollected += sum(not gate.passed for s in results.suites for gate in s.gates)
    for suite in results.suites:
        gates = [_log_failure(suite, gate, session) for gate in suite.gates if not gate.passed]
        if gates and hasattr(config, "cache"):
            trials = [trial.nodeid for trial in results.trials if trial.suite_key == suite.key]
            # By then pytest has written its own list of failures.
            config.add_cleanup(partial(_rerun_suite, config.cache, gates, trials))


def _log_failure(suite: SuiteSummary, gate: Gate, session: pytest.Session) -> str:
    """Returns the node id of the test."""
    variant = f"{suite.variant}-" if suite.is_later_variant else ""
    nodeid = f"{suite.path}::gate[{variant}{gate.id}]"
    location = (suite.path, 0, one_line(f"{suite.id}: gate {gate.id}"))
    lines = [f"gate failed: {gate_text(gate, suite)}"]
    if gate.id == "drift" and suite.drift is not None:
        lines += [line.text for line in drift_lines(suite.label, suite.drift)]
    text = visible("\n".join([*lines, SEE_THE_SUMMARY]))
    hook = session.config.hook
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    for when in _PHASES:
        report = pytest.TestReport(
            nodeid,
            location,
            keywords={"stageflow": 1},
            outcome="failed" if when == "call" else "passed",
            longrepr=text if when == "call" else None,
            when=when,
            start=time.time(),
            stop=time.time(),
        )
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
    return nodeid


def _rerun_suite(cache: pytest.Cache, gates: list[str], trials: list[str]) -> None:
    """Have `--lf` rerun a failed gate's whole suite: the gate is no item, and needs every trial."""
    others = [nodeid for nodeid in cache.get(LAST_FAILED, {}) if nodeid not in gates]
    cache.set(LAST_FAILED, dict.fromkeys([*others, *trials], True))
