"""JSON and JSON Lines, with the line of each row.

The `json` module does the parsing. This adds line numbers, and refuses what it would let through
in silence: a key given twice, NaN, and half of a surrogate pair.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pytest_stageflow.core import limits
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.readers.files import format_of, read_data, warn

Rows = list[tuple[Location, Any]]

_SPACE = re.compile(r"[\s\ufeff]*")
_SEPARATOR = re.compile(r"[\s,:]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        twice = next(key for key in keys if keys.count(key) > 1)
        raise SuiteError(f'"{twice}" is given twice', "keep one of them")
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise SuiteError(f"{text} is not a JSON number", "write null, or put it in quotes")
    return number


_STRICT = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_constant=_finite, parse_float=_finite
)
# For a first look at the file's shape. Mistakes in a row are found later, with the row's line.
_LENIENT = json.JSONDecoder()


def _refuse_unstorable(value: Any, depth: int = 0) -> None:
    """Refuse what a report could not hold: too deep a nesting, or text that is not Unicode."""
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, str) and _SURROGATE.search(value):
        raise SuiteError("the text holds half of a \\u surrogate pair", "complete or remove it")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            _refuse_unstorable(item, depth + 1)


class _Scanner:
    """A position in a text, moved on value by value. Each call of a reader makes its own."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = text, path
        self.offset, self.line = 0, 1
        self.peek()

    def move(self, offset: int) -> None:
        self.line += self.text.count("\n", self.offset, offset)
        self.offset = offset

    def peek(self, skipping: re.Pattern[str] = _SPACE) -> str:
        """Skip white space, and return the next character, or nothing at the end."""
        if found := skipping.match(self.text, self.offset):
            self.move(found.end())
        return self.text[self.offset : self.offset + 1]

    @property
    def where(self) -> Location:
        return Location(self.path, self.line)

    def value(self, decoder: json.JSONDecoder = _STRICT) -> Any:
        try:
            value, end = decoder.raw_decode(self.text, self.offset)
            if decoder is _STRICT:
                _refuse_unstorable(value)
        except json.JSONDecodeError as error:
            raise self._syntax_error(error) from None
        except (RecursionError, ValueError):
            problem = f"data is nested over {limits.NESTING} deep, or holds a huge number"
            raise SuiteError(problem, "simplify it", self.where) from None
        except SuiteError as error:
            raise error.at(self.where) from None
        self.move(end)
        return value

    def _syntax_error(self, error: json.JSONDecodeError) -> SuiteError:
        before = self.text[self.offset : error.pos].rstrip()
        rest = self.text[error.pos : error.pos + 2]
        line, last_filled_line = error.lineno, self.line + before.count("\n")
        problem = error.msg.removesuffix(" at").lower()
        fix = "close each bracket, use straight double quotes, and drop comments and last commas"
        if rest.startswith(("//", "/*", "#")):
            problem, fix = "it has a comment", "remove it"
        # Python 3.13 points at such a comma, and older releases at the bracket after it.
        elif "trailing comma" in problem or (before.endswith(",") and rest.startswith(("]", "}"))):
            problem, fix = "a comma comes before a closing bracket", "remove the comma"
            line = last_filled_line
        # A row that lacks its closing bracket is noticed only at the start of the next line.
        elif before and (error.colno == 1 or error.pos == len(self.text)):
            line = last_filled_line
        return SuiteError(f"this is not valid JSON: {problem}", fix, Location(self.path, line))

    def values(self, decoder: json.JSONDecoder = _STRICT) -> Iterator[tuple[Location, Any]]:
        """One value after another, to the end of the text."""
        while self.peek():
            yield self.where, self.value(decoder)

    def elements(self) -> Iterator[tuple[Location, Any]]:
        """The items of the array that starts here, which is known to be well formed."""
        self.move(self.offset + 1)
        while self.peek(_SEPARATOR) != "]":
            yield self.where, self.value()

    def enter(self, key: str) -> None:
        """Move to a key's value in the object that starts here."""
        self.move(self.offset + 1)
        starts = []
        while self.peek(_SEPARATOR) != "}":
            name = self.value(_LENIENT)
            self.peek(_SEPARATOR)
            if name == key:
                starts.append((self.offset, self.line))
            if len(starts) > 1:
                raise SuiteError(f'"{key}" is given twice', "keep one of them", self.where)
            self.value(_LENIENT)
        self.offset, self.line = starts[0]


def parse_json(text: str, where: Location) -> Any:
    """The one JSON value that the text holds."""
    scanner = _Scanner(text, where.path)
    value = scanner.value()
    if scanner.peek():
        raise SuiteError("there is more text after the JSON", "remove it", scanner.where)
    return value


def read_json_values(path: Path) -> Rows:
    """Each value of a file that a program wrote, with only the checks of the `json` module."""
    return list(_Scanner(read_data(path), path).values(_LENIENT))


def read_json_rows(path: Path, list_key: str | None = None) -> Rows:
    """Rows from an array, from the list of cases in an object, or from one value after another."""
    text = read_data(path)
    scanner = _Scanner(text, path)
    if not scanner.peek():
        return []
    first = scanner.value(_LENIENT)
    is_whole = not scanner.peek()
    scanner = _Scanner(text, path)
    if is_whole and isinstance(first, list) and list_key is None:
        return list(scanner.elements())
    is_wrapper = isinstance(first, dict) and isinstance(first.get("cases"), list)
    if format_of(path) == ".json" and not is_case(first):
        is_wrapper = True
    if list_key is not None or (is_whole and is_wrapper):
        scanner.enter(key_of_cases(first if is_whole else None, list_key, scanner.where))
        return list(scanner.elements())
    if is_whole and _is_table_by_columns(first):
        problem = "this looks like a table that pandas saved by columns, and is read as one case"
        warn(problem, 'save it with orient="records"', scanner.where)
    return list(scanner.values())


class _Object(NamedTuple):
    """What a count keeps of a JSON object: how many rows it would give as the whole file."""

    rows: int


def count_json(path: Path, list_key: str | None, enough: int) -> int:
    """How many rows `read_json_rows` would give, up to `enough`. 0 if the file is damaged."""
    takes_any_key = list_key is None and format_of(path) not in (".jsonl", ".ndjson")

    def rows_within(mapping: dict[str, Any]) -> _Object:
        """Keep memory flat: of each object, only a count is needed."""
        if isinstance(cases := mapping.get(list_key or "cases"), list):
            return _Object(len(cases))
        if not takes_any_key or is_case(mapping):
            return _Object(1)
        lists = [items for items in mapping.values() if isinstance(items, list) and items]
        lengths = [len(items) for items in lists if isinstance(items[0], _Object)]
        return _Object(max(lengths, default=1))

    scanner = _Scanner(read_data(path), path)
    found = scanner.values(json.JSONDecoder(object_hook=rows_within))
    try:
        values = [value for _, value in islice(found, enough)]
    except SuiteError:
        return 0
    if len(values) != 1 or scanner.peek():
        return len(values)
    if isinstance(values[0], _Object):
        return values[0].rows
    return len(values[0]) if isinstance(values[0], list) else 1


def key_of_cases(document: Any, list_key: str | None, where: Location) -> str:
    """The key that holds the cases: the one asked for, `cases`, or the only list of mappings."""
    mapping = document if isinstance(document, dict) else {}
    lists = {key: value for key, value in mapping.items() if isinstance(value, list)}
    if list_key is not None:
        if list_key not in lists:
            fix = suggest(list_key, lists) if lists else 'remove "list_key"'
            raise SuiteError(f'the file has no list under "{list_key}"', fix, where)
        return list_key
    if "cases" in lists:
        return "cases"
    keys = [key for key, items in lists.items() if any(isinstance(item, dict) for item in items)]
    if len(keys) > 1:
        fix = f"pick one: dataset: {{path: {where.path.name}, list_key: {keys[0]}}}"
        raise SuiteError(f"several lists could be the cases: {', '.join(keys)}", fix, where)
    if not keys:
        fix = "write a list with a mapping for each case"
        if _is_table_by_columns(document):
            fix = 'if pandas wrote it, save it with orient="records"'
        elif format_of(where.path) in (".yaml", ".yml"):
            fix = 'write a list with a "- " before each case'
        raise SuiteError("the file holds no list of cases", fix, where)
    return str(keys[0])


def is_case(value: Any) -> bool:
    """Whether a file's one mapping is a case itself, whatever lists it holds."""
    return isinstance(value, dict) and bool({"input", "expected", "output"} & value.keys())


def _is_table_by_columns(value: Any) -> bool:
    columns = list(value.values()) if isinstance(value, dict) else []
    return bool(columns) and all(
        isinstance(column, dict) and len(column) > 1 and all(map(str.isdigit, column))
        for column in columns
    )
