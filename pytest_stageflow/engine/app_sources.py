"""Where in a captured app's files an edit was made. With no evidence, no place is named."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from pytest_stageflow.core.app_use import HOLE
from pytest_stageflow.core.errors import path_from
from pytest_stageflow.readers.files import walk
from pytest_stageflow.results.snapshots import Edit
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.workspace.project import Project

_CODE = (".py", ".js", ".mjs", ".ts")
_DATA = (".md", ".txt", ".j2", ".jinja", ".prompt", ".yaml", ".yml", ".toml", ".json")
_MOST_FILES = 2000
_MOST_BYTES = 1_000_000
_COMMENT = re.compile(r"^\s*(#|//).*", re.MULTILINE)
# What ends a piece of text in a file: its line, a quote, a variable, an escape or a YAML key.
_STARTS = r"""(?:^|["'`}]|\\n|^\s*[\w-]+:)\s*"""
_ENDS = r"""\s*(?:$|["'`{]|\$\{|\\n)"""


class AppSources:
    """The files that the target names, and those that their code names in turn. It reads files."""

    def __init__(self, suite: Suite, target: str, unchanged: Container[str]) -> None:
        self._suite = suite
        self._target = target  # its keys, as text
        self._unchanged = unchanged  # files that are as they were in the baseline

    def located(self, edit: Edit) -> Edit:
        """The edit with a file and a line, if just one line of the app has its new text."""
        places = self.places(edit.key or "", edit.after, edit.before)
        if len(places) != 1 or places[0][0] in self._unchanged:
            return edit
        return edit.model_copy(update={"file": places[0][0], "line": places[0][1]})

    def places(self, key: str, text: str, other: str) -> list[tuple[str, int]]:
        """The lines that hold what `text` has and `other` lacks."""
        if re.fullmatch(r"-?[\d.]+|true|false|null", text):  # any line may have such a value
            name, value = re.escape(key.rpartition(".")[2]), re.escape(text)
            pattern = rf"""(?i)\b{name}["']?\s*[:=]\s*{value}\s*(?:$|[,;)}}#])"""
        else:
            pieces = (piece.strip() for piece in HOLE.sub("\n", text).split("\n"))
            known = {piece.strip() for piece in HOLE.sub("\n", other).split("\n")}
            sought = next((p for p in pieces if p not in known and re.search(r"\w", p)), None)
            if sought is None:
                return []
            pattern = _STARTS + re.escape(sought) + _ENDS
        return [
            (path_from(self._suite.path.parent, path), number)
            for path, source in self._files.items()
            for number, line in enumerate(source.split("\n"), 1)
            if re.search(pattern, line)
        ]

    @cached_property
    def _files(self) -> dict[Path, str]:
        unreached, files, naming = list(self._candidates()), {}, [self._target]
        while naming:
            code = naming.pop()
            words = set(re.findall(r"[\w-]+", code))
            for path in [path for path in unreached if _is_named(path, code, words)]:
                unreached.remove(path)
                with suppress(OSError):
                    files[path] = path.read_text("utf-8", errors="replace")
                    if path.suffix in _CODE:
                        files[path] = _COMMENT.sub(lambda m: "\n" * m[0].count("\n"), files[path])
                        naming.append(files[path])
        return files

    def _candidates(self) -> Iterator[Path]:
        project, root = Project(self._suite), self._suite.settings.root
        for path in islice((p for p in walk(root) if p.suffix in _CODE + _DATA), _MOST_FILES):
            with suppress(OSError):
                if path.stat().st_size <= _MOST_BYTES and not project.holds_answers(path):
                    yield path


def _is_named(path: Path, code: str, words: set[str]) -> bool:
    """A module is named by an import, and any other file at the end of a string."""
    name = path.parent.name if path.stem in ("__init__", "__main__", "index") else path.stem
    if path.suffix in _CODE:
        return name in words
    return any(f"{path.name}{end}" in code or f"{end}{path.stem}{end}" in code for end in "\"'`")
