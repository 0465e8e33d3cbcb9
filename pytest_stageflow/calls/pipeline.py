"""The steps of every call: look it up, refuse it, take a slot, send it, count it and store it.

`Client.perform` is the only place that has them. What differs between a prompt's call, an app's,
a replaced model's and a tool's is in each one's subclass of `Call`.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.call import Call, Sent, SlotWait, mock_gap
from pytest_stageflow.calls.prompt_call import PromptCall
from pytest_stageflow.calls.retries import AttemptError, Endpoint, outcome_of
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.senders.choice import Senders
from pytest_stageflow.calls.senders.mocks import mock_parameter
from pytest_stageflow.calls.senders.scripted import play
from pytest_stageflow.calls.store.cache import Cache
from pytest_stageflow.calls.store.keys import KEY_VERSION
from pytest_stageflow.calls.store.redaction import redact, unredact
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core.errors import ModelDownError, SkipTrialError, TrialError
from pytest_stageflow.scheduling.leases import Leases, Slot
from pytest_stageflow.scheduling.protocol import Billing, Outcome, SlotRequest

T = TypeVar("T")
Attempt = Callable[[Slot], Awaitable[T]]
_ONLY_CACHED = (
    "a reply came from this machine's cache and is not in the suite's recording, so a fresh clone "
    "will not replay; run with --eval-record, and commit the result"
)


class Client:
    """Makes a process's calls. Its engine owns it, and uses it on its event loop only.

    `mode` is the value of `--eval-cache`, and `on_miss` that of `--eval-on-miss`. A dry client
    replays what is stored, and prices the rest without sending it.
    """

    def __init__(
        self,
        cache: Cache,
        leases: Leases,
        secrets: Secrets,
        mode: str,
        on_miss: str,
        *,
        is_dry: bool = False,
        run_secret: str = "",
    ) -> None:
        self.secrets = secrets
        self.senders = Senders(secrets, run_secret)
        self.is_dry = is_dry
        self._cache = None if mode == "off" else cache
        self._leases = leases
        self._mode = mode
        self._on_miss = on_miss

    @property
    def reads_recording(self) -> bool:
        return self._mode in ("on", "only")

    @property
    def only_replays(self) -> bool:
        return self._mode == "only"

    async def close(self) -> None:
        await self.senders.close()

    def replaying_only(self) -> "Client":
        """A client as under `--eval-cache=only` on a machine with no cache: a miss is an error."""
        client = copy.copy(self)
        client._mode = "only"
        client._on_miss = "error"
        client._cache = None
        return client

    @contextmanager
    def trial(self, account: Account) -> Iterator[None]:
        """The account's calls in this block are one trial, which the cost cap lets finish."""
        with self._leases.trial() as account.trial:
            try:
                yield
            finally:
                account.trial = ""

    async def call(
        self,
        request: Request,
        account: Account,
        *,
        seconds: float | None = None,
        is_usable: Callable[[Reply], bool] = lambda _: True,
    ) -> Reply:
        """A model's reply to the plugin's own request. `PromptCall` explains the arguments."""
        return await self.ask_model(PromptCall(request, account, self.senders, seconds, is_usable))

    async def ask_model(self, call: PromptCall) -> Reply:
        """The same as `perform`, except that a script answers for itself."""
        request, account = call.request, call.account
        if request.model.is_scripted:
            account.warn(f"{request.model.name} is a script, so this says nothing of a real model")
            return play(request, account.repeat)
        self.secrets.learn_model(request.model, request.all_params)
        # Before the look-up, since a stored reply may be the mock's too.
        if mock := mock_parameter(request.all_params):
            account.warn_of_gap(mock_gap(mock))
        return await self.perform(call)

    async def perform(self, call: Call[T]) -> T:
        """The call's result: replayed if it is stored, and else sent, where this run may send."""
        if found := self._look_up(call):
            return await call.replay(*found)
        if self.is_dry:
            return self._counted(call, await call.estimate())
        if self.only_replays:
            self.refuse_if_only_replaying(*call.explain_miss())
        endpoint = await call.connect()
        # Equal calls take turns, so that only the first is paid for.
        shared_key = call.key if call.is_cached and self._cache else ""

        def ask_for_slot(is_urgent: bool) -> SlotWait:
            terms = endpoint.identity, shared_key, endpoint.billing, endpoint.rpm
            return self.slot(call.account, *terms, is_urgent=is_urgent)

        wait_for_slot = partial(call.wait_for_slot, ask_for_slot)
        return await self.send(partial(self._attempt, call), call.account, endpoint, wait_for_slot)

    def refuse_if_only_replaying(self, problem: str, fix: str) -> None:
        """Under `--eval-cache=only`, end the trial as `--eval-on-miss` says."""
        if self.only_replays and self._on_miss == "skip":
            raise SkipTrialError(problem)
        if self.only_replays:
            raise ModelDownError(f"{problem}\n  fix: {fix}")

    def slot(
        self,
        account: Account,
        endpoint: str = "",
        key: str = "",
        billing: Billing = "paid",
        rpm: float | None = None,
        *,
        is_urgent: bool = False,
    ) -> SlotWait:
        """Wait until the run's limits allow one more call. `SlotRequest` explains the arguments."""
        request = SlotRequest(
            suite=account.suite.relative_path,
            concurrency=account.suite.concurrency,
            max_cost_usd=account.suite.spec.defaults.max_cost_usd,
            endpoint=endpoint,
            key=key,
            trial=account.trial,
            billing=billing,
            rpm=rpm,
            is_urgent=is_urgent or account.holds_slot,
        )
        return self._leases.slot(request, account.order)

    async def send(
        self,
        attempt: Attempt[T],
        account: Account,
        endpoint: Endpoint,
        wait_for_slot: Callable[[], SlotWait],
    ) -> T:
        """The retry loop: run `attempt` in a slot until it succeeds or the policy gives up.

        An attempt that is answered sets its slot's outcome, and one that fails raises
        AttemptError. No slot is held during the wait between attempts.
        """
        tries = 0
        while True:
            tries += 1
            async with wait_for_slot() as slot:
                try:
                    result = await attempt(slot)
                    if slot.outcome.kind == "answered":
                        endpoint.has_answered = True
                    return result
                except AttemptError as error:
                    retries = account.suite.spec.defaults.retries
                    outcome = slot.outcome = outcome_of(error, endpoint, tries, retries)
                    is_unreachable = error.kind == "unreachable"
            if outcome.cost_usd:
                account.count(outcome.cost_usd)
            if outcome.kind == "down":
                # Each call in flight may get its own text, with a request id. One is enough.
                endpoint.why_down = endpoint.why_down or outcome.message
                raise ModelDownError(endpoint.why_down)
            if outcome.kind in ("failed", "gave_up"):
                raise (ModelDownError if is_unreachable else TrialError)(outcome.message)
            await asyncio.sleep(outcome.wait_seconds)

    async def _attempt(self, call: Call[T], slot: Slot) -> T:
        """Send the call once. Its reply is stored before the slot goes to an equal call."""
        # An equal call may have been answered while this one waited.
        if found := self._look_up(call):
            return await call.replay(*found)
        sent = await call.send()
        slot.outcome = Outcome(sent.outcome, sent.cost_usd or 0.0)
        if sent.gap:
            call.account.warn_of_gap(sent.gap)
        elif sent.entry is not None:
            self._store(call, sent.entry)
        return self._counted(call, sent)

    @staticmethod
    def _counted(call: Call[T], sent: Sent[T]) -> T:
        # Even an attempt that failed may be billed.
        if call.runs_model and (sent.outcome == "answered" or sent.cost_usd != 0):
            call.account.count(sent.cost_usd)
        return sent.result

    def _look_up(self, call: Call[T]) -> tuple[str, dict[str, Any]] | None:
        """The key and the entry that answer the call. It then counts as replayed."""
        account = call.account
        if account.is_fresh:
            return None
        for key, entry in self._stored_entries(call):
            if call.fits(entry):
                try:
                    whole = unredact(entry, self.secrets, account.warn_of_gap, call.asked)
                except TrialError:
                    if self.only_replays or entry is account.recording.get(key):
                        raise
                    continue  # it held a secret that is gone, and a cache is only a saving
                account.use(key, entry, call.asked)
                if call.runs_model:
                    account.calls += 1
                    account.replayed += 1
                return key, whole
        return None

    def _stored_entries(self, call: Call[T]) -> Iterator[tuple[str, dict[str, Any]]]:
        """The recording comes first, since it is what every machine has."""
        account, keys = call.account, []
        for key in call.stored_keys():
            keys.append(key)
            if self.reads_recording and key in account.recording:
                yield key, account.recording[key]
        if self._cache is None or not call.is_cached:
            return
        for key in dict.fromkeys(keys):
            entry = self._cache.get(key, account.warn, this_run_only=self._mode == "refresh")
            if entry is not None:
                if entry.get("request") == {}:
                    entry["request"] = call.stored_request()
                if self.only_replays and account.recording and not account.suite.settings.records:
                    account.warn_of_gap(_ONLY_CACHED)
                yield key, entry

    def _store(self, call: Call[T], entry: dict[str, Any]) -> None:
        """Keep a reply, with its secrets taken out, for the cache and for `--eval-record`."""
        account = call.account
        if account.is_fresh:
            return
        entry = redact(entry, self.secrets, call.asked) | {"key_version": KEY_VERSION}
        account.use(call.key, entry, call.asked)
        if self._cache is not None and call.is_cached:
            # Whoever finds the entry has the request, which may repeat a long conversation.
            cached = entry | {"request": {}} if call.stored_request() else entry
            self._cache.put(call.key, cached, account.warn)
