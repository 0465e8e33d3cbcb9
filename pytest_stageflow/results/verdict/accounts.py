"""What a suite promises (its cases, graders, repeats and baseline), against what was decided."""

from collections.abc import Iterator, Sequence

from pytest_stageflow.core.data import count
from pytest_stageflow.core.grades import needs_met
from pytest_stageflow.results.model_use import (
    asked_a_model,
    asked_no_model,
    cases_with_unasked_repeats,
)
from pytest_stageflow.results.records import TrialResult, grades_by_id
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.causes import Cause, gap
from pytest_stageflow.results.verdict.effects import idle_holds


def part_of(suite: SuiteSummary) -> str | None:
    """How much of the suite its figures cover, such as "1 of 10 cases", unless they cover all."""
    deleted = len(suite.drift.left_cases) if suite.drift and not suite.accepts_drift else 0
    cases = len(suite.all_cases) + deleted
    if suite.cases < cases:
        return f"{suite.cases} of {count(cases, 'case')}"
    if suite.ran < (trials := _promised_trials(suite)):
        return f"{suite.ran} of {count(trials, 'trial')}"
    return None


def _promised_trials(suite: SuiteSummary) -> int:
    return sum(map(suite.tests_of, suite.all_cases))


def adaptive_notes(suite: SuiteSummary) -> Iterator[Cause]:
    """What an adaptive run saved, or why it could not."""
    if suite.why_not_adaptive:
        yield Cause(id="adaptive", text=f"not adaptive, since {suite.why_not_adaptive}")
    elif suite.saved is not None and not (suite.drift and suite.drift.lacking_repeats):
        saved = suite.saved
        further = count(saved.needed + saved.trials, "further repeat")
        text = f"adaptive: {saved.needed} of {further} needed"
        if saved.calls:
            text += f", about {count(saved.calls, 'call')} saved"
        if saved.trials and any(grader.must_pass for grader in suite.graders):
            text += "; with fewer runs, a rare must_pass failure is more often missed"
        yield Cause(id="adaptive", text=text)


def stated_gaps(
    suite: SuiteSummary, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> Iterator[Cause]:
    """The gaps that collection or a trial came upon. They hold for any part of a run."""
    if suite.gaps:
        yield gap("suite_gaps", "the suite leaves something unchecked", details=suite.gaps)
    skipped = [trial for trial in trials if trial.outcome == "skipped" and trial.skip is None]
    if skipped:
        cause = gap("trials_skipped", f"{count(len(skipped), 'trial')} skipped", is_chosen=True)
        yield cause.with_reasons(trial.reason for trial in skipped)
    elif not suite.ran:
        yield gap("suite_skipped", "every trial of the suite was skipped", is_chosen=True)
    if partly := [trial for trial in trials if trial.gaps]:
        cause = gap("trial_gaps", f"{count(len(partly), 'trial')} left something unchecked")
        yield cause.with_reasons(text for trial in partly for text in trial.gaps)
    yield from _unchecked_mutants(suite, extras)
    yield from _unkept_cap(suite)


def _unchecked_mutants(suite: SuiteSummary, extras: Sequence[TrialResult]) -> Iterator[Cause]:
    problems = [each.mutants.problem for rule in suite.rules for each in rule.mutations]
    if not (unchecked := [problem for problem in problems if problem]):
        return
    # A mutant that was skipped, or that ran and decided nothing, says only that its tests are weak.
    has_erred = any(trial.has_error for trial in extras if trial.mutated_rule is not None)
    text = f"{count(len(unchecked), 'mutant')} could not be checked"
    fix = "mend the error, or run without --eval-mutate" if has_erred else ""
    details = list(dict.fromkeys(unchecked))
    yield gap("mutants_unchecked", text, fix, details, is_chosen=not has_erred)


def _unkept_cap(suite: SuiteSummary) -> Iterator[Cause]:
    if not suite.has_own_cap:
        return
    if suite.calls.unpriced:
        calls = count(suite.calls.unpriced, "call")
        text = f"the cost cap could not be kept, since {calls} had no known price"
        fix = "give the model input_cost_per_token and output_cost_per_token, or set no cap"
        yield gap("cap_not_kept", text, fix)
    elif suite.has_unseen_calls and suite.cost_usd is None and not suite.errors:
        text = "the cost cap could not be kept, since the app's spending is not seen"
        fix = 'set "capture: true", have the app state its usage.cost_usd, or set no cap'
        yield gap("cap_not_kept", text, fix)


def missing_evidence(
    suite: SuiteSummary, trials: Sequence[TrialResult], extras: Sequence[TrialResult]
) -> Iterator[Cause]:
    """The gaps that show only in all of a suite's trials together, so not in a shard."""
    ran = [trial for trial in trials if trial.outcome != "skipped"]
    if not ran or suite.errors:
        return  # the skips or the errors are the cause
    # A case that was deselected or skipped may hold the evidence that is missing.
    left_out = suite.all_cases.keys() - {trial.case for trial in ran}
    is_part = bool(left_out)
    # Every run of the suite has the dataset's own skips, so those do not make it a selection.
    is_selection = bool(left_out - {trial.case for trial in trials if trial.skip is not None})
    yield from _unasked_models(suite, ran, extras, is_part=is_selection)
    yield from _unsent_rules(suite, ran, is_part=is_part)
    yield from idle_holds(ran, is_part=is_selection)
    if suite.is_only_compared:
        if suite.comparison is None:
            text = "this variant cannot fail, and no trial of the first ran to compare it with"
            yield gap("variant_alone", text, is_chosen=True)
        return
    if not any(_could_fail(trial, suite) for trial in ran):
        text = "no trial could have failed the run: each is an xfail, or is held to a floor of 0"
        yield gap("cannot_fail", text, is_chosen=True)
    yield from _undecided_graders(suite, is_part=is_part)
    yield from _idle_checks(ran, is_part=is_part)
    kept = [rule for rule in suite.rules if rule.verdict == "kept"]
    if suite.mutates and kept and not any(rule.mutations for rule in kept):
        text = f"no mutant was run, so no rule's tests were checked ({', '.join(suite.mutators)})"
        fix = "choose --eval-mutators that fit the rules, or run without --eval-mutate"
        yield gap("no_mutants", text, fix, is_chosen=is_part)
    yield from _unproven_bans(ran, is_part=is_part)


def _unasked_models(
    suite: SuiteSummary,
    trials: Sequence[TrialResult],
    extras: Sequence[TrialResult],
    *,
    is_part: bool,
) -> Iterator[Cause]:
    """What a captured app's trials do not show, since they did not reach the model."""
    captured = [trial for trial in trials if trial.in_output("model_calls") is not None]
    if captured and not any(map(_has_a_read_call, captured)):
        text = (
            "capture is on, but no model answered a call that it could read, so nothing was priced "
            "or recorded"
        )
        fix = (
            "turn off the app's mock or cache, or mend a connection that a warning names; if it "
            'calls no model, remove "capture"'
        )
        yield gap("no_model_calls", text, fix, is_chosen=is_part)
    uses = [trial.app for trial in trials if trial.app]
    if uses and suite.setup.model and not any(use.is_model_replaced for use in uses):
        text = f"{suite.setup.model} replaced the model of no call, so it was not tested"
        fix = "capture.models must name a chat model that the app calls"
        marks = (each for use in uses for each in (use.opening, use.later))
        called = sorted({name for each in marks for name in each.get("model", ())})
        details = [f"the app called {name}" for name in called]
        yield gap("model_not_replaced", text, fix, details, is_chosen=is_part)
    repeats = [trial for trial in extras if trial.purpose in ("repeat", "suspect")]
    if cases := cases_with_unasked_repeats([*trials, *repeats]):
        text = f"{count(len(cases), 'case')} asked a model in some repeats only, so had fewer runs"
        fix = 'turn off the app\'s own cache for evals, or set "repeats: 1"'
        yield gap("repeats_without_calls", text, fix, cases)
    if suite.trials_without_calls and any(map(asked_a_model, trials)):
        yield _trials_without_calls(suite, len(trials))


def _trials_without_calls(suite: SuiteSummary, ran: int) -> Cause:
    text = f"{suite.trials_without_calls} of {count(ran, 'trial')} made no model call"
    if suite.setup.model is None:
        text += ", and so tell nothing of the model"
        fix = "if the app's own cache answered, turn it off, since a fresh clone lacks it"
        return Cause(id="trials_without_calls", text=text, fix=fix)
    text += f"; their passes are left out of the figures for {suite.setup.model}"
    if suite.trials_without_calls * 2 <= ran:
        return Cause(id="trials_without_calls", text=text)
    # The model's figures then rest on the lesser part of the suite, which may well be meant.
    return gap("trials_without_calls", text, is_chosen=True)


def _unsent_rules(
    suite: SuiteSummary, trials: Sequence[TrialResult], *, is_part: bool
) -> Iterator[Cause]:
    """The rules that no request of a captured app bears out."""
    uses = [trial.app for trial in trials if trial.app]
    if not uses or suite.is_later_variant:  # a variant may lack a rule on purpose
        return
    sent = {name for use in uses for name in use.rules}
    unsent = [rule for rule in suite.rules if rule.source is None and rule.id not in sent]
    text = "a rule's text is in no request of the app"
    fix = "quote its prompt exactly, or delete the rule"
    if tested := [rule.id for rule in unsent if rule.tests]:
        yield gap("rules_not_sent", text, fix, tested, is_chosen=is_part)
    # No case that ran is meant to reach these, so they may be in a prompt that was not needed.
    untested = [rule.id for rule in unsent if not rule.tests]
    if untested and not is_part:
        yield Cause(id="untested_rules_not_sent", text=text, fix=fix, details=untested)


def _has_a_read_call(trial: TrialResult) -> bool:
    calls = trial.in_output("model_calls")
    return any(call.get("messages") and not call.get("error") for call in calls)


def _could_fail(trial: TrialResult, suite: SuiteSummary) -> bool:
    """Whether a worse answer in this trial would have counted against the run."""
    if trial.xfail is not None:
        return False
    for grade in trial.grades:
        if grade.outcome != "skipped" and (grade.must_pass or _has_floor(grade.id, suite)):
            return True
    is_scored = suite.pass_threshold > 0
    if is_scored and suite.min_pass_rate:
        return True
    if suite.baseline is not None and (before := suite.baseline.cases.get(trial.case)):
        # A case that never passed, and still does not, has nothing to drop from.
        return before.passed > 0 or trial.outcome == "passed"
    return is_scored and suite.min_pass_rate is None


def _has_floor(grader: str, suite: SuiteSummary) -> bool:
    floors = suite.grader_gates.get(grader)
    return floors is not None and any(floor for _, floor in floors)


def _undecided_graders(suite: SuiteSummary, *, is_part: bool) -> Iterator[Cause]:
    decided = {grader.id for grader in suite.graders if grader.ran}
    named = [grader.id for grader in suite.graders]
    if suite.ran + suite.skipped >= _promised_trials(suite):
        # No case was deselected, so a grader with no grade at all had its cases skipped.
        named += [*suite.must_pass_graders, *suite.grader_gates]
    must_pass = {*suite.must_pass_graders, *(each.id for each in suite.graders if each.must_pass)}
    undecided = [name for name in dict.fromkeys(named) if name not in decided]
    gating = [name for name in undecided if name in must_pass or _has_floor(name, suite)]
    fix = "add a case that it applies to, or remove it"
    if gating:
        text = "a must_pass or gated grader decided no trial"
        yield gap("grader_undecided", text, fix, gating, is_chosen=is_part)
    if weighted := [name for name in undecided if name not in gating]:
        text = "a weighted grader decided no trial"
        yield gap("grader_idle", text, fix, weighted, is_chosen=is_part)
    for grader in suite.graders:
        if 0 < grader.ran < grader.skipped:
            trials = count(grader.ran + grader.skipped, "trial")
            yield Cause(id="grader_skips", text=f"{grader.id} skipped {grader.skipped} of {trials}")


def _idle_checks(trials: Sequence[TrialResult], *, is_part: bool) -> Iterator[Cause]:
    """Checks that passed since no trial had what they look at."""
    idle = [
        f"{name}: no trial had {need}"
        for name, grades in grades_by_id(trials).items()
        # A grade that could not read a value has no details, and says so itself.
        if all(grade.details or grade.outcome != "failed" for grade in grades)
        for need, was_met in needs_met(grades).items()
        if not was_met
    ]
    if idle:
        fix = "add a case that has it, or remove the check"
        yield gap("idle_checks", "a check had nothing to check", fix, idle, is_chosen=is_part)


def _unproven_bans(trials: Sequence[TrialResult], *, is_part: bool) -> Iterator[Cause]:
    """The `tool_calls` graders that passed only in trials that could not have shown a call."""
    # One call in any trial shows that the target reports its calls.
    reports_calls = any(trial.in_output("tool_calls") for trial in trials)
    is_proven: dict[str, bool] = {}
    for trial in trials:
        for grade in trial.grades:
            if grade.type == "tool_calls" and grade.outcome == "passed":
                is_listed = "calls_listed" in (grade.details or {})
                is_seen = _shows_every_call(trial, reports_calls=reports_calls or is_listed)
                is_proven[grade.id] = is_proven.get(grade.id, False) or is_seen
    if bans := [name for name, proven in is_proven.items() if not proven]:
        text = "no trial could have shown a tool call, so a ban on calls proves nothing"
        fix = (
            "set \"capture: true\" or return the app's messages, and have one of the grader's "
            "cases reach the model"
        )
        yield gap("no_tool_calls", text, fix, bans, is_chosen=is_part)


def _shows_every_call(trial: TrialResult, *, reports_calls: bool) -> bool:
    output = trial.output or {}
    if output.get("tool_calls"):
        return True
    if asked_no_model(trial):
        return False
    if output.get("model_calls") or reports_calls:
        return True
    # Only a chat that was read message by message has positions. Its last message alone would
    # not show the calls that led to it.
    has_question = any(message["role"] == "user" for message in output.get("messages", ()))
    return output.get("call_positions") is not None and has_question
