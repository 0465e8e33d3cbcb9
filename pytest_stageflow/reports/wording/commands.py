"""The commands that repeat a trial or a suite. Every report gives the same ones."""

from collections.abc import Callable, Sequence

from pytest_stageflow.results.document import Results
from pytest_stageflow.results.followups import PURPOSES
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.verdict.causes import Cause
from pytest_stageflow.results.verdict.graders import CHECK_CAUSES

Locate = Callable[[str], str]  # from a node id under the rootdir to an argument for pytest


def _pytest(tests: Sequence[str], flags: Sequence[str], locate: Locate) -> list[str]:
    # pytest would take these for an option, or for a file of arguments.
    paths = [f"./{path}" if path.startswith(("-", "@")) else path for path in map(locate, tests)]
    return ["pytest", *paths, *dict.fromkeys(flags)]


def trial_command(
    results: Results, trial: TrialResult, of_case: Sequence[str] = (), locate: Locate = str
) -> list[str]:
    """`of_case` are the tests of the trial's case, from which an extra repeat follows."""
    tests, flags = [trial.nodeid], list(results.flags)
    if trial.purpose is not None:
        # An extra trial is no test. It runs again when the tests that called for it do.
        flag = PURPOSES[trial.purpose].flag
        tests = [trial.path] if flag else list(of_case)
        flags += [flag] if flag else []
        if trial.mutator not in (None, "delete"):
            flags.append(f"--eval-mutators={trial.mutator}")
    elif any(suite.why_not_adaptive and suite.accepts_drift for suite in results.suites):
        flags.append("--eval-no-adaptive")  # or only first repeats would be tests
    return _pytest([test or trial.path for test in tests], flags, locate)


def cause_command(results: Results, cause: Cause, locate: Locate = str) -> list[str] | None:
    """The command that shows the most about a cause, if it is one of a suite."""
    if cause.path is None:
        return None
    whole = _pytest([cause.path], results.flags, locate)
    if cause.id in ("trials_failed", "trials_erred") and (trial := _first_miss(results, cause)):
        return [*trial_command(results, trial, locate=locate), "-vv"]
    if cause.id in ("drift", "gates"):
        return [*whole, "-v", "--xfail-tb"]
    if cause.id in CHECK_CAUSES:  # only the page shows the wrong answers and their grades
        return [*whole, "--eval-check-graders", "--eval-html=graders.html"]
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
