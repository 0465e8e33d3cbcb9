"""Updating `ID.recording.jsonl` after a run. `calls/store/recordings.py` has its format."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.store.recordings import Entry, update_recording
from pytest_stageflow.results.checks import is_test_file
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.drift.baselines import judged
from pytest_stageflow.results.records import TRIAL, TrialResult
from pytest_stageflow.results.summaries import SuiteSummary

Replies = Mapping[Any, dict[str, Any]]  # by trial, and then by cache key


def save_recording(path: Path, suite: SuiteSummary, results: Results, replies: Replies) -> int:
    """Add the replies that the suite used, drop stale ones, and return how many the file has."""
    trials = [t for t in (*results.trials, *results.extra_trials) if t.path == suite.path]
    fields = set(Entry.model_fields)
    entries = [
        Entry(**TRIAL.dump_python(_as_recorded(trial), include=fields), key=key, reply=reply)
        for trial in trials
        for key, reply in replies.get(trial.key, {}).items()
    ]
    return update_recording(path, entries, _staleness(suite, list(map(_as_recorded, trials))))


def _as_recorded(trial: TrialResult) -> TrialResult:
    """A repeat has the same line whether or not the run was adaptive, so one replaces the other."""
    return replace(trial, purpose=None) if trial.purpose == "repeat" else trial


def _staleness(suite: SuiteSummary, trials: list[TrialResult]) -> Callable[[Entry], bool]:
    """An entry is stale if its trial ran to its end without it, or can no longer run."""
    ended = {(t.variant, t.case, t.repeat) for t in judged(trials) if t.purpose is None}
    is_whole = all(
        (suite.variant, name, repeat + 1) in ended
        for name, case in suite.all_cases.items()
        for repeat in range(case.repeats)
    )
    # Whether an extra trial runs depends on other trials, so only a full run can drop its entry.
    redone = {"suspect"} if suite.drift and not suite.accepts_drift else set()
    redone |= {"mutant", "confirmation", "control"} if suite.mutates else set()
    mutators = (None, *suite.mutators)  # a run that only deletes keeps the inverted rules' replies
    redone |= {"wrong_answer"} if suite.checks_graders else set()
    is_whole = is_whole and len(judged(trials)) == len(trials)

    def is_stale(entry: Entry) -> bool:
        # A test's later checks are not known unless it runs.
        if suite.all_cases and not is_test_file(suite) and entry.case not in suite.all_cases:
            return True
        if entry.purpose is not None:
            is_redone = entry.purpose in redone and entry.mutator in mutators
            return is_whole and is_redone
        variant = entry.variant if entry.variant in suite.variants else suite.variant
        return (variant, entry.case, entry.repeat) in ended

    return is_stale
