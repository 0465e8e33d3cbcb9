"""The parts of the benchmark. Each measures some runs and judges its targets."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from measuring import BenchmarkError, Job, Meter, Sample
from server import SLOW_FACTOR, Pace
from tools import (
    APP,
    BARE_LOOP,
    CAPTURED_APP,
    DIRECT,
    PYTEST_OPTIONS,
    STAGEFLOW,
    WORKLOADS,
    Tool,
    inspect_ai,
    other_version,
    promptfoo,
    pydantic_evals,
)

USUAL_PACE = Pace(0.2)
# Long enough that the client's CPU is not what keeps calls from starting.
UNEVEN_PACE = Pace(1.0, slow_every=50)

_FEW_CASES = 4
_IDLE_PAIRS_PER_ROUND = 15
_TIMED_CALLS = 300
# Now and then promptfoo's cache lacks a few replies. Each further run adds some of them.
_TRIES_AT_PROMPTFOOS_CACHE = 6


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
class Benchmark:
    meter: Meter
    work: Path
    cases: int
    rounds: int
    other_python: str | None = None
    series: dict[tuple[str, str], Series] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    @property
    def cold_work(self) -> str:
        return f"{self.cases:,} trials, cold"

    @property
    def cached_work(self) -> str:
        return f"{self.cases:,} trials, from the cache"

    def cold(self, tool: Tool, cases: int) -> Job:
        return tool.cold(self.meter.home / "project", cases)

    def warm_up(self, *tools: Tool) -> None:
        """Compile bytecode, fill the page cache, and let promptfoo make its database."""
        for tool in tools:
            self.meter.measure(self.cold(tool, _FEW_CASES), Pace(0))

    def record(self, work: str, tool: Tool, job: Job, pace: Pace = USUAL_PACE) -> None:
        sample = self.meter.measure(job, pace)
        print(f"{work}: {tool.name}: {sample.seconds:.2f} s", file=sys.stderr)
        self.series.setdefault((work, tool.name), Series()).samples.append(sample)

    def of(self, work: str, tool: Tool = STAGEFLOW) -> Series:
        return self.series[work, tool.name]

    def judge(self, work: str, wanted: str, measured: str, is_met: bool) -> None:
        self.targets.append(Target(work, wanted, measured, is_met))

    def judge_ratio(self, work: str, ours: Tool, theirs: Tool, most: float) -> None:
        """Compare the median times. The ratio of CPU times says if a busy machine skewed that."""
        own, other = self.of(work, ours), self.of(work, theirs)
        ratio = own.seconds / other.seconds
        measured = f"{ratio:.2f}x (CPU {own.cpu_seconds / other.cpu_seconds:.2f}x)"
        self.judge(work, f"{ours.name} ≤ {most:g}x {theirs.name}", measured, ratio <= most)

    def judge_imports(self, work: str, job: Job, unwanted: list[str]) -> None:
        command = [sys.executable, str(WORKLOADS / "list_imports.py"), *PYTEST_OPTIONS]
        output = self.meter.measure(replace(job, command=command), Pace(0)).output
        imported = output.rpartition("imported:")[2].split()
        if "pytest_stageflow" not in imported:
            raise BenchmarkError("the plugin was not loaded; install it in this environment")
        found = [name for name in unwanted if name in imported]
        self.judge(
            work, f"no import of {', '.join(unwanted)}", ", ".join(found) or "none", not found
        )


def _record_cached(benchmark: Benchmark, work: str, tool: Tool, job: Job, tries: int) -> None:
    for _ in range(tries - 1):
        try:
            return benchmark.record(work, tool, job)
        except BenchmarkError as error:
            print(f"once more, since {error}", file=sys.stderr)
    return benchmark.record(work, tool, job)


def _take_turns(benchmark: Benchmark, tools: list[Tool], cold: str, cached: str = "") -> None:
    """Each round runs every tool cold and then, if `cached` names that work, from its cache.

    A tool that an earlier part has measured on this work is left out.
    """
    tools = [tool for tool in tools if (cached or cold, tool.name) not in benchmark.series]
    benchmark.warm_up(*tools)
    for turn in range(benchmark.rounds):
        for tool in tools[:: -1 if turn % 2 else 1]:
            job = benchmark.cold(tool, benchmark.cases)
            benchmark.record(cold, tool, job)
            if cached and tool.has_cache:
                tries = _TRIES_AT_PROMPTFOOS_CACHE if tool.name == "promptfoo" else 1
                _record_cached(benchmark, cached, tool, tool.cached(job), tries)


def direct(benchmark: Benchmark) -> None:
    work, rival = benchmark.cold_work, pydantic_evals(benchmark.work)
    _take_turns(benchmark, [DIRECT, rival], work)
    benchmark.judge_ratio(work, DIRECT, rival, 0.8)
    job = benchmark.cold(DIRECT, _FEW_CASES)
    benchmark.judge_imports(f"{work}, `client: direct`", job, ["litellm"])


def beside_promptfoo(benchmark: Benchmark) -> None:
    cold, cached, rival = benchmark.cold_work, benchmark.cached_work, promptfoo(benchmark.work)
    _take_turns(benchmark, [STAGEFLOW, rival], cold, cached)
    benchmark.judge_ratio(cold, STAGEFLOW, rival, 1)
    benchmark.judge_ratio(cached, STAGEFLOW, rival, 0.25)
    job = benchmark.cold(STAGEFLOW, _FEW_CASES)
    benchmark.meter.measure(job, Pace(0))
    benchmark.judge_imports(cached, STAGEFLOW.cached(job), ["litellm"])


def bare_loop(benchmark: Benchmark) -> None:
    _take_turns(benchmark, [STAGEFLOW, BARE_LOOP], benchmark.cold_work)
    benchmark.judge_ratio(benchmark.cold_work, STAGEFLOW, BARE_LOOP, 1.05)


def beside_inspect(benchmark: Benchmark) -> None:
    _take_turns(benchmark, [inspect_ai(benchmark.work)], benchmark.cold_work, benchmark.cached_work)


def capture(benchmark: Benchmark) -> None:
    cold = f"{benchmark.cases:,} trials of an app"
    replayed = f"{cold}, replayed"
    _take_turns(benchmark, [APP, CAPTURED_APP], cold, replayed)
    benchmark.judge_ratio(cold, CAPTURED_APP, APP, 1.15)
    benchmark.judge_imports(
        f"{cold}, without capture", benchmark.cold(APP, _FEW_CASES), ["litellm"]
    )
    job = benchmark.cold(CAPTURED_APP, _FEW_CASES)
    benchmark.judge_imports(f"{cold}, captured", job, ["litellm"])
    benchmark.judge_imports(replayed, CAPTURED_APP.cached(job), ["litellm"])


def beside_other_version(benchmark: Benchmark) -> None:
    if benchmark.other_python is None:
        raise BenchmarkError("the part other-version needs --other-python")
    other, cold, cached = (
        other_version(benchmark.other_python),
        benchmark.cold_work,
        benchmark.cached_work,
    )
    _take_turns(benchmark, [STAGEFLOW, other], cold, cached)
    for work in (cold, cached):
        benchmark.judge_ratio(work, STAGEFLOW, other, 1.15)


def scale(benchmark: Benchmark) -> None:
    small, large = f"{benchmark.cases:,} trials, for scale", f"{benchmark.cases * 10:,} trials"
    benchmark.warm_up(STAGEFLOW)
    for _ in range(benchmark.rounds):
        benchmark.record(small, STAGEFLOW, benchmark.cold(STAGEFLOW, benchmark.cases))
        benchmark.record(large, STAGEFLOW, benchmark.cold(STAGEFLOW, benchmark.cases * 10))
    ratio = benchmark.of(large).seconds / benchmark.of(small).seconds
    benchmark.judge(large, f"≤ 11x the time of {benchmark.cases:,}", f"{ratio:.2f}x", ratio <= 11)
    megabytes = benchmark.of(large).megabytes
    benchmark.judge(large, "≤ 450 MB", f"{megabytes:.0f} MB", megabytes <= 450)


def workers(benchmark: Benchmark) -> None:
    work = "64 trials of 2 s, `-n 4`, concurrency 32"
    tool = STAGEFLOW.with_options("-n", "4", "--eval-concurrency=32")
    benchmark.warm_up(STAGEFLOW)
    for _ in range(benchmark.rounds):
        benchmark.record(work, tool, benchmark.cold(tool, 64), Pace(2.0))
    seconds = benchmark.of(work).seconds
    benchmark.judge(work, "≤ 12 s", f"{seconds:.1f} s", seconds <= 12)
    low, high = min(benchmark.of(work).peaks), max(benchmark.of(work).peaks)
    # A run that repeats a call is refused when it is measured.
    wanted = "24 to 32 calls in flight at the peak, each made once"
    benchmark.judge(
        work, wanted, f"{low} to {high}" if low < high else f"{low}", 24 <= low <= high <= 32
    )


def slow_calls(benchmark: Benchmark) -> None:
    pace = UNEVEN_PACE
    slow = f"one in {pace.slow_every} of {pace.seconds * SLOW_FACTOR:g} s"
    work = f"{benchmark.cases:,} trials of {pace.seconds:g} s, {slow}"
    benchmark.warm_up(STAGEFLOW, BARE_LOOP)
    for _ in range(benchmark.rounds):
        for tool in (STAGEFLOW, BARE_LOOP):
            benchmark.record(work, tool, benchmark.cold(tool, benchmark.cases), pace)
    # The bare loop cannot stall, and even it stays under the limit, for litellm's CPU time.
    share = benchmark.of(work).mean_in_flight / benchmark.of(work, BARE_LOOP).mean_in_flight
    wanted = "mean in flight ≥ 0.9x the bare litellm loop's"
    benchmark.judge(work, wanted, f"{share:.2f}x", share >= 0.9)


def ctrl_c(benchmark: Benchmark) -> None:
    benchmark.warm_up(STAGEFLOW)
    for options in ((), ("-n", "2"), ("-n", "4")):
        tool, times = STAGEFLOW.with_options(*options), []
        for _ in range(benchmark.rounds):
            job = replace(benchmark.cold(tool, benchmark.cases), calls=benchmark.cases // 2)
            times.append(benchmark.meter.interrupt(job, USUAL_PACE))
        work = "Ctrl-C halfway" + (f", `{' '.join(options)}`" if options else "")
        benchmark.judge(work, "≤ 2 s", f"{min(times):.1f} to {max(times):.1f} s", max(times) <= 2)


def no_suites(benchmark: Benchmark) -> None:
    work = "one plain test, no suites"
    loaded = replace(STAGEFLOW, workload="test_plain.py")
    absent = replace(loaded.with_options("-p", "no:stageflow"), name="`-p no:stageflow`")
    job = replace(benchmark.cold(loaded, 1), calls=0)
    benchmark.meter.measure(job, USUAL_PACE)
    for turn in range(benchmark.rounds * _IDLE_PAIRS_PER_ROUND):
        for tool in (absent, loaded) if turn % 2 else (loaded, absent):
            benchmark.record(work, tool, replace(job, command=tool.command))
    pairs = zip(benchmark.of(work).samples, benchmark.of(work, absent).samples, strict=True)
    added = 1000 * statistics.median(ours.seconds - bare.seconds for ours, bare in pairs)
    ratio = benchmark.of(work).seconds / benchmark.of(work, absent).seconds
    benchmark.judge(work, "≤ 30 ms added", f"{added:.0f} ms ({ratio:.2f}x)", added <= 30)
    benchmark.judge_imports(work, job, ["pydantic", "yaml", "litellm"])


def gateway(benchmark: Benchmark) -> None:
    job = benchmark.cold(replace(STAGEFLOW, workload="gateway.eval.yaml"), 1)
    times, medians = job.folder / "milliseconds", []
    environment = {
        "PYTHON": sys.executable,
        "PROGRAM": str(WORKLOADS / "timed_calls.py"),
        "CALLS": str(_TIMED_CALLS),
        "DIRECT_BASE_URL": f"http://127.0.0.1:{benchmark.meter.port}/v1",
        "TIMES_FILE": str(times),
    }
    command = [*job.command, "--eval-cache=refresh"]  # each call is sent, priced and stored
    job = replace(job, command=command, environment=environment, calls=2 * _TIMED_CALLS)
    for _ in range(benchmark.rounds):
        benchmark.meter.measure(job, Pace(0))
        medians.append(float(times.read_text()))
    added = statistics.median(medians)
    measured = f"{added:.1f} ms ({min(medians):.1f} to {max(medians):.1f})"
    benchmark.judge("a call through the gateway", "< 5 ms added", measured, added < 5)


def tool_requests(benchmark: Benchmark) -> None:
    tool = replace(STAGEFLOW, workload="tools.eval.yaml", other_files=["timed_tools.py"])
    recorded = tool.with_options("--eval-record")
    bare = [sys.executable, "-c", "import timed_tools; timed_tools.answer('?')"]
    # Under another name than the model's, as a tool's host has.
    shop = f"http://localhost:{benchmark.meter.port}"
    environment = {"SHOP_URL": shop, "NO_PROXY": "127.0.0.1,localhost", "CALLS": str(_TIMED_CALLS)}

    def milliseconds(job: Job) -> float:
        benchmark.meter.measure(replace(job, environment=environment), Pace(0))
        return float((job.folder / "milliseconds").read_text())

    added = []
    for _ in range(benchmark.rounds):
        job = benchmark.cold(recorded, 1)
        added.append(milliseconds(job) - milliseconds(replace(job, command=bare, passes=0)))
    median = statistics.median(added)
    measured = f"{median:.1f} ms ({min(added):.1f} to {max(added):.1f})"
    benchmark.judge("a tool's request, recorded", "≤ 2 ms added", measured, median <= 2)


def faults(benchmark: Benchmark) -> None:
    work = "`--eval-faults` on 20 cases of 5 calls"
    tool = replace(STAGEFLOW, workload="faults.eval.yaml", other_files=["five_calls.py"])
    job = benchmark.cold(tool.with_options("--eval-record"), 20)
    benchmark.meter.measure(replace(job, calls=100), Pace(0))
    sweep = tool.with_options("--eval-cache=only", "--eval-faults")
    for _ in range(benchmark.rounds):
        benchmark.record(work, tool, replace(job, command=sweep.command, calls=0))
    seconds = benchmark.of(work).seconds
    benchmark.judge(work, "< 60 s", f"{seconds:.1f} s", seconds < 60)


PARTS: dict[str, Callable[[Benchmark], None]] = {
    "direct": direct,
    "capture": capture,
    "promptfoo": beside_promptfoo,
    "other-version": beside_other_version,
    "bare-loop": bare_loop,
    "inspect": beside_inspect,
    "scale": scale,
    "workers": workers,
    "slow-calls": slow_calls,
    "ctrl-c": ctrl_c,
    "no-suites": no_suites,
    "gateway": gateway,
    "tool-requests": tool_requests,
    "faults": faults,
}
