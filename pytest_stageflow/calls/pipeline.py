"""The steps of every call: look it up, take a slot, send it with retries, store it, count it.

`Client.call` puts them together for a model's `Request`. The steps themselves (`look_up`, `slot`,
`send` and `store`) know neither that type nor the provider, so other senders use them too.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.retries import AttemptError, Endpoint, outcome_of
from pytest_stageflow.calls.secrets import Secrets, settings_named_like_credentials
from pytest_stageflow.calls.senders.base import Provider
from pytest_stageflow.calls.senders.direct import DirectProvider
from pytest_stageflow.calls.senders.mocks import mock_in_use, mock_parameter
from pytest_stageflow.calls.senders.scripted import play
from pytest_stageflow.calls.senders.through_litellm import LiteLLMProvider
from pytest_stageflow.calls.store.cache import Cache
from pytest_stageflow.calls.store.keys import KEY_VERSION, cache_key, endpoints, first_version_key
from pytest_stageflow.calls.store.redaction import seal, unseal
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core.errors import ModelDownError, SkipTrialError, TrialError
from pytest_stageflow.scheduling.leases import Leases, Slot
from pytest_stageflow.scheduling.protocol import Billing, Outcome, SlotRequest
from pytest_stageflow.suite.direct import obstacle

T = TypeVar("T")
Attempt = Callable[[Slot], Awaitable[T]]
_RECORD_AGAIN = "run with --eval-cache=refresh --eval-record"
_MOCKED = "so no model answered as asked: a mocked reply is not cached or recorded"


@dataclass(frozen=True)
class Call:
    """A request to a model, with what the steps need to know about it."""

    request: Request
    account: Account
    key: str
    timeout_seconds: float
    is_usable: Callable[[Reply], bool]


class NotRecordedError(Exception):
    """A client made by `recorded_only` was asked for a call that the recording lacks."""


class Client:
    """Makes a process's calls. Its engine owns it, and uses it on its event loop only.

    `mode` is the value of `--eval-cache`, and `on_miss` that of `--eval-on-miss`.
    """

    is_dry = False
    _is_recorded_only = False
    _reads_cache = True

    def __init__(
        self, cache: Cache, leases: Leases, secrets: Secrets, mode: str, on_miss: str
    ) -> None:
        self.secrets = secrets
        self._cache = cache
        self._leases = leases
        self._mode = mode
        self.reads_recording = mode not in ("off", "refresh")
        self.only_replays = mode == "only"
        self.shares_replies = mode != "off"  # equal calls take turns, so that one is paid for
        self._on_miss = on_miss
        self._litellm = LiteLLMProvider(secrets.hide)
        self._direct = DirectProvider(secrets.hide)
        self._endpoints: dict[str, Endpoint] = {}

    async def close(self) -> None:
        """Close the providers' connections."""
        await self._direct.close()
        await self._litellm.close()

    def recorded_only(self) -> "Client":
        """A client that answers from the suite's recording, or raises NotRecordedError."""
        client = copy.copy(self)
        client._is_recorded_only = True
        return client

    def replaying_only(self) -> "Client":
        """A client as under `--eval-cache=only` on a machine with no cache: a miss is an error."""
        client = copy.copy(self)
        client._mode = "only"
        client._on_miss = "error"
        client._reads_cache = False
        client.reads_recording = client.only_replays = client.shares_replies = True
        return client

    @contextmanager
    def trial(self, account: Account) -> Iterator[None]:
        """The account's calls in this block are one trial, which the cost cap lets finish."""
        with self._leases.trial() as account.trial:
            try:
                yield
            finally:
                account.trial = ""

    # The steps, for any sender.

    def look_up(self, key: str, account: Account, *, is_counted: bool = True) -> Any:
        """The reply stored under a key, counted as replayed, or None. The recording comes first."""
        if account.is_fresh:
            return None
        stored = account.recording.get(key) if self.reads_recording else None
        if stored is None and self._mode != "off" and self._reads_cache:
            stored = self._cache.get(key, account.warn, this_run_only=self._mode == "refresh")
        if stored is None:
            return None
        account.used[key] = stored
        reply = unseal(stored, self.secrets, account.warn_of_gap)
        if is_counted:
            account.calls += 1
            account.replayed += 1
        return reply

    def refuse_if_only_replaying(self, problem: str, fix: str) -> None:
        """Under `--eval-cache=only`, end the trial as `--eval-on-miss` says."""
        if self._mode == "only" and self._on_miss == "skip":
            raise SkipTrialError(problem)
        if self._mode == "only":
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
    ) -> AbstractAsyncContextManager[Slot]:
        """Wait until the run's limits allow one more call. `SlotRequest` explains the arguments."""
        suite = account.suite
        limits = suite.concurrency, suite.spec.defaults.max_cost_usd
        is_urgent = is_urgent or account.holds_slot
        request = SlotRequest(
            suite.relative_path, *limits, endpoint, key, account.trial, billing, rpm, is_urgent
        )
        return self._leases.slot(request, account.order)

    async def send(
        self,
        attempt: Attempt[T],
        account: Account,
        endpoint: Endpoint,
        key: str = "",
        *,
        takes_slot: bool = True,
    ) -> T:
        """The retry loop: run `attempt` in a slot until it succeeds or the policy gives up.

        An attempt that is answered sets its slot's outcome, and one that fails raises
        AttemptError. No slot is held during the wait between attempts. A request to a captured
        service takes none at all, since the calls that it causes need them.
        """
        tries, retries = 0, account.suite.spec.defaults.retries
        while True:
            tries += 1
            granted = self.slot(account, endpoint.identity, key, endpoint.billing, endpoint.rpm)
            async with granted if takes_slot else nullcontext(Slot()) as slot:
                try:
                    result = await attempt(slot)
                    if slot.outcome.kind == "answered":
                        endpoint.has_answered = True
                    return result
                except AttemptError as error:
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

    def store(self, key: str, reply: dict[str, Any], account: Account) -> None:
        """Keep a reply, with its secrets taken out, for the cache and for `--eval-record`."""
        if account.is_fresh:
            return
        account.used[key] = seal(reply, self.secrets) | {"key_version": KEY_VERSION}
        if self._mode != "off":
            self._cache.put(key, account.used[key], account.warn)

    # A model call, made of those steps.

    async def call(
        self,
        request: Request,
        account: Account,
        *,
        seconds: float | None = None,
        is_usable: Callable[[Reply], bool] = lambda _: True,
    ) -> Reply:
        """The model's reply, replayed if it is stored. `seconds` overrides the suite's timeout.

        A reply that is empty or not usable is returned but not stored, so a rerun asks again.
        """
        if self._is_recorded_only and not (self.reads_recording and _recorded(request, account)):
            raise NotRecordedError
        if request.model.is_scripted:
            account.warn(f"{request.model.name} is a script, so this says nothing of a real model")
            return play(request, account.repeat)
        self.secrets.learn_model(request.model, request.all_params)
        # Before the look-up, since an older release may have stored the mock's reply.
        if mock := mock_parameter(request.all_params):
            account.warn_of_gap(f"{mock}, {_MOCKED}")
        seconds = seconds or account.suite.spec.defaults.timeout_ms / 1000
        call = Call(request, account, cache_key(request, account.repeat), seconds, is_usable)
        return self._replay(call) or await self._fetch(call)

    def is_recorded_only_as(self, former: Request, request: Request, account: Account) -> bool:
        """Whether the recording lacks `request`, but has what release 0.1.0 sent in its place."""
        if account.is_fresh or not self.reads_recording or _recorded(request, account):
            return False
        stored = account.recording.get(first_version_key(former, account.repeat))
        return stored is not None and "key_version" not in stored

    def _replay(self, call: Call) -> Reply | None:
        request, account = call.request, call.account
        stored = self.look_up(call.key, account)
        if stored is None and self.reads_recording and (old_key := _old_key(request, account)):
            names = ", ".join(settings_named_like_credentials(request.all_params))
            account.warn(f"the recording does not say which {names} it had; {_RECORD_AGAIN}")
            stored = self.look_up(old_key, account)
        return None if stored is None else Reply.model_validate(stored)

    async def _fetch(self, call: Call) -> Reply:
        """Get a reply that is not stored."""
        model = call.request.model
        problem = f"{model.name}: this call is in neither the recording nor the cache"
        self.refuse_if_only_replaying(problem, "run with --eval-record, and commit the result")
        provider = self._provider_for(call)
        await provider.load()
        identity = " ".join([model.name, *endpoints(model), model.api_key_env or ""])
        endpoint = Endpoint(model.name, identity, "free" if model.is_local else "paid")
        endpoint = self._endpoints.setdefault(identity, endpoint)
        endpoint.rpm = model.rpm or endpoint.rpm
        shared_key = call.key if self.shares_replies else ""
        attempt = partial(self._attempt, call, provider)
        return await self.send(attempt, call.account, endpoint, shared_key)

    def _provider_for(self, call: Call) -> Provider:
        """The model's own choice, or else the ini key's, as far as that can be followed."""
        request, model = call.request, call.request.model
        if not (model.client or call.account.suite.settings.prefers_direct):
            return self._litellm
        if model.client == "litellm":
            return self._litellm
        error = obstacle(model.name, request.all_params, has_tools=bool(request.tools))
        if model.client is None:
            # A test that has mocked litellm does not expect a real call.
            return self._litellm if error or mock_in_use({}) else self._direct
        if error:  # collection could not see it, as with parameters that code gives
            raise TrialError(f"{error.problem}\n  fix: {error.fix}")
        return self._direct

    async def _attempt(self, call: Call, provider: Provider, slot: Slot) -> Reply:
        """Ask the provider once. The reply is stored before the slot goes to an equal call."""
        request, account = call.request, call.account
        # An equal call may have been answered while this one waited.
        if replayed := self._replay(call):
            return replayed
        mock = provider.mock_in_use(request)
        reply = await provider.call(request, call.timeout_seconds)
        slot.outcome = Outcome("answered", reply.cost_usd or 0.0)
        account.count(reply.cost_usd)
        # A fixture may have put its patch in place while the call was being prepared.
        mock = mock or provider.mock_in_use(request)
        if mock:
            account.warn_of_gap(f"{mock}, {_MOCKED}")
            if key := _recorded(request, account):  # or --eval-record would drop the real reply
                account.used[key] = account.recording[key]
        elif reply.doubt:
            account.warn_of_gap(reply.doubt)
        elif not reply.is_empty and call.is_usable(reply):
            self.store(call.key, reply.model_dump(exclude_defaults=True), account)
        return reply


def _recorded(request: Request, account: Account) -> str | None:
    """The key under which the suite's recording answers this request, if it does."""
    key = cache_key(request, account.repeat)
    return key if key in account.recording else _old_key(request, account)


def _old_key(request: Request, account: Account) -> str | None:
    """The key of a reply recorded when keys left out parameters such as `stop_token`, if any."""
    if not settings_named_like_credentials(request.all_params):
        return None
    key = first_version_key(request, account.repeat)
    # A reply that has a version answers a request that really had no such parameter.
    is_old = key in account.recording and "key_version" not in account.recording[key]
    return key if is_old else None
