"""A table's header: finding it under any title lines, and where its columns go in a case.

`csv.Sniffer` only guesses whether the first line is a header. A wrong guess here would lose cases,
so every close call gets a warning.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from pytest_stageflow.core.cases import CASE_KEYS, check_other_key
from pytest_stageflow.core.data import AnyCaseDict, show
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.readers.files import warn
from pytest_stageflow.readers.json_reader import parse_json

_NESTING_KEYS = ("input", "expected", "metadata", "output")
_LIST_KEYS = ("tags", "rules")


def normalise_header(name: str) -> str:
    """Drop zero-width and repeated spaces, and the spaces around `.` and `:`."""
    return re.sub(r"\s*([.:])\s*", r"\1", " ".join(name.replace("\u200b", "").split()))


@dataclass(frozen=True)
class Column:
    """One column of a table. `steps` is its name split into keys, such as `expected`, `label`."""

    header: str
    steps: tuple[str, ...]
    is_json: bool

    @classmethod
    def named(cls, header: str, destination: str | None = None) -> "Column":
        """The column under a header, or at the `destination` that the suite's `columns` names."""
        name = normalise_header(header if destination is None else destination)
        is_json = name.lower().endswith(":json")
        if is_json:
            name = name[: -len(":json")]
        root, *rest = name.split(".")
        if root.lower() not in CASE_KEYS or (rest and root.lower() not in _NESTING_KEYS):
            root, rest = name, []
        # "Expected.Label" is capitalised as a heading, and means expected.label.
        # In "expected.Label" the capital is part of the key.
        is_heading = destination is None and root != root.lower()
        steps = [_uncapitalised(step) if is_heading else step for step in (root, *rest)]
        if root.lower() in CASE_KEYS:
            steps[0] = root.lower()
        return cls(
            header, tuple(steps), is_json or normalise_header(header).lower().endswith(":json")
        )

    @property
    def is_known(self) -> bool:
        """Whether it names a key of a case. Any other column is part of the input."""
        return self.steps[0] in CASE_KEYS

    @property
    def destination(self) -> tuple[str, ...]:
        return self.steps if self.is_known else ("input", *self.steps)

    def read(self, cell: str, where: Location) -> Any:
        """The cell's value. None leaves the key out."""
        root = self.destination[0]
        if not cell.strip():
            return cell if root == "input" and not self.is_json else None
        if self.is_json:
            return self._json(cell, where)
        if root in _LIST_KEYS:
            return [part.strip() for part in cell.split(";") if part.strip()]
        return cell.strip().lower() if root == "difficulty" else cell

    def _json(self, cell: str, where: Location) -> Any:
        if cell in ("TRUE", "FALSE"):  # what a spreadsheet makes of `true`
            return cell == "TRUE"
        try:
            return parse_json(cell, where)
        except SuiteError as error:
            problem = f'column "{self.header}" holds {show(cell, 60)}: {error.problem}'
            raise SuiteError(problem, 'write JSON there, or drop ":json"', where) from None


def _uncapitalised(name: str) -> str:
    return name.lower() if name.isupper() or name.istitle() else name


def key_for(header: str) -> str:
    """A header in the form in which it is compared with the keys of the suite's `columns`."""
    return normalise_header(header).lower().removesuffix(":json")


class Layout:
    """The columns of one table, checked so that no two fill the same key.

    `renames`, here and in the other readers, is the suite's `columns` option: it maps a header to
    the place in the case where its cells go.
    """

    def __init__(self, headers: list[str], renames: Mapping[str, str], where: Location) -> None:
        destinations = {key_for(name): destination for name, destination in renames.items()}
        present = [key_for(header) for header in headers]
        for name in destinations:
            if name not in present:
                raise SuiteError(f'there is no column "{name}"', suggest(name, present), where)
        self.columns = [Column.named(name, destinations.get(key_for(name))) for name in headers]
        self._dict = AnyCaseDict if any(name != name.lower() for name in headers) else dict
        names_input = any(Column.named(name).steps[0] == "input" for name in headers)
        for column in self.columns:
            if not column.is_known:
                check_other_key(column.steps[0], names_input, where)
        self._refuse_overlaps(where)

    def _refuse_overlaps(self, where: Location) -> None:
        paths = sorted((column.destination, column.header) for column in self.columns)
        for (first, one), (second, other) in pairwise(paths):
            if second[: len(first)] == first:
                problem = f'columns "{one}" and "{other}" both fill {".".join(first)}'
                raise SuiteError(problem, "rename or remove one of them", where)

    def row(self, values: list[Any], given: Container[str] = ()) -> dict[str, Any]:
        """Nest one row's values as a case.

        None leaves a key out, except for an input column whose header is in `given`: there the file
        holds an explicit null.
        """
        row: dict[str, Any] = {}
        for column, value in zip(self.columns, values, strict=True):
            if value is not None or (column.header in given and not column.is_known):
                *parents, last = column.destination
                holder = row
                for step in parents:
                    holder = holder.setdefault(step, self._dict())
                holder[last] = value
        return row


# The rows that are not blank, each with its line number in the file.
Lines = list[tuple[int, list[str]]]

_TOP_LINES = 10
_COMPARED_LINES = 1000
# A number or a date, text that ends as a sentence does, or six words and more.
_VALUE = re.compile(r"[-+$]?\d[\d.,:/% -]*|\S+\s.*[.?!]|.*[\u3002\uff1f]|(\S+\s+){5}.*", re.DOTALL)
_MAIN_KEYS = {"input", "expected"}
_NAME = re.compile(r"\s*[^\W\d][\w .:/()#-]{0,50}")
# Words that name columns, and that a cell hardly ever holds alone.
_COLUMN_WORD = re.compile(
    r"((user|customer) )?(question|query|prompt|message|text|request|context|sentence|instruction"
    r"|answer|label|name|description|content|script|opening|q)s?|\w+_\w+|(?-i:[a-z]+[A-Z][a-z]+)",
    re.IGNORECASE,
)


class DoubtfulHeader(SuiteError):
    """A header that may be the first case. Planning refuses it, unless the suite uses a name."""

    def __init__(self, problem: str, fix: str, where: Location, names: list[str]) -> None:
        super().__init__(problem, fix, where)
        self.names = names


def non_blank(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def count_known(cells: list[str], renames: Mapping[str, str]) -> int:
    """How many of the cells name a key of a case, or a column that the suite renames."""
    renamed = {key_for(name) for name in renames}
    names = [cell for cell in non_blank(cells) if _NAME.fullmatch(cell) or key_for(cell) in renamed]
    return sum(Column.named(name).is_known or key_for(name) in renamed for name in names)


def _are_identifiers(cells: list[str]) -> bool:
    """Whether all cells are like `user_id`, which is how columns are named and titles are not."""
    return all(name.strip().isidentifier() and name.islower() for name in non_blank(cells))


def header_index(lines: Lines, renames: Mapping[str, str]) -> int:
    """The header's index in `lines`: 0, unless there are comments or a title above it."""
    top = [cells for _, cells in lines[:_TOP_LINES]]
    comments = len(list(takewhile(_is_comment, top)))
    if comments < len(top) and count_known(top[comments], renames) > count_known(top[0], renames):
        return comments
    first = _first_table_line(lines, renames)
    for index in _better_headers(lines, first, renames):
        names = non_blank(top[index])
        is_wider = len(names) > len(non_blank(top[first]))
        is_under_title = index == first + 1 and _follows_gap(lines, index)
        roots = {Column.named(name).steps[0] for name in names}
        # A row of data may well hold the word "input", but hardly "expected" beside it.
        if roots >= _MAIN_KEYS or (roots & _MAIN_KEYS and (is_wider or is_under_title)):
            return index
    return first


def warn_if_ambiguous(lines: Lines, index: int, renames: Mapping[str, str], path: Path) -> None:
    """Warn if lines skipped as a title could be cases, or a later line could be the header."""
    line, header = lines[index]
    above = [non_blank(cells) for _, cells in lines[:index] if not _is_comment(cells)]
    names, is_known = non_blank(header), count_known(header, renames) > 0
    could_be_rows = any(len(cells) > 1 or _are_identifiers(cells) for cells in above)
    is_plain_title = is_known and len(names) > 1 and not could_be_rows
    fits_under_title = is_known or index == 1 or (bool(above) and _has_wider_rows(lines, index))
    if above and not is_plain_title and not (fits_under_title and _follows_gap(lines, index)):
        problem = f"{show(names, 60)} is taken as the header, and all above it as a title"
        fix = "if so, remove the title or put a blank row under it; if not, name each column"
        warn(problem, fix, Location(path, line))
    elif better := _better_headers(lines, index, renames):
        problem = f"this row is taken as a case, and line {line} as the header"
        fix = "if this is the header, remove the lines above it; if not, name a column input.NAME"
        warn(problem, fix, Location(path, lines[better[0]][0]))


def why_doubtful(lines: Lines, index: int, renames: Mapping[str, str]) -> str:
    """Why the line may not be a header, or nothing if the table alone shows that it is one."""
    header = lines[index][1]
    if count_known(header, renames) or _follows_gap(lines, index):
        return ""
    below = [cells for _, cells in lines[index + 1 : index + _COMPARED_LINES]]
    doubt = "may be a case"
    for column, name in enumerate(header):
        cells = non_blank([row[column] for row in below if column < len(row)])
        if name in cells or _VALUE.fullmatch(name.strip()):
            return "looks like a case"  # a number, a sentence or a value of its column
        if _COLUMN_WORD.fullmatch(name.strip()) and not any(map(_COLUMN_WORD.fullmatch, cells)):
            doubt = ""
    return doubt


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ")


def _look_like_names(cells: list[str]) -> bool:
    return all(_NAME.fullmatch(name) for name in non_blank(cells))


def _has_wider_rows(lines: Lines, index: int) -> bool:
    """Whether a row under this line is wider than all above it, which makes those a title."""
    widths = [len(non_blank(cells)) for _, cells in lines]
    return max(widths[index + 1 :], default=0) > max(widths[:index])


def _follows_gap(lines: Lines, index: int) -> bool:
    """Whether it has a blank row above it and none below, unlike in a double-spaced file."""

    def follows_blank(at: int) -> bool:
        line, cells = lines[at - 1]
        return lines[at][0] > line + 1 + sum(cell.count("\n") for cell in cells)

    return 0 < index < len(lines) - 1 and follows_blank(index) and not follows_blank(index + 1)


def _first_table_line(lines: Lines, renames: Mapping[str, str]) -> int:
    """The first line that is wider than all above it and reads like a header, or else 0."""
    top = [cells for _, cells in lines[:_TOP_LINES]]
    widest = 0
    for index, cells in enumerate(top):
        width = len(non_blank(cells))
        if width > widest:
            count = count_known(cells, renames)
            if count:
                # A line such as "Author, Jo" above the table also holds a key of a case,
                # so a wider line with more such keys wins.
                wider = (at for at in range(index, len(top)) if len(non_blank(top[at])) > width)
                return next((at for at in wider if count_known(top[at], renames) > count), index)
            if width > 1 and _looks_like_header(lines, index):
                return index
        widest = max(widest, width)
    return 0


def _looks_like_header(lines: Lines, index: int) -> bool:
    """Whether a line with no key of a case is a header, and not a row with a cell too many."""
    first, cells = lines[0][1], lines[index][1]
    if sum(len(other) == len(cells) for _, other in lines) <= len(lines) / 2:
        return False
    if index == 0:
        return _look_like_names(cells)
    if len(first) == 1 and first[0].strip().isidentifier():
        return False
    if _are_identifiers(first) and not (len(non_blank(first)) == 1 and _are_identifiers(cells)):
        return False
    if _follows_gap(lines, index):
        return _look_like_names([cell.removesuffix("?") for cell in cells])
    return _look_like_names(cells) and (index == 1 or _has_wider_rows(lines, index))


def _better_headers(lines: Lines, index: int, renames: Mapping[str, str]) -> list[int]:
    """Later lines that would make a better header than this one."""
    header = lines[index][1]
    if _are_identifiers(header):
        return []
    return [
        at
        for at, (_, cells) in enumerate(lines[: min(_TOP_LINES, len(lines) - 1)])
        if at > index
        and len(non_blank(cells)) >= len(non_blank(header))
        and _look_like_names(cells)
        and count_known(cells, renames) > count_known(header, renames)
    ]
