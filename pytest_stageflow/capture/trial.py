"""The core of capture: what becomes of each request that one trial's app makes."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.routes import SideCall, UnreadCall, recognise
from pytest_stageflow.calls.store.keys import canonical
from pytest_stageflow.calls.store.redaction import redact
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.app_calls import (
    Answer,
    AppCall,
    AppModelCall,
    TrialState,
    UntiedCall,
    without_back_off,
)
from pytest_stageflow.capture.exchanges import (
    ENDED,
    IN_TOOL,
    CapturedCall,
    Decision,
    HttpRequest,
    Job,
    PassThrough,
    Substitute,
)
from pytest_stageflow.capture.history import ServerHistory
from pytest_stageflow.capture.options import FUNCTION_CALL
from pytest_stageflow.capture.probe import Probe, Step
from pytest_stageflow.capture.replay.lookup import RecordedCalls, RequestKey, address_of
from pytest_stageflow.capture.replay.store import ReplayStore
from pytest_stageflow.capture.replay.stored import Aliases
from pytest_stageflow.capture.tools.calls import (
    ToolCall,
    ToolRequest,
    Tools,
    UnreadModelCall,
    mock_response,
    read_tool_request,
)
from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.output import Effect
from pytest_stageflow.core.threads import IN_ENGINE

Steer = Callable[[ModelRequest, TrialState], Awaitable[ModelRequest | Substitute]]

_LATE = (
    "a model call was refused, since it came from work that outlived the trial that began it; "
    "have each trial finish its own calls, and share no asyncio task between trials"
)


@dataclass(frozen=True)
class CaptureSetup:
    """How one trial's requests are treated, where that differs from sending them as they are."""

    tools: Tools = field(default_factory=Tools)
    # Gets each model request before anything is looked up, and all else sees only what it gives:
    # the request for the app's provider, or another provider's answer.
    steer: Steer | None = None
    aliases: Aliases | None = None  # of paths that differ in each run; by default, the project's
    is_all_live: bool = False  # for a second go at a trial whose history is kept by a server
    probe: Probe | None = None  # the fault that this trial is to meet


class TrialCapture(TrialState):
    """Sees one trial's calls and tools. The target owns it, and it lives on the engine's loop.

    An interceptor hands over each request, from any thread or loop:

        decision = await capture.decide(HttpRequest(method, url, headers, body))
        if decision is None:
            ...  # send it as it is
        elif isinstance(decision, HttpResponse):
            ...  # a replay or a refusal: give it to the app, and send nothing
        else:
            with decision.ending_on_error():
                response = ...  # send `decision.body` to `decision.url`, with the app's headers
                decision.respond(response.status, response.headers)
                for chunk in response:
                    decision.receive(chunk)
                    ...  # give the chunk to the app
            decision.end()

    The target holds no slot while the app runs, since each call takes its own. Afterwards it awaits
    `close`, raises `refusal` if there is one, and reads `calls`. `targets/capturing.py` does that.
    """

    def __init__(
        self,
        client: Client,
        account: Account,
        recorded: RecordedCalls,
        case_input: Any,
        setup: CaptureSetup,
    ) -> None:
        is_swept = setup.probe is not None  # the app may retry a call that the sweep has broken
        store = ReplayStore(client, account, recorded, setup.aliases, repeats_responses=is_swept)
        super().__init__(client, account, store, ServerHistory(is_all_live=setup.is_all_live))
        self.effects: list[CapturedCall] = []
        self.tools = setup.tools
        self.probe = setup.probe
        self._steer = setup.steer
        self.turn = 1  # of the conversation
        # Why a call was refused. It ends the trial, whatever the app made of it.
        self.refusal: TrialError | SkipTrialError | None = None
        self.why_calls_are_unseen = ""  # set if tools may have been called that `calls` lacks
        self._input = digest(repr(case_input))[:12]
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def end_turn(self) -> None:
        """The app has answered one message of a conversation."""
        self.turn += 1

    async def decide(self, request: HttpRequest, *, untied: str = "") -> Decision:
        """What to do with a request. It waits while the run's limits allow no more calls.

        For a request that may be another trial's, `untied` says why and what to do about it. Such a
        call is paid for by this trial, is not stored or shown, and keeps the run from being green.
        """
        decision = self._submit(request, untied, blocks_a_loop=False)
        try:
            return await asyncio.wrap_future(decision)
        except asyncio.CancelledError:
            if not decision.cancel() and isinstance(pass_through := decision.result(), PassThrough):
                pass_through.end("the app cancelled the call")
            raise

    def decide_blocking(self, request: HttpRequest, *, untied: str = "") -> Decision:
        """The same as `decide`, for any thread but the engine's."""
        loop = asyncio._get_running_loop()
        if loop is self._loop:
            raise TrialError("a blocking model call cannot be captured on the plugin's event loop")
        return self._submit(request, untied, blocks_a_loop=loop is not None).result()

    def note_untied(self, why: str) -> None:
        """A call that may be this trial's was handed to another. For any thread."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._note_untied, why)

    async def close(self) -> None:
        """Give up the calls that are under way, and refuse any later one."""
        self._is_closed = True
        for pass_through in self.slots.in_flight:
            pass_through.end(ENDED)
        for task in self._tasks - self._sending:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        self.calls.sort(key=lambda call: call.asked_ms)
        # Without an answer it is an outage, which has no place in a recording.
        if any(call.response and call.response.is_whole for call in self.calls):
            for key, failure in self.failures.items():
                if failure.entry is not None:
                    redacted = redact(failure.entry, self.client.secrets)
                    self.account.used[digest([key, "failed"])] = redacted
                if failure.problem:
                    self.account.warn(f"a model call did not finish: {failure.problem}")

    def _submit(self, sent: HttpRequest, untied: str, *, blocks_a_loop: bool) -> Future[Decision]:
        decision: Future[Decision] = Future()
        kind = recognise(sent.method, sent.url, sent.body)
        name = None if isinstance(kind, ModelRequest) else self.tools.name_of(sent)
        is_in_tool = IN_TOOL.get()
        if name is None and (sent.method == FUNCTION_CALL or (kind is None and is_in_tool)):
            decision.set_result(None)  # another suite's tool, or the work of one of this suite's
            return decision
        job = Job(sent, None if name else kind, decision, blocks_a_loop, untied, is_in_tool)
        try:
            # With the app's context variables, the plugin's own calls would pass for the app's.
            self._loop.call_soon_threadsafe(self._start, job, context=Context())
        except RuntimeError:  # the loop has closed
            job.refuse(ENDED)
        return decision

    def _start(self, job: Job) -> None:
        if self._is_closed:
            self.account.warn_of_gap(_LATE)
            job.refuse(ENDED)
            return
        task = self._loop.create_task(self._run(job))
        self._tasks.add(task)

        def forget(_: object) -> None:
            self._tasks.discard(task)
            self._sending.discard(task)
            job.refuse(ENDED)  # if it was cancelled, the app still waits

        task.add_done_callback(forget)

    async def _run(self, job: Job) -> None:
        IN_ENGINE.set(True)
        try:
            if self.refusal is None:
                if response := await self._watched(job):
                    job.answer(response)
                return
        except (TrialError, SkipTrialError) as error:
            self.refusal = self.refusal or error
        except SuiteError as error:
            self.refusal = self.refusal or TrialError(str(error))
        except Exception as error:
            self.refusal = self.refusal or TrialError(f"a call could not be captured: {error!r}")
        job.refuse(self.client.secrets.hide(str(self.refusal)))

    async def _watched(self, job: Job) -> Answer:
        """Show the request to the trial's probe, if it has one, which may break it."""
        if self.probe is None or isinstance(job.kind, SideCall | UnreadCall):
            return await self._answer(job)
        kind: ModelRequest | Effect
        if job.kind is None:
            request = read_tool_request(job.sent)
            kind = self.tools.effect_of(job.sent, request)
            asked = {"address": request.address, **request.fields}
        else:
            kind = job.kind
            asked = {"model": kind.model, **kind.body}
        step = Step(digest(canonical(self.store.as_matched(asked))), job.sent, self.turn, kind)
        return await self.probe.answer(step, partial(self._answer, job))

    async def _answer(self, job: Job) -> Answer:
        """Take the request through the pipeline, as the kind of call that it is."""
        kind, sent = job.kind, job.sent
        self.store.learn_secrets(sent)
        if job.untied:
            problem = self._note_untied(job.untied)
            if self.client.only_replays or self.client.is_dry:
                raise TrialError(f"{problem}, so it cannot be replayed\n  fix: {job.untied}")
        if isinstance(kind, ModelRequest):
            return await self._answer_for_model(job, kind)
        if isinstance(kind, SideCall):
            return await self._answer_for_side_call(job, kind)
        if isinstance(kind, UnreadCall):
            return await self._answer_for_unread(job, kind)
        return await self._answer_for_tool(job)

    async def _answer_for_side_call(self, job: Job, kind: SideCall) -> Answer:
        sent = job.sent
        path = urlsplit(sent.url).path.rpartition("/v1")[2]
        body = {"path": path, "body": sent.body.decode(errors="replace")}
        address, repeat = address_of(sent.url), self.account.repeat
        asked = RequestKey(kind.name, address, "", "", body, self._input, repeat)
        return await self._perform(AppCall, job, self._shown(kind.name), asked)

    async def _answer_for_unread(self, job: Job, kind: UnreadCall) -> Answer:
        self.why_calls_are_unseen = f"the app called {kind.name}, which capture does not read"
        self.account.warn(f"{self.why_calls_are_unseen}: such calls are not priced or capped")
        asked = self._key_of(read_tool_request(job.sent))
        return await self._perform(UnreadModelCall, job, self._shown(kind.name), asked)

    async def _answer_for_tool(self, job: Job) -> Answer:
        sent, request = job.sent, read_tool_request(job.sent)
        name = self.tools.name_of(sent)
        mock = self.tools.mock_of(name)
        if job.untied and name is not None:  # another trial's case may mock it
            raise TrialError(f"a call of {name} could not be tied to a trial\n  fix: {job.untied}")
        shown = self._shown(request.api)
        shown.sent_ms = shown.asked_ms
        shown.effect = self.tools.effect_of(sent, request)
        shown.effect.turn = self.turn
        if not (job.is_in_tool or job.untied):
            self.effects.append(shown)
        if mock is not None:
            shown.http_response = mock_response(mock, sent)
            return without_back_off(shown.http_response) if mock.error else shown.http_response
        with self.store.sample(self._key_of(request)) as sample:
            call = ToolCall(self, job, shown, sample)
            if sent.stays_live or job.is_in_tool or job.untied:
                return (await call.send()).result  # it is part of the app, so it is not stored
            return await self.client.perform(call)

    def _shown(self, api: str) -> CapturedCall:
        return CapturedCall(api, self.turn, self.now_ms())

    async def _perform(
        self, kind: type[AppCall], job: Job, shown: CapturedCall, asked: RequestKey
    ) -> Answer:
        with self.store.sample(asked) as sample:
            call = kind(self, job, shown, sample)
            try:
                return await self.client.perform(call)
            except asyncio.CancelledError:
                call.note_never_sent()
                raise

    def _key_of(self, request: ToolRequest) -> RequestKey:
        parts = request.api, request.address, "", "", request.fields
        return RequestKey(*parts, self._input, self.account.repeat, scope=self.tools.scope)

    async def _answer_for_model(self, job: Job, sent: ModelRequest) -> Answer:
        shown = self._shown(sent.api.NAME)
        request = await self._steer(sent, self) if self._steer and not job.untied else sent
        if isinstance(request, Substitute):
            shown.take_answer(request, self.now_ms())
            self.calls.append(shown)
            return request.response
        shown.request = request
        asked = RequestKey.of(request, self._input, self.account.repeat)
        return await self._perform(UntiedCall if job.untied else AppModelCall, job, shown, asked)

    def _note_untied(self, why: str) -> str:
        problem = "a call could not be tied to a trial"
        self.account.warn_of_gap(f"{problem}, so it is not shown or recorded; {why}")
        self.why_calls_are_unseen = f"{problem}\n  fix: {why}"
        if self.client.only_replays and self.refusal is None:
            self.refusal = TrialError(f"{problem}, so it cannot be replayed\n  fix: {why}")
        return problem
