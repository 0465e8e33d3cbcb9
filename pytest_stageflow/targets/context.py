"""What targets and graders are given besides the case."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.in_process.loop import APP_LOOP
from pytest_stageflow.core.clock import countdown
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import SkipTrialError, TrialError
from pytest_stageflow.core.options import parse
from pytest_stageflow.core.threads import RaisedError, in_thread, on_loop
from pytest_stageflow.suite.fields import describe_crash
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.suite.spec import ModelSpec
from pytest_stageflow.workspace.folder import Workspace

if TYPE_CHECKING:
    from pytest_stageflow.capture.probe import Probe


@dataclass(frozen=True)
class Surroundings:
    """Made on pytest's thread once an item's fixtures are set up, and read on the engine's."""

    # The values of the fixtures that the target asks for.
    fixtures: Mapping[str, Any] = field(default_factory=dict)
    # The context variables. Each trial gets a copy.
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    # The event loop of the async fixtures. pytest's thread runs it while it waits for a trial.
    loop: asyncio.AbstractEventLoop | None = None
    # Said of each trial that runs async code of the user's, if one loop cannot serve all fixtures.
    loop_warning: str = ""
    # Said of each trial.
    warnings: Sequence[str] = ()


T = TypeVar("T")
Runner = Callable[[Callable[[], Any]], Awaitable[Any]]


@dataclass
class Context:
    """What a target or a grader is given besides the case. Each trial has its own.

    `repeat` and `chat` are public, and the other attributes may change in any release. It lives on
    the engine's event loop, but `chat` may be awaited from any loop.

    Example:
        async def run(self, case, context):
            messages = [{"role": "user", "content": case.input}]
            return await context.chat("openai/gpt-4o-mini", messages, seed=context.repeat)
    """

    client: Client
    account: Account
    run_id: str
    surroundings: Surroundings = field(default_factory=Surroundings)
    on_main_thread: Runner | None = None
    engine_loop: asyncio.AbstractEventLoop | None = None  # the only one that may use `client`
    preparation: Preparation | None = None  # of the trial's plan
    # Undoes edits to a captured app, in each request on its way out.
    undo_app_edits: Callable[[ModelRequest], ModelRequest] | None = None
    probe: "Probe | None" = None  # watches a captured app's calls, and may break one
    # What the target opens lasts until the graders are done. Facts about its answer do not belong
    # here, but in `Output.reading`.
    workspace: Workspace | None = None
    cleanups: AsyncExitStack = field(default_factory=AsyncExitStack)

    @property
    def suite(self) -> Suite:
        return self.account.suite

    @property
    def repeat(self) -> int:
        """Which repeat of its case this trial is, counted from 1."""
        return self.account.repeat

    @property
    def seconds(self) -> float:
        """The time that one call may take."""
        return self.suite.spec.defaults.timeout_ms / 1000

    def countdown(self) -> Callable[[], float]:
        """Start the time limit of one call."""
        return countdown(self.seconds, self.account.seconds_waited)

    async def chat(self, model: Any, messages: list[dict[str, Any]], **params: Any) -> str:
        """Ask a model, with the run's cache, retries and cost cap, and return its reply's text.

        `model` is an id, or a mapping as in a suite. `params`, such as `temperature`, go to the
        provider.
        """
        keys = model if isinstance(model, dict) else {"name": model}
        spec = parse(ModelSpec, keys, self.suite.where)
        reply = await on_loop(self.answer(Request(spec, messages, params)), self.engine_loop)
        return reply.answer

    async def answer(self, request: Request, seconds: float | None = None) -> Reply:
        """Call a model. An empty reply is an error, and one that was cut short gets a warning."""
        reply = await self.client.call(request, self.account, seconds=seconds)
        if reply.is_empty:
            why = f": it {reply.cut_short}" if reply.cut_short else ""
            raise TrialError(f"{request.model.name}: the reply is empty{why}")
        if reply.cut_short:
            self.account.warn(f"the reply {reply.cut_short}")
        return reply

    async def ask(
        self, request: Request, read: Callable[[Reply], T | None], who: str, what: str
    ) -> T:
        """What `read` finds in a helping model's reply. An unclear one is not stored."""

        def read_whole(reply: Reply) -> T | None:
            return None if reply.cut_short else read(reply)

        reply = await self.client.call(
            request, self.account, is_usable=lambda reply: read_whole(reply) is not None
        )
        if (found := read_whole(reply)) is None:
            said = reply.cut_short or f"was {show(reply.answer) if reply.answer else 'empty'}"
            problem = f"{who} gave no clear {what}: its reply {said}"
            if reply.finish_reason == "length":
                problem += f"\n  fix: raise max_tokens in {who}'s params; reasoning counts too"
            raise TrialError(problem)
        return found

    async def in_time(
        self, awaitable: Awaitable[T], late: Exception, *, is_bounded: bool = True
    ) -> T:
        """Await the work, or raise `late`. The time for which calls wait for a slot is added."""
        work = asyncio.ensure_future(awaitable)
        seconds_left = self.countdown()
        try:
            while not work.done() and (left := seconds_left()) > 0:
                await asyncio.wait([work], timeout=left if is_bounded else None)
            if not work.done():
                raise late
            return work.result()
        finally:
            work.cancel()
            # Fetch the exception of abandoned work, or asyncio would log it as never retrieved.
            work.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    async def run_user_code(self, function: Callable[..., Any], *args: Any, **named: Any) -> Any:
        """Call a user's function, sync or async. Any crash but AssertionError is a TrialError."""
        fix = "raise defaults.timeout_ms"
        late = TrialError(f"no answer came in {self.seconds:g} s\n  fix: {fix}")
        # The main thread cannot be abandoned, so a timeout would not help there.
        is_bounded = self.on_main_thread is None or inspect.iscoroutinefunction(function)
        return await self.in_time(self._guarded(function, args, named), late, is_bounded=is_bounded)

    async def _guarded(self, function: Callable[..., Any], args: Any, named: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(function):
                result = function(*args, **named)
            else:
                call = partial(copy_context().run, function, *args, **named)
                result = await (self.on_main_thread or in_thread)(call)
            if not inspect.isawaitable(result):
                return result
            if self.surroundings.loop_warning:
                self.account.warn(self.surroundings.loop_warning)
            return await on_loop(result, self.surroundings.loop or APP_LOOP.get())
        except (AssertionError, TrialError, SkipTrialError, GeneratorExit):
            raise
        except BaseException as error:
            crash = error.error if isinstance(error, RaisedError) else error
            raise TrialError(describe_crash(crash)) from None
