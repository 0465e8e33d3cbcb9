"""The commands that repeat a trial or a suite. Every report gives the same ones."""

from collections.abc import Callable, Sequence

from pytest_stageflow.results.document import Results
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


def _arguments(paths: Sequence[str], locate: Locate) -> list[str]:
    # pytest would take these for an option, or for a file of arguments.
    return [f"./{path}" if path.startswith(("-", "@")) else path for path in map(locate, paths)]


def _with(flags: Sequence[str], *more: str) -> list[str]:
    return [*flags, *(flag for flag in more if flag not in flags)]


def _flags_of_trials(results: Results) -> list[str]:
    return [flag for flag in results.flags if flag.partition("=")[0] not in _FOR_WHOLE_SUITES]


def trials_command(results: Results, trials: Sequence[TrialResult], locate: Locate) -> list[str]:
    """The command for trials that are tests."""
    flags = _flags_of_trials(results)
    if any(suite.why_not_adaptive and suite.accepts_drift for suite in results.suites):
        flags = _with(flags, "--eval-no-adaptive")  # or only first repeats would be tests
    tests = dict.fromkeys(trial.nodeid or trial.path for trial in trials)
    return ["pytest", *_arguments(list(tests), locate), *flags]


def trial_command(results: Results, trial: TrialResult, of_case: Sequence[str] = ()) -> list[str]:
    """`of_case` are the tests of the trial's case, from which an extra repeat follows."""
    if trial.purpose is None:
        return trials_command(results, [trial], str)
    # An extra trial is no test. It runs again when the tests that called for it do.
    tests, flags = [test or trial.path for test in of_case], _flags_of_trials(results)
    if flag := PURPOSES[trial.purpose].flag:
        tests, flags = [trial.path], _with(flags, flag)
    if trial.mutator not in (None, "delete"):
        flags.append(f"--eval-mutators={trial.mutator}")
    return ["pytest", *_arguments(tests, str), *flags]


def accept_command(suite: SuiteSummary, locate: Locate = str) -> list[str] | None:
    """The command that takes a regression into the baseline, if the suite has one."""
    if suite.drift is None or drift_verdict(suite) != "regressed":
        return None
    command = ["stageflow-eval", "accept", *_arguments([suite.path], locate)]
    if not (suite.saved and suite.saved.trials):
        return command
    # An adaptive run repeated only the cases that dropped, so only those can be accepted.
    cases = [each.case for each in suite.drift.moved if each.change < 0]
    return [*command, *(["--"] if any(case.startswith("-") for case in cases) else []), *cases]


def cause_command(results: Results, cause: Cause, locate: Locate = str) -> list[str] | None:
    """The command that shows the most about a cause, if it is one of a suite."""
    if cause.path is None:
        return None
    whole = ["pytest", *_arguments([cause.path], locate), *results.flags]
    if cause.id in ("trials_failed", "trials_erred") and (trial := _first_miss(results, cause)):
        return [*trials_command(results, [trial], locate), "-vv"]
    if cause.id in ("drift", "gates"):
        return [*whole, "-v", "--xfail-tb"]
    if cause.id in CHECK_CAUSES:  # only the page shows the wrong answers and their grades
        return _with(whole, "--eval-check-graders", "--eval-html=graders.html")
    if cause.id == "trials_skipped" and "--eval-on-miss=skip" in whole:
        replaying = ("--eval-cache=only", "--eval-on-miss=skip")
        return [*(word for word in whole if word not in replaying), "--eval-record"]
    return [*whole, "-vv"]


def _first_miss(results: Results, cause: Cause) -> TrialResult | None:
    for trial in results.trials:
        is_named = trial.suite_key == (cause.path, cause.variant) and trial.case == cause.cases[0]
        if is_named and trial.outcome in ("failed", "error"):
            return trial
    return None
