"""CSV, TSV and xlsx files as people save them."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pytest_stageflow.suite import limits
from pytest_stageflow.suite.columns import Column, Layout, key_for
from pytest_stageflow.suite.errors import Location, SuiteError, suggest
from pytest_stageflow.suite.files import read_bytes, read_data
from pytest_stageflow.suite.json_reader import Rows

Lines = list[tuple[int, list[str]]]

_SAMPLE_LINES = 30
_NAME = re.compile(r"\s*[^\W\d][\w .:/()#-]{0,50}")


def read_delimited(path: Path, moves: Mapping[str, str]) -> Rows:
    text = read_data(path)
    if hint := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        delimiters, text = hint[1], text[hint.end() :]
    else:
        delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    previous = csv.field_size_limit(limits.CELL_CHARACTERS)
    try:
        delimiter = max(delimiters, key=lambda sign: _fit(_sample(text, sign, path), moves))
        return _rows(_split(text, delimiter, path), path, moves)
    finally:
        csv.field_size_limit(previous)


def _sample(text: str, delimiter: str, path: Path) -> Lines:
    try:
        return list(islice(_lines(text, delimiter, path, strict=False), _SAMPLE_LINES))
    except SuiteError:
        return []


def _split(text: str, delimiter: str, path: Path) -> Lines:
    bare = _unquoted(text) if delimiter == "\t" and '"' in text else []
    try:
        lines = list(_lines(text, delimiter, path, strict=True))
    except SuiteError:
        if bare:
            return bare
        raise
    starts = {line for line, _ in lines}
    for line, cells in bare:
        if line not in starts and len(cells) > 1 and all(cell.strip('" ') for cell in cells):
            problem = "this looks like a row, but is inside a quote that opens above it"
            fix = 'put that cell in quotes and double each quote in it (""), or save as CSV'
            raise SuiteError(problem, fix, Location(path, line))
    return lines


def _unquoted(text: str) -> Lines:
    """Many programs write TSV with no quoting at all. Empty if the text cannot be such a file."""
    lines = text.split("\n")
    bare = [(number, line.split("\t")) for number, line in enumerate(lines, 1) if line.strip()]
    is_even = len({len(cells) for _, cells in bare}) == 1
    return bare if is_even and max(map(len, lines)) <= limits.CELL_CHARACTERS else []


def _lines(
    text: str, delimiter: str, path: Path, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    # A header typed as "a, b, c" says that the space belongs to the delimiter.
    first = next((line for line in text[:10_000].split("\n") if delimiter in line), "")
    spaced = first.count(f"{delimiter} ") == first.count(delimiter) > 0
    spaced = spaced and text.count(f"{delimiter} ") >= text.count(delimiter) * 0.8
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=spaced
    )
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell is longer than {limits.CELL_CHARACTERS:,} characters"
            raise SuiteError(problem, "shorten it", Location(path, start)) from None
        problem = "a quoted cell does not end at its closing quote"
        fix = 'put the whole cell in quotes, and double each quote inside it ("")'
        raise SuiteError(problem, fix, Location(path, start)) from None


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _known(cells: list[str], moves: Mapping[str, str]) -> int:
    moved = {key_for(name) for name in moves}
    names = [cell for cell in _filled(cells) if _NAME.fullmatch(cell) or key_for(cell) in moved]
    return sum(Column.named(name).is_known or key_for(name) in moved for name in names)


def _header_index(lines: Lines, moves: Mapping[str, str]) -> int:
    """The first line, unless it is a title: narrower than a header further down."""
    top = [cells for _, cells in lines[:10]]
    comments = len(list(takewhile(lambda cells: cells[0].startswith("# "), top)))
    if comments < len(top) and _known(top[comments], moves) > _known(top[0], moves):
        return comments
    widest = 0
    for index, cells in enumerate(top):
        names = _filled(cells)
        if len(names) > widest:
            if known := _known(cells, moves):
                # "Title" or "Author, Jo" above the table is a known name too.
                wider = (at for at in range(index, len(top)) if len(_filled(top[at])) > len(names))
                return next((at for at in wider if _known(top[at], moves) > known), index)
            if len(names) > 1 and all(_NAME.fullmatch(name) for name in names):
                under_title = index > 0 and not _filled(lines[0][1])[0].strip().isidentifier()
                is_usual = sum(len(other) == len(cells) for _, other in lines) > len(lines) / 2
                if is_usual and (under_title or len(lines[0][1]) > 1):
                    return index
        widest = max(widest, len(names))
    return 0


def _fit(lines: Lines, moves: Mapping[str, str]) -> tuple[int, int, int]:
    """How well a delimiter explains the file."""
    if not lines:
        return (-1, 0, 0)
    start = _header_index(lines, moves)
    header = lines[start][1]
    even = sum(len(cells) == len(header) for _, cells in lines[start:]) if len(header) > 1 else 0
    return (_known(header, moves) if len(header) > 1 else 0, even, len(header))


def _rows(lines: Lines, path: Path, moves: Mapping[str, str]) -> Rows:
    if not lines:
        return []
    (header_line, header), *body = lines[_header_index(lines, moves) :]
    named = [index for index, name in enumerate(header) if name.strip()]
    layout = Layout([header[index] for index in named], moves, Location(path, header_line))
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


@dataclass(frozen=True)
class _Sheet:
    lines: Lines
    is_hidden: bool
    fault: SuiteError | None


def read_workbook(path: Path, moves: Mapping[str, str], sheet: str | None) -> Rows:
    sheets = _sheets(path)
    if sheet is not None and sheet not in sheets:
        raise SuiteError(f'there is no sheet "{sheet}"', suggest(sheet, sheets), Location(path))
    names = [sheet] if sheet else [name for name, each in sheets.items() if each.lines]
    names = [name for name in names if not sheets[name].is_hidden] or names
    if len(names) > 1:
        tables = [name for name in names if _is_table(sheets[name].lines, moves)]
        if len(tables) != 1:
            fix = f"pick one: dataset: {{path: {path.name}, sheet: {names[0]}}}"
            raise SuiteError(f"several sheets hold data: {', '.join(names)}", fix, Location(path))
        names = tables
    if not names:
        return []
    if fault := sheets[names[0]].fault:
        raise fault
    return _rows(sheets[names[0]].lines, path, moves)


def _is_table(lines: Lines, moves: Mapping[str, str]) -> bool:
    """As against a sheet of notes."""
    header = lines[_header_index(lines[:_SAMPLE_LINES], moves)][1]
    return len(header) > 1 or (len(lines) > 1 and _known(header, moves) > 0)


def _sheets(path: Path) -> dict[str, _Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    raw = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            if sum(part.file_size for part in archive.infolist()) > 5 * limits.FILE_BYTES:
                raise SuiteError("the workbook is too large", "split it", Location(path))
            book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
            parts = _sheet_parts(archive)
            return {
                about.name: _Sheet(
                    _sheet_lines(book.get_sheet_by_name(about.name)),
                    is_hidden=about.visible != SheetVisibleEnum.Visible,
                    fault=_first_fault(archive, parts[about.name], path),
                )
                for about in book.sheets_metadata
            }
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        fix = "save it as an Excel workbook (.xlsx) with no password"
        raise SuiteError(f"this is not an xlsx file: {error}", fix, Location(path)) from None


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Where each sheet is in the archive."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    return {
        sheet.attrib["name"]: "xl/" + targets[link].lstrip("/").removeprefix("xl/")
        for sheet in sheets
        for attribute, link in sheet.items()
        if attribute.endswith("}id")
    }


def _first_fault(archive: zipfile.ZipFile, part: str, path: Path) -> SuiteError | None:
    """calamine reads `#N/A`, and a formula that was never calculated, as a blank cell."""
    with archive.open(part) as file:
        for _, row in ElementTree.iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            where = Location(path, int(row.get("r", 0)) or None)
            for cell in row:
                name, kind, value = cell.get("r"), cell.get("t"), cell.findtext("{*}v")
                if kind == "e":
                    return SuiteError(f"cell {name} holds {value}", "correct or clear it", where)
                is_blank = not value and kind not in ("str", "inlineStr")
                if is_blank and cell.find("{*}f") is not None:
                    fix = "open the workbook in a spreadsheet program and save it"
                    return SuiteError(f"the formula in cell {name} has no result", fix, where)
            row.clear()
    return None


def _sheet_lines(sheet: Any) -> Lines:
    grid = [[_cell_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    lines = [(number, cells) for number, cells in enumerate(grid, 1) if _filled(cells)]
    # A cell that is merged down over several rows belongs to each, but only the first holds it.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in grid[top + 1 : bottom + 1]:
            cells[column : column + 1] = grid[top][column : column + 1]
    return lines


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value).replace("\r\n", "\n")
