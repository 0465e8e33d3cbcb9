"""A suite's `dataset`, in any of its forms, into cases."""

import glob
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from pytest_stageflow.core import limits
from pytest_stageflow.core.cases import Case, content_id, read_case
from pytest_stageflow.core.data import place
from pytest_stageflow.core.errors import Location, SuiteError, errors_at
from pytest_stageflow.core.options import Options, parse
from pytest_stageflow.readers.files import decoding_as, format_of, is_file, require_file, warn
from pytest_stageflow.readers.headers import Layout
from pytest_stageflow.readers.json_reader import Rows, count_json, read_json_rows
from pytest_stageflow.readers.parquet import count_parquet, read_parquet
from pytest_stageflow.readers.tables import count_delimited, read_delimited
from pytest_stageflow.readers.workbooks import count_workbook, read_workbook
from pytest_stageflow.readers.yaml_reader import count_yaml, read_yaml_rows
from pytest_stageflow.suite.fields import beside

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_YAML_SUFFIXES = (".yaml", ".yml")
_NOT_DATASETS = (
    ".eval.yaml",
    ".eval.yml",
    ".recording.jsonl",
    ".baseline.json",
    ".calibration.json",
    ".rules.yaml",
)


class Source(Options):
    """A dataset file or glob, with how to read its columns."""

    path: str
    columns: dict[str, str] = Field(default_factory=dict)
    sheet: str | None = None
    header: list[str] = Field(default_factory=list)
    list_key: str | None = None
    encoding: str | None = None


class _File(NamedTuple):
    path: Path
    source: Source


def read_dataset(
    dataset: Any, where: Location, *, is_draft: bool = False, trials_per_case: int = 1
) -> list[Case]:
    """Every case of a `dataset` key. A draft may have none, or name files not yet written."""
    parts = list(_cases_and_files(dataset, where, is_draft))
    _refuse_too_many_rows(parts, where, trials_per_case)
    cases: list[Case] = []
    for here, part in parts:
        if isinstance(part, _File):
            with errors_at(here), decoding_as(part.source.encoding):
                cases += [read_case(row, line) for line, row in read_rows(part.path, part.source)]
        else:
            cases.append(read_case(part, here))
    if not cases and not is_draft:
        raise SuiteError("the dataset has no cases", "add at least one", where)
    _number_repeated_rows(cases)
    _refuse_duplicate_ids(cases)
    return cases


def _cases_and_files(
    dataset: Any, where: Location, is_draft: bool
) -> Iterator[tuple[Location, Any]]:
    """Each case that is written in place, and a `_File` for each file, after its entry's line."""
    seen: set[tuple[Path, str]] = set()
    for here, entry in _entries(dataset, where):
        if not _is_source(entry, alone=entry is dataset):
            yield here, entry
            continue
        source = parse(Source, entry if isinstance(entry, dict) else {"path": entry}, here)
        with errors_at(here):
            paths = _files_so_far(entry, here) if is_draft else _files(entry, here)
        for path in paths:
            reading = (path.resolve(), source.model_dump_json(exclude={"path"}))
            # Two globs that overlap would otherwise pass for repeated rows.
            if reading in seen:
                problem = f"{path.name} is in the dataset twice"
                raise SuiteError(problem, "name each file once", here)
            seen.add(reading)
            yield here, _File(path, source)


def _refuse_too_many_rows(parts: Rows, where: Location, trials_per_case: int) -> None:
    """Count rows without parsing them, so that a huge dataset is refused quickly.

    A count may fall short, so the limit on a run's trials is checked again when they are known.
    """
    left = limits.TRIALS // trials_per_case
    for here, part in parts:
        if isinstance(part, _File):
            with errors_at(here), decoding_as(part.source.encoding):
                left -= _count_rows(part.path, part.source, enough=left + 1)
        else:
            left -= 1
        if left < 0:
            culprit = Location(part.path) if isinstance(part, _File) else where
            raise too_many_cases(culprit, trials_per_case)


def _count_rows(path: Path, source: Source, enough: int) -> int:
    """How many rows the file has at least. Counting may stop once there are `enough`."""
    suffix = format_of(path)
    if suffix in (".csv", ".tsv"):
        return count_delimited(path, source.columns, source.header, enough)
    if suffix == ".xlsx":
        return count_workbook(path, source.sheet, enough)
    if suffix == ".parquet":
        return count_parquet(path)
    if suffix in _JSON_SUFFIXES:
        return count_json(path, source.list_key, enough)
    if suffix in _YAML_SUFFIXES:
        return count_yaml(path, source.list_key, enough)
    return 0


def too_many_cases(where: Location, trials_per_case: int = 1) -> SuiteError:
    problem = f"the dataset has more than {limits.TRIALS // trials_per_case:,} cases"
    fix = "split it over several runs"
    if trials_per_case > 1:
        problem += f" of {trials_per_case} trials each"
        fix = f"use fewer repeats, or {fix}"
    return SuiteError(f"{problem}, so the run has more than {limits.TRIALS:,} trials", fix, where)


def dataset_files(dataset: Any, where: Location) -> list[Path]:
    """The files that a `dataset` key names, with globs expanded."""
    entries = _entries(dataset, where)
    sources = [(here, entry) for here, entry in entries if _is_source(entry, entry is dataset)]
    return [path for here, entry in sources for path in _files(entry, here)]


def _entries(dataset: Any, where: Location) -> Rows:
    if isinstance(dataset, list):
        return [(place(dataset, index, where), entry) for index, entry in enumerate(dataset)]
    if isinstance(dataset, str | dict):
        return [(where, dataset)]
    raise SuiteError("the dataset has no cases", "give a path, or a list of cases", where)


def _is_source(entry: Any, alone: bool) -> bool:
    """In a list, `{path: ...}` with other keys is a case whose input is called path."""
    if not isinstance(entry, dict):
        return isinstance(entry, str)
    has_header = entry.keys() == {"path", "header"} and isinstance(entry["header"], list)
    has_encoding = "encoding" in entry and entry.keys() <= Source.model_fields.keys()
    has_options = has_header or has_encoding or bool({"columns", "sheet", "list_key"} & {*entry})
    return alone or ("path" in entry and (len(entry) == 1 or has_options))


def _files(entry: Any, where: Location) -> list[Path]:
    name = entry.get("path", "") if isinstance(entry, dict) else entry
    path = beside(name, where)
    if is_file(path) or not set("*?[") & set(str(name)):
        return [require_file(path)]
    folder = getattr(name, "where", where).path.parent
    found = sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
    paths = [folder / match for match in found if not match.endswith(_NOT_DATASETS)]
    # Excel leaves a lock file beside a workbook that is open.
    paths = [path for path in paths if is_file(path) and not path.name.startswith("~$")]
    if not paths:
        raise SuiteError(f'no file matches "{name}"', "patterns start at the suite's folder")
    return paths


def _files_so_far(entry: Any, where: Location) -> list[Path]:
    """For a draft: the files that exist and are not empty."""
    try:
        return [path for path in _files(entry, where) if path.stat().st_size]
    except SuiteError:
        return []


def read_rows(path: Path, source: Source) -> Rows:
    """A file's rows, each with its line, by the reader that its suffix calls for."""
    suffix = format_of(path)
    if source.header and (suffix not in TABLE_SUFFIXES or not "".join(source.header).strip()):
        raise SuiteError('"header" names the columns of a CSV, TSV or xlsx file', "remove it")
    if source.list_key is not None and suffix not in (*_JSON_SUFFIXES, *_YAML_SUFFIXES):
        raise SuiteError('"list_key" names a list in a JSON or YAML file', "remove it")
    if suffix in (".csv", ".tsv"):
        rows = read_delimited(path, source.columns, source.header)
    elif suffix == ".xlsx":
        rows = read_workbook(path, source.columns, source.sheet, source.header)
    elif suffix == ".parquet":
        rows = read_parquet(path, source.columns)
    elif suffix in _JSON_SUFFIXES:
        rows = _renamed_keys(read_json_rows(path, source.list_key), source.columns)
    elif suffix in _YAML_SUFFIXES:
        rows = _renamed_keys(read_yaml_rows(path, source.list_key), source.columns)
    else:
        fix = "save it as .jsonl, .json, .csv, .tsv, .yaml, .xlsx or .parquet"
        raise SuiteError(f"{path.name} is not in a known format", fix)
    if not rows:
        raise SuiteError("the file has no cases", "add at least one", Location(path, 1))
    return rows


def _renamed_keys(rows: Rows, moves: dict[str, str]) -> Rows:
    """Apply `columns` to the keys of flat JSON or YAML rows."""
    if not moves or not rows or not all(isinstance(row, dict) for _, row in rows):
        return rows
    keys = list(dict.fromkeys(key for _, row in rows for key in row))
    layout = Layout(keys, moves, rows[0][0])
    return [(where, layout.row([row.get(key) for key in keys], row)) for where, row in rows]


def _number_repeated_rows(cases: list[Case]) -> None:
    """Equal rows with no id get the same hash. The first keeps it, and the others add a number."""
    times: Counter[str] = Counter()
    repeats = []
    for case in cases:
        times[case.id] += 1
        if times[case.id] > 1 and case.id == content_id(case):
            case.id += f"-{times[case.id]}"
            repeats.append(case)
    if repeats and repeats[0].where:
        problem = "this row repeats an earlier one, and counts as a case of its own"
        if len(repeats) > 1:
            problem += f" ({len(repeats):,} rows do)"
        warn(problem, "remove the repeats, or give each row an id", repeats[0].where)


def _refuse_duplicate_ids(cases: list[Case]) -> None:
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(case.id, case)) is not case:
            problem = f'two cases have the id "{case.id}"; the other is at {first.where}'
            raise SuiteError(problem, "give each its own id", case.where)
