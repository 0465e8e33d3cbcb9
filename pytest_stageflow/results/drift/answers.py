"""One answer of each case: choosing it for a snapshot, and setting it beside today's."""

from collections.abc import Collection, Sequence

from pydantic import BaseModel

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.data import as_text, clip
from pytest_stageflow.results.drift.apps import sent_by
from pytest_stageflow.results.drift.baselines import judged
from pytest_stageflow.results.failure_groups import answer_text
from pytest_stageflow.results.records import Baseline, Setup, SuiteInfo, TrialResult, by_case
from pytest_stageflow.results.snapshots import Answer, Snapshot
from pytest_stageflow.suite.fingerprints import fingerprint

_MOST_CHARACTERS = 10_000
_MOST_CALLS = 50
_CHARACTERS_OF_A_CALL = 2_000


class WasAndNow(BaseModel):
    """A case that dropped, with its answer in the baseline and its worst answer now."""

    case: str
    was: Answer
    now: Answer


def setup_mark(setup: Setup) -> str:
    """Leaves out what is not set, so that a field added in a later release changes nothing."""
    return fingerprint(setup.model_dump(mode="json", exclude_defaults=True))


def _merit(trial: TrialResult) -> tuple[bool, float]:
    return trial.outcome == "passed", trial.score or 0.0


def best_answer(trials: Sequence[TrialResult]) -> Answer:
    return _answer(max(trials, key=_merit))


def worst_answer(trials: Sequence[TrialResult]) -> Answer:
    return _answer(min(trials, key=_merit))


def _answer(trial: TrialResult) -> Answer:
    calls = [_call_text(call) for call in trial.in_output("tool_calls") or ()]
    # A result that an older release stored may still hold a secret.
    text, calls = Secrets().hide([answer_text(trial), calls])
    kept_text = clip(text, _MOST_CHARACTERS)
    kept_calls = [clip(call, _CHARACTERS_OF_A_CALL) for call in calls[:_MOST_CALLS]]
    is_cut = (kept_text, kept_calls) != (text, calls)
    return Answer(
        text=kept_text,
        tool_calls=kept_calls,
        whole=fingerprint([text, calls]) if is_cut else None,
        passed=trial.outcome == "passed",
        sent=sent_by(trial),
    )


def _call_text(call: dict[str, object]) -> str:
    refusal = " (denied)" if call["policy_outcome"] == "denied" else ""
    return f"{call['name']}{refusal} {as_text(call['args'])}"


def snapshot_of(suite: SuiteInfo, trials: Sequence[TrialResult]) -> Snapshot:
    answers = {case: best_answer(own) for case, own in by_case(judged(trials)).items()}
    return Snapshot(baseline=setup_mark(suite.setup), setup=suite.setup_texts, answers=answers)


def under_current_ids(snapshot: Snapshot, baseline: Baseline) -> dict[str, Answer]:
    """The answers of the baseline's cases, which must have been given their ids of today."""
    former = {name: baseline.former_ids.get(name, name) for name in baseline.cases}
    return {name: snapshot.answers[was] for name, was in former.items() if was in snapshot.answers}


def updated_snapshot(
    old: Snapshot | None, new: Snapshot, baseline: Baseline, saved: Collection[str]
) -> Snapshot:
    """The snapshot for a baseline in which the cases `saved` have just been replaced.

    A baseline that keeps other cases also keeps their set-up, and so its snapshot does too.
    """
    mark = setup_mark(baseline.setup)
    is_new_setup = mark == new.baseline
    setup = new.setup
    if not is_new_setup:
        setup = old.setup if old else None
    answers = {}
    for name in baseline.cases:
        if name in saved:
            update = {"on_other_setup": not is_new_setup}
            answers[name] = new.answers[name].model_copy(update=update)
        elif old and name in old.answers:
            answers[name] = old.answers[name]
    return Snapshot(baseline=mark, setup=setup, answers=answers)
