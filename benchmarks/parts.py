"""The parts of the benchmark. Each measures some runs and judges its targets."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from measuring import Bench, BenchmarkError, Job, Sample
from server import SLOW_FACTOR, Pace
from tools import (
    BARE_LOOP,
    CONCURRENCY,
    PYTEST_OPTIONS,
    STAGEFLOW,
    WORKLOADS,
    Tool,
    inspect_ai,
    promptfoo,
    pydantic_evals,
)

USUAL_PACE = Pace(0.2)
# Long enough that the client's CPU is not what keeps calls from starting.
UNEVEN_PACE = Pace(1.0, slow_every=50)

_WARM_UP_CASES = 4
_IDLE_PAIRS_PER_ROUND = 15


@dataclass
class Series:
    """One tool's runs of one piece of work."""

    samples: list[Sample] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(sample.seconds for sample in self.samples)

    @property
    def cpu_seconds(self) -> float:
        return statistics.median(sample.cpu_seconds for sample in self.samples)

    @property
    def megabytes(self) -> float:
        return max(sample.megabytes for sample in self.samples)

    @property
    def mean_in_flight(self) -> float:
        return statistics.median(sample.traffic.mean_in_flight for sample in self.samples)

    @property
    def peaks(self) -> list[int]:
        return [sample.traffic.peak_in_flight for sample in self.samples]


@dataclass(frozen=True)
class Target:
    work: str
    wanted: str
    measured: str
    is_met: bool


@dataclass
class Session:
    bench: Bench
    work: Path
    cases: int
    rounds: int
    series: dict[tuple[str, str], Series] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    @property
    def cold_work(self) -> str:
        return f"{self.cases:,} trials, cold"

    def cold(self, tool: Tool, cases: int) -> Job:
        return tool.cold(self.bench.home / "project", cases)

    def warm_up(self, *tools: Tool) -> None:
        """Compile bytecode, fill the page cache, and let promptfoo make its database."""
        for tool in tools:
            self.bench.measure(self.cold(tool, _WARM_UP_CASES), Pace(0))

    def record(self, work: str, tool: Tool, job: Job, pace: Pace = USUAL_PACE) -> None:
        sample = self.bench.measure(job, pace)
        print(f"{work}: {tool.name}: {sample.seconds:.2f} s", file=sys.stderr)
        self.series.setdefault((work, tool.name), Series()).samples.append(sample)

    def of(self, work: str, tool: Tool = STAGEFLOW) -> Series:
        return self.series[work, tool.name]

    def judge(self, work: str, wanted: str, measured: str, is_met: bool) -> None:
        self.targets.append(Target(work, wanted, measured, is_met))

    def judge_imports(self, work: str, job: Job, unwanted: list[str]) -> None:
        command = [sys.executable, str(WORKLOADS / "list_imports.py"), *PYTEST_OPTIONS]
        output = self.bench.measure(replace(job, command=command), USUAL_PACE).output
        imported = output.rpartition("imported:")[2].split()
        if "pytest_stageflow" not in imported:
            raise BenchmarkError("the plugin was not loaded; install it in this environment")
        found = [name for name in unwanted if name in imported]
        self.judge(
            work, f"no import of {', '.join(unwanted)}", ", ".join(found) or "none", not found
        )


def compare(session: Session) -> None:
    cold, cached = session.cold_work, f"{session.cases:,} trials, from the cache"
    rival = promptfoo(session.work)
    tools = [BARE_LOOP, STAGEFLOW, rival, pydantic_evals(session.work), inspect_ai(session.work)]
    session.warm_up(*tools)
    for turn in range(session.rounds):
        for tool in tools[:: -1 if turn % 2 else 1]:
            job = session.cold(tool, session.cases)
            session.record(cold, tool, job)
            if tool.has_cache:
                session.record(cached, tool, tool.cached(job))

    ratio = session.of(cold).seconds / session.of(cold, rival).seconds
    session.judge(cold, "< 1x promptfoo", f"{ratio:.2f}x", ratio < 1)
    ratio = session.of(cold).seconds / session.of(cold, BARE_LOOP).seconds
    session.judge(cold, "≤ 1.1x the bare litellm loop", f"{ratio:.2f}x", ratio <= 1.1)
    ratio = session.of(cached).seconds / session.of(cached, rival).seconds
    session.judge(cached, "≤ 0.33x promptfoo from its cache", f"{ratio:.2f}x", ratio <= 0.33)

    job = session.cold(STAGEFLOW, session.cases)
    session.bench.measure(job, Pace(0))
    session.judge_imports(cached, STAGEFLOW.cached(job), ["litellm"])


def scale(session: Session) -> None:
    small, large = f"{session.cases:,} trials, for scale", f"{session.cases * 10:,} trials"
    session.warm_up(STAGEFLOW)
    for _ in range(session.rounds):
        session.record(small, STAGEFLOW, session.cold(STAGEFLOW, session.cases))
        session.record(large, STAGEFLOW, session.cold(STAGEFLOW, session.cases * 10))
    ratio = session.of(large).seconds / session.of(small).seconds
    session.judge(large, f"≤ 11x the time of {session.cases:,}", f"{ratio:.2f}x", ratio <= 11)
    megabytes = session.of(large).megabytes
    session.judge(large, "≤ 450 MB", f"{megabytes:.0f} MB", megabytes <= 450)


def workers(session: Session) -> None:
    work = "64 trials of 2 s, `-n 4`, concurrency 32"
    tool = STAGEFLOW.with_options("-n", "4", "--eval-concurrency=32")
    session.warm_up(STAGEFLOW)
    for _ in range(session.rounds):
        session.record(work, tool, session.cold(tool, 64), Pace(2.0))
    low, high = min(session.of(work).peaks), max(session.of(work).peaks)
    # A run that repeats a call is refused when it is measured.
    wanted = "24 to 32 calls in flight at the peak, each made once"
    session.judge(
        work, wanted, f"{low} to {high}" if low < high else f"{low}", 24 <= low <= high <= 32
    )


def slow_calls(session: Session) -> None:
    pace = UNEVEN_PACE
    slow = f"one in {pace.slow_every} of {pace.seconds * SLOW_FACTOR:g} s"
    work = f"{session.cases:,} trials of {pace.seconds:g} s, {slow}"
    session.warm_up(STAGEFLOW, BARE_LOOP)
    for _ in range(session.rounds):
        for tool in (STAGEFLOW, BARE_LOOP):
            session.record(work, tool, session.cold(tool, session.cases), pace)
    share = session.of(work).mean_in_flight / CONCURRENCY
    wanted = f"mean in flight ≥ 0.9x the limit of {CONCURRENCY}"
    session.judge(work, wanted, f"{share:.2f}x", share >= 0.9)


def no_suites(session: Session) -> None:
    work = "one plain test, no suites"
    loaded = replace(STAGEFLOW, workload="test_plain.py")
    absent = replace(loaded.with_options("-p", "no:stageflow"), name="`-p no:stageflow`")
    job = replace(session.cold(loaded, 1), calls=0)
    session.bench.measure(job, USUAL_PACE)
    for turn in range(session.rounds * _IDLE_PAIRS_PER_ROUND):
        for tool in (absent, loaded) if turn % 2 else (loaded, absent):
            session.record(work, tool, replace(job, command=tool.command))
    pairs = zip(session.of(work).samples, session.of(work, absent).samples, strict=True)
    added = 1000 * statistics.median(ours.seconds - bare.seconds for ours, bare in pairs)
    ratio = session.of(work).seconds / session.of(work, absent).seconds
    session.judge(work, "≤ 30 ms added", f"{added:.0f} ms ({ratio:.2f}x)", added <= 30)
    session.judge_imports(work, job, ["pydantic", "yaml", "litellm"])


PARTS: dict[str, Callable[[Session], None]] = {
    "compare": compare,
    "scale": scale,
    "workers": workers,
    "slow-calls": slow_calls,
    "no-suites": no_suites,
}
