"""An app's requests to a model's API, as kinds of `Call`. The app's own client sends them.

The result of each is the response to give the app, or None if the app has had it from the server.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from pytest_stageflow.calls.call import Call, Miss, Sent, SlotWait, mock_gap
from pytest_stageflow.calls.estimates import REPLY_TOKENS, stand_in
from pytest_stageflow.calls.retries import Endpoint
from pytest_stageflow.calls.senders.mocks import mock_transport
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.calls.wire import (
    HttpResponse,
    ModelRequest,
    ModelResponse,
    read_response,
    write_response,
)
from pytest_stageflow.capture.exchanges import CapturedCall, Passage
from pytest_stageflow.capture.jobs import Job
from pytest_stageflow.capture.replay.store import Sample
from pytest_stageflow.capture.state import ENDED, TrialState
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.scheduling.leases import Slot

Answer = HttpResponse | None
NO_DRY_ANSWER = "a dry run has no answer to this call"
MOST_DRY_CALLS = 50  # an app may ask again and again for an answer that filler text never is
# The provider goes on with a call that was given up, and bills it.
_GIVEN_UP = re.compile(f"{ENDED}|^(Cancelled|ReadTimeout|SocketTimeout|Timeout)")


class AppCall(Call[Answer]):
    """A request that runs no model, such as a token count. Other kinds build on it."""

    runs_model = False

    def __init__(self, trial: TrialState, job: Job, shown: CapturedCall, sample: Sample) -> None:
        self.account = trial.account
        self.key = sample.key
        self._trial = trial
        self._job = job
        self._shown = shown
        self._sample = sample

    def stored_keys(self) -> Iterable[str]:
        return self._trial.store.keys_of(self._sample)

    def fits(self, entry: Mapping[str, Any]) -> bool:
        return self._trial.store.fits(self._sample, entry)

    async def replay(self, key: str, entry: dict[str, Any]) -> Answer:
        self._sample.is_answered = self._shown.is_replayed = True
        self._shown.sent_ms = entry.get("started_ms", 0)
        self._shown.latency_ms = entry.get("latency_ms", 0)
        return self._trial.store.response_in(self._sample, entry)

    def explain_miss(self) -> Miss:
        return self._trial.store.explain_miss(self._sample)

    async def estimate(self) -> Sent[Answer]:
        raise TrialError(NO_DRY_ANSWER)

    async def connect(self) -> Endpoint:
        asked = self._sample.asked
        name = f"{asked.model} at {asked.address}" if asked.model else asked.address
        return Endpoint(name, name, "paid")

    def wait_for_slot(self, ask: Callable[[bool], SlotWait]) -> SlotWait:
        if not self.runs_model:
            return nullcontext(Slot())
        return self._trial.slots.take(ask, blocks_a_loop=self._job.blocks_a_loop)

    async def send(self) -> Sent[Answer]:
        sent = self._job.sent
        passage = Passage(sent.url, sent.body, is_edited=False, is_read=True)
        if not await self._trial.let_out(self._job, self._shown, passage):
            return Sent(None, outcome="unused")
        if passage.status != 200 or passage.ended.result():
            return Sent(None, outcome="failed")
        return self._answered(passage.response(), 0.0)

    def _answered(self, response: HttpResponse, cost_usd: float | None) -> Sent[Answer]:
        self._sample.is_answered = True
        if mock := mock_transport():
            return Sent(None, cost_usd, gap=mock_gap(mock))
        return Sent(None, cost_usd, entry=self._entry(response))

    def _entry(self, response: HttpResponse) -> dict[str, Any]:
        entry = self._trial.store.entry_of(self._sample, self._job.sent, response)
        entry["started_ms"] = round(self._shown.sent_ms)
        entry["latency_ms"] = round(self._shown.latency_ms)
        return entry


class AppModelCall(AppCall):
    """A call to a model whose API is read. `request` is the app's, after any edit."""

    runs_model = True

    def __init__(
        self,
        trial: TrialState,
        job: Job,
        shown: CapturedCall,
        sample: Sample,
        request: ModelRequest,
    ) -> None:
        super().__init__(trial, job, shown, sample)
        self._request = request

    def stored_keys(self) -> Iterable[str]:
        return super().stored_keys() if self._trial.history.may_replay(self._request) else ()

    async def replay(self, key: str, entry: dict[str, Any]) -> Answer:
        response = await super().replay(key, entry)
        assert response is not None
        self._trial.history.note_replayed(self._request, response)
        self._show(read_response(self._request, response.status, response.body))
        return response

    async def estimate(self) -> Sent[Answer]:
        request = self._request
        if request.is_embedding:
            self.account.count(read_response(request, 200, b"{}").reply.cost_usd)
        if request.is_embedding or len(self._trial.calls) >= MOST_DRY_CALLS:
            raise TrialError(NO_DRY_ANSWER)
        limits = [value for name, value in request.body.items() if name.startswith("max_")]
        tokens = min([REPLY_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
        filler = Reply(text=stand_in(self.key[:12], tokens), tokens_out=tokens)
        response = write_response(request, filler)
        read = read_response(request, response.status, response.body)
        self._show(read)
        return Sent(response, read.reply.cost_usd)

    async def send(self) -> Sent[Answer]:
        request, job = self._request, self._job
        self._trial.history.note_live(request)
        if request == job.kind:
            passage = Passage(job.sent.url, job.sent.body, is_edited=False, is_read=True)
        else:
            passage = Passage(request.url, request.content, is_edited=True, is_read=True)
        if not await self._trial.let_out(job, self._shown, passage):
            return Sent(None, outcome="unused")
        response = passage.response()
        read = self._read(response, passage.ended.result())
        self._show(read)
        return self._whole(response, read) if read.is_whole else self._failed(response, read)

    def _read(self, response: HttpResponse, error: str) -> ModelResponse:
        """Read and price what came back. Even a stream that broke off is billed."""
        if response.status:
            read = read_response(self._request, response.status, response.body)
        else:
            price = None if _GIVEN_UP.search(error) else 0.0
            read = ModelResponse(Reply(cost_usd=price), problem=error or "no response came")
        if read.is_whole:
            return read
        return replace(read, problem=self._trial.client.secrets.hide(read.problem))

    def _whole(self, response: HttpResponse, read: ModelResponse) -> Sent[Answer]:
        self._trial.failures.pop(self.key, None)
        reply = read.reply
        if reply.doubt:
            self._sample.is_answered = True
            return Sent(None, reply.cost_usd, gap=reply.doubt)
        # A secret that is spread over several events would not be found and taken out.
        if self._request.streams and self._trial.client.secrets.are_in(reply.model_dump_json()):
            response = write_response(self._request, reply)
        return self._answered(response, reply.cost_usd)

    def _failed(self, response: HttpResponse, read: ModelResponse) -> Sent[Answer]:
        self._trial.failures[self.key] = read.problem
        if response.status == 429:
            return Sent(None, read.reply.cost_usd, "rate_limited")
        return Sent(None, read.reply.cost_usd, "failed")

    def _show(self, read: ModelResponse) -> None:
        self._shown.request, self._shown.response = self._request, read
        self._trial.calls.append(self._shown)


class UntiedCall(AppModelCall):
    """A model call that may be another trial's. It is paid for, but not stored or shown."""

    is_cached = False

    def stored_keys(self) -> Iterable[str]:
        return ()

    def _whole(self, response: HttpResponse, read: ModelResponse) -> Sent[Answer]:
        return Sent(None, read.reply.cost_usd)

    def _show(self, read: ModelResponse) -> None:
        pass


class UnreadModelCall(AppCall):
    """A call to a model whose API is not read, so that its price is not known."""

    runs_model = True
    is_cached = False

    def stored_keys(self) -> Iterable[str]:
        return ()

    def explain_miss(self) -> Miss:
        problem = f"the app called {self._shown.api}, which capture does not read"
        fix = "run without --eval-cache=only, or put a mock in its place"
        return Miss(f"{problem}, so it cannot be replayed", fix)

    async def estimate(self) -> Sent[Answer]:
        self.account.count(None)
        raise TrialError(NO_DRY_ANSWER)

    async def send(self) -> Sent[Answer]:
        sent = self._job.sent
        passage = Passage(sent.url, sent.body, is_edited=False, is_read=False)
        if not await self._trial.let_out(self._job, self._shown, passage):
            return Sent(None, outcome="unused")
        self._trial.calls.append(self._shown)
        return Sent(None, cost_usd=None)
