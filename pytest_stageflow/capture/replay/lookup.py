"""Which stored response answers a request.

Recordings are found by what `signature` covers, so after a change to it the old one must still be
looked up.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_stageflow.calls.types import is_captured
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.core.data import digest, each_text, plain
from pytest_stageflow.matching.patterns import Pattern

IGNORED = "[ignored]"
# These label a request for the provider's own records, and often differ in each run.
_LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")


@dataclass(frozen=True)
class Question:
    """A request, and which sample of it is wanted. Its fields are stored beside the response."""

    api: str
    address: str  # the host and port
    model: str
    form: str  # what the URL says about the form of the response
    request: dict[str, Any]
    input: str  # a fingerprint of the case's input
    repeat: int
    sample: int = 1  # above 1 where a trial asks the same thing again

    @classmethod
    def of(cls, request: ModelRequest, case_input: str, repeat: int) -> "Question":
        url, form = urlsplit(request.url), ""
        if request.streams and "stream" not in request.body:
            form = "sse" if parse_qs(url.query).get("alt") == ["sse"] else "array"
        address = address_of(request.url)
        return cls(request.api.NAME, address, request.model, form, request.body, case_input, repeat)

    @classmethod
    def stored_in(cls, entry: Mapping[str, Any]) -> "Question":
        names = asdict(_DEFAULTS)
        return cls(**{name: plain(entry.get(name, default)) for name, default in names.items()})

    def fields(self) -> dict[str, Any]:
        """What to store. Fields that have their usual value are left out."""
        usual = vars(_DEFAULTS)
        kept = {name: value for name, value in vars(self).items() if value != usual[name]}
        return {**kept, "request": self.request}


_DEFAULTS = Question("", "", "", "", {}, "", 1)


def address_of(url: str) -> str:
    return re.sub(r":(80|443)$", "", urlsplit(url).netloc.rpartition("@")[2])


def compared(request: dict[str, Any], ignore: Sequence[Pattern]) -> dict[str, Any]:
    """The part of a request's body that has to be the same."""

    def blank(text: str) -> str:
        for pattern in ignore:
            text = pattern.replace(text, IGNORED)
        return text

    kept = {name: request[name] for name in sorted(request) if name not in _LABELS}
    return dict(each_text(kept, blank)) if ignore else kept


def signature(question: Question, ignore: Sequence[Pattern]) -> str:
    """The same for requests that one response can answer, whatever their address and sample."""
    body = compared(question.request, ignore)
    # A pattern may blank the very text in which two cases differ. They must not share an answer.
    is_blanked = bool(ignore) and body != compared(question.request, ())
    asked = [question.api, question.model, question.form, body, is_blanked and question.input]
    # Inner keys are not sorted: the order of a schema's properties is the order of the answer.
    return digest(asked, sort_keys=False)


def key_of(question: Question, signed: str) -> str:
    """The cache key, given the question's `signature`."""
    return digest(["captured", signed, question.address, question.repeat, question.sample])


class RecordedCalls:
    """The captured calls in a recording. A suite's trials share one, on the engine's loop.

    Their signatures are worked out afresh from the requests, so a new `ignore` needs no new
    recording.
    """

    def __init__(self, recording: Mapping[str, dict[str, Any]], ignore: Sequence[Pattern]) -> None:
        self._recording = recording
        self.ignore = ignore

    @cached_property
    def questions(self) -> dict[str, Question]:
        """By cache key."""
        entries = self._recording.items()
        return {key: Question.stored_in(entry) for key, entry in entries if is_captured(entry)}

    @cached_property
    def _addresses(self) -> set[str]:
        return {question.address for question in self.questions.values()}

    @cached_property
    def _keys(self) -> dict[tuple[str, int, int], dict[str, str]]:
        """By signature, repeat and sample, and then by address."""
        keys: defaultdict[tuple[str, int, int], dict[str, str]] = defaultdict(dict)
        for key, each in self.questions.items():
            keys[signature(each, self.ignore), each.repeat, each.sample][each.address] = key
        return dict(keys)

    def key_for(self, question: Question, signed: str, *, at_any_address: bool) -> str | None:
        """The key of the recorded call that answers the question, if there is exactly one."""
        keys = self._keys.get((signed, question.repeat, question.sample), {})
        # If the recording knows this address, the app uses several, and they are not the same.
        if at_any_address and len(keys) == 1 and question.address not in self._addresses:
            return next(iter(keys.values()))
        return keys.get(question.address)

    @cached_property
    def words(self) -> dict[str, frozenset[str]]:
        """The words of each request, by cache key."""
        return {key: words_of(each, self.ignore) for key, each in self.questions.items()}


def words_of(question: Question, ignore: Sequence[Pattern]) -> frozenset[str]:
    text = f"{question.api} {question.model} {compared(question.request, ignore)}"
    return frozenset(re.findall(r"\w+", text))
