"""What spreadsheets, exports and pasting do to a file, where it could be misread in silence."""

import io

import openpyxl
import pytest

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.suite.datasets import read_dataset

TABLE = "id,question,expected\na,Why?,yes\nb,How?,yes\n"
CASES = [("a", {"question": "Why?"}, "yes"), ("b", {"question": "How?"}, "yes")]
JSONL = "".join(
    f'{{"id": "{name}", "question": "{given["question"]}", "expected": "yes"}}\n'
    for name, given, _ in CASES
)


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        cases = read_dataset(name, Location(tmp_path / "s.eval.yaml", 1))
        return [(case.id, case.input, case.expected) for case in cases]

    return read


def workbook(cells=None, merge=None, other=None, other_state="visible", table=TABLE, name="other"):
    book = openpyxl.Workbook()
    for line in table.splitlines():
        book.active.append(line.split(","))
    for cell, value in (cells or {}).items():
        book.active[cell] = value
    if merge:
        book.active.merge_cells(merge)
    if other:
        sheet = book.create_sheet(name)
        sheet.sheet_state = other_state
        for row in other:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


SAVED = {
    "fenced.csv": f"```csv\n{TABLE}```\n",
    "fenced.jsonl": f"\n```json\n{JSONL}```",
    "fenced.yaml": "```yaml\n" + JSONL.replace("{", "- {") + "```\n",
    "comment.csv": "# exported, by Jo, today\n" + TABLE,
    "called-title.csv": "Title\n\n" + TABLE,
    "properties.csv": "Title,Support cases,\nAuthor,Jo,\n" + TABLE,
    "wide-title.csv": "Support cases,March 2025,Draft\n\n" + TABLE,
    "dated-title.xlsx": workbook(table="Cases\nExported,2025-03-01,Jo\n" + TABLE),
    "merged.xlsx": workbook(merge="C2:C3"),
    "hidden-sheet.xlsx": workbook(other=[["x", "y"], [1, 2]], other_state="hidden"),
    "error-in-notes.xlsx": workbook(other=[["Notes"], ["#REF!"]]),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_cases(read, name):
    assert read(name, SAVED[name]) == CASES


def nested(text):
    return "[" * 60 + text + "]" * 60


COLUMN = "question\nRefund me\nWhere is it\nHello\nThanks\n"
BROKEN = {
    "note.xlsx": (workbook({"B3": "check this"}, table=COLUMN), 3, "no name in the header"),
    "note.csv": ("What is it?,Topic,\na,b,\nc,d,check\ne,f,\n", 3, "no name in the header"),
    "all-too-wide.csv": ("question,answer\na,b,c\nd,e,f\ng,h,i\n", 2, "3 cells"),
    "far-cell.xlsx": (workbook({"XFD1048576": " "}), None, "too many cells"),
    "notes-table.xlsx": (
        workbook(table=COLUMN, other=[["Owner", "Jo"], ["Updated", "May"]], name="Notes"),
        None,
        "several sheets",
    ),
    "error.xlsx": (workbook({"C3": "#N/A"}), 3, "cell C3 holds #N/A"),
    "formula.xlsx": (workbook({"C2": "=1+1"}), 2, "formula in cell C2 has no result"),
    "second-table.xlsx": (workbook(other=[["input"], ["When?"]]), None, "several sheets"),
    "inches.tsv": ('id\tq\na\t"open\nb\tsize 5"\nc\tx\n', 3, "inside a quote"),
    "nul.csv": (TABLE.replace("How", "How\0"), 3, "NUL"),
    "fenced.jsonl": ('\n```\n{"q": 1}\n{q: 2}\n```\n', 4, "not valid JSON"),
    "order.yaml": ("- q: Café \U0001f600\n- q: Where is order #123?\n", 2, '"#123" starts a'),
    "pasted-indent.yaml": ("- metadata:\n  \xa0\xa0by: Jo\n", 2, "no-break space"),
    "pasted-gap.yaml": ("- id: a\n  q:\xa0Why?\n  r: x\n", 2, "no-break space"),
    "number.yaml": ("- q: Which?\n  expected: #123\n", 2, '"#123" starts a'),
    "colour.yaml": ("- q: Which?\n  expected: #ff0000\n", 2, '"#ff0000" starts a'),
    "pasted-only-key.yaml": ("- expected:\n    label:\xa0yes\n", 2, "no-break space"),
    "deep-aliases.yaml": (f"- &a {nested('x')}\n- {nested('*a')}\n", 2, "nested over"),
    "long-aliases.yaml": (f"- &a {'x' * 10**5}\n- [{'*a, ' * 2001}]\n", 2, "more than 200 MB"),
    "twice.json": ('{"cases": [{"q": 1}], "cases": [{"q": 2}]}', 1, "given twice"),
    "template.yaml": ("- q: Order #{{ order }}\n", 1, "starts a comment"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_the_line_and_the_cause(read, name):
    content, line, cause = BROKEN[name]
    with pytest.raises(SuiteError, match=cause) as raised:
        read(name, content)
    assert raised.value.where.line == line


GUESSES = {
    "title.csv": ("Support cases\nquestion,answer\nWhy,So\nHow,Thus\n", 2, [2]),
    "title-apart.csv": ("Support cases\n\nWhat is it?,Topic\nWhy,So\nHow,Thus\n", 2, []),
    "title-over-known.csv": ("Support cases\n" + TABLE, 2, []),
    "commas.csv": ("User question\nHello, world\nBye, now\nYes, please\n", 2, [2]),
    "properties.csv": ("Title,Cases\nAuthor,Jo\ninput,expected\nWhy,So\n", 1, [3]),
    "one-column.csv": ("Support cases\n\ninput\nWhy\nHow\n", 2, []),
    "header-or-row.csv": ("Field,Type\nid,integer\nname,text\n", 2, [2]),
    "row.csv": ("field,type\ninput,output\nname,text\n", 2, []),
    "double-spaced.csv": ("Field,Type\n\nid,integer\n\nname,text\n", 2, [3]),
    "grouped.csv": ("Text,Language\nHello,en\n\nApa kabar,id\nPagi,id\n", 3, [4]),
    "words.csv": ("Word\nhouse\ninput\ndog\n", 3, [3]),
    "blank-column.csv": ("Refunds,\n,\nQuestion,Notes\nWhy,\nHow,\n", 2, []),
    "note-after-gap.csv": ("Question,\nWhy,\n,\nHow,check\nWhen,\n", 1, [4]),
    "inches.csv": ('id,input,expected\na,"Hi,x\nb,Why,z\nc,size 27",y\n', 1, [3]),
    "prose.csv": ('id,input\na,"Hi\nJo, how are you"\n', 1, []),
    "comma.yaml": ("- {q: Café}\n- {q: Hello, refund me}\n", 2, [2]),
    "thousands.yaml": ("- expected: {n: 1,000, m: 2}\n", 1, [1]),
    "nulls.yaml": ("- input: {a: 1, b: , c : , d: null}\n", 1, []),
    "list.xlsx": (workbook(other=[["question"], ["When"]]), 2, [None]),
    "rules.xlsx": (workbook(other=[["Read this"], [], ["Rules"], ["None"]], name="Info"), 2, []),
    "notes.xlsx": (workbook(other=[["Ask Jo"], ["Due in May"]], name="Read me"), 2, []),
}


@pytest.mark.parametrize("name", GUESSES)
def test_a_guess_that_could_lose_data_is_a_warning(read, name):
    content, count, lines = GUESSES[name]
    with collecting_warnings([]) as warnings:
        assert len(read(name, content)) == count
    guesses = [each for each in warnings if "may be a case" not in each.problem]
    assert [each.where.line for each in guesses] == lines


def test_real_comments_and_quoted_hashes_stay(read):
    found = read("c.yaml", '- input: a # 1\n- input: b #note\n- input: "c #3"\n- input: 4 #4\n')
    assert [given for _, given, _ in found] == ["a", "b", "c #3", 4]


def test_what_only_looks_cut_short_stays(read):
    ((_, *found),) = read("c.yaml", "- input: Note:\xa0x\n  expected: #2024 removed\n")
    assert found == ["Note:\xa0x", None]


@pytest.mark.parametrize("in_a_list", [False, True])
def test_a_named_encoding_is_not_guessed_at(tmp_path, in_a_list):
    (tmp_path / "c.csv").write_bytes("input\ngłupi żółw\n".encode("cp1250"))
    source = {"path": "c.csv", "encoding": "cp1250"}
    with collecting_warnings([]) as warnings:
        (case,) = read_dataset([source] if in_a_list else source, Location(tmp_path / "s.yaml", 1))
    assert case.input == "głupi żółw"
    assert warnings == []


@pytest.mark.parametrize(
    ("encoding", "problem"),
    [
        ("utf-8", "c.csv:2: the text is not utf-8"),
        ("ansi!", "no text encoding"),
        ("hex", "no text"),
    ],
)
def test_an_encoding_that_cannot_be_right_is_refused(tmp_path, encoding, problem):
    (tmp_path / "c.csv").write_bytes("input\nżółw\n".encode("cp1250"))
    with pytest.raises(SuiteError, match=problem):
        read_dataset({"path": "c.csv", "encoding": encoding}, Location(tmp_path / "s.yaml", 1))


@pytest.mark.filterwarnings("error")
def test_a_workbook_is_read_without_a_deprecation(read):
    assert read("c.xlsx", workbook()) == CASES


@pytest.mark.parametrize("column", ["target", "ideal", "Right answer", "ground_truth"])
def test_the_hint_for_a_column_of_answers_names_columns(read, column):
    with pytest.raises(SuiteError, match=f"columns: {{{column}: expected}}"):
        read("c.csv", f"input,{column}\nWhy?,yes\n")


def test_a_hash_column_is_no_comment(read):
    ((_, given, _),) = read("c.csv", "#,field\n1,title\n")
    assert given == {"#": "1", "field": "title"}


def test_text_in_place_of_a_path_is_no_traceback(tmp_path):
    with pytest.raises(SuiteError, match="there is no file"):
        read_dataset("word " * 100 + "/x.csv", Location(tmp_path / "s.eval.yaml", 1))
