"""`--eval-record` proves each trial of an app: it replays it at once, from its entries alone."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.probe import Probe
from pytest_stageflow.capture.replay.lookup import compared, time_of_day_in
from pytest_stageflow.capture.replay.misses import TIME_OF_DAY, ignore_setting
from pytest_stageflow.engine.followups import FollowUpContext
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.targets.capturing import SHARED_STATE

_KEEPS_STATE = "if only state from the first run gets in the way, set capture: {verify: false}"


def capture_options(plan: Plan) -> CaptureOptions | None:
    return getattr(plan.target, "capture", None) if plan.target.is_captured() else None


async def replay(context: FollowUpContext, trial: Trial, probe: Probe | None = None) -> TrialResult:
    """Run a trial that has `replays_from`. It is not reported, and nothing of it leaves."""
    return (await context.run_one(replace(trial, probe=probe))).result


async def prove_recording(context: FollowUpContext) -> None:
    """A trial that does not replay gets a gap. Its replies are recorded all the same."""
    trial, result = context.trial, context.result
    options = capture_options(trial.plan)
    if options is None or not options.verify or trial.plan.suite.settings.only_replays:
        return
    if result.outcome not in ("passed", "failed") or result.gaps or result.output is None:
        return
    again = await replay(context, replace(trial, replays_from=context.replies))
    if again.outcome == "error" and SHARED_STATE in result.warnings:
        # What differs is then the cases' input, which no one should be told to ignore.
        gap = f"the recording will not replay: {SHARED_STATE}"
    elif again.outcome == "error":
        gap = f"the recording will not replay: {again.reason}\n  or: {_KEEPS_STATE}"
    elif _has_time_of_day(context.replies.values(), options):
        fix = f"leave it out of the match with {ignore_setting([TIME_OF_DAY])}"
        gap = f"the recording will not replay later: a request has the time of day\n  fix: {fix}"
    else:
        return
    result.add_gap(gap)


def _has_time_of_day(entries: Iterable[dict[str, Any]], options: CaptureOptions) -> bool:
    """A time to the minute passes the replay. One that a response gave is replayed with it."""
    responses = ""
    for entry in entries:
        if "days" in entry:
            time = time_of_day_in(json.dumps(compared(entry["request"], options.ignore)))
            if time and time[-5:] not in responses:
                return True
        responses += json.dumps([entry.get(part) for part in ("response", "events", "text")])
    return False
