"""The key `serve`: starting the user's service, waiting for it, and stopping it."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.gateway.keys import refuse_hidden_base_urls
from pytest_stageflow.capture.gateway.routing import Router
from pytest_stageflow.capture.gateway.upstreams import replay_keys
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.core import clock
from pytest_stageflow.core.errors import ModelDownError, SkipTrialError, TrialError
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.variables import expanded_setting
from pytest_stageflow.workspace.processes import Process, how_it_ended, users_environment

PORT = "${PORT}"
_POLL_SECONDS = 0.025
_DYING_SECONDS = 0.2
_LOG_LINES = 30
_LINE_CHARACTERS = 300


@dataclass(frozen=True)
class Launch:
    """How to start a service. Variants and extra trials with equal ones share the process."""

    suite: Path
    words: tuple[str, ...]
    folder: Path
    host: str
    seconds: float  # for it to listen
    is_captured: bool
    is_offline: bool = False  # a live run starts a second process for the trials that it replays


class Served:
    """One run of a service. It lives on the engine's loop, but any thread may `stop` it.

    A task of its own keeps it. The engine cancels that task as it shuts down, also after Ctrl-C.
    """

    def __init__(self, launch: Launch, capturing: Capturing | None, context: Context) -> None:
        self.port = _free_port()
        self.router = Router()
        self.guard = Guard(None, is_offline=False)  # it sees nothing unless the service is captured
        self.loop = asyncio.get_running_loop()  # a process may hold one pytest run after another
        self.users = 0  # trials that use it, or wait for it
        self._launch = launch
        self._secrets = context.client.secrets
        self._process: Process | None = None
        self._failure: TrialError | SkipTrialError | None = None
        self._is_settled = asyncio.Event()  # it listens, or never will
        self._start_ups: list[Account] = []  # its calls before that, until a trial counts them
        self._keeper = asyncio.create_task(self._keep(capturing, context))

    @property
    def has_died(self) -> bool:
        """Whether it listened once, and has ended since."""
        has_listened = self._is_settled.is_set() and self._failure is None
        return has_listened and self._process is not None and self._process.code is not None

    async def until_listening(self, account: Account) -> None:
        await self._is_settled.wait()
        while self._start_ups:
            account.take_over(self._start_ups.pop())
        if self._failure is not None:
            raise type(self._failure)(str(self._failure))

    async def explain(self, error: TrialError) -> TrialError:
        """The error of a request, with the log if the service has died or has answered 500."""
        await asyncio.sleep(_DYING_SECONDS)  # its connections close before its process is gone
        assert self._process is not None
        if (code := self._process.code) is not None:
            log = await in_thread(self._process.stop)
            return TrialError(self._with_log(log, f"the service {how_it_ended(code)}"))
        if "HTTP 500" not in str(error):
            return error
        problem, _, fix = str(error).partition("\n")
        problem = self._with_log(self._process.stdout.so_far(), problem)
        return type(error)(f"{problem}\n{fix}".rstrip())

    def stop(self) -> None:
        """End the service and its children, and wait for that."""
        if self._process is not None:
            self._process.stop()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._keeper.cancel)

    async def _keep(self, capturing: Capturing | None, context: Context) -> None:
        try:
            async with AsyncExitStack() as stack:
                if capturing is None:
                    await self._start({})
                else:
                    await self._start_captured(stack, capturing, context)
                self._is_settled.set()
                await asyncio.Event().wait()
        except (TrialError, SkipTrialError) as error:
            self._failure = error
        except Exception as error:
            self._failure = TrialError(f"the service could not be started: {error!r}")
        finally:
            if not self._is_settled.is_set():
                self._failure = self._failure or TrialError("the service was stopped")
                self._is_settled.set()
            if self._process is not None:
                await in_thread(self._process.stop)

    async def _start_captured(
        self, stack: AsyncExitStack, capturing: Capturing, context: Context
    ) -> None:
        """Calls that it makes as it starts, such as to embed its documents, are the suite's."""
        from pytest_stageflow.capture.gateway.server import Gateway  # aiohttp is slow to import

        router, is_live = self.router, not context.client.only_replays
        if is_live:
            refuse_hidden_base_urls(self._launch.words, [self._launch.folder], os.environ)
        guard = self.guard = Guard(capturing.options, is_offline=not is_live)
        gateway = Gateway(router.decide, router.note_gap, os.environ, guard, self.port)
        await stack.enter_async_context(gateway)
        keys = {} if is_live else replay_keys(capturing.keys_to_make_up(context), os.environ)
        recording = context.account.recording
        if capturing.start_up_entries and not is_live:
            recording = capturing.start_up_entries
        account = Account(context.suite, recording, 1, context.account.order)
        self._start_ups.append(account)
        capture = router.start_up = capturing.new_capture(context.client, account, None)
        try:
            await self._start(keys | gateway.variables)
        finally:
            router.start_up = None
            await capture.close()
            capturing.start_up_entries = dict(account.used)
            # The service may have crashed on the refusal, or gone on without what it asked for.
            if problem := guard.report(account):
                raise TrialError(f"as the service started: {problem}")
            if capture.refusal is not None:
                raise type(capture.refusal)(f"as the service started: {capture.refusal}")

    async def _start(self, variables: dict[str, str]) -> None:
        launch, port = self._launch, str(self.port)
        words = [expanded_setting(word.replace(PORT, port), self._secrets) for word in launch.words]
        # Python holds back what it prints to a pipe, and the log of a service that hangs is wanted.
        environment = users_environment(PORT=port, PYTHONUNBUFFERED="1", **variables)
        try:
            self._process = Process(words, launch.folder, environment, merged=True)
        except TrialError as error:
            raise ModelDownError(f'{error}\n  fix: install it, or correct "serve"') from None
        deadline = clock.monotonic() + launch.seconds
        while not await _is_listening(launch.host, self.port):
            if (code := self._process.code) is not None:
                problem = f"the service {how_it_ended(code)} before it listened"
                fix = 'correct "serve"; the program must stay in the foreground'
            elif clock.monotonic() > deadline:
                problem = f"the service did not listen on {PORT} in {launch.seconds:g} s"
                fix = (
                    f"have it listen on {PORT}, or on the variable PORT; or raise start_timeout_ms"
                )
            else:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            log = await in_thread(self._process.stop)
            raise ModelDownError(f"{self._with_log(log, problem)}\n  fix: {fix}")

    def _with_log(self, log: str, problem: str) -> str:
        # Secrets are hidden before lines are cut, since a part of one may not be recognised.
        log = self._secrets.hide(log).strip()
        if not log:
            return f"{problem}, and printed nothing"
        lines = [f"  | {line[:_LINE_CHARACTERS]}" for line in log.splitlines()[-_LOG_LINES:]]
        return "\n".join([f"{problem}. The end of its log:", *lines])


# This process's services. The engine's loop adds them, and `stop_services` takes them out.
_served: dict[Launch, Served] = {}


@asynccontextmanager
async def serving(
    launch: Launch, capturing: Capturing | None, context: Context
) -> AsyncIterator[Served]:
    """The service, once it listens. The first trial starts it, and so does the next if it dies."""
    launch = replace(launch, is_offline=launch.is_captured and context.client.only_replays)
    earlier = served = _served.get(launch)
    if served is None or served.has_died or served.loop is not asyncio.get_running_loop():
        served = _served[launch] = Served(launch, capturing, context)
        if earlier is not None:
            served.router.unreported += earlier.router.unreported
            await in_thread(earlier.stop)
    served.users += 1
    try:
        await served.until_listening(context.account)
        if capturing is not None:
            capturing.note_unseen_clouds(context)
        with served.guard.reporting_to(context.account):
            yield served
    finally:
        served.users -= 1


def stop_services(suite: Path) -> list[str]:
    """Stop a suite's services, and give the gaps that no trial reported. For pytest's thread."""
    gaps = []
    for launch, served in list(_served.items()):
        # If tests are shuffled, trials of the suite may be running ahead.
        if launch.suite == suite and not served.users:
            _served.pop(launch, None)
            served.stop()
            gaps += [*served.router.unreported, *filter(None, [served.guard.report(None)])]
    return gaps


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


async def _is_listening(host: str, port: int) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), 1)
    except (OSError, asyncio.TimeoutError):
        return False
    writer.close()
    return True
