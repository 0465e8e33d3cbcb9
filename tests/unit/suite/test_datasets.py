"""Files as people save them give the clean file's cases, or a message that names the cause."""

import contextlib
import csv
import io
import json

import openpyxl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.suite.datasets import read_dataset

CLEAN = 'id,question,expected.label,tags\na,Café?,yes,x;y\nb,"Two, ""three""\nfour",,\n'
CASES = [
    {"id": "a", "input": {"question": "Café?"}, "expected": {"label": "yes"}, "tags": ["x", "y"]},
    {"id": "b", "input": {"question": 'Two, "three"\nfour'}},
]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **source):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        found = read_dataset({"path": name, **source}, Location(tmp_path / "s.eval.yaml", 1))
        return [{key: value for key, value in case.data().items() if value != []} for case in found]

    return read


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


ROWS = list(csv.reader(io.StringIO(CLEAN)))
SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "cp1252.csv": CLEAN.encode("cp1252"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-le"),
    "semicolons.csv": table(ROWS, delimiter=";"),
    "sep-line.csv": "sep=;\n" + table(ROWS, delimiter=";"),
    "title.csv": "Support cases\nExported 5 May, at noon\n\n" + CLEAN,
    "padded-title.csv": "Cases,,,\n,,,\n" + CLEAN,
    "blank-rows.csv": CLEAN.replace("\nb,", "\n\n,,,\nb,") + "\n\n",
    "headings.csv": table([[" ID", "Question ", "EXPECTED.LABEL", " Tags "], *ROWS[1:]]),
    "empty-column.csv": table([[*row, ""] for row in ROWS]),
    "tabs.tsv": table(ROWS, delimiter="\t"),
    "book.xlsx": workbook(cases=[["Title"], [], *ROWS], notes=[["Just a note"]]),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, CASES)),
    "array.json": json.dumps(CASES, indent=2).encode("utf-16"),
    "wrapped.json": json.dumps({"name": "cases", "cases": CASES}),
    "list.yaml": yaml.safe_dump(CASES),
    "documents.yml": yaml.safe_dump_all(CASES),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_cases_however_the_file_was_saved(read, name):
    assert read(name, SAVED[name]) == CASES


BOMB = "- &a0 [x, x]\n" + "".join(f"- &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(9))
BROKEN = {
    "more.csv": ("id,q\na,1\nb,2,3\n", 3, "3 cells, and the header has 2"),
    "fewer.csv": ('id,q,r\na,"1\n1",2\nb,2\n', 4, "2 cells, and the header has 3"),
    "one-column.csv": ("question\nHello, world\nBye, now\n", 2, "2 cells"),
    "quote.csv": ('id,q\na,"open\nb,2\n', 2, "closing quote"),
    "same-column.csv": ("id,q,Q\na,1,2\n", 1, "both fill"),
    "unnamed.csv": ("id,,q\na,1,2\n", 2, "no name in the header"),
    "stray-column.csv": ("id,input.q,notes\na,1,2\n", 1, "metadata.notes"),
    "cell.csv": ("id,q:json\na,{x}\n", 2, 'column "q:json"'),
    "header-only.csv": ("id,q\n", 1, "no cases"),
    "unclosed.jsonl": ('{"q": 1}\n{"q": 2\n{"q": 3}\n', 2, "not valid JSON"),
    "twice.jsonl": ('{"q": 1}\n{"q": 2, "q": 3}\n', 2, "given twice"),
    "nan.jsonl": ('{"q": NaN}\n', 1, "not a JSON number"),
    "surrogate.jsonl": ('{"q": "\\ud83d"}\n', 1, "surrogate"),
    "no-mapping.json": ('[\n{"q": 1},\n"text"\n]', 3, "must be a mapping"),
    "other-key.json": ('{"rows": ["q"]}', 1, "no list of cases"),
    "typo.jsonl": ('{"input": 1, "tag": ["a"]}\n', 1, 'did you mean "tags"'),
    "deep.jsonl": ('{"q": ' + "[" * 100_000, 1, "nested"),
    "deep.yaml": ("[" * 500, 1, "nested"),
    "bomb.yaml": (BOMB, 7, "aliases expand"),
    "tag.yaml": ("- q: !!python/object:os.system x", 1, "YAML tag"),
    "renamed.xlsx": ("id,q\n", None, "not an xlsx file"),
    "two-tables.xlsx": (workbook(a=ROWS, b=ROWS), None, "sheet: a"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_names_the_line_and_the_cause(read, name):
    content, line, cause = BROKEN[name]
    with pytest.raises(SuiteError) as caught:
        read(name, content)
    assert (caught.value.where.path.name, caught.value.where.line) == (name, line)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("limit", "cause"), [("FILE_BYTES", "larger than"), ("CELL_CHARACTERS", "longer than")]
)
def test_size_limits(read, monkeypatch, limit, cause):
    monkeypatch.setattr(f"pytest_stageflow.core.limits.{limit}", 50)
    with pytest.raises(SuiteError, match=cause):
        read("big.csv", "id,q\na," + "x" * 100)


def test_cells_stay_the_text_that_was_typed(read):
    cells = ["007", "1,5", "true", '{"a":""}', " padded ", "", "x" * 200_000]
    found = read("t.csv", table([["id", "q"], *enumerate(cells)]))
    assert [case["input"]["q"] for case in found] == cells


def test_yaml_keeps_look_alikes_as_text(read):
    (case,) = read(
        "c.yaml", "- {id: 010, expected: no, time: 1:30, day: 2024-01-05, n: 1.5, b: true}"
    )
    assert (case["id"], case["expected"]) == ("010", "no")
    assert case["input"] == {"time": "1:30", "day": "2024-01-05", "n": 1.5, "b": True}


def test_a_workbooks_numbers_and_a_named_sheet(read):
    content = workbook(a=ROWS, b=[["id", "n", "x", "flag"], [1, 7, 0.1 + 0.2, True]])
    (case,) = read("b.xlsx", content, sheet="b")
    assert (case["id"], case["input"]) == ("1", {"n": "7", "x": "0.3", "flag": "true"})


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.csv", "Text,Label,n:json\nhi,a,3\n"), ("t.jsonl", '{"text": "hi", "label": "a", "n": 3}')],
)
def test_columns_say_where_a_column_goes(read, name, content):
    (case,) = read(name, content, columns={"label": "expected.label"})
    assert (case["input"], case["expected"]) == ({"text": "hi", "n": 3}, {"label": "a"})
    with pytest.raises(SuiteError, match='did you mean "label"'):
        read(name, content, columns={"lable": "expected.label"})


def test_columns_keep_a_null_in_the_input(read):
    rows = '{"q": "a", "context": null, "label": null}\n{"q": "b", "label": "x"}'
    first, second = read("t.jsonl", rows, columns={"label": "expected.label"})
    assert (first["input"], second["input"]) == ({"q": "a", "context": None}, {"q": "b"})
    assert "expected" not in first


def test_paths_globs_and_inline_cases_in_one_list(tmp_path):
    for name in ("a1", "a2", "b"):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"id": name, "q": 1}))
    found = read_dataset(["a*.jsonl", "b.jsonl", {"id": "c"}], Location(tmp_path / "s.eval.yaml"))
    assert [case.id for case in found] == ["a1", "a2", "b", "c"]


def test_an_id_from_content_survives_a_reordering(read):
    forward, backward = read("a.csv", "q\none\ntwo\n"), read("b.csv", "q\ntwo\none\n")
    assert forward == backward[::-1]


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a"), max_size=12)
texts |= st.text(',;\t"|\n a', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.tuples(texts, texts), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_reads_back(read, rows, delimiter, encoding, quoting):
    lines = [["id", "q", "r"], *([f"c{n}", *row] for n, row in enumerate(rows))]
    found = read("p.csv", table(lines, delimiter=delimiter, quoting=quoting).encode(encoding))
    assert [(case["input"]["q"], case["input"]["r"]) for case in found] == rows


words = st.sampled_from(["Hello", "Why not?", "title", "input", "id", "3 m", ""])


@given(
    st.sampled_from([["question", "topic"], ["Question", "Topic"], ["What is it?", "Topic"]]),
    st.lists(st.tuples(words.filter(bool), words, words), min_size=1, max_size=5),
    st.sampled_from(["csv", "xlsx"]),
)
def test_no_row_is_lost_in_silence(read, header, rows, kind):
    lines = [[*header, ""], *([f"{first} {n}", *rest] for n, (first, *rest) in enumerate(rows))]
    with collecting_warnings([]) as warnings, contextlib.suppress(SuiteError):
        found = read(f"p.{kind}", table(lines) if kind == "csv" else workbook(cases=lines))
        assert len(found) == len(rows) or warnings


@given(st.lists(st.text("aé,;\"'<&\n 07", max_size=8).map(str.strip), min_size=1, max_size=4))
def test_any_workbook_reads_back(read, cells):
    found = read("p.xlsx", workbook(cases=[["id", "q"], *enumerate(cells)]))
    assert [case["input"]["q"] for case in found] == cells


@given(st.lists(values, min_size=1, max_size=4), st.sampled_from(["jsonl", "json", "yaml"]))
def test_any_data_reads_back(read, inputs, kind):
    rows = [{"id": f"c{n}", "input": {"x": value}} for n, value in enumerate(inputs)]
    written = {
        "jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        "json": json.dumps(rows, indent=1),
        "yaml": yaml.safe_dump(rows),
    }
    assert read(f"p.{kind}", written[kind]) == rows


@given(
    st.binary(max_size=40) | st.text('{}[]":,-&*!|>#\n a1', max_size=40),
    st.sampled_from(["csv", "tsv", "json", "jsonl", "yaml", "xlsx"]),
)
def test_any_file_gives_cases_or_a_located_error(read, content, kind):
    try:
        outcome = read(f"p.{kind}", content)
    except SuiteError as error:
        outcome = error.where and error.fix
    assert outcome


@pytest.mark.parametrize(
    "cell", ["N/A", "n.a.", "#N/A", "-", "\u2014", "?", "NaN", "null", "0.0", "(none)", "No."]
)
def test_a_placeholder_excuses_no_case(read, cell):
    assert read("d.csv", f"id,input,skip,xfail\na,q,{cell},{cell}\n") == [{"id": "a", "input": "q"}]


@pytest.mark.parametrize("cell", ["x", "\u2713", "no refunds yet", "#12"])
def test_a_mark_or_a_reason_excuses_a_case(read, cell):
    assert read("d.csv", f"id,input,skip\na,q,{cell}\n")[0]["skip"] == cell


def in_every_format(count):
    rows = [{"id": f"c{n}", "input": "two\n- lines", "tags": ["a", "b"]} for n in range(count)]
    cells = [["id", "input"], *([row["id"], row["input"]] for row in rows), ["", ""]]
    return {
        "plain.csv": table(cells),
        "titled.tsv": "My cases\n\n" + table(cells, delimiter="\t"),
        "lines.jsonl": "\n\n".join(map(json.dumps, rows)),
        "array.json": json.dumps(rows, indent=1),
        "wrapped.json": json.dumps({"cases": rows}),
        "list.yaml": "# Cases\n---\n" + yaml.safe_dump(rows),
        "wrapped.yaml": yaml.safe_dump({"about": [1, 2], "cases": rows, "notes": [1, 2]}),
        "documents.yaml": yaml.safe_dump_all(rows, explicit_start=True),
        "flow.yaml": json.dumps(rows),
        "book.xlsx": workbook(Cases=cells, Notes=[["a line"]] * 20),
    }


@pytest.mark.parametrize("name", in_every_format(1))
def test_too_many_rows_are_refused_before_any_is_read(read, monkeypatch, name):
    monkeypatch.setattr("pytest_stageflow.core.limits.TRIALS", 5)
    assert len(read(name, in_every_format(5)[name])) == 5
    monkeypatch.delattr("pytest_stageflow.suite.datasets.read_rows")
    with pytest.raises(SuiteError, match=f"{name}: the dataset has more than 5 cases"):
        read(name, in_every_format(6)[name])


def test_rows_count_across_files_and_repeats(tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_stageflow.core.limits.TRIALS", 9)
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"input\n{name}1\n{name}2\n")
    with pytest.raises(SuiteError, match=r"b\.csv: .* more than 3 cases of 3 trials each"):
        read_dataset("*.csv", Location(tmp_path / "s.eval.yaml", 1), trials_per_case=3)
