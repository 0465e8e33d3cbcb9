"""One trial's way to the cache and the recording."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.call import Miss
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.secrets import is_credential
from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.placeholders import keys_in_env_files, keys_in_use
from pytest_stageflow.capture.replay.lookup import (
    RecordedCalls,
    RequestKey,
    compared,
    key_as_written,
    key_of,
    signature,
    today_in,
)
from pytest_stageflow.capture.replay.misses import explain_miss
from pytest_stageflow.capture.replay.stored import (
    Aliases,
    packed,
    packed_exactly,
    project_paths,
    unpacked,
)

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
# The end of a webhook's address is its password, and a Telegram bot has its token in the path.
_KEY_IN_PATH = re.compile(r"(?:^http[^?]*hooks?\b[^?]*/|/bot\d+:)((?=[\w-]*\d)[\w-]{20,})")


@dataclass
class Sample:
    """The nth identical request of a trial. If it fails, its retry reuses n."""

    asked: RequestKey  # without its secrets, so that a replay needs none
    signature: str
    key: str
    as_sent: RequestKey  # with its secrets, and with no alias in it
    is_answered: bool = False

    @cached_property
    def stored_request(self) -> dict[str, Any]:
        """The request without any half of a surrogate pair, which no recording could hold."""
        text = json.dumps(self.asked.request, ensure_ascii=False)
        encoded = text.encode(errors="replace")
        return self.asked.request if encoded.decode() == text else dict(json.loads(encoded))


class ReplayStore:
    """Turns an app's requests into keys and entries, and entries back into responses.

    A `TrialCapture` owns it, and uses it on the engine's loop.
    """

    def __init__(
        self,
        client: Client,
        account: Account,
        recorded: RecordedCalls,
        aliases: Aliases | None = None,
        *,
        repeats_responses: bool = False,
    ) -> None:
        self.aliases = aliases or Aliases(project_paths(account.suite.settings.root))
        self._repeats_responses = repeats_responses  # for a request made more often than it was
        self._client = client
        self._account = account
        self._recorded = recorded
        self._numbers: defaultdict[str, set[int]] = defaultdict(set)  # those taken, by signature

    @cached_property
    def _keys_in_env_files(self) -> list[str]:
        suite = self._account.suite
        return keys_in_env_files({suite.settings.root, suite.path.parent})

    def as_matched(self, data: dict[str, Any]) -> dict[str, Any]:
        """JSON data without what differs in each run: paths, and whatever `ignore` matches."""
        return compared(self.aliases.in_request(data), self._recorded.ignore)

    @contextmanager
    def sample(self, asked: RequestKey) -> Iterator[Sample]:
        """Number the request, for as long as the block lasts or for good if it is answered."""
        as_sent = asked
        hidden = self._client.secrets.hide(self.aliases.in_request(asked.request))
        asked = replace(asked, request=hidden)
        signed = signature(asked, self._recorded.ignore)
        taken = self._numbers[signed]
        asked = replace(asked, sample=next(n for n in count(1) if n not in taken))
        sample = Sample(asked, signed, key_of(asked, signed), replace(as_sent, sample=asked.sample))
        taken.add(asked.sample)
        try:
            yield sample
        finally:
            if not sample.is_answered:
                taken.remove(asked.sample)

    def keys_of(self, sample: Sample, *, is_shared: bool) -> Iterator[str]:
        """Where its response may be stored, the likeliest first."""
        yield sample.key
        yield from self._recorded_keys(sample.asked, sample.signature, is_shared)
        yield key_as_written(sample.asked, self._recorded.ignore)
        if sample.as_sent != sample.asked:  # older entries have secrets, and a function's paths
            aliased = self.aliases.in_request(sample.as_sent.request)
            for older in (replace(sample.as_sent, request=aliased), sample.as_sent):
                signed = signature(older, self._recorded.ignore)
                yield from self._recorded_keys(older, signed, is_shared)
                yield key_as_written(older, self._recorded.ignore)
        if self._client.only_replays:
            yield from self._recorded.keys_without_secrets(sample.asked, is_shared=is_shared)
        if self._repeats_responses and sample.asked.sample > 1:
            first = replace(sample.asked, sample=1)
            yield from self._recorded_keys(first, sample.signature, is_shared)

    def _recorded_keys(self, asked: RequestKey, signed: str, is_shared: bool) -> Iterator[str]:
        if self._client.only_replays or self._client.is_dry:
            yield from self._recorded.keys_anywhere(asked, signed, is_shared=is_shared)
        elif self._client.reads_recording:
            yield from self._recorded.keys_here(asked, signed)

    def response_in(self, sample: Sample, entry: dict[str, Any]) -> HttpResponse:
        """The stored response, as the app is to get it today."""
        was, now = entry.get("address", ""), sample.asked.address
        if was != now and not (was.startswith(_LOOPBACK) and now.startswith(_LOOPBACK)):
            self._account.warn(f"calls to {now} were replayed from those to {was}")
        return self.aliases.resolved(unpacked(entry))

    def explain_miss(self, sample: Sample) -> Miss:
        is_proof = not self._account.suite.settings.only_replays
        return explain_miss(sample.asked, self._recorded, is_proof=is_proof)

    def learn_secrets(self, sent: HttpRequest) -> None:
        """Note the request's credentials, in case a response or an error repeats one."""
        self._client.secrets.learn_request(sent.url, _credentials(sent))
        if found := _KEY_IN_PATH.search(sent.url):
            self._client.secrets.learn("key in a URL", found[1])

    def entry_of(
        self, sample: Sample, sent: HttpRequest, response: HttpResponse, *, is_exact: bool
    ) -> dict[str, Any]:
        """What to store. No header of the request is in it.

        An exact response is a tool's or an error. No grader looks for a leak in it, so its secrets
        are hidden for good, and a replay does not need them.
        """
        secrets, entry = self._client.secrets, sample.asked.fields()
        entry["request"] = sample.stored_request
        if days := today_in(json.dumps(entry["request"])):
            entry["days"] = days
        if is_exact:
            entry |= secrets.hide(self.aliases.in_request(packed_exactly(response)))
        else:
            entry |= packed(self.aliases.in_response(response))
        body = sample.as_sent.request if sample.asked.scope else ""  # a tool may sign in with it
        places = f"{sent.url} {_credentials(sent)} {_user_and_password(sent)} {body}"
        sent_keys = keys_in_use(places, secrets.names)
        entry["keys"] = sorted({*sent_keys, *self._keys_in_env_files})
        return entry


def _credentials(sent: HttpRequest) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in sent.headers.items()}
    return {
        name: value
        for name, value in headers.items()
        if is_credential(name) and "idempotency" not in name
    }


def _user_and_password(sent: HttpRequest) -> str:
    scheme, _, encoded = sent.header("Authorization").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(encoded).decode()
    return ""
