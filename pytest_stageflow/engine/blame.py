"""`--eval-blame`: run the regressed cases afresh with edits undone, as the search asks."""

import re
import tempfile
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

from pytest_stageflow.core.app_use import Sent
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.engine.app_edits import RequestUndoer
from pytest_stageflow.engine.app_sources import AppSources
from pytest_stageflow.engine.followups import FollowUpContext
from pytest_stageflow.engine.planning.plans import History, Plan
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.engine.undoing import Undoer
from pytest_stageflow.results.drift.adaptive import further_repeats
from pytest_stageflow.results.drift.apps import (
    StepChange,
    app_changes,
    app_edits,
    sent_by,
    why_not_restored,
)
from pytest_stageflow.results.drift.blame import CannotRunError, Unit, find_causes
from pytest_stageflow.results.drift.evidence import evidence_by_case
from pytest_stageflow.results.drift.symptoms import Symptom, symptoms_of
from pytest_stageflow.results.model_use import counted_trials
from pytest_stageflow.results.snapshots import Edit, Finding, SinceBaseline

_NEEDS_CALLS = "it takes fresh runs, and --eval-cache=only makes no call"
_UNSEEN = "without capture, the app's own prompts can neither be compared nor undone"
_SAVED_APART = "this case was saved on a later set-up, which was not kept"


async def blame(context: FollowUpContext) -> None:
    """Find the cause of a regression. Every trial calls this, and the suite's last goes on."""
    plan = context.trial.plan
    baseline, since = plan.info.baseline, plan.info.since_baseline
    if not (plan.info.blames and baseline and since):
        return
    trials = counted_trials(plan.info, await context.suite_results())
    extras = [each.result for each in context.extras]
    evidence = evidence_by_case(plan.info, baseline, [*trials, *further_repeats(extras)], extras)
    if symptoms := symptoms_of(evidence, len(baseline.cases)):
        apps = app_changes(plan.info, trials)
        context.result.blame = await _findings(context, symptoms, since, apps)


async def _findings(
    context: FollowUpContext,
    symptoms: dict[str, Symptom],
    since: SinceBaseline,
    apps: dict[str, list[StepChange]],
) -> list[Finding]:
    plan = context.trial.plan
    refusal = _refusal(plan, since)
    if refusal or plan.history is None:
        return [Finding(case=next(iter(symptoms)), cause="unknown", reason=refusal)]
    with tempfile.TemporaryDirectory(prefix="stageflow-blame-") as scratch:
        reruns = _Reruns(context, plan.history, symptoms, Path(scratch), apps)
        findings = await find_causes(list(symptoms), reruns.edits, await reruns.units(), reruns.run)
    before = plan.info.baseline.setup.files if plan.info.baseline else {}
    unchanged = {name for name, mark in plan.info.setup.files.items() if before.get(name) == mark}
    sources = AppSources(plan.suite, as_text(plan.history.now.texts.keys), unchanged)
    for finding in findings:
        doubt = None
        if finding.cause == "elsewhere":
            doubt = _why_not_elsewhere(plan, since, finding, reruns.sent_on_old_setup)
        elif finding.cause == "edit":
            doubt = await in_thread(partial(_locate_edits, finding, apps, sources))
        if doubt:
            finding.cause, finding.reason = "unknown", doubt
            finding.edits, finding.similar_cases = [], []
    return findings


def _why_not_elsewhere(
    plan: Plan, since: SinceBaseline, finding: Finding, sent: dict[str, list[Sent]]
) -> str | None:
    """`elsewhere` says that the old set-up was run. A similar case is kept only if its was too."""

    def why(case: str) -> str | None:
        answer = since.answers.get(case)
        if answer is not None and answer.on_other_setup:
            return _SAVED_APART
        if not plan.target.is_captured():
            return None if plan.target.shows_whole_prompt() else _UNSEEN
        reasons = [why_not_restored(answer.sent if answer else {}, each) for each in sent[case]]
        return reasons[0] if all(reasons) else None

    finding.similar_cases = [case for case in finding.similar_cases if not why(case)]
    reason = why(finding.case)
    return reason and f"the case still fails, but {reason}"


def _locate_edits(
    finding: Finding, apps: dict[str, list[StepChange]], sources: AppSources
) -> str | None:
    """Give an app's edits their places. Returns a doubt that one of them is an edit at all.

    A later call depends on what a model said. That may lead the app to another of its prompts, or
    be quoted in a form that we do not know. Putting the old text back would then help as well.
    """
    for position, edit in enumerate(finding.edits):
        key = edit.key or ""
        if not key.startswith("app."):
            continue
        located = finding.edits[position] = sources.located(edit)
        if not re.match(r"app\.call\d", key):
            continue
        if old := sources.places(key, edit.before, edit.after):
            return f"{key} differs, but {old[0][0]} still has the old text, so it may be no edit"
        cases = sum(_shows_in(steps, edit) for steps in apps.values())
        if located.file is None and cases < 2:
            return f"{key} differs, but that may come from a model's reply, and not from an edit"
    return None


def _shows_in(steps: list[StepChange], edit: Edit) -> bool:
    return any(step.without([edit]) != step.now for step in steps)


def _refusal(plan: Plan, since: SinceBaseline) -> str:
    if plan.suite.settings.only_replays:
        return _NEEDS_CALLS
    if not plan.target.can_repeat():
        return f"a {plan.target.kind} target cannot be run afresh"
    return since.problem or ""


class _Reruns:
    """Runs cases for one search, on the engine's loop."""

    def __init__(
        self,
        context: FollowUpContext,
        history: History,
        symptoms: dict[str, Symptom],
        scratch: Path,
        apps: dict[str, list[StepChange]],
    ) -> None:
        plan = context.trial.plan
        self._context = context
        self._symptoms = symptoms
        self._cases = {own.case.id: own for own in plan.cases if own.case.id in symptoms}
        self._plan_without = cache(self._build)
        self._done: Counter[str] = Counter()
        self._undoer = Undoer(plan, history, list(self._cases.values()), scratch)
        self._apps = apps
        # The suite's own edits come first, and then those that show in a captured app's requests.
        own = plan.info.since_baseline.edits if plan.info.since_baseline else []
        self._own = frozenset(range(len(own)))
        self.edits = [*own, *app_edits(apps)]
        self.sent_on_old_setup: dict[str, list[Sent]] = defaultdict(list)  # by case

    async def units(self) -> list[Unit]:
        of_app = [frozenset([position]) for position in range(len(self._own), len(self.edits))]
        return [*await in_thread(self._undoer.units), *of_app]

    async def run(self, case: str, undone: frozenset[int], times: int) -> int:
        """Run a case afresh with these edits undone, and count its passes."""
        plan = await in_thread(partial(self._plan_without, undone & self._own))
        first = self._done[case] + 1
        self._done[case] += times
        repeats = range(first, first + times)
        own, undo = self._cases[case], self._undo_in_requests(case, undone)
        trials = [
            Trial(plan, own, repeat, "blame", is_fresh=True, undo_app_edits=undo)
            for repeat in repeats
        ]
        results = await self._context.run(trials)
        if len(undone) == len(self.edits):
            self.sent_on_old_setup[case] += map(sent_by, results)
        for result in results:
            result.undone_edits = sorted(undone)
        for result in results:
            if not result.is_judged:
                raise CannotRunError("a fresh run gave no verdict: " + result.problem)
            if result.gaps:  # such as a mocked reply
                raise CannotRunError(result.gaps[0])
        return sum(self._symptoms[case].is_gone(result) for result in results)

    def _undo_in_requests(self, case: str, undone: frozenset[int]) -> RequestUndoer | None:
        edits = [self.edits[position] for position in undone - self._own]
        if case not in self._apps or not edits:
            return None
        if any("[redacted " in edit.before or "[omitted " in edit.before for edit in edits):
            raise CannotRunError(
                "the app's old request held a secret or a file, which was not kept"
            )
        return RequestUndoer(self._apps[case], edits, self._cases[case].case.input)

    def _build(self, undone: frozenset[int]) -> Plan:
        try:
            return self._undoer.plan(undone)
        except SuiteError as error:
            raise CannotRunError(f"the edits cannot be undone: {error.problem}") from None
        except OSError as error:
            raise CannotRunError(f"the old hooks cannot be laid out: {error}") from None
