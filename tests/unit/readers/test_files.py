import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.readers.files import collecting_warnings, read_text


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        with collecting_warnings([]) as warnings:
            read_text(tmp_path / "file")  # a second reading must add no warning
            return read_text(tmp_path / "file"), warnings

    return read


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
@example("\x1b[31mred\x1b[0m")
@example("GIF89a is a format, café")
@example("# coding: cp1252\ncafé")
@example("# coding: cp1252\nplain")
@example("\x1b[1mbold\x1b(B\x1b[m")
@example("a +AGEAYgBj- b")
@example("plain\n" * 100_000 + "é")
def test_valid_utf8_is_never_misread(read, text):
    assert read(text.encode()) == (text, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_warning(read, encoding):
    text = "id,question\na,Café 你好?\n"
    assert read(text.encode(encoding)) == (text, [])


NOT_UNICODE = {
    "western": ("id,q\na,Café\n".encode("cp1252"), 2, "é"),
    "late": (b"plain\n" * 100_000 + "Café\n".encode("cp1252"), 100_001, "é"),
    "russian": ("id,q\na,привет мир\n".encode("cp1251"), 2, "привет мир"),
    "polish": ("id,q\na,Zażółć gęślą jaźń\n".encode("cp1250"), 2, "żółć gęślą jaźń"),
    "chinese": ("id,q\na,你好世界\n".encode("gbk"), 2, "你好世界"),
    "japanese": ("id,q\na,こんにちは、世界\n".encode("sjis"), 2, "こんにちは、世界"),
}


@pytest.mark.parametrize("name", NOT_UNICODE)
def test_other_text_gets_one_warning_that_shows_how_it_was_read(read, name):
    content, line, sample = NOT_UNICODE[name]
    text, (warning,) = read(content)
    assert text.endswith(f"{sample}\n")
    assert warning.where.line == line
    assert warning.problem.endswith(f': "{sample}"')


def test_what_fits_no_encoding_is_refused(read):
    with pytest.raises(SuiteError, match="not UTF-8"):
        read(b"\x89PNG\r\n\x1a\n\0")
