"""Plain data, its wording in messages, and versions that remember where they were written."""

import hashlib
import itertools
import json
import operator
from collections.abc import Callable, Container
from typing import Any

from pytest_stageflow.core.errors import Location


def count(number: int, noun: str) -> str:
    """The number with its noun: `1 case`, `2 cases`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


SHORTEST_SHARED_START = 8  # a shorter conversation is stored whole, which is easier to read
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class LocatedText(str):
    """Text that knows the line where it was written."""

    where: Location


class WrittenNumber(float):
    """A number that keeps its spelling, so that 19.90 used as text does not become 19.9."""

    spelling: str


class LocatedList(list[Any]):
    """A list that knows where it was written, and in `places` where each item was."""

    def __init__(self, where: Location) -> None:
        self.where = where
        self.places: dict[Any, Location] = {}


class LocatedDict(dict[str, Any]):
    """A mapping that knows where it was written, and in `places` where each key was."""

    def __init__(self, where: Location) -> None:
        self.where = where
        self.places: dict[Any, Location] = {}

    def put(self, key: str, value: Any, where: Location) -> None:
        self[key] = value
        self.places[key] = where


class AnyCaseDict(dict[str, Any]):
    """A mapping with case-insensitive look-up, for cells under a header that has capitals."""

    def _spelling(self, key: Any) -> Any:
        if dict.__contains__(self, key) or not isinstance(key, str):
            return key
        return next((own for own in self if own.lower() == key.lower()), key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._spelling(key))

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(self._spelling(key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._spelling(key), default)


def place(container: Any, key: Any, otherwise: Location) -> Location:
    """Where a key or an index of `container` was written."""
    if isinstance(container, LocatedDict | LocatedList):
        return container.places.get(key, container.where)
    return otherwise


def plain(value: Any) -> Any:
    """A deep copy without locations."""
    if isinstance(value, dict):
        copy = {str(key): plain(item) for key, item in value.items()}
        return AnyCaseDict(copy) if isinstance(value, AnyCaseDict) else copy
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, WrittenNumber):
        return float(value)
    return str(value) if isinstance(value, LocatedText) else value


def each_text(data: Any, change: Callable[[str], Any], numbers: Container[str] = ()) -> Any:
    """A copy of JSON data with `change` applied to every string, key, and one of `numbers`."""
    if isinstance(data, dict):
        return {change(key): each_text(value, change, numbers) for key, value in data.items()}
    if isinstance(data, list):
        return [each_text(value, change, numbers) for value in data]
    if type(data) is int and str(data) in numbers:
        return change(str(data))
    return change(data) if isinstance(data, str) else data


def shared_start(items: list[Any], earlier: list[list[Any]]) -> tuple[int, int] | None:
    """The index of a recent list that `items` starts like, and how many items they share."""
    if len(items) <= SHORTEST_SHARED_START:
        return None
    most, source = 0, 0
    for index in reversed(range(len(earlier))[-100:]):
        shared = len(list(itertools.takewhile(bool, map(operator.eq, items, earlier[index]))))
        if shared > most:
            most, source = shared, index
        if shared >= max(SHORTEST_SHARED_START, len(earlier[index]) - 2):
            break  # the call before this one in the same conversation
    return (source, most) if most >= SHORTEST_SHARED_START else None


def each_value(data: Any, change: Callable[[str], str]) -> Any:
    """As `each_text`, but keys stay as they are."""
    if isinstance(data, dict):
        return {key: each_value(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [each_value(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def compact_json(value: Any) -> str:
    """JSON as JavaScript writes it: with no spaces, and no escapes for what is not ASCII."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def show(value: Any, width: int = 120) -> str:
    """A value as a message quotes it."""
    return clip(json.dumps(value, ensure_ascii=False, default=repr), width)


def digest(value: Any, *, sort_keys: bool = True) -> str:
    """The SHA-256 of a value's JSON. Cache keys and case ids depend on its exact form."""
    text = json.dumps(value, sort_keys=sort_keys, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def unused_name(name: str, taken: Container[str]) -> str:
    """The name itself, or else it with the first free number from 2 up."""
    names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
    return next(each for each in names if each not in taken)


def truth_of(value: Any) -> bool | None:
    """A yes or a no, as JSON or a spreadsheet's cell may hold it. None for anything else."""
    return _TRUTHS.get(str(value).strip().lower())
