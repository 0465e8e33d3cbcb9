"""CSV and TSV files as people save them, and the rows of any table."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import format_of, note, read_data, warn
from pytest_stageflow.readers.headers import (
    Column,
    DoubtfulHeader,
    Layout,
    Lines,
    count_known,
    header_index,
    non_blank,
    warn_if_ambiguous,
    why_doubtful,
)
from pytest_stageflow.readers.json_reader import Rows

_SAMPLE_LINES = 30
# io.StringIO would give the same lines, but first copies the text at four bytes a character.
_LINE = re.compile(r".*\n|.+")
_UNNAMED = re.compile(r"Unnamed: 0(\.\d+)*")
_GIVE_HEADER = "if the table has no header, give it one: dataset: {path: ..., header: [NAME, ...]}"


def read_delimited(path: Path, renames: Mapping[str, str], header: Sequence[str] = ()) -> Rows:
    """The rows of a CSV or TSV file, whichever of the usual delimiters it has."""
    with _text_and_delimiter(path, renames, header) as (text, delimiter):
        return table_rows(_split(text, delimiter, path), path, renames, header)


def read_cells(path: Path) -> Lines:
    """The file's lines with their numbers, for a reader that has its own rules for the header."""
    with _text_and_delimiter(path, {}, ()) as (text, delimiter):
        return _split(text, delimiter, path)


def count_delimited(
    path: Path, renames: Mapping[str, str], header: Sequence[str], enough: int
) -> int:
    """The number of rows under the header, up to `enough`. 0 if one cannot be read."""
    with _text_and_delimiter(path, renames, header) as (text, delimiter), suppress(SuiteError):
        top = _sample(text, delimiter, path)
        start = header_index(top, renames) + 1 if top and not header else 0
        rows = islice(_lines(text, delimiter, path, strict=False), start, start + enough)
        return sum(1 for _ in rows)
    return 0


@contextmanager
def _text_and_delimiter(
    path: Path, renames: Mapping[str, str], header: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """The file's text and its delimiter, with the csv module set to our limit on a cell."""
    text = read_data(path)
    # Excel reads a first line such as `sep=;` as naming the delimiter.
    if hint := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        delimiters, text = hint[1], text[hint.end() :]
    else:
        delimiters = "\t,;|" if format_of(path) == ".tsv" else ",;\t|"

    def score(delimiter: str) -> tuple[int, ...]:
        lines = _sample(text, delimiter, path)
        if not header:
            return _delimiter_score(lines, renames)
        # Any delimiter that a file lacks would give rows of one cell, which proves nothing.
        return (sum(len(cells) == len(header) > 1 for _, cells in lines),)

    previous = csv.field_size_limit(limits.CELL_CHARACTERS)
    try:
        yield text, max(delimiters, key=score)
    finally:
        csv.field_size_limit(previous)


def _sample(text: str, delimiter: str, path: Path) -> Lines:
    try:
        return list(islice(_lines(text, delimiter, path, strict=False), _SAMPLE_LINES))
    except SuiteError:
        return []


def _split(text: str, delimiter: str, path: Path) -> Lines:
    """All rows, with a check that a stray quote has not swallowed the rows below it."""
    is_tsv = delimiter == "\t"
    unquoted = _unquoted(text, delimiter) if '"' in text else []
    try:
        lines = list(_lines(text, delimiter, path, strict=True))
    except SuiteError:
        if unquoted and is_tsv:
            return unquoted
        raise
    starts = {line for line, _ in lines}
    # Prose in a quoted cell often has one comma on a line, so CSV needs two to suggest a row.
    fewest_cells = 2 if is_tsv else 3
    for line, cells in unquoted:
        if line not in starts and len(cells) >= fewest_cells and all(c.strip('" ') for c in cells):
            problem = "this looks like a row, but is inside a quote that opens above it"
            fix = 'put that cell in quotes and double each quote in it ("")'
            if is_tsv:
                raise SuiteError(problem, f"{fix}, or save as CSV", Location(path, line))
            warn(problem, f"if it is a row, {fix}", Location(path, line))
            break
    return lines


def _unquoted(text: str, delimiter: str) -> Lines:
    """The rows with quotes taken as text, as many programs write TSV. Empty if they are ragged."""
    lines = text.split("\n")
    unquoted = [
        (number, line.split(delimiter)) for number, line in enumerate(lines, 1) if line.strip()
    ]
    is_even = len({len(cells) for _, cells in unquoted}) == 1
    return unquoted if is_even and max(map(len, lines)) <= limits.CELL_CHARACTERS else []


def _lines(
    text: str, delimiter: str, path: Path, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    # A header typed as "a, b, c" says that the space belongs to the delimiter.
    first = next((line for line in text[:10_000].split("\n") if delimiter in line), "")
    is_spaced = first.count(f"{delimiter} ") == first.count(delimiter) > 0
    is_spaced = is_spaced and text.count(f"{delimiter} ") >= text.count(delimiter) * 0.8
    lines = (line[0] for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=is_spaced)
    start = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell is longer than {limits.CELL_CHARACTERS:,} characters"
            raise SuiteError(problem, "shorten it", Location(path, start)) from None
        problem = "a quoted cell does not end at its closing quote"
        fix = 'put the whole cell in quotes, and double each quote inside it ("")'
        raise SuiteError(problem, fix, Location(path, start)) from None


def _delimiter_score(lines: Lines, renames: Mapping[str, str]) -> tuple[int, int, int]:
    """Rank a delimiter by known column names, then rows of the header's width, then that width."""
    if not lines:
        return (-1, 0, 0)
    start = header_index(lines, renames)
    header = lines[start][1]
    if len(header) == 1:
        return (0, 0, 1)
    even_rows = sum(len(cells) == len(header) for _, cells in lines[start:])
    return (count_known(header, renames), even_rows, len(header))


def table_rows(
    lines: Lines, path: Path, renames: Mapping[str, str], header: Sequence[str] = ()
) -> Rows:
    """The lines under the header as the mappings of cases, for CSV and workbooks alike.

    `header` is the suite's option of that name, for a table in which every line is a case.
    """
    if not lines:
        return []
    if header:
        _refuse_second_header(lines[0], header, path)
        return _rows([*header], lines, renames, Location(path))
    start = header_index(lines, renames)
    warn_if_ambiguous(lines, start, renames, path)
    (line, names), *body = lines[start:]
    where = Location(path, line)
    if not (doubt := why_doubtful(lines, start, renames)):
        return _rows(names, body, renames, where)
    problem = f"{show(names, 60)} is taken as the header, but {doubt}"
    try:
        rows = _rows(names, body, renames, where)
    except SuiteError as error:
        if error.where != where:
            raise
        raise SuiteError(
            f"{error.problem}; {problem}", f"{error.fix}; {_GIVE_HEADER}", where
        ) from None
    column = non_blank(names)[0].strip()
    fix = f"{_GIVE_HEADER}; if it has one, name a column: columns: {show({column: column})}"
    note(DoubtfulHeader(problem, fix, where, non_blank(names)))
    return rows


def _refuse_second_header(first: tuple[int, list[str]], header: Sequence[str], path: Path) -> None:
    line, cells = first
    names = [name.strip().lower() for name in non_blank(cells)]
    is_all_known = len(names) > 1 and count_known(cells, {}) == len(set(names)) == len(names)
    if is_all_known or names == [name.strip().lower() for name in header]:
        fix = 'remove "header" from the suite, and rename columns with "columns"'
        raise SuiteError("the table has a header of its own", fix, Location(path, line))


def _is_index(header: list[str], body: Lines, renames: Mapping[str, str]) -> bool:
    """Whether the first column is the row numbers that pandas and R write under no name."""
    if len(non_blank(header[1:])) == 0 or not all(cells[0].strip().isdigit() for _, cells in body):
        return False
    if not _UNNAMED.fullmatch(header[0]) or count_known(header[:1], renames):
        return not header[0].strip()
    # pandas gives it this name when it reads such a file. Where it can be one more key of the
    # input it stays one, since cases are named by a hash of their input.
    names_input = any(Column.named(name).steps[0] == "input" for name in header)
    return names_input or "input" in renames.values()


def _rows(header: list[str], body: Lines, renames: Mapping[str, str], at_header: Location) -> Rows:
    path = at_header.path
    while _is_index(header, body, renames):
        header, body = header[1:], [(line, cells[1:] or [""]) for line, cells in body]
    named = [index for index, name in enumerate(header) if name.strip()]
    layout = Layout([header[index] for index in named], renames, at_header)
    rows: Rows = []
    for line, cells in body:
        where = Location(path, line)
        _check_shape(cells, header, where)
        pairs = zip(layout.columns, named, strict=True)
        rows.append((where, layout.row([column.read(cells[at], where) for column, at in pairs])))
    return rows


def _check_shape(cells: list[str], header: list[str], where: Location) -> None:
    width = max(index for index, name in enumerate(header) if name.strip()) + 1
    if not width <= len(cells) <= len(header):
        problem = f"this row has {len(cells)} cells, and the header has {len(header)}"
        fix = "give each row a cell for each column, and quote a cell that holds the delimiter"
        raise SuiteError(problem, fix, where)
    if cells == header:
        raise SuiteError("the header is repeated here", "remove this row", where)
    for number, (name, cell) in enumerate(zip(header, cells, strict=False), 1):
        if cell.strip() and not name.strip():
            problem = f"column {number} has a value here, but no name in the header"
            raise SuiteError(problem, "name the column, or remove it", where)
