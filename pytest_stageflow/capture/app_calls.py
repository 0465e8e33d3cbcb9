"""An app's requests to a model's API, as kinds of `Call`. The app's own client sends them."""

import asyncio
import json
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from pytest_stageflow.calls.call import RECORD, Sent, SlotWait, mock_gap
from pytest_stageflow.calls.estimates import REPLY_TOKENS, stand_in
from pytest_stageflow.calls.retries import Endpoint
from pytest_stageflow.calls.senders.mocks import mock_transport
from pytest_stageflow.calls.store.redaction import secrets_in_reach
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.calls.wire import (
    HttpResponse,
    ModelRequest,
    ModelResponse,
    read_response,
    write_response,
)
from pytest_stageflow.capture.exchanges import (
    ENDED,
    GAVE_UP,
    LEFT,
    Answer,
    PassThrough,
)
from pytest_stageflow.capture.state import Failure
from pytest_stageflow.capture.stored_call import StoredCall
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.scheduling.leases import Slot

# They write their files from native code, where `in_process/for_files.py` cannot follow.
_NATIVE_STORES = ("chromadb", "duckdb", "faiss", "lancedb", "psycopg", "psycopg2", "pymilvus")


def filler_vectors(request: ModelRequest) -> HttpResponse:
    """A dry run's embeddings. Raises TrialError if the app has a store that might keep them."""
    if store := next((name for name in _NATIVE_STORES if name in sys.modules), None):
        problem = f"a dry run makes up no embeddings, since {store} might keep them"
        raise TrialError(f"{problem}\n  fix: run one trial first, so that they are cached")
    is_gemini = request.api.NAME.startswith("Gemini")
    usual = 3072 if is_gemini or "large" in request.model else 1536
    vector = [1.0] + [0.0] * ((request.body.get("dimensions") or usual) - 1)
    count = len(request.messages)
    if not is_gemini:
        rows = [{"object": "embedding", "index": n, "embedding": vector} for n in range(count)]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        body = {"object": "list", "model": request.model, "data": rows, "usage": usage}
    elif "requests" in request.body:
        body = {"embeddings": [{"values": vector}] * count}
    else:
        body = {"embedding": {"values": vector}}
    return HttpResponse(200, "application/json", json.dumps(body).encode())


NO_DRY_ANSWER = "a dry run has no answer to this call"
MOST_DRY_CALLS = 50  # an app may ask again and again for an answer that filler text never is
# The provider goes on with a call that was given up, and bills it.
_GIVEN_UP = re.compile(f"{ENDED}|^(Cancelled|ReadTimeout|SocketTimeout|Timeout)")
_CANCELLED = re.compile(f"{GAVE_UP}|^Cancelled|^the app cancelled")
_SECRET_BESIDE_TOOLS = (
    "a streamed reply held a secret and tools that the server ran, so it is not cached or "
    "recorded; stop the leak, or do not stream this call"
)
_CANCEL_SECONDS = 10  # how much later than it once did the app may cancel a call


class AppCall(StoredCall):
    """A request that runs no model, such as a token count. Other kinds build on it."""

    runs_model = False

    async def perform(self) -> Answer:
        try:
            return await self._trial.client.perform(self)
        except asyncio.CancelledError:
            # The trial ended while it waited for a slot. On a replay the app will ask for it again.
            if not self._shown.is_replayed:
                self._note_failure(HttpResponse(0, "", b""), GAVE_UP)
            raise
        finally:
            self._free_number_unless_answered()

    async def replay(self, key: str, entry: dict[str, Any]) -> Answer:
        self._is_answered = "failed" not in entry
        self._shown.is_replayed = True
        self._shown.sent_ms = entry.get("started_ms", 0)
        self._shown.latency_ms = entry.get("latency_ms", 0)
        if entry.get("cancelled"):
            await self._until_cancelled()
            return None
        await self._trial.order.wait_for_turn(entry)
        self._trial.order.note_end(key, entry, self._trial.now_ms())
        return self._response_in(entry)

    async def _until_cancelled(self) -> None:
        """The app did not wait for this call when it was recorded, so it gets no answer now."""
        seconds = self._shown.latency_ms / 1000 + _CANCEL_SECONDS
        decision = asyncio.wrap_future(self._shown.decision)
        with self._trial.slots.counted_as_waiting():
            ended, _ = await asyncio.wait([decision], timeout=seconds)
        if not ended:
            problem = "the app waits for a call that it cancelled when it was recorded"
            raise TrialError(f"{problem}\n  fix: {RECORD}")

    async def estimate(self) -> Sent[Answer]:
        raise TrialError(NO_DRY_ANSWER)

    async def connect(self) -> Endpoint:
        asked = self._stored
        name = f"{asked.model} at {asked.address}" if asked.model else asked.address
        return Endpoint(name, name, "paid")

    def wait_for_slot(self, ask: Callable[[bool], SlotWait]) -> SlotWait:
        if not self.runs_model:
            return nullcontext(Slot())
        return self._trial.slots.take(ask, blocks_a_loop=self._shown.blocks_a_loop)

    async def send(self) -> Sent[Answer]:
        response, error = await self._let_out()
        if response.status == 200 and not error:
            return self._answered(response, 0.0)
        self._note_failure(response, error)
        return Sent(None, outcome="failed")

    async def _let_out(self) -> tuple[HttpResponse, str]:
        """Have the interceptor send it, with any edit. Gives what came, and what went wrong."""
        trial, shown, sent = self._trial, self._shown, self._shown.sent
        if shown.request is None or shown.request == sent.kind:
            pass_through = PassThrough(sent.url, sent.body)
        else:
            pass_through = PassThrough(shown.request.url, shown.request.content, is_edited=True)
        shown.sent_ms = trial.now_ms()
        if trial.is_closed or not shown.answer(pass_through):
            return pass_through.response(), GAVE_UP
        trial.sending.add(asyncio.current_task())
        trial.slots.in_flight.add(pass_through)
        try:
            error = await asyncio.wrap_future(pass_through.ended)
        finally:
            trial.slots.in_flight.remove(pass_through)
        shown.latency_ms = trial.now_ms() - shown.sent_ms
        return pass_through.response(), error

    def _answered(self, response: HttpResponse, cost_usd: float | None) -> Sent[Answer]:
        self._is_answered = True
        self._trial.failures.pop(self.key, None)
        if mock := mock_transport():
            return Sent(None, cost_usd, gap=mock_gap(mock))
        return Sent(None, cost_usd, entry=self._entry(response, is_exact=False))

    def _note_failure(self, response: HttpResponse, error: str, problem: str = "") -> None:
        """An app may fall back on another call, which a replay reaches only by the same failure."""
        entry = self._exact_entry(response, error) | {"failed": problem}
        is_apps_choice = "cancelled" in entry or problem == LEFT
        self._trial.failures[self.key] = Failure("" if is_apps_choice else problem, entry)

    def _exact_entry(self, response: HttpResponse, error: str) -> dict[str, Any]:
        """The call as the app saw it end: with a response or a part of one, dropped or given up."""
        # An app may look at a tool's status, and leave its body unread.
        has_come = response.body if self.runs_model else response.status
        is_cancelled = _CANCELLED.search(error) or (error == ENDED and not has_come)
        if is_cancelled or error not in ("", ENDED, LEFT):
            response = HttpResponse(0, "", b"")
        entry = self._entry(response, is_exact=True, has_ended=not is_cancelled)
        return entry | {"cancelled": True} if is_cancelled else entry


class AppModelCall(AppCall):
    """A call to a model whose API is read."""

    runs_model = True

    @property
    def _request(self) -> ModelRequest:
        assert self._shown.request is not None
        return self._shown.request

    def is_shared(self) -> bool:
        return self._request.is_embedding  # as for an index that is built on first use

    def stored_keys(self) -> Iterable[str]:
        return super().stored_keys() if self._trial.history.may_replay(self._request) else ()

    async def replay(self, key: str, entry: dict[str, Any]) -> Answer:
        response = await super().replay(key, entry)
        if response is None:
            return None
        self._trial.history.note_replayed(self._request, response)
        self._show(self._read(response, entry.get("failed", "")), entry.get("failed") == LEFT)
        return without_back_off(response) if "failed" in entry else response

    async def estimate(self) -> Sent[Answer]:
        request = self._request
        if request.is_embedding:
            return Sent(filler_vectors(request), read_response(request, 200, b"{}").reply.cost_usd)
        if len(self._trial.calls) >= MOST_DRY_CALLS:
            raise TrialError(NO_DRY_ANSWER)
        limits = [value for name, value in request.body.items() if name.startswith("max_")]
        tokens = min([REPLY_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
        filler = Reply(text=stand_in(self.key[:12], tokens), tokens_out=tokens)
        response = write_response(request, filler)
        read = read_response(request, response.status, response.body)
        self._show(read)
        return Sent(response, read.reply.cost_usd)

    async def send(self) -> Sent[Answer]:
        self._trial.history.note_live(self._request)
        response, error = await self._let_out()
        if error == GAVE_UP:
            self._note_failure(response, error)
            return Sent(None, outcome="unused")
        read = self._read(response, error)
        was_left = error == LEFT and response.status == 200
        self._show(read, was_left)
        if read.is_whole:
            return self._whole(response, read.reply)
        problem = LEFT if was_left else read.problem
        if self._trial.client.secrets.are_in(read.reply.model_dump_json()):
            # The part of a stream that came may have it in pieces, which cannot be taken out.
            self._trial.failures[self.key] = Failure(problem, None)
        else:
            self._note_failure(response, error, problem)
        is_limited = response.status == 429
        return Sent(None, read.reply.cost_usd, "rate_limited" if is_limited else "failed")

    def _read(self, response: HttpResponse, error: str) -> ModelResponse:
        """Read and price what came back. Even a stream that broke off is billed."""
        if response.status:
            read = read_response(
                self._request, response.status, response.body, cost_header=response.cost_header
            )
        else:
            price = None if _GIVEN_UP.search(error) else 0.0
            read = ModelResponse(Reply(cost_usd=price), problem=error or "no response came")
        if read.is_whole:
            return read
        return replace(read, problem=self._trial.client.secrets.hide(read.problem))

    def _whole(self, response: HttpResponse, reply: Reply) -> Sent[Answer]:
        if reply.warning:
            self._is_answered = True
            return Sent(None, reply.cost_usd, gap=reply.warning)
        # A secret that is spread over several events would not be found and taken out.
        if self._request.streams:
            secrets = secrets_in_reach(self._trial.client.secrets, self.asked, reply.model_dump())
            if secrets.are_in(reply.model_dump_json()):
                if reply.hosted_calls:  # a rewritten stream would lack them, and so pass a ban
                    self._is_answered = True
                    return Sent(None, reply.cost_usd, gap=_SECRET_BESIDE_TOOLS)
                response = write_response(self._request, reply)
        return self._answered(response, reply.cost_usd)

    def _show(self, read: ModelResponse, was_left: bool = False) -> None:
        """A model did answer an app that chose to read only the start of its stream."""
        read.reply.vectors = []  # no report shows them, and an index has millions of numbers
        self._shown.response = replace(read, problem="") if was_left else read
        self._trial.calls.append(self._shown)


class UntiedCall(AppModelCall):
    """A model call that may be another trial's. It is paid for, but not stored or shown."""

    is_cached = False

    def stored_keys(self) -> Iterable[str]:
        return ()

    def _whole(self, response: HttpResponse, reply: Reply) -> Sent[Answer]:
        return Sent(None, reply.cost_usd)

    def _note_failure(self, response: HttpResponse, error: str, problem: str = "") -> None:
        pass

    def _show(self, read: ModelResponse, was_left: bool = False) -> None:
        pass


def without_back_off(response: HttpResponse) -> HttpResponse:
    """An error that an SDK retries at once, since no server needs the rest."""
    others = [pair for pair in response.headers if not pair[0].startswith("retry-after")]
    return replace(response, headers=(*others, ("retry-after-ms", "1"), ("retry-after", "0")))
