"""Which stored response answers a request.

Recordings are found by what `signature` covers, so after a change to it the old one must still be
looked up.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_stageflow.calls.store.keys import canonical
from pytest_stageflow.calls.types import is_captured
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.core.data import digest, each_text, plain
from pytest_stageflow.matching.patterns import Pattern

IGNORED = "[ignored]"
# These label a request for the provider's own records, and often differ in each run.
_LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
_OPERATION = re.compile(r"/(chat/completions|responses|messages|embeddings|models/[^/]+)/?$")
_USUAL_ROUTE = "/v1"


@dataclass(frozen=True)
class RequestKey:
    """A request, and which sample of it is wanted. Its fields are stored beside the response."""

    api: str
    address: str  # the host and port
    model: str
    form: str  # what the URL says about the form of the response
    request: dict[str, Any]
    input: str  # a fingerprint of the case's input
    repeat: int
    sample: int = 1  # above 1 where a trial asks the same thing again
    route: str = ""  # stands for the base URL's path; empty if that is not known

    @classmethod
    def of(cls, request: ModelRequest, case_input: str, repeat: int) -> "RequestKey":
        url, form = urlsplit(request.url), ""
        if request.streams and "stream" not in request.body:
            form = "sse" if parse_qs(url.query).get("alt") == ["sse"] else "array"
        place = request.api.NAME, address_of(request.url), request.model, form
        return cls(*place, request.body, case_input, repeat, route=_route_of(url.path))

    @classmethod
    def stored_in(cls, entry: Mapping[str, Any]) -> "RequestKey":
        names = asdict(_DEFAULTS)
        return cls(**{name: plain(entry.get(name, default)) for name, default in names.items()})

    def fields(self) -> dict[str, Any]:
        """What to store. Fields that have their usual value are left out."""
        usual = vars(_DEFAULTS)
        kept = {name: value for name, value in vars(self).items() if value != usual[name]}
        return {**kept, "request": self.request}

    def is_at(self, other: "RequestKey") -> bool:
        """Whether this stored request went to the base URL that the other goes to."""
        return self.address == other.address and self.route in ("", other.route)


_DEFAULTS = RequestKey("", "", "", "", {}, "", 1)


def address_of(url: str) -> str:
    return re.sub(r":(80|443)$", "", urlsplit(url).netloc.rpartition("@")[2])


def _route_of(path: str) -> str:
    """Two deployments behind one host differ in it. A fingerprint, since a path may hold a key."""
    base = _OPERATION.sub("", path)
    return _USUAL_ROUTE if base in ("/v1", "/v1beta") else digest(base)[:8]


def compared(request: dict[str, Any], ignore: Sequence[Pattern]) -> dict[str, Any]:
    """The part of a request's body that has to be the same."""

    def blank(text: str) -> str:
        for pattern in ignore:
            text = pattern.replace(text, IGNORED)
        return text

    kept = {name: request[name] for name in sorted(request) if name not in _LABELS}
    return dict(each_text(kept, blank)) if ignore else kept


def _covered(asked: RequestKey, ignore: Sequence[Pattern]) -> list[Any]:
    body = compared(asked.request, ignore)
    # A pattern may blank the very text in which two cases differ. They must not share an answer.
    is_blanked = bool(ignore) and body != compared(asked.request, ())
    return [asked.api, asked.model, asked.form, body, is_blanked and asked.input]


def signature(asked: RequestKey, ignore: Sequence[Pattern]) -> str:
    """The same for requests that one response can answer, whatever their address and sample."""
    # Inner keys are not sorted: the order of a schema's properties is the order of the answer.
    return digest(canonical(_covered(asked, ignore)), sort_keys=False)


def key_of(asked: RequestKey, signed: str) -> str:
    """The cache key, given the request's `signature`."""
    route = [] if asked.route in ("", _USUAL_ROUTE) else [asked.route]
    return digest(["captured", signed, asked.address, asked.repeat, asked.sample, *route])


def key_as_written(asked: RequestKey, ignore: Sequence[Pattern]) -> str:
    """The key that tells 1.0 from 1, and knows no route. Older replies are cached under it."""
    return key_of(replace(asked, route=""), digest(_covered(asked, ignore), sort_keys=False))


class RecordedCalls:
    """The captured calls in a recording. A suite's trials share one, on the engine's loop.

    Their signatures are worked out afresh from the requests, so a new `ignore` needs no new
    recording.
    """

    def __init__(self, recording: Mapping[str, dict[str, Any]], ignore: Sequence[Pattern]) -> None:
        self._recording = recording
        self.ignore = ignore

    @cached_property
    def requests(self) -> dict[str, RequestKey]:
        """By cache key."""
        entries = self._recording.items()
        return {key: RequestKey.stored_in(entry) for key, entry in entries if is_captured(entry)}

    @cached_property
    def _places(self) -> set[tuple[str, str]]:
        return {(each.address, each.route) for each in self.requests.values()}

    @cached_property
    def _keys(self) -> dict[tuple[str, int], list[str]]:
        """By signature and sample."""
        keys = defaultdict(list)
        for key, each in self.requests.items():
            keys[signature(each, self.ignore), each.sample].append(key)
        return dict(keys)

    def key_for(self, asked: RequestKey, signed: str, *, at_any_address: bool) -> str | None:
        """The key of the recorded call that answers the request, if there is one."""
        equal = {key: self.requests[key] for key in self._keys.get((signed, asked.sample), ())}
        equal = {key: each for key, each in equal.items() if each.repeat == asked.repeat}
        for key, each in reversed(equal.items()):
            if each.is_at(asked):
                return key
        # If the recording knows this base URL, the app uses several, and they are not the same.
        is_known = bool(self._places & {(asked.address, asked.route), (asked.address, "")})
        places = {(each.address, each.route) for each in equal.values()}
        if at_any_address and len(places) == 1 and not is_known:
            return next(reversed(equal))
        return None

    @cached_property
    def words(self) -> dict[str, frozenset[str]]:
        """The words of each request, by cache key."""
        return {key: words_of(each, self.ignore) for key, each in self.requests.items()}


def words_of(asked: RequestKey, ignore: Sequence[Pattern]) -> frozenset[str]:
    text = f"{asked.api} {asked.model} {compared(asked.request, ignore)}"
    return frozenset(re.findall(r"\w+", text))
