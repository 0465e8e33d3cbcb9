"""The sweep: which calls are broken in which ways, and what becomes of the runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.in_process.waits import short_back_off
from pytest_stageflow.capture.probe import Probe
from pytest_stageflow.core.errors import relative
from pytest_stageflow.engine.faults.breaking import Fault, faults_for
from pytest_stageflow.engine.faults.judging import findings_in, new_write, shortened, sketch_of
from pytest_stageflow.engine.followups import FollowUpContext
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.proving import capture_options, replay
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.graders.judges.asking import all_of
from pytest_stageflow.readers.files import is_file
from pytest_stageflow.results.faults import FaultFinding, FaultSweep, grouped

# A sweep of more runs than this leaves out faults that are equal to those it has tried. A program
# is started anew for each run, so it gets fewer.
_MOST_RUNS = 240
_MOST_RUNS_OF_A_PROGRAM = 60
_FEWEST_OF_EQUAL_FAULTS = 2


@dataclass(frozen=True)
class _Attempt:
    """One fault at one call of a clean run."""

    trial: Trial
    clean: Probe
    place: int
    fault: Fault

    @property
    def likeness(self) -> tuple[Any, ...]:
        """Equal for the same fault at the same point of runs that take the same way."""
        way = [
            (step.sent.where, step.kind.model if isinstance(step.kind, ModelRequest) else "")
            for step in self.clean.steps
        ]
        tool = self.fault.tool.name if self.fault.tool else ""
        broken = getattr(self.clean.steps[self.place].kind, "name", "")
        return self.fault.name, self.place, tool, broken, *way

    def probe(self) -> Probe:
        identity = self.clean.steps[self.place].identity
        nth = sum(step.identity == identity for step in self.clean.steps[: self.place + 1])
        return Probe((identity, nth), self.fault.response)


async def sweep_faults(context: FollowUpContext) -> None:
    """Every trial calls this, and the suite's last goes on."""
    result = context.result
    if not context.trial.plan.target.is_captured():
        result.faults = FaultSweep()
        return
    own = (result.repeat, result.case, context.replies) if result.outcome == "passed" else None
    if ended := await context.gather("faults", own):
        sweep = await _sweep(context, ended)
        result.faults = FaultSweep.model_validate(context.secrets.hide(sweep.model_dump()))
        for gap in result.faults.gaps:
            result.add_gap(gap)


async def _sweep(context: FollowUpContext, ended: list[Any]) -> FaultSweep:
    plan = context.trial.plan
    trials = _first_passes(plan, ended)
    if not trials:
        gap = "--eval-faults has no passing trial to start from; make one of this suite's pass"
        return FaultSweep(gaps=[gap])
    sweep = FaultSweep()
    attempts = await _attempts(context, trials, sweep)
    chosen = _without_equal_faults(attempts, plan)
    sweep.left_out = len(attempts) - len(chosen)
    probes = [attempt.probe() for attempt in chosen]
    with short_back_off():
        await all_of(map(partial(replay, context), (each.trial for each in chosen), probes))
    runs = await _with_steady_writes(context, list(zip(chosen, probes, strict=True)), sweep)
    found = [each for run in runs for each in _judged(*run, sweep, context.secrets)]
    sweep.findings = grouped(found)
    if not (sweep.tried or sweep.gaps):
        sweep.gaps.append("--eval-faults found no call to break; run it on an app that makes some")
    return sweep


def _first_passes(plan: Plan, ended: list[Any]) -> list[Trial]:
    """Each case's first repeat that passed, to be run again from the entries that it used."""
    first: dict[str, tuple[int, dict[str, Any]]] = {}
    for repeat, case, replies in sorted(filter(None, ended), key=lambda each: each[0]):
        first.setdefault(case, (repeat, replies))
    return [
        Trial(plan, own, first[own.case.id][0], replays_from=first[own.case.id][1])
        for own in plan.cases
        if own.case.id in first
    ]


async def _attempts(
    context: FollowUpContext, trials: Sequence[Trial], sweep: FaultSweep
) -> list[_Attempt]:
    """Replay each trial whole, which shows its calls and what the app should do."""
    cleans = [Probe() for _ in trials]
    results = await all_of(map(partial(replay, context), trials, cleans))
    wanted = context.trial.plan.suite.settings.only_fault
    attempts = []
    for trial, clean, result in zip(trials, cleans, results, strict=True):
        if result.outcome == "error":
            gap = f"--eval-faults cannot replay a trial, so it is not swept: {result.reason}"
            if gap not in sweep.gaps:
                sweep.gaps.append(gap)
            continue
        for place, step in enumerate(clean.steps):
            for fault in faults_for(step):
                if wanted in (None, f"{place + 1}:{fault.name}"):
                    attempts.append(_Attempt(trial, clean, place, fault))
    return attempts


async def _with_steady_writes(
    context: FollowUpContext, runs: list[tuple[_Attempt, Probe]], sweep: FaultSweep
) -> list[tuple[_Attempt, Probe]]:
    """A held write need not replay, so it may have a new id in each run, which no fault caused."""
    suspects = {id(each.clean): each for each, broken in runs if new_write(broken, each.clean)}
    for suspect in suspects.values():
        again = Probe()
        await replay(context, suspect.trial, again)
        if step := new_write(again, suspect.clean):
            runs = [run for run in runs if run[0].clean is not suspect.clean]
            where = step.sent.where or _file_of_the_app(suspect.trial.plan)
            problem = f"--eval-faults cannot judge a write at {where}, which differs in each run"
            gap = f"{problem}; leave what varies out of the match with capture.ignore"
            if gap not in sweep.gaps:
                sweep.gaps.append(gap)
    return runs


def _without_equal_faults(attempts: list[_Attempt], plan: Plan) -> list[_Attempt]:
    groups = defaultdict(list)
    for number, attempt in enumerate(attempts):
        groups[attempt.likeness].append(number)
    most_runs = _MOST_RUNS_OF_A_PROGRAM if plan.target.kind == "command" else _MOST_RUNS
    if len(attempts) <= most_runs:
        return attempts
    share = max(most_runs // len(groups), _FEWEST_OF_EQUAL_FAULTS)
    return [attempts[n] for n in sorted(n for numbers in groups.values() for n in numbers[:share])]


def _judged(
    attempt: _Attempt, broken: Probe, sweep: FaultSweep, secrets: Secrets
) -> Iterator[FaultFinding]:
    """Count the run in the sweep, and give what it proves."""
    sweep.tried += 1
    was_broken = any(step.is_broken for step in broken.steps)
    proofs = list(findings_in(broken, attempt.clean, attempt.fault)) if was_broken else []
    if proofs:
        sweep.unsound += 1
    elif broken.was_cut_off or not was_broken:
        sweep.unknown += 1
    else:
        sweep.sound += 1
    trial = attempt.trial
    options = capture_options(trial.plan)
    for kind, step, seen in proofs:
        where = step.sent.where or _file_of_the_app(trial.plan)
        yield FaultFinding(
            kind=kind,
            where=where,
            fault=attempt.fault.name,
            case=trial.own.case.id,
            repeat=trial.repeat,
            call=attempt.place + 1,
            seen=shortened(seen, secrets),
            is_known=options is not None and options.knows_fault(kind, where),
            faults=[attempt.fault.name],
            cases=[trial.own.case.id],
            clean=sketch_of(attempt.clean, secrets),
            broken=sketch_of(broken, secrets),
        )


def _file_of_the_app(plan: Plan) -> str:
    """The gateway cannot see which line of another process made a request."""
    suite = plan.suite
    words = suite.spec.target.get("run") or suite.spec.target.get("serve") or ()
    folders = suite.path.parent / str(suite.spec.target.get("serve_in", ".")), suite.settings.root
    for word in map(str, words):
        module = word.partition(":")[0].replace(".", "/")  # as python -m and uvicorn take it
        for folder, name in product(folders, (word, f"{module}.py")):
            if not Path(name).is_absolute() and is_file(folder / name):
                return relative((folder / name).resolve(), suite.settings.root)
    return suite.relative_path
