"""What an app did to the outside, and with its calls broken, as causes of the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_stageflow.core.data import count
from pytest_stageflow.results.faults import FaultSweep
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.verdict.causes import Cause, gap


def _effects(trials: Sequence[TrialResult]) -> list[dict[str, Any]]:
    return [each for trial in trials for each in trial.in_output("effects") or ()]


def live_writes(trials: Sequence[TrialResult]) -> Iterator[Cause]:
    """Tools are live outside a replay, and the user should know who heard from them."""
    hosts = Counter(
        each["host"]
        for each in _effects(trials)
        if each["method"] not in ("", "GET")
        and each["policy_outcome"] == "ran"
        and not each["replayed"]
        and each["status"] != "not_run"
    )
    if hosts:
        details = [f"{times} to {host}" for host, times in sorted(hosts.items())]
        yield Cause(id="live_writes", text="requests other than GET were sent", details=details)


def idle_holds(trials: Sequence[TrialResult], *, is_part: bool) -> Iterator[Cause]:
    """A hold that matched nothing, while a write with no name went out, may be misspelt."""
    effects = _effects(trials)
    held = {name for trial in trials if trial.app for name in trial.app.held}
    idle = sorted(held - {each["name"] for each in effects})
    writes = (each for each in effects if each["writes"])
    unnamed = sorted(
        {each["name"] for each in writes if each["name"].startswith(f"{each['method']} /")}
    )
    if idle and unnamed:
        text = f"no request matched the held {', '.join(idle)}, and the app made other writes"
        fix = 'correct the tool\'s "request", or name these under capture.tools too'
        yield gap("hold_unmatched", text, fix, unnamed, is_chosen=is_part)


def fault_causes(sweep: FaultSweep) -> Iterator[Cause]:
    if new := sweep.new_findings:
        text = f"{count(len(new), 'fault')} found by breaking its calls"
        yield Cause(id="faults", verdict="failed", text=text)
    if sweep.tried and sweep.unknown == sweep.tried:
        text = "no broken run could be judged: each asked for what is not recorded, or ran too long"
        yield gap("faults_unknown", text, is_chosen=True)
    if sweep.tried:
        text = (
            f"{count(sweep.tried, 'broken run')}: {sweep.sound} sound, {sweep.unsound} not, "
            f"{sweep.unknown} unknown"
        )
        if sweep.left_out:
            text += f"; {count(sweep.left_out, 'equal fault')} left out"
        known = [f"known: {each.title}" for each in sweep.findings if each.is_known]
        yield Cause(id="fault_sweep", text=text, details=known)
