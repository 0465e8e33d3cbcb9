"""Parquet files, which are tables whose cells have types. pyarrow, an extra, reads them."""

import datetime
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import read_unpacked, too_large
from pytest_stageflow.readers.headers import Column, Layout
from pytest_stageflow.readers.json_reader import Rows

_BATCH_ROWS = 1024
# What pandas calls an index that has no name.
_INDEX_PREFIX = "__index_level_"


def count_parquet(path: Path) -> int:
    """The number of rows, which the file's footer states."""
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def read_parquet(path: Path, renames: Mapping[str, str]) -> Rows:
    """The rows as the mappings of cases. A row's number stands in for its line."""
    records = read_records(path)
    if not records:
        return []
    names = [name for name in records[0][1] if not name.startswith(_INDEX_PREFIX)]
    layout = Layout(names, renames, Location(path))
    rows: Rows = []
    for where, record in records:
        if all(_is_blank(record[name]) for name in names):
            continue  # an empty row of the spreadsheet that the table was made from
        values = [_cell(column, record[column.header], where) for column in layout.columns]
        rows.append((where, layout.row(values, record)))
    return rows


def read_records(path: Path) -> Rows:
    """Each row as a mapping from a column's name to its value, in Python's types."""
    with _opened(path) as file:
        names = file.schema_arrow.names
        if twice := [name for name in names if names.count(name) > 1]:
            raise SuiteError(f'two columns are called "{twice[0]}"', "rename one", Location(path))
        batches = _batches(file, path)
        records = [row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")]
    return [(Location(path, number), record) for number, record in enumerate(records, 1)]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    raw = read_unpacked(path)
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        fix = 'pip install "pytest-stageflow[parquet]"'
        raise SuiteError("reading Parquet needs pyarrow", fix, Location(path)) from None
    try:
        yield pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw))
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        problem = f"the file cannot be read as Parquet: {error}"
        raise SuiteError(problem, "download or export it again", Location(path)) from None


def _batches(file: Any, path: Path) -> list[Any]:
    """All rows, unless they unpack to more than a file may hold."""
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    sizes = [group.total_byte_size for group in groups]
    if sum(sizes) > limits.FILE_BYTES:
        raise too_large(path, is_packed=True)
    # Those sizes count a repeated value once, so the rows are measured as well. One row may be
    # as large as its whole group, which bounds how many are safe to unpack at a time.
    rows_at_a_time = min(_BATCH_ROWS, 2 * limits.FILE_BYTES // max([*sizes, 1]))
    batches, size = [], 0
    for batch in file.iter_batches(rows_at_a_time, use_threads=False):
        size += sum(map(_unpacked_bytes, batch.columns))
        if size > limits.FILE_BYTES:
            raise too_large(path, is_packed=True)
        batches.append(batch)
    return batches


def _unpacked_bytes(column: Any) -> int:
    is_categorical = hasattr(column, "dictionary_decode")
    return int((column.dictionary_decode() if is_categorical else column).nbytes)


def _is_blank(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def _cell(column: Column, value: Any, where: Location) -> Any:
    try:
        data = _as_json(value)
    except ValueError as error:
        problem = f'column "{column.header}" holds {error}, which a case cannot hold'
        raise SuiteError(problem, "save the table without that column", where) from None
    return column.read(data, where) if isinstance(data, str) else data


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and math.isinf(value):
        raise ValueError("an infinite number")
    if isinstance(value, float) and math.isnan(value):
        return None  # how pandas marks a missing value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError("binary data") from None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | float) else str(value)
