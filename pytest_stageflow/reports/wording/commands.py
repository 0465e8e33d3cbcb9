"""The commands that repeat a trial or a suite. Every report gives the same ones."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_stageflow.results.document import Results
from pytest_stageflow.results.faults import FaultFinding
from pytest_stageflow.results.followups import PURPOSES
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.causes import Cause
from pytest_stageflow.results.verdict.graders import CHECK_CAUSES
from pytest_stageflow.results.verdict.run import drift_verdict

Locate = Callable[[str], str]  # from a node id under the rootdir to an argument for pytest

TO_ACCEPT = "If the drop is meant, accept it where the suite last ran:"

# What these ask for takes a whole suite, so a command for a few trials leaves them out.
_FOR_WHOLE_SUITES = (
    "--eval-check-graders",
    "--eval-faults",
    "--eval-min-rule-coverage",
    "--eval-mutate",
    "--eval-mutators",
    "--eval-strict",
)


class Commands:
    """Each is quoted for a shell, and empty where there is none."""

    def __init__(self, results: Results, locate: Locate) -> None:
        self._results = results
        self._locate = locate
        flags = [flag for flag in results.flags if flag.partition("=")[0] not in _FOR_WHOLE_SUITES]
        self._flags_of_trials = self._flags_of_tests = flags
        if any(suite.why_not_adaptive and suite.accepts_drift for suite in results.suites):
            # Or only first repeats would be tests.
            self._flags_of_tests = _with(flags, "--eval-no-adaptive")

    def for_tests(self, trials: Sequence[TrialResult]) -> str:
        return shlex.join(self._rerun(trials))

    def for_extra_trial(self, trial: TrialResult, of_case: Sequence[TrialResult]) -> str:
        """It is no test, and runs again when the tests that called for it do."""
        assert trial.purpose is not None
        tests, flags = list(map(_test_of, of_case)), self._flags_of_trials
        if flag := PURPOSES[trial.purpose].flag:
            tests, flags = [trial.path], _with(flags, flag)
        if trial.mutator not in (None, "delete"):
            flags = [*flags, f"--eval-mutators={trial.mutator}"]
        return shlex.join(["pytest", *self._arguments(tests), *flags])

    def for_fault(self, finding: FaultFinding, trials: Sequence[TrialResult]) -> str:
        """Repeats the finding's first fault, and no other. `trials` are its suite's."""
        own = [t for t in trials if (t.case, t.repeat) == (finding.case, finding.repeat)]
        words = [word for word in self._rerun(own) if not word.startswith("--eval-fault")]
        return shlex.join([*words, f"--eval-fault={finding.call}:{finding.fault}"])

    def to_accept(self, suite: SuiteSummary) -> str:
        """Takes the suite's regression into its baseline."""
        if suite.drift is None or drift_verdict(suite) != "regressed":
            return ""
        paths = self._arguments([suite.path])
        if Path(suite.path).is_absolute():  # `accept` finds no run of a suite outside the rootdir
            flags = _with(self._results.flags, "--eval-save-baseline")
            return shlex.join(["pytest", *paths, *flags])
        words = ["stageflow-eval", "accept", *paths]
        if suite.saved and suite.saved.trials:
            # An adaptive run repeated only the cases that dropped, so only those can be accepted.
            cases = [each.case for each in suite.drift.moved if each.change < 0]
            words += ["--", *cases] if any(case.startswith("-") for case in cases) else cases
        return shlex.join(words)

    def for_cause(self, cause: Cause) -> str:
        """Shows the most about a cause, if it is one of a suite."""
        if cause.path is None:
            return ""
        words = ["pytest", *self._arguments([cause.path]), *self._results.flags]
        if cause.id in ("trials_failed", "trials_erred") and (trial := self._first_miss(cause)):
            words = [*self._rerun([trial]), "-vv"]
        elif cause.id in ("drift", "gates"):
            words += ["-v", "--xfail-tb"]
        elif cause.id in CHECK_CAUSES:  # only the page shows the wrong answers and their grades
            words = _with(words, "--eval-check-graders", "--eval-html=graders.html")
        elif cause.id == "trials_skipped" and "--eval-on-miss=skip" in words:
            replaying = ("--eval-cache=only", "--eval-on-miss=skip")
            words = [*(word for word in words if word not in replaying), "--eval-record"]
        else:
            words.append("-vv")
        return shlex.join(words)

    def _first_miss(self, cause: Cause) -> TrialResult | None:
        for trial in self._results.trials:
            is_named = (*trial.suite_key, trial.case) == (cause.path, cause.variant, cause.cases[0])
            if is_named and trial.outcome in ("failed", "error"):
                return trial
        return None

    def _rerun(self, trials: Sequence[TrialResult]) -> list[str]:
        tests = dict.fromkeys(map(_test_of, trials))
        return ["pytest", *self._arguments(tests), *self._flags_of_tests]

    def _arguments(self, paths: Iterable[str]) -> list[str]:
        # pytest would take these for an option, or for a file of arguments.
        located = map(self._locate, paths)
        return [f"./{path}" if path.startswith(("-", "@")) else path for path in located]


def _test_of(trial: TrialResult) -> str:
    """Outside the rootdir, as with `-c ci/pytest.ini`, a node id lacks its file's path."""
    _, separator, name = trial.nodeid.partition("::")
    return trial.path + separator + name


def _with(flags: Sequence[str], *more: str) -> list[str]:
    return [*flags, *(flag for flag in more if flag not in flags)]
