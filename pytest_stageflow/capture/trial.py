"""The core of capture: what becomes of each request that one trial's app makes."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlsplit

from pytest_stageflow.calls.routes import SideCall, UnreadCall
from pytest_stageflow.calls.store.keys import canonical
from pytest_stageflow.calls.store.redaction import redact
from pytest_stageflow.calls.wire import HttpResponse, ModelRequest
from pytest_stageflow.capture.app_calls import AppCall, AppModelCall, UntiedCall, without_back_off
from pytest_stageflow.capture.exchanges import (
    ENDED,
    Answer,
    CapturedCall,
    Decision,
    HttpRequest,
    PassThrough,
)
from pytest_stageflow.capture.options import FUNCTION_CALL
from pytest_stageflow.capture.probe import Step
from pytest_stageflow.capture.replay.lookup import RequestKey, address_of
from pytest_stageflow.capture.state import TrialState
from pytest_stageflow.capture.steering import Steering
from pytest_stageflow.capture.stored_call import learn_secrets
from pytest_stageflow.capture.tools.calls import (
    ToolCall,
    Tools,
    UnreadModelCall,
    may_be_billed,
    mock_response,
    read_tool_request,
)
from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.output import Effect
from pytest_stageflow.core.threads import IN_ENGINE

_LATE = (
    "a model call was refused, since it came from work that outlived the trial that began it; "
    "have each trial finish its own calls, and share no asyncio task between trials"
)


@dataclass(eq=False)
class TrialCapture(TrialState):
    """Sees one trial's calls and tools. The target owns it, and it lives on the engine's loop.

    An interceptor hands each request to `decide`, from any thread or loop, and acts on the
    `Decision`.

    The target holds no slot while the app runs, since each call takes its own. Afterwards it awaits
    `close`, raises `refusal` if there is one, and reads `calls`. `targets/capturing.py` does that.
    """

    tools: Tools = field(default_factory=Tools)
    steering: Steering | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.effects: list[CapturedCall] = []
        self.turn = 1  # of the conversation
        # Why a call was refused. It ends the trial, whatever the app made of it.
        self.refusal: TrialError | SkipTrialError | None = None
        self.why_calls_are_unseen = ""  # set if tools may have been called that `calls` lacks
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def end_turn(self) -> None:
        """The app has answered one message of a conversation."""
        self.turn += 1

    async def decide(self, request: HttpRequest) -> Decision:
        """What to do with a request. It waits while the run's limits allow no more calls.

        A call that is `untied` is paid for by this trial, is not stored or shown, and keeps the run
        from being green.
        """
        decision = self._submit(request, blocks_a_loop=False)
        try:
            return await asyncio.wrap_future(decision)
        except asyncio.CancelledError:
            if not decision.cancel() and isinstance(pass_through := decision.result(), PassThrough):
                pass_through.end("the app cancelled the call")
            raise

    def decide_blocking(self, request: HttpRequest) -> Decision:
        """The same as `decide`, for any thread but the engine's."""
        loop = asyncio._get_running_loop()
        if loop is self._loop:
            raise TrialError("a blocking model call cannot be captured on the plugin's event loop")
        return self._submit(request, blocks_a_loop=loop is not None).result()

    def note_untied(self, why: str) -> None:
        """A call that may be this trial's was handed to another. For any thread."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._note_untied, why)

    async def close(self) -> None:
        """Give up the calls that are under way, and refuse any later one."""
        self.is_closed = True
        for pass_through in self.slots.in_flight:
            pass_through.end(ENDED)
        for task in self._tasks - self.sending:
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

    def _submit(self, sent: HttpRequest, *, blocks_a_loop: bool) -> Future[Decision]:
        tool = None if isinstance(sent.kind, ModelRequest) else self.tools.name_of(sent)
        call = CapturedCall(sent, tool, blocks_a_loop)
        decision = call.decision
        is_work_of_a_tool = call.is_in_tool and sent.kind is None and not may_be_billed(sent)
        if tool is None and (sent.method == FUNCTION_CALL or is_work_of_a_tool):
            call.answer(None)  # another suite's tool, or the work of one of this suite's
            return decision
        try:
            # With the app's context variables, the plugin's own calls would pass for the app's.
            self._loop.call_soon_threadsafe(self._start, call, context=Context())
        except RuntimeError:  # the loop has closed
            call.refuse(ENDED)
        return decision

    def _start(self, call: CapturedCall) -> None:
        if self.is_closed:
            self.account.warn_of_gap(_LATE)
            call.refuse(ENDED)
            return
        call.turn, call.asked_ms = self.turn, self.now_ms()
        task = self._loop.create_task(self._run(call))
        self._tasks.add(task)

        def forget(_: object) -> None:
            self._tasks.discard(task)
            self.sending.discard(task)
            call.refuse(ENDED)  # if it was cancelled, the app still waits
            call.decision = Future()  # the call is kept, and need not keep a response's bytes

        task.add_done_callback(forget)

    async def _run(self, call: CapturedCall) -> None:
        IN_ENGINE.set(True)
        try:
            if self.refusal is None:
                if response := await self._watched(call):
                    call.answer(response)
                return
        except (TrialError, SkipTrialError) as error:
            self.refusal = self.refusal or error
        except SuiteError as error:
            self.refusal = self.refusal or TrialError(str(error))
        except Exception as error:
            self.refusal = self.refusal or TrialError(f"a call could not be captured: {error!r}")
        call.refuse(self.client.secrets.hide(str(self.refusal)))

    async def _watched(self, call: CapturedCall) -> Answer:
        """Show the request to the trial's probe, if it has one, which may break it."""
        if self.probe is None or isinstance(call.kind, SideCall | UnreadCall):
            return await self._answer(call)
        kind: ModelRequest | Effect
        if call.kind is None:
            request = read_tool_request(call.sent)
            kind = self.tools.effect_of(call, request)
            asked = {"address": request.address, **request.fields}
        else:
            kind = call.kind
            asked = {"model": kind.model, **kind.body}
        step = Step(digest(canonical(self.as_matched(asked))), call.sent, call.turn, kind)
        return await self.probe.answer(step, partial(self._answer, call))

    async def _answer(self, call: CapturedCall) -> Answer:
        """Take the request through the pipeline, as the kind of call that it is."""
        kind, sent = call.kind, call.sent
        learn_secrets(self.client.secrets, sent)
        if sent.untied:
            problem = self._note_untied(sent.untied)
            if self.client.only_replays or self.client.is_dry:
                raise TrialError(f"{problem}, so it cannot be replayed\n  fix: {sent.untied}")
        if isinstance(kind, ModelRequest):
            return await self._answer_for_model(call, kind)
        if isinstance(kind, SideCall):
            path = urlsplit(sent.url).path.rpartition("/v1")[2]
            body = {"path": path, "body": sent.body.decode(errors="replace")}
            asked = RequestKey(kind.name, address_of(sent.url), request=body)
            return await AppCall(self, call, asked).perform()
        read = read_tool_request(sent)
        asked = RequestKey(read.api, read.address, request=read.fields, scope=self.tools.scope)
        if isinstance(kind, UnreadCall):
            self.why_calls_are_unseen = f"the app called {kind.name}, which capture does not read"
            self.account.warn(f"{self.why_calls_are_unseen}: such calls are not priced or capped")
            return await UnreadModelCall(self, call, asked).perform()
        call.effect = self.tools.effect_of(call, read)
        return await self._answer_for_tool(call, asked)

    async def _answer_for_model(self, call: CapturedCall, request: ModelRequest) -> Answer:
        if self.steering is not None and not call.sent.untied:
            steered = await self.steering.steer(request, call, self)
            if isinstance(steered, HttpResponse):
                return steered
            request = steered
        call.request = request
        kind = UntiedCall if call.sent.untied else AppModelCall
        return await kind(self, call, RequestKey.of(request)).perform()

    async def _answer_for_tool(self, call: CapturedCall, asked: RequestKey) -> Answer:
        sent = call.sent
        if sent.untied and call.tool is not None:  # another trial's case may mock it
            problem = f"a call of {call.tool} could not be tied to a trial"
            raise TrialError(f"{problem}\n  fix: {sent.untied}")
        call.sent_ms = call.asked_ms
        if not (call.is_in_tool or sent.untied):
            self.effects.append(call)
        if mock := self.tools.mock_of(call.tool):
            call.http_response = mock_response(mock, sent)
            return without_back_off(call.http_response) if mock.error else call.http_response
        tool_call = ToolCall(self, call, asked)
        if sent.stays_live or call.is_in_tool or sent.untied:
            return (await tool_call.send()).result  # it is part of the app, so it is not stored
        return await tool_call.perform()

    def _note_untied(self, why: str) -> str:
        problem = "a call could not be tied to a trial"
        self.account.warn_of_gap(f"{problem}, so it is not shown or recorded; {why}")
        self.why_calls_are_unseen = f"{problem}\n  fix: {why}"
        if self.client.only_replays and self.refusal is None:
            self.refusal = TrialError(f"{problem}, so it cannot be replayed\n  fix: {why}")
        return problem
