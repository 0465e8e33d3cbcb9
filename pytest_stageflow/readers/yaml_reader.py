"""YAML into located data. Only JSON's spellings become numbers and booleans: `no` is text."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import LocatedDict, LocatedList, LocatedText, WrittenNumber
from pytest_stageflow.core.errors import QUOTE_THE_COMMA, Location, SuiteError, errors_at
from pytest_stageflow.readers.files import read_data, read_text, warn
from pytest_stageflow.readers.json_reader import Rows, count_json, is_case, key_of_cases

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]{0,99})(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_CUT_BY_HASH = re.compile(r" (#(?:[0-9]\w*|\{\{))")
_LOST_TO_HASH = re.compile(r" +(#(?:[0-9]\w*|[0-9a-fA-F]{6})) *$", re.MULTILINE)
_PASTED_KEY = re.compile(r"[a-z_][\w.-]*:\xa0")
_PASTED_SPACE = re.compile(r"^[ -]*\xa0|:\xa0")
_PLAIN_SPACES = "replace the no-break spaces (U+00A0) here with plain ones"
_QUOTE_IT = "put the value in quotes"


def read_yaml(path: Path) -> Any:
    """The file's only document, or None if it is empty."""
    documents = _documents(read_data(path), path)
    if len(documents) > 1:
        where = getattr(documents[1], "where", Location(path))
        raise SuiteError("a second YAML document starts here", 'remove the "---" above it', where)
    return documents[0] if documents else None


def read_mapping(path: Path, named_at: Location | None = None) -> LocatedDict:
    """A file that must hold a mapping. `named_at` is blamed if the file is missing."""
    with errors_at(named_at):
        keys = read_yaml(path)
    if not isinstance(keys, LocatedDict):
        raise SuiteError("the file holds no mapping", "write keys and values", Location(path, 1))
    return keys


def read_yaml_rows(path: Path, list_key: str | None) -> Rows:
    """Rows from a list, from the list of cases in a mapping, or from one document after another."""
    documents = _documents(read_data(path), path)
    rows: Rows = []
    for document in documents:
        where = getattr(document, "where", Location(path, 1))
        cases = document.get("cases", document) if isinstance(document, dict) else document
        if list_key is not None:
            cases = document[key_of_cases(document, list_key, where)]
        elif len(documents) == 1 and not isinstance(cases, list):
            # The lists in a lone case, such as its graders, are not cases.
            cases = document[key_of_cases(None if is_case(document) else document, None, where)]
        if isinstance(cases, LocatedList):
            rows += zip(cases.places.values(), cases, strict=True)
        else:
            rows.append((where, document))
    return rows


def _documents(text: str, path: Path) -> list[Any]:
    """Each document that is not empty. The text's lines must be those of the file."""
    try:
        return [document for document in _Builder(path, text).documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, path, text.split("\n")) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        problem = f"YAML does not allow the control character U+{error.character:04X}"
        raise SuiteError(problem, "remove it", Location(path, line)) from None


def _syntax_error(error: yaml.MarkedYAMLError, path: Path, lines: list[str]) -> SuiteError:
    """PyYAML's error, at the line where the mistake starts and with its likeliest fix."""
    mark = error.problem_mark
    is_tab = "a tab character" in (error.problem or "")  # its context is the value above it
    if error.context_mark and re.search("scanning|flow", error.context or "") and not is_tab:
        unclosed = mark is None or "[" not in lines[min(mark.line, len(lines) - 1)]
        mark = error.context_mark if unclosed else mark
    number = min(mark.line, len(lines) - 1) if mark else 0
    line = lines[number]
    if found := re.search(r"[\w.]+\[(\*|\d+)\][\w.\[\]*]*", line):
        fix = f'quote the path: "{found[0]}"'
    elif "\t" in line:
        fix = "indent with spaces, not tabs"
    elif any(_PASTED_SPACE.search(near) for near in lines[max(number - 1, 0) : number + 1]):
        fix = _PLAIN_SPACES
    elif "escape" in (error.problem or ""):
        fix = "use single quotes around text with backslashes"
    else:
        fix = "check the indentation and brackets, and quote text that holds : { [ or #"
    return SuiteError(f"this is not valid YAML: {error.problem}", fix, Location(path, number + 1))


class _Builder:
    """Builds located values from PyYAML's events. One is made for each file that is read.

    PyYAML's own constructor keeps no lines, lets a key be given twice, and expands aliases without
    limit.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        self.events: Any = yaml.parse(text, Loader=_LOADER)
        self.anchors: dict[str, Any] = {}
        self.aliased_values = 0
        self.characters = len(text)  # with what the aliases so far expand to

    def documents(self) -> list[Any]:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        return [self._value(next(self.events), 0) for _ in starts]

    def _where(self, event: Any) -> Location:
        return Location(self.path, event.start_mark.line + 1)

    def _value(self, event: Any, depth: int) -> Any:
        where = self._where(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), where, depth)
        _check_depth(depth, where)
        if event.tag and not re.fullmatch(r"!|tag:yaml.org,2002:(str|map|seq)", event.tag):
            raise SuiteError(f'"{event.tag}" is read as a YAML tag', _QUOTE_IT, where)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, where)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(where, depth + 1)
        else:
            value = self._dict(where, depth + 1, is_flow=event.flow_style)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _alias(self, name: str, where: Location, depth: int) -> Any:
        if name not in self.anchors:
            raise SuiteError(f'"*{name}" is read as an alias, and has no anchor', _QUOTE_IT, where)
        self._count_expansion(self.anchors[name], where, depth)
        return self.anchors[name]

    def _count_expansion(self, value: Any, where: Location, depth: int) -> None:
        """Hold an alias to the limits, as if its value were written out here."""
        _check_depth(depth, where)
        self.aliased_values += 1
        if isinstance(value, str):
            self.characters += len(value)
        if self.aliased_values > limits.ALIASED_VALUES:
            problem = f"aliases expand to more than {limits.ALIASED_VALUES:,} values"
            raise SuiteError(problem, "use fewer aliases inside anchors", where)
        if self.characters > limits.FILE_BYTES:
            problem = f"aliases expand the file to more than {limits.FILE_BYTES // 10**6} MB"
            raise SuiteError(problem, "use fewer aliases of long texts", where)
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._count_expansion(item, where, depth + 1)

    def _scalar(self, event: Any, where: Location) -> Any:
        if not event.style and not event.tag:
            if not event.value:
                self._refuse_comment(_LOST_TO_HASH, event)
            if event.value in _WORDS:
                return _WORDS[event.value]
            if _INTEGER.fullmatch(event.value):
                return int(event.value)
            if _DECIMAL.fullmatch(event.value):
                number = WrittenNumber(event.value)
                number.spelling = event.value
                return number
            # YAML would cut `Where is order #123?` short at the `#`.
            self._refuse_comment(_CUT_BY_HASH, event)
            if _PASTED_KEY.match(event.value) and self._starts_line(event):
                raise SuiteError("a no-break space makes this key text", _PLAIN_SPACES, where)
        text = LocatedText(event.value)
        is_block = event.style in ("|", ">")
        text.where = Location(self.path, event.start_mark.line + 2) if is_block else where
        return text

    def _refuse_comment(self, comment: re.Pattern[str], event: Any) -> None:
        if cut := comment.match(self.text, event.end_mark.index):
            problem = f'"{cut[1]}" starts a comment, which cuts this text short'
            here = Location(self.path, event.end_mark.line + 1)
            raise SuiteError(problem, f'{_QUOTE_IT}, or a space after "#"', here)

    def _warn_of_bare_key(self, key: Any, value: Any) -> None:
        """In `{q: Hello, world}` the comma ends the text, and `world` becomes a key."""
        if not key.style and ":" not in self.text[key.end_mark.index : value.start_mark.index]:
            problem = f'a comma cuts this text short, and makes "{key.value}" a key'
            warn(problem, QUOTE_THE_COMMA, self._where(key))

    def _starts_line(self, event: Any) -> bool:
        start = event.start_mark
        return not self.text[start.index - start.column : start.index].strip()

    def _list(self, where: Location, depth: int) -> LocatedList:
        items = LocatedList(where)
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.places[len(items)] = self._where(event)
            items.append(self._value(event, depth))
        return items

    def _dict(self, where: Location, depth: int, *, is_flow: bool) -> LocatedDict:
        mapping = LocatedDict(where)
        inherited: list[Any] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            here = self._where(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise SuiteError('text that starts with "{{" is read as a mapping', _QUOTE_IT, here)
            if not event.style and _PASTED_SPACE.search(event.value):
                raise SuiteError("a no-break space is read as part of a key", _PLAIN_SPACES, here)
            if event.value in mapping:
                first = mapping.places[event.value].line
                problem = f'"{event.value}" is given twice, on lines {first} and {here.line}'
                raise SuiteError(problem, "keep one of them", here)
            value = self._value(start := next(self.events), depth)
            if is_flow and value is None and any(each is not None for each in mapping.values()):
                self._warn_of_bare_key(event, start)
            if event.value == "<<" and not event.style:
                inherited += value if isinstance(value, list) else [value]
            else:
                mapping.put(event.value, value, here)
        return _merge_bases(mapping, inherited)


def _check_depth(depth: int, where: Location) -> None:
    if depth > limits.NESTING:
        raise SuiteError(f"data is nested over {limits.NESTING} deep", "flatten it", where)


def _merge_bases(mapping: LocatedDict, bases: list[Any]) -> LocatedDict:
    """Apply YAML's `<<` merge key."""
    for base in bases:
        if not isinstance(base, LocatedDict):
            raise SuiteError('"<<" can merge only mappings', "point it at one", mapping.where)
        for key, value in base.items():
            if key not in mapping:
                mapping.put(key, value, base.places[key])
    return mapping


_DOCUMENT = re.compile(r"^---[ \t]*\n(?=[^\s-])", re.MULTILINE)
_FIRST_ITEM = re.compile(r"(?:[ \t]*(?:#.*|---)?\n)*( *)-\s")
_TOP_KEY = re.compile(r"^[^\s#-]", re.MULTILINE)
_KEY_OF_MAPPINGS = re.compile(r"^(\w[\w -]*):[ \t]*\n *- +(?:\{|\w+:)", re.MULTILINE)


def count_yaml(path: Path, list_key: str | None, enough: int) -> int:
    """The items of the file's list of cases, or else its documents, up to `enough`.

    Even libyaml's parser is too slow for this, so it goes by how the lines start.
    """
    text = read_data(path)
    if re.match(r"\s*[\[{]", text):
        return count_json(path, list_key, enough)
    key = list_key or "cases"
    if list_key is None and "\ncases:" not in f"\n{text}" and not _DOCUMENT.search(text, 1):
        other = _KEY_OF_MAPPINGS.search(text)
        key = other[1] if other else key
    start, end = 0, len(text)
    if heading := re.search(rf"^{re.escape(key)}:[ \t]*(#.*)?\n", text, re.MULTILINE):
        start = heading.end()
        if next_key := _TOP_KEY.search(text, start):
            end = next_key.start()
    starts = _DOCUMENT.finditer(text)
    if first := _FIRST_ITEM.match(text, start):
        starts = re.compile(rf"^{first[1]}-\s", re.MULTILINE).finditer(text, start, end)
    return sum(1 for _ in islice(starts, enough))


_OPENING = re.compile(r"\A\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$\n?", re.MULTILINE)


def read_markdown(path: Path) -> tuple[LocatedDict | None, str]:
    """The front matter, if there is any, and the text below it."""
    text = read_text(path)
    if not (opening := _OPENING.match(text)):
        return None, text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise SuiteError("the front matter has no end", 'close it with "---"', Location(path, 1))
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    documents = _documents(front, path) or [LocatedDict(Location(path, 1))]
    if not isinstance(documents[0], LocatedDict):
        raise SuiteError("the front matter is no mapping", "write key: value", Location(path, 2))
    return documents[0], text[closing.end() :].strip()
