"""What a run says as it saves recordings and baselines. `store/` does the writing."""

from collections.abc import Iterator
from pathlib import Path

from pytest_stageflow.calls.store.recordings import recording_path
from pytest_stageflow.core.data import count
from pytest_stageflow.core.errors import SuiteError, relative
from pytest_stageflow.readers.files import require_file
from pytest_stageflow.reports.wording.lines import Line, warning
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.drift.baselines import mixed_models, updated
from pytest_stageflow.results.records import TrialResult, by_suite
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.store.baselines import read_baseline, update_baseline
from pytest_stageflow.store.documents import BASELINE_SUFFIX
from pytest_stageflow.store.recordings import Replies, save_recording
from pytest_stageflow.store.snapshots import snapshot_path

_FEWEST_REPEATS = 3


def could_not_write(path: Path, error: Exception) -> str:
    why = getattr(error, "strerror", None) or str(error)
    return f"{relative(path, Path.cwd())} could not be written: {why}"


def save_recordings(results: Results, replies: Replies, root: Path) -> Iterator[Line]:
    """Save each suite's recording, and yield a line for it. Errors go to `results.problems`."""
    # A suite's variants share one recording, for which the first of them stands.
    for suite in {suite.path: suite for suite in reversed(results.suites)}.values():
        file = recording_path(root / suite.path, suite.id)
        try:
            saved = save_recording(file, results, replies, root, suite.path)
        except (OSError, SuiteError) as error:
            results.problems.append(could_not_write(file, error))
            continue
        if saved.total or saved.dropped:
            dropped = f", and dropped {saved.dropped}" if saved.dropped else ""
            name = relative(file, Path.cwd())
            yield Line(f"recorded {count(saved.total, 'call')} in {name}{dropped}")
        if kept := saved.kept_for_other_models:
            fix = "to drop them, delete the file and record again"
            yield Line(f"kept {count(kept, 'call')} of trials on other models; {fix}")
        if kept := saved.kept_from_faults:
            why = "of trials that had an error, a gap or a failed call"
            yield from warning(f"kept {count(kept, 'old call')} {why}")


def save_baselines(results: Results, root: Path) -> Iterator[Line]:
    """Save each suite's baseline, and yield lines for it. Errors go to `results.problems`."""
    suites = [each for each in results.suites if each.all_cases and not each.is_later_variant]
    if refusal := baseline_refusal(results, suites):
        results.problems.append(f"no baseline was saved: {refusal}")
        return
    trials = by_suite(results.trials)
    for suite in suites:
        file = (root / suite.path).with_name(suite.id + BASELINE_SUFFIX)
        try:
            require_file(root / suite.path)
            yield from save_baseline(file, suite, trials[suite.key], results)
        except (OSError, SuiteError) as error:
            results.problems.append(could_not_write(file, error))


def baseline_refusal(results: Results, suites: list[SuiteSummary]) -> str | None:
    """Why this run cannot become the baseline of these suites, if it cannot."""
    if errors := sum(trial.has_error for trial in results.trials):
        return f"the run has {count(errors, 'error')}"
    if not results.complete:
        return "the run stopped early or is not whole"
    keys = {suite.key for suite in suites}
    for cause in results.verdict.causes:
        if cause.is_gap and (cause.path, cause.variant) in keys:
            return f"in {cause.path}, {cause.text}"
    return None if any(suite.ran for suite in suites) else "no suite was checked"


def save_baseline(
    file: Path, suite: SuiteSummary, trials: list[TrialResult], results: Results
) -> Iterator[Line]:
    name, whole = relative(file, Path.cwd()), updated(None, suite, trials).cases
    if not whole:
        if suite.ran:
            results.problems.append(f"{name} was not saved: no case ran all of its repeats")
        return
    old = read_baseline(file)
    if old is not None and (change := mixed_models(old, suite, trials)):
        problem = f"{name} was not saved: it would mix the counts of two models ({change})"
        results.problems.append(f"{problem}; save every case at once")
        return
    kept = update_baseline(file, suite, trials) - len(whole)
    others = f", and kept {kept}" if kept else ""
    yield Line(f"saved {count(len(whole), 'case')} in {name}{others}")
    yield Line(f"saved its set-up and answers in {relative(snapshot_path(file), Path.cwd())}")
    if (repeats := min(case.repeats for case in whole.values())) < _FEWEST_REPEATS:
        problem = f"with {count(repeats, 'repeat')}, a lucky result may be saved as normal"
        yield from warning(f"{problem}; use {_FEWEST_REPEATS} repeats or more")
