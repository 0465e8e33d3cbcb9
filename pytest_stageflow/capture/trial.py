"""The core of capture: what becomes of each request that one trial's app makes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from typing import Any
from urllib.parse import urlsplit

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.wire import (
    HttpResponse,
    ModelRequest,
    SideCall,
    UnreadCall,
    read_response,
    recognise,
)
from pytest_stageflow.capture.costs import ENDED, filler_for, read_and_count
from pytest_stageflow.capture.exchanges import (
    CapturedCall,
    Decision,
    HttpRequest,
    Passage,
    Substitute,
)
from pytest_stageflow.capture.jobs import Job
from pytest_stageflow.capture.replay.lookup import Question, RecordedCalls, address_of
from pytest_stageflow.capture.replay.shelf import Sample, Shelf
from pytest_stageflow.capture.slots import Slots
from pytest_stageflow.core import clock
from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import SkipTrialError, SuiteError, TrialError
from pytest_stageflow.core.threads import IN_ENGINE
from pytest_stageflow.scheduling.leases import Slot
from pytest_stageflow.scheduling.protocol import Outcome

Edit = Callable[[ModelRequest], ModelRequest]
Sender = Callable[[ModelRequest], Awaitable[ModelRequest | Substitute]]

_LATE = (
    "a model call was refused, since it came from work that outlived the trial that began it; "
    "have each trial finish its own calls, and share no asyncio task between trials"
)
_MOST_DRY_CALLS = 50  # an app may ask again and again for an answer that filler text never is


class TrialCapture:
    """Sees one trial's model calls. The target owns it, and it lives on the engine's loop.

    An interceptor hands over each request, from any thread or loop:

        decision = await capture.decide(HttpRequest(method, url, headers, body))
        if decision is None:
            ...  # no model call: send it as it is
        elif isinstance(decision, HttpResponse):
            ...  # a replay or a refusal: give it to the app, and send nothing
        else:
            try:
                response = ...  # send `decision.body` to `decision.url`, with the app's headers
                decision.respond(response.status, response.content_type)
                for chunk in response:
                    decision.receive(chunk)
                    ...  # give the chunk to the app
            except BaseException as error:
                decision.end(error)
                raise
            decision.end()

    The target holds no slot while the app runs, since each call takes its own. Afterwards it awaits
    `close`, raises `refusal` if there is one, and reads `calls`. `targets/capturing.py` does that.

    Two attributes change what is asked, and of whom. Set them before the app runs:

    - `edit` gives the request to send in place of the app's. All else sees only the edited one.
    - `sender` gets the edited request before anything is looked up. It gives the request for the
      app's provider, or another's answer, for which it does its own caching, slots and counting.
    """

    def __init__(
        self, client: Client, account: Account, recorded: RecordedCalls, case_input: Any
    ) -> None:
        self.edit: Edit | None = None
        self.sender: Sender | None = None
        # Gives the environment for a process that a function starts, from the one it would have.
        self.child_environment: Callable[[Mapping[str, str]], dict[str, str]] | None = None
        self.turn = 1  # of the conversation; the target moves it on
        self.calls: list[CapturedCall] = []  # in the order in which they were asked, once closed
        # Why a call was refused. It ends the trial, whatever the app made of it.
        self.refusal: TrialError | SkipTrialError | None = None
        self.why_calls_are_unseen = ""  # set if tools may have been called that `calls` lacks
        self.is_closed = False
        self.slots = Slots(client, account)
        self._client = client
        self._account = account
        self.shelf = Shelf(client, account, recorded)
        self._input = digest(repr(case_input))[:12]
        self._loop = asyncio.get_running_loop()
        self._started = clock.monotonic()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sending: set[asyncio.Task[Any] | None] = set()
        self._failures: dict[str, str] = {}  # of calls that no retry made good, by cache key

    async def decide(self, request: HttpRequest, *, untied: str = "") -> Decision:
        """What to do with a request. It waits while the run's limits allow no more calls.

        For a request that may be another trial's, `untied` says why and what to do about it. Such a
        call is paid for by this trial, is not stored or shown, and keeps the run from being green.
        """
        decision = self._submit(request, untied, blocks_a_loop=False)
        try:
            return await asyncio.wrap_future(decision)
        except asyncio.CancelledError:
            if not decision.cancel() and isinstance(passage := decision.result(), Passage):
                passage.end("the app cancelled the call")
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

    def note_late_call(self) -> None:
        """A call was refused since its trial had ended, and may have been for this one."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._account.warn_of_gap, _LATE)

    async def close(self) -> None:
        """Give up the calls that are under way, and refuse any later one."""
        self.is_closed = True
        for passage in self.slots.passages:
            passage.end(ENDED)
        for task in self._tasks - self._sending:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        self.calls.sort(key=lambda call: call.asked_ms)
        has_answer = any(call.response and call.response.is_whole for call in self.calls)
        for problem in self._failures.values():
            warn = self._account.warn if has_answer else self._account.warn_of_gap
            warn(f"a model call did not finish, so it is not stored and cannot replay: {problem}")

    def _submit(self, sent: HttpRequest, untied: str, *, blocks_a_loop: bool) -> Future[Decision]:
        decision: Future[Decision] = Future()
        kind = recognise(sent.method, sent.url, sent.body)
        if kind is None:
            decision.set_result(None)
            return decision
        job = Job(sent, kind, decision, blocks_a_loop, untied)
        try:
            # With the app's context variables, the plugin's own calls would pass for the app's.
            self._loop.call_soon_threadsafe(self._start, job, context=Context())
        except RuntimeError:  # the loop has closed
            job.refuse(ENDED)
        return decision

    def _start(self, job: Job) -> None:
        if self.is_closed:
            self._account.warn_of_gap(_LATE)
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
                await self._handle(job)
                return
        except (TrialError, SkipTrialError) as error:
            self.refusal = self.refusal or error
        except SuiteError as error:
            self.refusal = self.refusal or TrialError(str(error))
        except Exception as error:
            self.refusal = self.refusal or TrialError(f"a call could not be captured: {error!r}")
        job.refuse(self._client.secrets.hide(str(self.refusal)))

    async def _handle(self, job: Job) -> None:
        kind, sent, repeat = job.kind, job.sent, self._account.repeat
        name = kind.api.NAME if isinstance(kind, ModelRequest) else kind.name
        call = CapturedCall(name, self.turn, self._now_ms())
        if job.untied or isinstance(kind, UnreadCall):
            await self._pass_unread(job, call)
            return
        self.shelf.learn_secrets(sent)
        if isinstance(kind, SideCall):
            path = urlsplit(sent.url).path.rpartition("/v1")[2]
            asked = {"path": path, "body": sent.body.decode(errors="replace")}
            question = Question(name, address_of(sent.url), "", "", asked, self._input, repeat)
        else:
            request = await self._steered(kind)
            if isinstance(request, Substitute):
                self._answer_with(job, call, request)
                return
            call.request = request
            question = Question.of(request, self._input, repeat)
        with self.shelf.sample(question) as sample:
            if self._replay(job, call, sample):
                return
            if self._client.is_dry:
                self._make_up(job, call, sample)
                return
            self.shelf.refuse_if_only_replaying(sample)
            await self._fetch(job, call, sample)

    async def _steered(self, request: ModelRequest) -> ModelRequest | Substitute:
        request = self.edit(request) if self.edit else request
        if self.sender is None:
            return request
        if self._client.is_dry and len(self.calls) >= _MOST_DRY_CALLS:
            raise TrialError("a dry run has no answer to this call")
        with self.slots.counted_as_waiting():  # the sender has a timeout of its own
            return await self.sender(request)

    def _answer_with(self, job: Job, call: CapturedCall, substitute: Substitute) -> None:
        call.take_answer(substitute, self._now_ms())
        self.calls.append(call)
        job.answer(substitute.response)

    def _replay(self, job: Job, call: CapturedCall, sample: Sample) -> bool:
        replay = self.shelf.find(sample, is_counted=call.request is not None)
        if replay is not None:
            call.sent_ms, call.latency_ms, call.is_replayed = *replay[1:], True
            self._answer(job, call, replay.response)
        return replay is not None

    def _answer(self, job: Job, call: CapturedCall, response: HttpResponse) -> None:
        if call.request is not None:
            call.response = read_response(call.request, response.status, response.body)
            self.calls.append(call)
        job.answer(response)

    def _make_up(self, job: Job, call: CapturedCall, sample: Sample) -> None:
        """In a dry run: count the price, and answer with filler text."""
        request = call.request
        if request is not None and request.is_embedding:
            self._account.count(read_response(request, 200, b"{}").reply.cost_usd)
        if request is None or request.is_embedding or len(self.calls) >= _MOST_DRY_CALLS:
            raise TrialError("a dry run has no answer to this call")
        self._answer(job, call, filler_for(request, sample.key))
        self._account.count(call.response.reply.cost_usd if call.response else None)

    async def _fetch(self, job: Job, call: CapturedCall, sample: Sample) -> None:
        """Let the request out, in a slot if a model will run, and store a whole response."""
        question, request = sample.question, call.request
        async with AsyncExitStack() as stack:
            slot = Slot()
            if request is not None:
                endpoint = f"{question.model} at {question.address}"
                shared = sample.key if self._client.shares_replies else ""
                slot = await self.slots.take(
                    stack, endpoint, shared, blocks_a_loop=job.blocks_a_loop
                )
                # An equal call may have been answered while this one waited.
                if self._replay(job, call, sample):
                    return
            passage = await self._let_out(job, call, is_read=True)
            if passage is None:
                return
            response = passage.response()
            if request is None:
                if response.status == 200 and not passage.ended.result():
                    self.shelf.keep(sample, job.sent, response, call)
                return
            call.response = read_and_count(
                request, passage, slot, self._account, self._client.secrets
            )
            self.calls.append(call)
            if call.response.is_whole:
                self._failures.pop(sample.key, None)
                self.shelf.keep(sample, job.sent, response, call)
            else:
                self._failures[sample.key] = call.response.problem

    async def _let_out(self, job: Job, call: CapturedCall, *, is_read: bool) -> Passage | None:
        """Give the interceptor a passage, and wait for its end. None if the app has given up."""
        url, body, is_edited = job.sent.url, job.sent.body, False
        if call.request is not None and call.request != job.kind:
            url, body, is_edited = call.request.url, call.request.content, True
        passage = Passage(url, body, is_edited=is_edited, is_read=is_read)
        call.sent_ms = self._now_ms()
        if self.is_closed or not job.answer(passage):
            return None
        self._sending.add(asyncio.current_task())
        self.slots.passages.add(passage)
        try:
            await asyncio.wrap_future(passage.ended)
        finally:
            self.slots.passages.remove(passage)
        call.latency_ms = self._now_ms() - call.sent_ms
        return passage

    async def _pass_unread(self, job: Job, call: CapturedCall) -> None:
        """A call that cannot be stored: its API is not read, or its trial is not known."""
        problem = f"the app called {call.api}, which capture does not read"
        fix = "run without --eval-cache=only, or put a mock in its place"
        if job.untied:
            problem, fix = self._note_untied(job.untied), job.untied
        if self._client.is_dry:
            self._account.count(None)
            raise TrialError(problem)
        self._client.refuse_if_only_replaying(f"{problem}, so it cannot be replayed", fix)
        if not job.untied:
            self._account.warn(f"{problem}: such calls are not priced, capped or recorded")
            self.why_calls_are_unseen = problem
        async with AsyncExitStack() as stack:
            endpoint = address_of(job.sent.url)
            slot = await self.slots.take(stack, endpoint, "", blocks_a_loop=job.blocks_a_loop)
            passage = await self._let_out(job, call, is_read=isinstance(job.kind, ModelRequest))
            if passage is not None and isinstance(job.kind, ModelRequest):
                read_and_count(job.kind, passage, slot, self._account, self._client.secrets)
            elif passage is not None and isinstance(job.kind, UnreadCall):
                slot.outcome = Outcome("answered")
                self._account.count(None)
                self.calls.append(call)

    def _note_untied(self, why: str) -> str:
        problem = "a model call could not be tied to a trial"
        self._account.warn_of_gap(f"{problem}, so it is not shown or recorded; {why}")
        self.why_calls_are_unseen = f"{problem}\n  fix: {why}"
        if self._client.only_replays and self.refusal is None:
            self.refusal = TrialError(f"{problem}, so it cannot be replayed\n  fix: {why}")
        return problem

    def _now_ms(self) -> float:
        return (clock.monotonic() - self._started) * 1000
