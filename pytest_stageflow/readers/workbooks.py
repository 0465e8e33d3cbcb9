"""xlsx workbooks: which sheet holds the cases, and its cells as text.

calamine reads the cells. The XML is opened here only for what calamine does not give: cells that
hold an error, and a sheet's size without loading it.
"""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from pytest_stageflow.core import limits
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.readers.files import read_unpacked, warn
from pytest_stageflow.readers.headers import Lines, count_known, header_index, non_blank
from pytest_stageflow.readers.json_reader import Rows
from pytest_stageflow.readers.tables import table_rows

_NOTES = re.compile(r"\b(notes?|read ?me|about|info|instructions)\b", re.IGNORECASE)
_ROW_END = re.compile(rb"</(?:\w+:)?row>")
# The end of a value that is not empty.
_VALUE_END = re.compile(rb"</(?:\w+:)?[vt]>(?<!></[vt]>)")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)>')
_MOST_SPANNED_CELLS = 100_000_000
_CHUNK_BYTES = 1 << 20


class _Sheet(NamedTuple):
    part: str  # its file in the archive
    is_visible: bool


def read_workbook(
    path: Path, renames: Mapping[str, str], sheet: str | None, header: Sequence[str] = ()
) -> Rows:
    """The rows of the named sheet, or else of the only sheet that holds a table."""
    from python_calamine import CalamineWorkbook

    raw = read_unpacked(path)
    with _opened(raw, path) as (archive, sheets):
        if sheet is not None and sheet not in sheets:
            raise SuiteError(f'there is no sheet "{sheet}"', suggest(sheet, sheets), Location(path))
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        filled = {}
        for name in [sheet] if sheet else sheets:
            _refuse_stray_cells(archive.read(sheets[name].part), path)
            if lines := _sheet_lines(book, name):
                filled[name] = lines
        shown = {name: lines for name, lines in filled.items() if sheets[name].is_visible}
        if not filled:
            return []
        chosen = _choose_sheet(shown or filled, renames, path)
        _refuse_cell_errors(archive, sheets[chosen].part, path)
    return table_rows(filled[chosen], path, renames, header)


def count_workbook(path: Path, sheet: str | None, enough: int) -> int:
    """The rows under the header of the named sheet, or else of the longest that could be chosen."""
    with _opened(read_unpacked(path), path) as (archive, sheets):
        counts = [1]
        for name, (part, is_visible) in sheets.items():
            if name == sheet or (sheet is None and is_visible and not _NOTES.search(name)):
                counts.append(_filled_rows(archive, part, enough + 1))
        return max(counts) - 1


@contextmanager
def _opened(raw: bytes, path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, _Sheet]]]:
    """The archive and its sheets. Any damage that the block meets becomes a SuiteError."""
    from python_calamine import CalamineError

    if not raw:
        raise SuiteError("the file is empty", "save the workbook again", Location(path))
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            if sum(part.file_size for part in archive.infolist()) > 5 * limits.FILE_BYTES:
                raise SuiteError("the workbook is too large", "split it", Location(path))
            yield archive, _sheets(archive)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        fix = "save it as an Excel workbook (.xlsx) with no password"
        raise SuiteError(f"this is not an xlsx file: {error}", fix, Location(path)) from None


def _sheets(archive: zipfile.ZipFile) -> dict[str, _Sheet]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    return {
        sheet.attrib["name"]: _Sheet(
            part="xl/" + targets[link].lstrip("/").removeprefix("xl/"),
            is_visible=sheet.get("state", "visible") == "visible",
        )
        for sheet in sheets
        for attribute, link in sheet.items()
        if attribute.endswith("}id")
    }


def _filled_rows(archive: zipfile.ZipFile, part: str, enough: int) -> int:
    """Count rows with a value by searching the XML's text, since parsing it is too slow."""
    count = 0
    with archive.open(part) as file:
        while count < enough and (chunk := file.read(_CHUNK_BYTES)):
            # The row that a chunk ends in is counted with the next, if the rest of it has a value.
            *rows, _ = _ROW_END.split(chunk)
            count += sum(_VALUE_END.search(row) is not None for row in rows)
    return count


def _choose_sheet(lines: dict[str, Lines], renames: Mapping[str, str], path: Path) -> str:
    """The one sheet with a table, where the others are notes. Several tables are an error."""
    names = list(lines)
    if len(names) == 1:
        return names[0]
    headers = {name: own[header_index(own, renames)][1] for name, own in lines.items()}

    def is_table(name: str) -> bool:
        is_known = len(lines[name]) > 1 and count_known(headers[name], renames) > 0
        return is_known or len(headers[name]) > 1

    def is_notes(name: str) -> bool:
        return bool(_NOTES.fullmatch(name)) and not count_known(headers[name], renames)

    def pick(name: str) -> str:
        return f"pick one: dataset: {{path: {path.name}, sheet: {name}}}"

    tables = [name for name in names if is_table(name)]
    # One column under an unknown name may be notes, or may be the cases.
    single_columns = [
        name
        for name in names
        if name not in tables and len(lines[name]) > 1
        if not _NOTES.search(name) and not _NOTES.fullmatch(headers[name][0].strip())
    ]
    if len(tables) != 1 or (single_columns and is_notes(tables[0])):
        problem = f"several sheets hold data: {', '.join(names)}"
        raise SuiteError(problem, pick(names[0]), Location(path))
    for name in single_columns:
        problem = f'the sheet "{name}" is taken as notes, and "{tables[0]}" as the cases'
        warn(problem, pick(tables[0]), Location(path))
    return tables[0]


def _refuse_stray_cells(sheet: bytes, path: Path) -> None:
    """calamine allocates the whole span, and the releases for Python 3.10 abort if that fails."""
    rows, names = 0, set()
    for cell in _FILLED_CELL.finditer(sheet):
        names.add(cell[1])
        rows = max(rows, int(cell[2]))
    columns = 0
    for letter in max(names, key=lambda name: (len(name), name), default=b""):
        columns = columns * 26 + letter - ord("A") + 1
    if rows * columns > _MOST_SPANNED_CELLS:
        fix = "clear the stray cells far below or to the right of the table"
        raise SuiteError("a sheet spans too many cells", fix, Location(path))


def _refuse_cell_errors(archive: zipfile.ZipFile, part: str, path: Path) -> None:
    """calamine reads `#N/A`, and a formula that was never calculated, as a blank cell."""
    with archive.open(part) as file:
        for _, row in ElementTree.iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            where = Location(path, int(row.get("r", 0)) or None)
            for cell in row:
                name, kind, value = cell.get("r"), cell.get("t"), cell.findtext("{*}v")
                if kind == "e":
                    raise SuiteError(f"cell {name} holds {value}", "correct or clear it", where)
                is_blank = not value and kind not in ("str", "inlineStr")
                if is_blank and cell.find("{*}f") is not None:
                    fix = "open the workbook in a spreadsheet program and save it"
                    raise SuiteError(f"the formula in cell {name} has no result", fix, where)
            row.clear()


def _sheet_lines(book: Any, name: str) -> Lines:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except TypeError:  # python-calamine before 0.12, which Python 3.10 gets, always loads them
        sheet = book.get_sheet_by_name(name)
    grid = [[_cell_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    lines = [(number, cells) for number, cells in enumerate(grid, 1) if non_blank(cells)]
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
