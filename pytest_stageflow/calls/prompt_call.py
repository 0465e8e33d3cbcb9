"""The plugin's own call to a model: for a prompt, a judge or a simulated user."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.call import Call, Miss, Sent, mock_gap
from pytest_stageflow.calls.estimates import REPLY_TOKENS, stand_in, tokens_in
from pytest_stageflow.calls.prices import Bill, Tokens
from pytest_stageflow.calls.retries import Endpoint
from pytest_stageflow.calls.secrets import settings_named_like_credentials
from pytest_stageflow.calls.senders.base import Sender
from pytest_stageflow.calls.senders.choice import Senders
from pytest_stageflow.calls.senders.replies import model_name, tariff_of
from pytest_stageflow.calls.store.keys import cache_key, first_version_key, key_as_written
from pytest_stageflow.calls.types import Reply, Request

_RECORD_AGAIN = "run with --eval-cache=refresh --eval-record"


class PromptCall(Call[Reply]):
    """`seconds` overrides the suite's timeout.

    A reply that is empty or not usable is returned but not stored, so a rerun asks again.
    """

    def __init__(
        self,
        request: Request,
        account: Account,
        senders: Senders,
        seconds: float | None = None,
        is_usable: Callable[[Reply], bool] = lambda _: True,
    ) -> None:
        self.request = request
        self.asked = [*request.messages, *account.secrets_at_risk.values()]
        self.account = account
        self.key = cache_key(request, account.repeat)
        self._senders = senders
        self._seconds = seconds or account.suite.spec.defaults.timeout_ms / 1000
        self._is_usable = is_usable

    def _first_version_key(self) -> str | None:
        """The key of a reply recorded when keys left out parameters such as `stop_token`."""
        if not settings_named_like_credentials(self.request.all_params):
            return None
        key = first_version_key(self.request, self.account.repeat)
        recorded: Mapping[str, Any] | None = self.account.recording.get(key)
        # A reply that has a version answers a request that really had no such parameter.
        return key if recorded is not None and "key_version" not in recorded else None

    def stored_keys(self) -> Iterator[str]:
        yield self.key
        if (key := key_as_written(self.request, self.account.repeat)) != self.key:
            yield key
        if old_key := self._first_version_key():
            yield old_key

    async def replay(self, key: str, entry: dict[str, Any]) -> Reply:
        if key != self.key and key == self._first_version_key():
            names = ", ".join(settings_named_like_credentials(self.request.all_params))
            self.account.warn(f"the recording does not say which {names} it had; {_RECORD_AGAIN}")
        return Reply.model_validate(entry)

    def explain_miss(self) -> Miss:
        return Miss(
            f"{self.request.model.name}: this call is in neither the recording nor the cache"
        )

    async def estimate(self) -> Sent[Reply]:
        request = self.request
        asked = [request.messages, request.tools, request.schema, request.embed]
        tokens_out = 0 if request.embed else min(request.token_limit or REPLY_TOKENS, REPLY_TOKENS)
        bill = Bill(Tokens(tokens_in(asked), tokens_out))
        cost = tariff_of(request).cost(bill, model_name(request))
        return Sent(Reply(text=stand_in(self.key[:12], tokens_out), cost_usd=cost), cost)

    async def connect(self) -> Endpoint:
        await self._sender().load()
        return self._senders.endpoint_of(self.request.model)

    async def send(self) -> Sent[Reply]:
        sender = self._sender()
        mock = sender.mock_in_use(self.request)
        reply = await sender.call(self.request, self._seconds)
        # A fixture may have put its patch in place while the call was being prepared.
        mock = mock or sender.mock_in_use(self.request)
        gap = mock_gap(mock) if mock else reply.warning
        if gap:
            return Sent(reply, reply.cost_usd, gap=gap)
        if reply.is_empty or not self._is_usable(reply):
            return Sent(reply, reply.cost_usd)
        return Sent(reply, reply.cost_usd, entry=self._entry(reply))

    def _entry(self, reply: Reply) -> dict[str, Any]:
        return reply.model_dump(exclude_defaults=True)

    def _sender(self) -> Sender:
        prefers_direct = self.account.suite.settings.prefers_direct
        return self._senders.sender_of(self.request, prefers_direct=prefers_direct)
