"""`ID.recording.jsonl`: the replies that a suite used, to commit beside it.

A long field of a request, or a long item of a list in it, is written once. After that it is
`{"same_as": FINGERPRINT}`. In format 3, a list that continues one of an earlier line starts with
`{"starts_as": KEY, "count": N}`, for the first N items of that line's list. A reference names
content and no line number, so trials can be moved or merged.
"""

import io
import json
import sys
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.types import format_of, is_captured, validated
from pytest_stageflow.core.data import digest, shared_start
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.readers.files import read_bytes

_REFERENCE = "same_as"
_CONTINUATION = "starts_as"
_SHORTEST = 120  # in characters of JSON

Requests = list[tuple[str, dict[str, Any]]]  # each with its key; they are changed in place


def with_continuations(requests: Requests) -> set[str]:
    """Shorten the lists of one trial's requests. Returns the keys of those that changed."""
    earlier: dict[str, list[list[Any]]] = {}
    changed = set()
    for index, (key, request) in enumerate(requests):
        for name, value in request.items():
            if isinstance(value, list):
                lists = earlier.setdefault(name, [])
                lists += [[]] * (index - len(lists))
                if start := shared_start(value, lists):
                    source, count = start
                    reference = {_CONTINUATION: requests[source][0], "count": count}
                    request[name] = [reference, *value[count:]]
                    changed.add(key)
                lists.append(value)
    return changed


def with_references(requests: Requests) -> None:
    """Refer to each long part that came before."""
    seen: set[str] = set()

    def shorten(value: Any) -> Any:
        if len(json.dumps(value)) < _SHORTEST:
            return value
        name = _fingerprint(value)
        if name in seen:
            return {_REFERENCE: name}
        seen.add(name)
        return value

    _change_parts(requests, shorten)


def expand(requests: Requests) -> None:
    """Undo both kinds of shortening. A reference to a line that was deleted stays as it is."""
    parts: dict[str, Any] = {}

    def note(value: Any) -> Any:
        parts[_fingerprint(value)] = value
        return value

    def referred_to(value: Any) -> Any:
        is_reference = isinstance(value, dict) and list(value) == [_REFERENCE]
        return parts.get(str(value[_REFERENCE]), value) if is_reference else value

    _change_parts(requests, note)
    _change_parts(requests, referred_to)
    earlier: dict[str, dict[str, Any]] = {}
    for key, request in requests:
        for name, value in request.items():
            match value:
                case [{"starts_as": str(source), "count": int(count)}, *rest]:
                    if isinstance(start := earlier.get(source, {}).get(name), list):
                        request[name] = [*start[:count], *rest]
        earlier[key] = request


def _change_parts(requests: Requests, change: Callable[[Any], Any]) -> None:
    for _, request in requests:
        for name, value in request.items():
            is_list = isinstance(value, list)
            request[name] = [change(item) for item in value] if is_list else change(value)


def _fingerprint(value: Any) -> str:
    return digest(value, sort_keys=False)[:12]


FORMAT = 3  # the newest; each line has the lowest that can hold it
AT_IMPORT = "at_import"  # marks a captured call that belongs to the suite, and to no trial
SUFFIX = ".recording.jsonl"
_CONFLICT_MARKERS = (b"<" * 7, b"=" * 7, b">" * 7)
_RESTORE = "restore it from version control, or delete it and run with --eval-record"

TrialId = tuple[str, str, str, str, int]  # variant, case, purpose, mutator and repeat


class Entry(BaseModel):
    """One line of a recording: a reply, its cache key, and the trial that used it."""

    format: int = 1
    variant: str | None = None
    case: str
    purpose: str | None = None  # of an extra trial
    mutator: str | None = None
    repeat: int
    # The model that the suite or a flag gave the target, or "", and then all that answered in the
    # trial. Older lines lack it.
    models: list[str] | None = None
    key: str
    reply: dict[str, Any]

    @classmethod
    def of(cls, trial: TrialId, key: str, reply: dict[str, Any]) -> "Entry":
        variant, case, purpose, mutator, repeat = trial
        optional = {"variant": variant, "purpose": purpose, "mutator": mutator}
        given: dict[str, Any] = {name: value for name, value in optional.items() if value}
        return cls(case=case, repeat=repeat, key=key, reply=reply, **given)

    @property
    def trial(self) -> TrialId:
        return self.variant or "", self.case, self.purpose or "", self.mutator or "", self.repeat


class Recording(dict[str, dict[str, Any]]):
    """A suite's recorded replies, by cache key."""

    def __init__(self, entries: list[Entry]) -> None:
        super().__init__((entry.key, entry.reply) for entry in entries)
        self._own: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)
        for entry in entries:
            self._own[entry.case, (entry.models or [""])[0]][entry.key] = entry.reply

    def for_case(self, case: str, model: str | None) -> Mapping[str, dict[str, Any]]:
        """With the case's own replies first.

        Two cases that open alike have different replies under one key once only one of them has
        been recorded again, and the later calls of each quote its own.
        """
        own = self._own.get((case, model or "")) or self._own.get((case, ""))
        return ChainMap(own, self) if own else self


def recording_path(suite_path: Path, suite_id: str) -> Path:
    """Where a suite's recording is, or would be."""
    return suite_path.with_name(suite_id + SUFFIX)


def read_recording(path: Path) -> list[Entry]:
    """A recording's entries, or none if there is no file. Raises SuiteError if it is damaged."""
    if not path.exists():
        return []
    lines = enumerate(io.BytesIO(read_bytes(path, is_ours=True)), 1)
    entries = [_entry(line, Location(path, number)) for number, line in lines if line.strip()]
    expand([(each.key, each.reply["request"]) for each in entries if is_captured(each.reply)])
    return entries


def _entry(line: bytes, where: Location) -> Entry:
    if line.startswith(_CONFLICT_MARKERS):
        fix = "keep the lines of both sides, and delete the conflict's markers"
        raise SuiteError("the recording is damaged: it has a merge conflict", fix, where)
    try:
        row = json.loads(line)
        if isinstance(row, dict) and isinstance(row.get("format"), int) and row["format"] > FORMAT:
            problem = f"the recording has format {row['format']}, and this release reads {FORMAT}"
            raise SuiteError(problem, "upgrade pytest-stageflow", where)
        entry = Entry.model_validate(row)
        validated(entry.reply, entry.format)
    except (ValueError, RecursionError):
        raise SuiteError("the recording is damaged", _RESTORE, where) from None
    if "text" in entry.reply:  # a run reads the file more than once, and vectors make it large
        entry.reply["text"] = sys.intern(entry.reply["text"])
    return entry


def write_recording(path: Path, takes: list[list[Entry]]) -> None:
    """Write the lines of each trial together, and in the order of its calls."""

    def position(take: list[Entry]) -> tuple[Any, ...]:
        # In the order of their ids, the cases that two branches add would often be neighbours.
        variant, case, *rest = take[0].trial
        return variant, case and digest(case), *rest

    rows = [row for take in sorted(filter(None, takes), key=position) for row in _rows(take)]
    with_references(_requests(rows))
    write_atomically(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _rows(take: list[Entry]) -> Iterator[dict[str, Any]]:
    rows = []
    asked: Counter[str] = Counter()
    for entry in take:
        row = entry.model_dump(exclude_none=True, exclude={"reply"})
        row["reply"] = dict(entry.reply)
        if is_captured(entry.reply):  # an older release may have left a secret in it
            request = row["reply"]["request"] = Secrets().hide(entry.reply["request"])
            if request != entry.reply["request"]:
                # Requests that differed only in a secret are now equal, so they need numbers.
                asked[digest(request)] += 1
                row["reply"]["sample"] = max(entry.reply.get("sample", 1), asked[digest(request)])
        rows.append(row)
    continued = with_continuations(_requests(rows))
    for row in rows:
        yield row | {"format": 3 if row["key"] in continued else format_of(row["reply"])}


def _requests(rows: list[dict[str, Any]]) -> Requests:
    return [(row["key"], row["reply"]["request"]) for row in rows if is_captured(row["reply"])]
