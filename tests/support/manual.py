"""The README and the pages under docs/, read as code blocks, sections, tables and links."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY

FENCE = re.compile(r"^( *)(`{3,})(\w*)[^\n]*\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
FILE_NAME = r"[\w./-]*\w\.[a-z]+"
NAMING_COMMENT = re.compile(rf"# ({FILE_NAME})( \(fails\))?\n")
NAMING_SENTENCE = re.compile(rf"`({FILE_NAME})`:\s*\Z")
WITHOUT_COMMENTS = ("csv", "tsv", "json", "jsonl", "markdown")


@dataclass
class Block:
    language: str
    text: str
    file: str | None = None
    fails: bool = False


@dataclass
class Section:
    heading: str
    text: str

    @property
    def anchor(self):
        return re.sub(r"[^\w -]", "", self.heading.lower()).replace(" ", "-")

    def rows(self, first_column):
        """The rows, by column, of the tables whose first column has this title."""
        for table in re.findall(r"(?:^\|.*\n)+", self.text, re.MULTILINE):
            header, _, *rows = map(cells_of, table.splitlines())
            if header[0] == first_column:
                yield from (dict(zip(header, row, strict=True)) for row in rows)


@dataclass
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(REPOSITORY).as_posix()

    @property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @property
    def prose(self):
        return FENCE.sub("", self.text)

    @property
    def blocks(self):
        text = self.text
        return [block_of(fence, text[: fence.start()]) for fence in FENCE.finditer(text)]

    @property
    def sections(self):
        _, *parts = re.split(r"^#+ (.*)\n", self.prose, flags=re.MULTILINE)
        return [Section(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]

    @property
    def relative_links(self):
        links = re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", self.prose))
        return [link for link in links if not re.match(r"\w+:", link)]

    def listed(self, first_column):
        rows = (row for section in self.sections for row in section.rows(first_column))
        return {name for row in rows for name in code_in(row[first_column])}


def block_of(fence, before):
    indent, _, language, text = fence.groups()
    text = re.sub(rf"^{indent}", "", text, flags=re.MULTILINE)
    if language in WITHOUT_COMMENTS:
        named = NAMING_SENTENCE.search(before[-200:])
        return Block(language, text, named and named[1])
    if named := NAMING_COMMENT.match(text):
        return Block(language, text, named[1], fails=bool(named[2]))
    return Block(language, text)


def cells_of(line):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def code_in(text):
    return re.findall(r"`([^`]+)`", re.sub(r"``.+?``", "", text))


def names_in(text):
    """The words that stand in backticks."""
    return set(re.findall(r"[\w-]+", " ".join(code_in(text))))


def doc(name, part="reference"):
    return Page(REPOSITORY / "docs" / part / f"{name}.md")


PAGES = [Page(REPOSITORY / "README.md"), *map(Page, sorted(REPOSITORY.glob("docs/**/*.md")))]
