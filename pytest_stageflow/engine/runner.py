"""The background loop on which trials run ahead, while each item waits only for its own."""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.store.cache import Cache
from pytest_stageflow.core.threads import RaisedError, RealTimeLoop, in_thread, settle
from pytest_stageflow.engine.followups import FollowUp, FollowUpContext
from pytest_stageflow.engine.stopping import EarlyStop
from pytest_stageflow.engine.trials import Finished, Trial, redacted, run_trial
from pytest_stageflow.results.verdict.trial import fails_run
from pytest_stageflow.scheduling.leases import Leases
from pytest_stageflow.scheduling.protocol import Decision, FromBroker, ToBroker
from pytest_stageflow.suite.fields import describe_crash
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.targets.context import Context, Surroundings

T = TypeVar("T")
Renew = Callable[[Trial], Surroundings]
_POLL_SECONDS = 0.05
_CLOSE_SECONDS = 1.0


@dataclass(frozen=True)
class RunSettings:
    """What the engine needs to know of the run's flags."""

    root: Path
    run_id: str
    cache_mode: str
    on_miss: str
    max_failures: int  # 0: no limit
    is_dry: bool
    follow_ups: Sequence[FollowUp]
    run_secret: str = field(default="", repr=False)


@dataclass(eq=False)
class _Job:
    """A submitted trial. The loop sets `finished`, and pytest's thread waits for it."""

    trial: Trial
    order: int  # its position in this process's run
    surroundings: Surroundings
    is_inline: bool
    renew: Renew | None  # sets per-test fixtures up afresh, for an extra trial
    finished: Future[Finished] = field(default_factory=Future)

    @property
    def max_running(self) -> int:
        """How many trials may be under way. Extra ones fill the slots between two calls."""
        plan = self.trial.plan
        return plan.suite.concurrency * (1 if plan.runs_user_code else 2)


class Engine:
    """Runs trials on an event loop in a thread of its own.

    The plugin's executor owns one in each process that runs trials. The public methods are for
    pytest's thread, apart from `receive`. The async ones and their helpers run on the loop.
    """

    def __init__(
        self, settings: RunSettings, send: Callable[[ToBroker], None], secrets: Secrets
    ) -> None:
        self._settings = settings
        self._leases = Leases(send)
        cache = Cache(settings.root, settings.run_id)
        modes = settings.cache_mode, settings.on_miss
        self._client = Client(
            cache,
            self._leases,
            secrets,
            *modes,
            is_dry=settings.is_dry,
            run_secret=settings.run_secret,
        )
        self._jobs: dict[Trial, _Job] = {}
        self._orders = count()
        self._queued: deque[_Job] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop = EarlyStop(settings.max_failures, self._leases)
        self._is_halted = False
        self._for_main_thread: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._loop = RealTimeLoop()
        self._thread = threading.Thread(target=self._run_loop, name="stageflow", daemon=True)
        self._thread.start()

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.run_forever()
        self._loop.close()

    def receive(self, message: FromBroker) -> None:
        """Take a message from the broker, on any thread."""
        if isinstance(message, Decision) and threading.current_thread() is self._thread:
            self._leases.receive(message)  # a freed slot is then used one turn of the loop sooner
            return
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._leases.receive, message)

    def has(self, trial: Trial) -> bool:
        """Whether the trial has been submitted, and its result not yet taken."""
        return trial in self._jobs

    def submit(
        self,
        trials: list[Trial],
        surroundings: Surroundings,
        *,
        inline: bool,
        renew: Renew | None = None,
    ) -> None:
        """Start trials in order, as far as their suites' concurrency allows.

        If `inline`, the user's code runs on pytest's thread, inside `wait`. `renew` sets per-test
        fixtures up afresh before each extra trial.
        """
        self._client.secrets.learn_environment()
        jobs = [_Job(trial, next(self._orders), surroundings, inline, renew) for trial in trials]
        self._jobs.update((job.trial, job) for job in jobs)
        self._loop.call_soon_threadsafe(self._enqueue, jobs)

    def wait(
        self, trial: Trial, keep_waiting: Callable[[], bool], tests_failed: int
    ) -> Finished | None:
        """The trial's result, or None once `keep_waiting`, which is polled, returns False."""
        job = self._jobs[trial]
        if self._settings.max_failures:
            self._loop.call_soon_threadsafe(self._stop.reach, job.order, tests_failed)
        try:
            while not job.finished.done() and keep_waiting():
                work = self._wait_for_work(job.surroundings.loop)
                if work is not None:
                    work()
        except BaseException as error:
            # After Ctrl-C the job is kept, so that `unclaimed` finds it if it had just ended.
            if not isinstance(error, KeyboardInterrupt):
                del self._jobs[trial]
            raise
        del self._jobs[trial]
        return job.finished.result() if job.finished.done() else None

    def _wait_for_work(
        self, fixture_loop: asyncio.AbstractEventLoop | None
    ) -> Callable[[], None] | None:
        """Wait briefly for work for pytest's thread, and run the fixtures' loop meanwhile."""

        def take() -> Callable[[], None] | None:
            try:
                return self._for_main_thread.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                return None

        if fixture_loop is None or fixture_loop.is_closed():
            return take()
        return fixture_loop.run_until_complete(in_thread(take))

    def context(self, suite: Suite, recording: Mapping[str, Any], repeat: int = 1) -> Context:
        """For work that is no test's trial."""
        return Context(self._client, Account(suite, recording, repeat, 0), self._settings.run_id)

    def perform(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the loop, and wait for its value."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def unclaimed(self) -> dict[Trial, Finished]:
        """Trials that ended before their items' turn came."""
        done = (job for job in self._jobs.values() if job.finished.done())
        return {job.trial: job.finished.result() for job in done}

    def halt(self) -> None:
        """Cancel all trials, without waiting for them to clean up."""
        if not self._is_halted:
            self._is_halted = True
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop)

    def close(self) -> None:
        """Cancel all trials, and wait briefly for the thread to end."""
        self.halt()
        self._thread.join(_CLOSE_SECONDS)

    async def _shut_down(self) -> None:
        self._queued.clear()
        await _cancel_other_tasks()
        await self._client.close()
        await _cancel_other_tasks()  # those that closing the client started
        self._loop.call_soon(self._loop.stop)

    def _enqueue(self, jobs: list[_Job]) -> None:
        self._queued += jobs
        self._start_queued()

    def _start_queued(self, ended: asyncio.Task[None] | None = None) -> None:
        """Start as many trials as there is room for. Also the callback of a task that has ended."""
        self._tasks.discard(ended)
        while self._queued and len(self._tasks) < self._queued[0].max_running:
            task = self._loop.create_task(self._run_job(self._queued.popleft()))
            self._tasks.add(task)
            task.add_done_callback(self._start_queued)

    async def _run_job(self, job: _Job) -> None:
        """Run a submitted trial and its follow-ups, and hand the result to pytest's thread."""
        try:
            finished = await self._run_trial(job, job.trial)
            if fails_run(finished.result, job.trial.plan.info):
                self._stop.note_failure(job.order)
            # Later trials are only held, since pytest may yet excuse the failure and go on.
            if job.order != self._stop.last_order:
                finished = await self._follow_up(job, finished)
        except Exception as error:  # an item must never wait for ever
            finished = Finished(job.trial.result("error", f"internal error: {error!r}"), {})
        job.finished.set_result(finished)
        self._for_main_thread.put(None)  # wakes `wait`

    async def _run_trial(self, job: _Job, trial: Trial) -> Finished:
        """Run the job's own trial, or an extra one, among the job's fixtures."""
        client = self._client
        recording = trial.plan.recording.for_case(trial.own.case.id, trial.plan.info.setup.model)
        if trial.replays_from is not None:
            client, recording = client.replaying_only(), trial.replays_from
        account = Account(trial.plan.suite, recording, trial.repeat, job.order)
        account.is_fresh = trial.is_fresh
        surroundings = job.surroundings
        context = Context(
            client,
            account,
            self._settings.run_id,
            surroundings,
            on_main_thread=self._on_main_thread if job.is_inline else None,
            engine_loop=self._loop,
            preparation=trial.plan.preparation,
            undo_app_edits=trial.undo_app_edits,
            probe=trial.probe,
        )
        for warning in surroundings.warnings:
            account.warn(warning)
        await self._leases.until_allowed(job.order)
        with self._client.trial(account):
            # A task starts with a copy of the context variables of whoever creates it.
            return await surroundings.variables.run(asyncio.create_task, run_trial(trial, context))

    async def _run_extra(self, job: _Job, room: asyncio.Semaphore, trial: Trial) -> Finished:
        async with room:
            if job.renew is not None:
                try:
                    job.surroundings = await self._on_main_thread(partial(job.renew, trial))
                except Exception as error:
                    cause = error.error if isinstance(error, RaisedError) else error
                    result = trial.result("error", f"a fixture failed: {describe_crash(cause)}")
                    return Finished(redacted(result, self._client.secrets), {})
            return await self._run_trial(job, trial)

    async def _follow_up(self, job: _Job, finished: Finished) -> Finished:
        """Let each follow-up run extra trials, and attach their results."""
        room = asyncio.Semaphore(1 if job.is_inline else job.max_running)
        run_one = partial(self._run_extra, job, room)
        result, secrets = finished.result, self._client.secrets
        context = FollowUpContext(
            job.trial, result, finished.replies, self._leases, run_one, secrets
        )
        for follow_up in self._settings.follow_ups:
            await follow_up(context)
        return finished._replace(extras=tuple(context.extras))

    async def _on_main_thread(self, work: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        self._for_main_thread.put(lambda: settle(future, work))
        return await asyncio.wrap_future(future)


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
