"""Datasets in the forms in which they are published."""

import datetime
import decimal
import gzip
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.suite.datasets import read_dataset
from pytest_stageflow.suite.templates import Template

ROWS = [{"input": "one", "expected": "a"}, {"input": "two", "expected": "b"}]
CSV = "input,expected\none,a\ntwo,b\n"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


def parquet(rows, **options):
    table = pyarrow.table(rows) if isinstance(rows, dict) else pyarrow.Table.from_pylist(rows)
    file = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, file, **options)
    return file.getvalue().to_pybytes()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **source):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with collecting_warnings([]) as read.warnings:
            return read_dataset([{"path": name, **source}], Location(tmp_path / "s.eval.yaml", 1))

    return read


SAME = {
    "d.csv.gz": (gzip.compress(CSV.encode("utf-16")), {}),
    "d.TSV.GZ": (gzip.compress(CSV.replace(",", "\t").encode()), {}),
    "d.json.gz": (gzip.compress(json.dumps({"rows": ROWS}).encode()), {}),
    "d.parquet": (parquet(ROWS), {}),
    "index.parquet": (parquet([{**row, "__index_level_0__": 4} for row in ROWS]), {}),
    "moved.parquet": (
        parquet({"q": ["one", "two"], "a": ["a", "b"]}),
        {"columns": {"q": "input", "a": "expected"}},
    ),
    "any-key.json": (json.dumps({"keywords": ["x"], "none": [], "examples": ROWS}), {}),
    "any-key.yaml": ("name: x\ntests:\n" + "".join(f"- {json.dumps(r)}\n" for r in ROWS), {}),
    "split.json": (json.dumps({"train": [{"q": 1}], "test": ROWS}), {"list_key": "test"}),
    "split.yaml": (json.dumps({"cases": [{"q": 1}], "test": ROWS}), {"list_key": "test"}),
    "pandas.csv": (",input,expected\n7,one,a\n3,two,b\n", {}),
    "pandas-twice.csv": (",Unnamed: 0,input,expected\n0,0,one,a\n1,1,two,b\n", {}),
    "r.csv": ('"","input","expected"\n"1","one","a"\n"2","two","b"\n', {}),
    "bare.csv": ("one;a\ntwo;b\n", {"header": ["input", "expected"]}),
}


@pytest.mark.parametrize("name", SAME)
def test_a_published_form_gives_the_plain_files_cases(read, name):
    plain = [case.data() for case in read("plain.csv", CSV)]
    content, source = SAME[name]
    assert [case.data() for case in read(name, content, **source)] == plain
    assert not read.warnings


REFUSED = {
    "pointer.parquet": (POINTER, {}, "git lfs pull"),
    "pointer.csv.gz": (POINTER, {}, "git lfs pull"),
    "pointer.xlsx": (POINTER, {}, "git lfs pull"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], {}, "cannot be unpacked"),
    "plain.csv.gz": (CSV, {}, "cannot be unpacked"),
    "cut.parquet": (parquet(ROWS)[:-20], {}, "cannot be read as Parquet"),
    "image.parquet": (parquet([{"scan": {"bytes": b"\x89PNG"}}]), {}, '"scan" holds binary'),
    "splits.json": (json.dumps({"train": ROWS, "test": ROWS}), {}, "list_key: train"),
    "typo.json": (json.dumps({"test": ROWS}), {"list_key": "tests"}, 'did you mean "test"'),
    "twice.json": ('{"a": [{"q": 1}], "a": [{"q": 2}]}', {}, "given twice"),
    "columns.json": ('{"q": {"0": "a", "1": "b"}}', {}, 'orient="records"'),
    "comma.json": ('[{"q": 1},\n]', {}, "a comma comes before"),
    "comment.jsonl": ('// mine\n{"q": 1}', {}, "has a comment"),
    "lone.yaml": ("input: a\ngraders:\n- {type: x}\n", {}, "no list of cases"),
    "labels.csv": (",input\nfirst,one\n", {}, "no name in the header"),
    "headed.csv": (CSV, {"header": ["q", "expected"]}, "a header of its own"),
    "narrow.csv": ("one,a\n", {"header": ["input"]}, "2 cells, and the header has 1"),
    "header.jsonl": ('{"q": 1}', {"header": ["q"]}, "CSV, TSV or xlsx"),
    "equal-cells.csv": ("What is 2 + 2?,4,4\nAnd 1 + 2?,3,4\n", {}, "header: [NAME"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_is_named(read, name):
    content, source, cause = REFUSED[name]
    with pytest.raises(SuiteError) as caught:
        read(name, content, **source)
    assert cause in str(caught.value)


def test_parquet_cells_become_json(read):
    row = {
        "id": 7,
        "chat": [{"role": "user"}],
        "day": datetime.date(2025, 3, 1),
        "price": decimal.Decimal("1.10"),
        "score": float("nan"),
        "tags": ["a"],
    }
    (case,) = read("d.parquet", parquet([row]))
    assert (case.id, case.tags, case.where.line) == ("7", ["a"], 1)
    assert case.input == {"chat": row["chat"], "day": "2025-03-01", "price": "1.10", "score": None}


def test_an_empty_row_in_parquet_is_no_case(read):
    rows = [{"q": "a", "n": 1.0}, {"q": "", "n": float("nan")}, {"q": None, "n": 0.0}]
    assert [case.where.line for case in read("d.parquet", parquet(rows))] == [1, 3]


def test_parquet_names_its_extra(read, monkeypatch):
    content = parquet(ROWS)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SuiteError, match=r"stageflow\[parquet\]"):
        read("d.parquet", content)


PACKED = {
    "d.jsonl.gz": gzip.compress(b" " * 200_000),
    "long.parquet": parquet([{"q": "a" * 200_000}], compression="zstd", write_statistics=False),
    "repeated.parquet": parquet([{"q": "a" * 1000}] * 200),
    "categories.parquet": parquet({"q": pyarrow.array(["a" * 1000] * 200).dictionary_encode()}),
}


@pytest.mark.parametrize("name", PACKED)
def test_the_size_limit_is_on_what_a_file_unpacks_to(read, monkeypatch, name):
    monkeypatch.setattr("pytest_stageflow.core.limits.FILE_BYTES", 100_000)
    with pytest.raises(SuiteError, match="once it is unpacked"):
        read(name, PACKED[name])


@pytest.mark.parametrize("name", SAME)
def test_too_many_rows_are_refused_unread(read, monkeypatch, name):
    monkeypatch.setattr("pytest_stageflow.core.limits.TRIALS", 1)
    monkeypatch.delattr("pytest_stageflow.suite.datasets.read_rows")
    content, source = SAME[name]
    with pytest.raises(SuiteError, match="more than 1 cases"):
        read(name, content, **source)


def test_a_repeated_row_gets_a_number_and_the_first_keeps_its_id(read):
    (alone,) = read("one.csv", "q\na\n")
    ids = [case.id for case in read("d.csv", "q\na\nb\na\na\n")]
    assert [ids[0], *ids[2:]] == [alone.id, f"{alone.id}-2", f"{alone.id}-3"]
    assert [(each.where.line, "2 rows" in each.problem) for each in read.warnings] == [(4, True)]


def test_a_file_that_two_globs_match_is_no_repeat(tmp_path):
    (tmp_path / "d.csv").write_text(CSV)
    with pytest.raises(SuiteError, match="in the dataset twice"):
        read_dataset(["*.csv", "d.*"], Location(tmp_path / "s.eval.yaml"))


def test_files_that_could_be_read_in_a_new_way_keep_their_cases(read):
    assert read("d.csv", "Unnamed: 0,q\n0,a\n")[0].input == {"unnamed:0": "0", "q": "a"}
    assert read("d.jsonl", '{"docs": [{"a": 1}]}')[0].input == {"docs": [{"a": 1}]}
    assert read("d.json", '{"input": [{"a": 1}]}')[0].input == [{"a": 1}]


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("one,good\ntwo,good\n", True),
        ("Where is Lima?,Peru\nWhere is Quito?,Ecuador\n", True),
        ("apples,12\npears,7\n", True),
        ("question,answer\nWhere is Lima?,Peru\n", False),
        ("Customer message,Order no,Correct?\nHi,1,yes\n", False),
        ("id,What did they ask?\na,Hi\n", False),
    ],
)
def test_a_header_that_looks_like_data_is_warned_of(read, text, warns):
    read("d.csv", text)
    assert any("looks like a case" in each.problem for each in read.warnings) == warns


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("Note: {{ note }}.", "Note: ."),
        ("{{ note | tojson }} {{ input }}", 'null {"note": null}'),
        ('{"note": {{ note }}}', '{"note": null}'),
        ("Total: {{ expected.total }}", "Total: null"),
    ],
)
def test_a_missing_value_is_blank_but_in_json_and_beside_expected(tmp_path, source, text):
    template = Template(source, Location(tmp_path))
    assert template.render({"note": None}, expected={"total": None}) == text
