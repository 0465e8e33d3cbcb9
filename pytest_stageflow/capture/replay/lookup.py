"""Which stored response answers a request.

Recordings are found by what `signature` covers, so after a change to it the old one must still be
looked up.
"""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Protocol
from urllib.parse import parse_qs, urlsplit

from pytest_stageflow.calls.secret_shapes import PLACEHOLDER
from pytest_stageflow.calls.store.keys import canonical
from pytest_stageflow.calls.types import is_captured
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.replay.stored import leaves, texts_in
from pytest_stageflow.core.data import digest

_MONTHS = """
    January February March April May June July August September October November December
""".split()  # noqa: SIM905
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905


def today() -> tuple[str, ...]:
    """The date here and in UTC, by the clock that the app sees."""
    days = {datetime.date.today(), datetime.datetime.now(datetime.timezone.utc).date()}
    return tuple(sorted(day.isoformat() for day in days))


def today_in(text: str) -> list[str]:
    """Those of today's dates that the text has, in any usual spelling."""
    return [day for day in today() if day[2:4] in text and re.search(_spellings(day), text)]


def time_of_day_in(text: str) -> str | None:
    """Today's date with this hour's time. It would still match in a moment, but not tomorrow."""
    now = datetime.datetime.now()
    for moment in (now, now.astimezone(datetime.timezone.utc)):
        hours = f"0?(?:{moment.hour}|{moment.hour % 12 or 12})"
        date = _spellings(moment.date().isoformat())
        if found := re.search(rf"{date}(?:T|,? | at ){hours}:\d\d", text):
            return found[0]
    return None


class Days:
    """Stands among the patterns of `ignore` for some dates, and for the names of their days.

    With it, a replay on another day takes a request that has the day's date for the same one.
    """

    def __init__(self, days: Iterable[str]) -> None:
        dates = sorted(set(days))
        names = [_WEEKDAYS[datetime.date.fromisoformat(day).weekday()] for day in dates]
        weekdays = [rf"\b{name[:3]}(?:{name[3:]})?\b" for name in names]
        self._pattern = re.compile("|".join([*map(_spellings, dates), *weekdays]))

    def replace(self, text: str, replacement: str) -> str:
        return self._pattern.sub(replacement, text)


@cache
def _spellings(iso_date: str) -> str:
    date = datetime.date.fromisoformat(iso_date)
    year, month, day = str(date.year), f"0?{date.month}", f"0?{date.day}"
    name = _MONTHS[date.month - 1]
    name = rf"{name[:3]}(?:{name[3:]}|\.)?"
    ordinal = f"{day}(?:st|nd|rd|th)?"
    forms = [
        f"{year}[-/.年]{month}[-/.月]{day}",
        iso_date.replace("-", ""),
        f"(?:{month}[-/.]{day}|{day}[-/.]{month})[-/.](?:{year}|{year[2:]})",
        f"{name} +{ordinal},? {year}",
        f"{ordinal}[ -](?:of )?{name},?[ -]{year}",
    ]
    return rf"(?<!\d)(?:{'|'.join(forms)})(?!\d)"


IGNORED = "[ignored]"
# These label a request for the provider's own records, and often differ in each run.
_LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
_OPERATION = re.compile(r"/(chat/completions|responses|messages|embeddings|models/[^/]+)/?$")
_LONGEST_FIELD = 100
_MOST_CHARACTERS = 10_000
_USUAL_ROUTE = "/v1"


class Ignored(Protocol):
    """Text that does not count when requests are matched, such as a pattern of `ignore`."""

    def replace(self, text: str, replacement: str, /) -> str: ...


@dataclass(frozen=True)
class RequestKey:
    """A request, and which sample of it is wanted. Its fields are stored beside the response."""

    api: str = ""
    address: str = ""  # the host and port
    model: str = ""
    form: str = ""  # what the URL says about the form of the response
    request: dict[str, Any] = field(default_factory=dict)
    input: str = ""  # a fingerprint of the case's input
    repeat: int = 1
    sample: int = 1  # above 1 where a trial asks the same thing again
    route: str = ""  # stands for the base URL's path; empty if that is not known
    scope: str = ""  # of a tool's request: stands for the trial's case and set-up

    @classmethod
    def of(cls, request: ModelRequest) -> "RequestKey":
        url, form = urlsplit(request.url), ""
        if request.streams and "stream" not in request.body:
            form = "sse" if parse_qs(url.query).get("alt") == ["sse"] else "array"
        place = request.api.NAME, address_of(request.url), request.model, form
        return cls(*place, request.body, route=_route_of(url.path))

    @classmethod
    def stored_in(cls, entry: Mapping[str, Any]) -> "RequestKey":
        return cls(**{name: entry[name] for name in vars(_DEFAULTS) if name in entry})

    def fields(self) -> dict[str, Any]:
        """What to store. Fields that have their usual value are left out."""
        usual = vars(_DEFAULTS)
        kept = {name: value for name, value in vars(self).items() if value != usual[name]}
        return {**kept, "request": self.request}

    def is_at(self, other: "RequestKey") -> bool:
        """Whether this stored request went to the base URL that the other goes to."""
        return self.address == other.address and self.route in ("", other.route)


_DEFAULTS = RequestKey()


def address_of(url: str) -> str:
    return re.sub(r":(80|443)$", "", urlsplit(url).netloc.rpartition("@")[2])


def _route_of(path: str) -> str:
    """Two deployments behind one host differ in it. A fingerprint, since a path may hold a key."""
    base = _OPERATION.sub("", path)
    return _USUAL_ROUTE if base in ("/v1", "/v1beta") else digest(base)[:8]


def compared(request: dict[str, Any], ignore: Sequence[Ignored]) -> dict[str, Any]:
    """The part of a request's body that has to be the same."""
    kept = {name: request[name] for name in sorted(request) if name not in _LABELS}
    return dict(_blanked(kept, ignore)) if ignore else kept


def _blanked(data: Any, ignore: Sequence[Ignored], name: str = "") -> Any:
    """A pattern for all of `name=value` takes out that field's value, which may be a number."""
    if isinstance(data, dict):
        return {_blanked(key, ignore): _blanked(data[key], ignore, key) for key in data}
    if isinstance(data, list):
        return [_blanked(item, ignore) for item in data]
    named = f"{name}={data}" if name and len(str(data)) <= _LONGEST_FIELD else ""
    for pattern in ignore:
        if named and pattern.replace(named, IGNORED) == IGNORED:
            return IGNORED
        if isinstance(data, str):
            data = pattern.replace(data, IGNORED)
    return data


def _covered(asked: RequestKey, ignore: Sequence[Ignored]) -> list[Any]:
    body = compared(asked.request, ignore)
    # A pattern may blank the very text in which two cases differ. They must not share an answer.
    is_blanked = bool(ignore) and body != compared(asked.request, ())
    return [asked.api, asked.model, asked.form, body, is_blanked and asked.input]


def signature(asked: RequestKey, ignore: Sequence[Ignored]) -> str:
    """The same for requests that one response can answer, whatever their address and sample."""
    covered = _covered(asked, ignore)
    # Two cases may differ in nothing but what was redacted. A scope tells them apart already.
    if not asked.scope and _has_placeholder(covered):
        covered.append(asked.input)
    # Inner keys are not sorted: the order of a schema's properties is the order of the answer.
    return digest(canonical(covered), sort_keys=False)


def _has_placeholder(data: Any) -> bool:
    return any(map(PLACEHOLDER.search, texts_in(data)))


def _is_same_but_for_secrets(was: Any, now: Any) -> bool:
    """Any one word may stand where a secret was, or nothing, as in a CI job that lacks it."""
    if isinstance(was, dict) and isinstance(now, dict):
        return list(was) == list(now) and _is_same_but_for_secrets([*was.values()], [*now.values()])
    if isinstance(was, list) and isinstance(now, list):
        return len(was) == len(now) and all(map(_is_same_but_for_secrets, was, now))
    if was == now or not (isinstance(was, str) and isinstance(now, str | None)):
        return bool(was == now)
    around = PLACEHOLDER.split(was)[::2]
    one_word = rf"(?:{PLACEHOLDER.pattern}|[^\s\"']*)"
    return len(around) > 1 and bool(re.fullmatch(one_word.join(map(re.escape, around)), now or ""))


def key_of(asked: RequestKey, signed: str) -> str:
    """The cache key, given the request's `signature`."""
    more = [part for part in (asked.route, asked.scope) if part not in ("", _USUAL_ROUTE)]
    return digest(["captured", signed, asked.address, asked.repeat, asked.sample, *more])


def key_as_written(asked: RequestKey, ignore: Sequence[Ignored]) -> str:
    """The key that tells 1.0 from 1, and knows no route. Older replies are cached under it."""
    return key_of(replace(asked, route=""), digest(_covered(asked, ignore), sort_keys=False))


_Index = dict[tuple[str, int], list[str]]  # cache keys, by signature and sample


class RecordedCalls:
    """The captured calls in a recording. A suite's trials share one, on the engine's loop.

    Their signatures are worked out afresh from the requests, so a new `ignore` needs no new
    recording.
    """

    def __init__(self, recording: Mapping[str, dict[str, Any]], ignore: Sequence[Ignored]) -> None:
        self._recording = recording
        self.ignore = ignore
        self._dateless: dict[tuple[str, ...], list[tuple[list[Ignored], _Index]]] = {}

    @cached_property
    def requests(self) -> dict[str, RequestKey]:
        """By cache key."""
        entries = self._recording.items()
        return {key: RequestKey.stored_in(entry) for key, entry in entries if is_captured(entry)}

    @cached_property
    def _places(self) -> set[tuple[str, str]]:
        return {(each.address, each.route) for each in self.requests.values()}

    @cached_property
    def _index(self) -> _Index:
        return self._indexed(self.requests, self.ignore)

    def _indexed(self, keys: Iterable[str], ignore: Sequence[Ignored]) -> _Index:
        """Of equal requests the newest comes first, and one that failed comes last."""
        index = defaultdict(list)
        newest_first = list(keys)[::-1]
        for key in sorted(newest_first, key=lambda key: "failed" in self._recording[key]):
            asked = self.requests[key]
            index[signature(asked, ignore), asked.sample].append(key)
        return dict(index)

    def _dateless_indexes(self) -> list[tuple[list[Ignored], _Index]]:
        """For each day of recording, the requests that name it, with it and today left out.

        Both dates go on both sides, since either may also be in a request as a fact, such as the
        date of an order.
        """
        now = today()
        if now not in self._dateless:
            by_days = defaultdict(list)
            for key in self.requests:
                if days := self._recording[key].get("days"):
                    by_days[tuple(days)].append(key)
            ignores = {days: [*self.ignore, Days([*days, *now])] for days in by_days}
            self._dateless[now] = [
                (ignore, self._indexed(by_days[days], ignore)) for days, ignore in ignores.items()
            ]
        return self._dateless[now]

    def keys_here(self, asked: RequestKey, signed: str) -> Iterator[str]:
        """For a live run: the recorded calls of this very request, at this base URL.

        Otherwise a mock's answers would stand in for those of the provider that the app now calls.
        """
        for key in self._index.get((signed, asked.sample), ()):
            if self.requests[key].repeat == asked.repeat and self.requests[key].is_at(asked):
                yield key

    def keys_anywhere(self, asked: RequestKey, signed: str, *, is_shared: bool) -> Iterator[str]:
        """For a run that may call no server: also those of another address or day, the best first.

        An `is_shared` request may be one that the app makes once, in whichever trial comes first.
        """
        yield from self._fitting(asked, self._index.get((signed, asked.sample), []), is_shared)
        for ignore, index in self._dateless_indexes():
            keys = index.get((signature(asked, ignore), asked.sample), [])
            yield from self._fitting(asked, keys, is_shared)

    def _fitting(self, asked: RequestKey, keys: list[str], is_shared: bool) -> list[str]:
        def is_of_this_trial(each: RequestKey) -> bool:
            return each.repeat == asked.repeat and (not each.scope or each.input == asked.input)

        equal = {key: self.requests[key] for key in keys}
        equal = {key: each for key, each in equal.items() if is_shared or is_of_this_trial(each)}
        places = {(each.address, each.route) for each in equal.values()}
        # If the recording knows this base URL, the app uses several, and they are not the same.
        if len(places) > 1 or self._places & {(asked.address, asked.route), (asked.address, "")}:
            equal = {key: each for key, each in equal.items() if each.is_at(asked)}
        return sorted(
            equal,
            key=lambda key: (not is_of_this_trial(equal[key]), equal[key].scope != asked.scope),
        )

    @cached_property
    def by_input(self) -> dict[str, list[str]]:
        """The keys of the calls that were made for each input."""
        keys = defaultdict(list)
        for key, each in self.requests.items():
            keys[each.input].append(key)
        return dict(keys)

    @cached_property
    def _with_placeholders(self) -> dict[str, RequestKey]:
        return {key: each for key, each in self.requests.items() if _has_placeholder(each.request)}

    def keys_without_secrets(self, asked: RequestKey, *, is_shared: bool) -> Iterator[str]:
        """For a run that may call no server: calls that had a secret where the request has none."""
        own = self._with_placeholders if is_shared else self.by_input.get(asked.input, [])
        keys = [key for key in own if key in self._with_placeholders]
        keys = [key for key in keys if self.requests[key].sample == asked.sample]
        for ignore in (self.ignore, *(ignore for ignore, _ in self._dateless_indexes())):
            now = canonical(_covered(asked, ignore)) if keys else None
            for key in self._fitting(asked, keys, is_shared):
                if _is_same_but_for_secrets(canonical(_covered(self.requests[key], ignore)), now):
                    yield key

    @cached_property
    def by_word(self) -> dict[str, list[str]]:
        """The keys of the first repeats' requests that have each word."""
        keys = defaultdict(list)
        for key, each in self.requests.items():
            if each.repeat == 1:
                for word in words_of(each, self.ignore):
                    keys[word].append(key)
        return dict(keys)


def words_of(asked: RequestKey, ignore: Sequence[Ignored]) -> set[str]:
    """The words of a request. Those of a long text's start will do, and an image counts as one."""
    words = {asked.api, asked.model}
    for _, value in leaves(compared(asked.request, ignore)):
        words.update(str(value)[:_MOST_CHARACTERS].split())
    return words
