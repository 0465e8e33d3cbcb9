"""An app's request on its way to the cache and the recording."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from pytest_stageflow.calls.call import Call, Miss
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import Answer, CapturedCall, HttpRequest
from pytest_stageflow.capture.placeholders import keys_in_use
from pytest_stageflow.capture.replay.lookup import (
    RequestKey,
    compared,
    key_as_written,
    key_of,
    signature,
    today_in,
)
from pytest_stageflow.capture.replay.misses import explain_miss
from pytest_stageflow.capture.replay.stored import packed, packed_exactly, unpacked
from pytest_stageflow.capture.state import TrialState

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
# The end of a webhook's address is its password, and a Telegram bot has its token in the path.
_KEY_IN_PATH = re.compile(r"(?:^http[^?]*hooks?\b[^?]*/|/bot\d+:)((?=[\w-]*\d)[\w-]{20,})")


class StoredCall(Call[Answer]):
    """The keys and the entry of an app's request, and the response that an entry stands for.

    It is the nth identical request of its trial. If it fails, its retry reuses n.
    """

    def __init__(self, trial: TrialState, shown: CapturedCall, as_sent: RequestKey) -> None:
        self.account = trial.account
        self.asked = as_sent.request
        self._trial = trial
        self._shown = shown
        # Without its secrets, so that a replay needs none.
        hidden = trial.client.secrets.hide(trial.aliases.in_request(as_sent.request))
        stored = replace(as_sent, request=hidden, input=trial.input_id, repeat=self.account.repeat)
        self._signature = signature(stored, trial.recorded.ignore)
        taken = trial.samples[self._signature]
        self._stored = replace(stored, sample=next(n for n in count(1) if n not in taken))
        taken[self._stored.sample] = self.asked
        self._is_answered = False
        self.key = key_of(self._stored, self._signature)

    def _free_number_unless_answered(self) -> None:
        if not self._is_answered:
            del self._trial.samples[self._signature][self._stored.sample]

    def is_shared(self) -> bool:
        """Whether an app may make it once, for all trials."""
        return True

    def stored_keys(self) -> Iterable[str]:
        yield self.key
        yield from self._recorded_keys(self._stored, self._signature)
        yield from self._older_keys
        trial = self._trial
        if trial.client.only_replays:
            yield from trial.recorded.keys_without_secrets(self._stored, is_shared=self.is_shared())
        if trial.probe is not None and self._stored.sample > 1:
            # The app may retry a call that the sweep has broken, and so ask more often than it did.
            yield from self._recorded_keys(replace(self._stored, sample=1), self._signature)

    @cached_property
    def _older_keys(self) -> list[str]:
        ignore = self._trial.recorded.ignore
        keys = [key_as_written(self._stored, ignore)]
        if self.asked != self._stored.request:  # older entries have secrets, and a function's paths
            # Requests that differ only in a secret were then numbered apart.
            own, taken = compared(self.asked, ignore), self._trial.samples[self._signature]
            earlier = [asked for number, asked in taken.items() if number < self._stored.sample]
            sample = 1 + sum(compared(asked, ignore) == own for asked in earlier)
            for request in (self._trial.aliases.in_request(self.asked), self.asked):
                older = replace(self._stored, request=request, sample=sample)
                keys += self._recorded_keys(older, signature(older, ignore))
                keys.append(key_as_written(older, ignore))
        return keys

    def _recorded_keys(self, asked: RequestKey, signed: str) -> Iterator[str]:
        client, recorded = self._trial.client, self._trial.recorded
        if client.only_replays or client.is_dry:
            yield from recorded.keys_anywhere(asked, signed, is_shared=self.is_shared())
        elif client.reads_recording:
            yield from recorded.keys_here(asked, signed)

    def fits(self, entry: Mapping[str, Any]) -> bool:
        """A live run tries a failed call again, and takes no response of another deployment."""
        if self._trial.client.only_replays:
            return True
        return "failed" not in entry and entry.get("route", "") in ("", self._stored.route)

    def explain_miss(self) -> Miss:
        is_proof = not self.account.suite.settings.only_replays
        return explain_miss(self._stored, self._trial.recorded, is_proof=is_proof)

    def stored_request(self) -> dict[str, Any]:
        """The request without any half of a surrogate pair, which no recording could hold."""
        encoded = self._request_json.encode(errors="replace")
        is_whole = encoded.decode() == self._request_json
        return self._stored.request if is_whole else dict(json.loads(encoded))

    @cached_property
    def _request_json(self) -> str:
        return json.dumps(self._stored.request, ensure_ascii=False)

    def _response_in(self, entry: dict[str, Any]) -> HttpResponse:
        """The stored response, as the app is to get it today."""
        was, now = entry.get("address", ""), self._stored.address
        if was != now and not (was.startswith(_LOOPBACK) and now.startswith(_LOOPBACK)):
            self.account.warn(f"calls to {now} were replayed from those to {was}")
        return self._trial.aliases.resolved(unpacked(entry))

    def _entry(
        self, response: HttpResponse, *, is_exact: bool, has_ended: bool = True
    ) -> dict[str, Any]:
        """What to store. No header of the request is in it.

        An exact response is a tool's or an error. No grader looks for a leak in it, so its secrets
        are hidden for good, and a replay does not need them.
        """
        trial, shown = self._trial, self._shown
        entry = self._stored.fields() | {"request": self.stored_request()}
        if days := today_in(self._request_json):
            entry["days"] = days
        if is_exact:
            entry |= trial.client.secrets.hide(trial.aliases.in_request(packed_exactly(response)))
        else:
            entry |= packed(trial.aliases.in_response(response))
        entry["keys"] = sorted({*self._keys_sent(), *trial.keys_in_env_files})
        entry["started_ms"] = round(shown.sent_ms)
        entry["latency_ms"] = round(shown.latency_ms)
        # Thousands of embeddings may be in flight together, and are never joined as they come.
        if has_ended and not shown.is_embedding:
            if earlier := trial.order.ended_since(shown.asked_ms):
                entry["after"] = earlier
            trial.order.note_end(self.key, entry, trial.now_ms())
        return entry

    def _keys_sent(self) -> list[str]:
        sent = self._shown.sent
        body = self.asked if self._stored.scope else ""  # a tool may sign in with it
        places = f"{sent.url} {sent.credentials} {_user_and_password(sent)} {body}"
        return keys_in_use(places, self._trial.client.secrets.names)


def learn_secrets(secrets: Secrets, sent: HttpRequest) -> None:
    """Note the request's credentials, in case a response or an error repeats one."""
    secrets.learn_request(sent.url, sent.credentials)
    if found := _KEY_IN_PATH.search(sent.url):
        secrets.learn("key in a URL", found[1])


def _user_and_password(sent: HttpRequest) -> str:
    scheme, _, encoded = sent.header("Authorization").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(encoded).decode()
    return ""
