"""One trial's way to the cache and the recording."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.secrets import is_credential
from pytest_stageflow.calls.senders.mocks import mock_transport
from pytest_stageflow.calls.wire import HttpResponse, write_response
from pytest_stageflow.capture.exchanges import CapturedCall, HttpRequest
from pytest_stageflow.capture.placeholders import keys_in_use
from pytest_stageflow.capture.replay.aliases import Aliases
from pytest_stageflow.capture.replay.lookup import (
    Question,
    RecordedCalls,
    compared,
    key_of,
    signature,
)
from pytest_stageflow.capture.replay.misses import explain_miss
from pytest_stageflow.capture.replay.stored import packed, unpacked

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


@dataclass
class Sample:
    """One asking of a question. Its number is given back unless it `is_answered`."""

    question: Question
    signature: str
    key: str
    is_answered: bool = False


class Replay(NamedTuple):
    response: HttpResponse
    sent_ms: float
    latency_ms: float


class Shelf:
    """Finds and stores responses. A `TrialCapture` owns it, and uses it on the engine's loop."""

    def __init__(self, client: Client, account: Account, recorded: RecordedCalls) -> None:
        self.aliases: Aliases | None = None
        self._client = client
        self._account = account
        self._recorded = recorded
        self._numbers: defaultdict[str, set[int]] = defaultdict(set)  # those taken, by signature

    def as_matched(self, data: dict[str, Any]) -> dict[str, Any]:
        """JSON data without what differs in each run: paths, and whatever `ignore` matches."""
        data = self.aliases.in_request(data) if self.aliases else data
        return compared(data, self._recorded.ignore)

    @contextmanager
    def sample(self, question: Question) -> Iterator[Sample]:
        """Number the question. An SDK's retry gets the number of the attempt that failed."""
        if self.aliases is not None:
            question = replace(question, request=self.aliases.in_request(question.request))
        signed = signature(question, self._recorded.ignore)
        taken = self._numbers[signed]
        question = replace(question, sample=next(n for n in count(1) if n not in taken))
        sample = Sample(question, signed, key_of(question, signed))
        taken.add(question.sample)
        try:
            yield sample
        finally:
            if not sample.is_answered:
                taken.remove(question.sample)

    def find(self, sample: Sample, *, is_counted: bool) -> Replay | None:
        """The stored response, if there is one. `is_counted` is False where no model runs."""
        client, question, key = self._client, sample.question, sample.key
        if client.reads_recording and key not in self._account.recording:
            # Only a run that may call no server takes the answer of another. Otherwise a mock's
            # answers would stand in for those of the provider that the app now points at.
            anywhere = client.only_replays
            key = self._recorded.key_for(question, sample.signature, at_any_address=anywhere) or key
        entry = client.look_up(key, self._account, is_counted=is_counted)
        if entry is None:
            return None
        address = entry.get("address", "")
        is_local = address.startswith(_LOOPBACK) and question.address.startswith(_LOOPBACK)
        if address != question.address and not is_local:
            self._account.warn(f"calls to {question.address} were replayed from those to {address}")
        sample.is_answered = True
        response = self.aliases.resolved(unpacked(entry)) if self.aliases else unpacked(entry)
        return Replay(response, entry.get("started_ms", 0), entry.get("latency_ms", 0))

    def refuse_if_only_replaying(self, sample: Sample) -> None:
        if self._client.only_replays:
            miss = explain_miss(sample.question, self._recorded, self._client.secrets)
            self._client.refuse_if_only_replaying(*miss)

    def learn_secrets(self, sent: HttpRequest) -> None:
        """Note the request's credentials, in case a response or an error repeats one."""
        self._client.secrets.learn_request(sent.url, _credentials(sent))

    def keep(
        self, sample: Sample, sent: HttpRequest, response: HttpResponse, call: CapturedCall
    ) -> None:
        """Store a whole response. No header is stored, and of the URL only the host and port."""
        sample.is_answered = True
        if mock := mock_transport():
            problem = f"{mock}, so no model answered: a mocked reply is not cached or recorded"
            self._account.warn_of_gap(problem)
            return
        if call.response is not None and call.response.reply.doubt:
            self._account.warn_of_gap(call.response.reply.doubt)
            return
        secrets, entry = self._client.secrets, sample.question.fields()
        # The request is kept only to be shown, so a secret in it is hidden for good.
        written = json.dumps(entry["request"])
        if "\\ud" in written:  # half a surrogate pair could not be written to a recording
            text = json.dumps(entry["request"], ensure_ascii=False)
            entry["request"] = json.loads(text.encode(errors="replace"))
        if secrets.are_in(written):
            entry["request"] = secrets.hide(entry["request"])
        if call.request is not None and call.response is not None and call.request.streams:
            reply = call.response.reply
            # A secret that is spread over several events would not be found and taken out.
            if secrets.are_in(reply.model_dump_json()):
                response = write_response(call.request, reply)
        entry |= packed(self.aliases.in_response(response) if self.aliases else response)
        entry |= {"started_ms": round(call.sent_ms), "latency_ms": round(call.latency_ms)}
        entry["keys"] = keys_in_use(f"{sent.url} {_credentials(sent)}", secrets.names)
        self._client.store(sample.key, entry, self._account)


def _credentials(sent: HttpRequest) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in sent.headers.items()}
    return {
        name: value
        for name, value in headers.items()
        if is_credential(name) and "idempotency" not in name
    }
