"""Which of a captured app's trials say anything about a model.

An app may answer with no chat call: from its own cache, or by a rule that needs no model. The two
look alike from outside, so such a trial may pass, but is never taken as the model's work.
"""

from collections.abc import Sequence

from pytest_stageflow.results.records import SuiteInfo, TrialResult, by_case


def asked_no_model(trial: TrialResult) -> bool:
    """Whether a captured app answered with no chat call. An embedding is none."""
    was_graded = trial.outcome in ("passed", "failed")
    return was_graded and trial.app is not None and trial.app.chat_calls == 0


def asked_a_model(trial: TrialResult) -> bool:
    return trial.app is not None and bool(trial.app.chat_calls)


def counted_trials(suite: SuiteInfo, trials: Sequence[TrialResult]) -> list[TrialResult]:
    """The trials behind a suite's figures: a replaced model gets no pass that it had no part in."""
    if suite.setup.model is None or not any(map(asked_a_model, trials)):
        return list(trials)
    return [trial for trial in trials if not (asked_no_model(trial) and trial.outcome == "passed")]


def cases_with_unasked_repeats(trials: Sequence[TrialResult]) -> list[str]:
    """The cases that asked a model in one repeat and not in another, as a cache makes them."""
    return [
        case
        for case, own in by_case(trials).items()
        if any(map(asked_a_model, own)) and any(map(asked_no_model, own))
    ]
