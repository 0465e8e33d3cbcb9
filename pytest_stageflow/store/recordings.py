"""Updating `ID.recording.jsonl` after a run. `calls/store/recordings.py` has its format.

The lines that one trial left on one set of models are a take. Its replies depend on each other, so
a take is kept or dropped whole. It is dropped only when its case is gone, or when the same trial
ran soundly on the same models. A trial that went wrong only adds what is missing.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.store.recordings import (
    AT_IMPORT,
    Entry,
    TrialId,
    read_recording,
    write_recording,
)
from pytest_stageflow.core.storage import state_folder
from pytest_stageflow.results.checks import is_test_file
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.store.documents import mark_generated

Replies = Mapping[Any, dict[str, Any]]  # by trial, and then by cache key
Take = dict[str, Entry]  # by cache key, in the order of the calls

_SET_UP: TrialId = ("", "", "", "", 0)  # calls at import and by fixtures belong to no trial
# These differ each time that a model gives the same answer. A request is known by its key.
_INCIDENTAL = {"request", "started_ms", "latency_ms", "keys", "days", "headers"}
_STAMPS = {"id", "item_id", "responseId", "created", "created_at", "system_fingerprint"}


@dataclass
class Saved:
    """What became of a recording, in lines."""

    total: int = 0
    dropped: int = 0
    kept_from_faults: int = 0  # their trials ran, but not soundly
    kept_for_other_models: int = 0


def save_recording(path: Path, results: Results, replies: Replies, root: Path, suite: str) -> Saved:
    """Store what the trials used of the suite whose path is `suite`."""
    run = _Run(results, suite, replies)
    if not (run.takes or path.exists()):
        return Saved()
    from filelock import FileLock  # most runs record nothing, and it is slow to import

    # Another run may be recording other cases of the suite.
    with FileLock(state_folder(root, "locks") / path.name):
        old = read_recording(path)
        saved = Saved()
        takes = [list(take.values()) for take in run.merged_with(old, saved)]
        write_recording(path, takes)
        # A line stands alone, so a merge of two branches may keep the lines of both.
        mark_generated(path)
    kept = {entry.key for take in takes for entry in take}
    saved.total = sum(map(len, takes))
    saved.dropped = sum(entry.key not in kept for entry in old)
    return saved


class _Run:
    """What one run of a suite, in all its variants, has to record."""

    def __init__(self, results: Results, path: str, replies: Replies) -> None:
        self._variants = {each.variant: each for each in results.suites if each.path == path}
        self._suite = next(iter(self._variants.values()))
        self._unsound: set[TrialId] = set()
        self.takes: dict[TrialId, Take] = defaultdict(dict)
        trials = [each for each in (*results.trials, *results.extra_trials) if each.path == path]
        for trial in trials:
            self._add(trial, replies.get(trial.key, {}))
        self._is_whole = not self._unsound and _has_every_trial(self._suite, trials)
        if not self._is_whole:  # any trial's fixtures may have made some of those calls
            self._unsound.add(_SET_UP)
        for name, take in self.takes.items():
            models = self._models(name, take)
            for entry in take.values():
                entry.models = models

    def _add(self, trial: TrialResult, used: dict[str, Any]) -> None:
        # A repeat has the same lines whether or not the run was adaptive.
        purpose = None if trial.purpose == "repeat" else trial.purpose
        name = trial.variant or "", trial.case, purpose or "", trial.mutator or "", trial.repeat
        if not _is_sound(trial, used):
            self._unsound.add(name)
        for key, reply in used.items():
            owner = _SET_UP if reply.get(AT_IMPORT) else name
            self.takes[owner][key] = Entry.of(owner, key, reply)
            if owner == _SET_UP and _is_failure(reply):
                self._unsound.add(_SET_UP)

    def _models(self, name: TrialId, take: Take) -> list[str]:
        """See `Entry.models`. Of a trial that went wrong, those that it would call are unknown."""
        variant = self._variants.get(name[0] or None, self._suite)
        target = "" if name == _SET_UP else variant.setup.model or ""
        return [target] if name in self._unsound else [target, *_answering(take)]

    def merged_with(self, old: list[Entry], saved: Saved) -> Iterator[Take]:
        """The takes that the recording is to have. A trial's newest comes last."""
        by_trial: dict[TrialId, dict[str, Take]] = defaultdict(lambda: defaultdict(dict))
        for entry in old:
            if not self._is_gone(entry):
                by_trial[self._trial_of(entry)][f"{entry.variant}{entry.models}"][entry.key] = entry
        if self._has_other_set_up(list(by_trial[_SET_UP].values())):
            self._unsound |= self.takes.keys()
        for name in {*by_trial, *self.takes}:
            yield from self._updated(name, list(by_trial[name].values()), saved)

    def _updated(self, name: TrialId, takes: list[Take], saved: Saved) -> list[Take]:
        """What becomes of one trial's takes."""
        new, (_, case, purpose, _, _) = self.takes.get(name), name
        if not new:  # it did not run, or the app answered without a model
            return [take for take in takes if not self._is_needless(name, take)]
        if name in self._unsound:
            if case and not purpose:
                takes = [take for take in takes if not _is_no_better(take, new)]
                saved.kept_from_faults += sum(
                    len(take) for take in takes if not _has_same_answers(take, new)
                )
            return _added_to(takes, new)
        if any(_is_unchanged(take, new) for take in takes):
            return takes
        if name == _SET_UP and any(new.keys() < take.keys() for take in takes):
            return takes  # the app may have loaded the rest from an index on disk
        if purpose and not self._is_redone(name):
            return _added_to(takes, new)
        others = [take for take in takes if not _replaces(new, take)]
        saved.kept_for_other_models += sum(map(len, others))
        return [*others, new]

    def _has_other_set_up(self, old: list[Take]) -> bool:
        """Whether a model told the set-up something else than is recorded, and has to stay so."""
        new = self.takes.get(_SET_UP, {}) if _SET_UP in self._unsound else {}
        return any(
            _answer(take[key].reply) != _answer(entry.reply)
            for take in old
            for key, entry in new.items()
            if key in take and "embed" not in entry.reply["api"].lower()
        )

    def _is_gone(self, entry: Entry) -> bool:
        # A test's later checks are not known unless it runs.
        if not entry.case or not self._suite.all_cases or is_test_file(self._suite):
            return False
        return all(entry.case not in each.all_cases for each in self._variants.values())

    def _trial_of(self, entry: Entry) -> TrialId:
        """The lines of a variant that this run lacks are held against those of its first."""
        if not entry.case or entry.variant in self._suite.variants:
            return entry.trial
        return (self._suite.variant or "", *entry.trial[1:])

    def _is_redone(self, name: TrialId) -> bool:
        """Whether this run made all extra trials of the kind. They depend on the other trials."""
        suite, (_, _, purpose, mutator, _) = self._suite, name
        redone = {"suspect"} if suite.drift and not suite.accepts_drift else set()
        redone |= {"mutant", "confirmation", "control"} if suite.mutates else set()
        redone |= {"wrong_answer"} if suite.checks_graders else set()
        return self._is_whole and purpose in redone and mutator in ("", *suite.mutators)

    def _is_needless(self, name: TrialId, take: Take) -> bool:
        """Whether it is of an extra trial that a whole run on the same models did not need."""
        first = self.takes.get((*name[:2], "", "", 1))
        if not (first and self._is_redone(name)):
            return False
        target, *answering = _models_of(first) or [""]
        has_same_target = (_models_of(take) or [target])[0] == target
        return has_same_target and set(_answering(take)) <= set(answering)


def _is_sound(trial: TrialResult, used: dict[str, Any]) -> bool:
    """Whether it ran to its end, and each call was answered, if only on a retry."""
    if not trial.is_judged or trial.gaps or (trial.app and trial.app.has_tool_outage):
        return False
    calls = trial.in_output("model_calls") or []
    answered = [(call["model"], call["messages"]) for call in calls if not call["error"]]
    unanswered = [call for call in calls if (call["model"], call["messages"]) not in answered]
    # An app may give up a call by design, as when a guardrail trips.
    return len(unanswered) <= sum(
        "failed" in each and "cancelled" in each for each in used.values()
    )


def _has_every_trial(suite: SuiteSummary, trials: list[TrialResult]) -> bool:
    ran = {(each.variant, each.case, each.repeat) for each in trials if each.purpose is None}
    return all(
        (suite.variant, name, repeat + 1) in ran
        for name, case in suite.all_cases.items()
        for repeat in range(case.repeats)
    )


def _answering(take: Take) -> list[str]:
    """Neither a tool nor a call that failed counts, and only those have a status."""
    replies = (entry.reply for entry in take.values() if "status" not in entry.reply)
    return sorted({reply.get("model") or "" for reply in replies})


def _models_of(take: Take) -> list[str] | None:
    return next(iter(take.values())).models


def _replaces(new: Take, old: Take) -> bool:
    now, was = _models_of(new) or [], _models_of(old)
    holds_old = old.keys() <= new.keys()
    if was is None:
        return holds_old or _answering(old) == _answering(new)
    if was == now[:1]:  # it was not sound
        return set(_answering(old)) <= set(now)
    return was == now or (was[:1] == now[:1] and holds_old)


def _is_no_better(old: Take, new: Take) -> bool:
    """Of two takes that are not sound. Or a trial with a lasting gap could never be refreshed."""
    if _models_of(old) != _models_of(new) or _answering(old) != _answering(new):
        return False
    return _answers(old) <= _answers(new) and not _is_unchanged(old, new)


def _is_failure(reply: dict[str, Any]) -> bool:
    return "failed" in reply or not 0 < reply.get("status", 200) < 400


def _answers(take: Take) -> int:
    return sum(not _is_failure(entry.reply) for entry in take.values())


def _added_to(takes: list[Take], new: Take) -> list[Take]:
    """The takes, and the calls that they lack. No reply changes, as later calls may quote it."""
    added = {key: entry for key, entry in new.items() if all(key not in take for take in takes)}
    if takes and not _answers(added):
        return takes
    for take in takes:
        if _models_of(take) == _models_of(new):
            take.update(added)
            return takes
    return [*takes, added]


def _is_unchanged(old: Take, new: Take) -> bool:
    return _models_of(old) in (None, _models_of(new)) and _has_same_answers(old, new)


def _has_same_answers(old: Take, new: Take) -> bool:
    return old.keys() == new.keys() and all(
        _answer(old[key].reply) == _answer(new[key].reply) for key in old
    )


def _answer(reply: dict[str, Any]) -> Any:
    kept = {name: value for name, value in reply.items() if name not in _INCIDENTAL}
    return _without_stamps(kept) if reply.get("model") else kept


def _without_stamps(data: Any) -> Any:
    """In a stream, a field's name is a path. A tool's arguments may have an `id` of their own."""
    if isinstance(data, list):
        return [_without_stamps(item) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        name: value if name in ("input", "args") else _without_stamps(value)
        for name, value in data.items()
        if name.rpartition("/")[2] not in _STAMPS
    }
