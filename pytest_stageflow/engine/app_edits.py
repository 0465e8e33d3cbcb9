"""A captured app's edits: undoing them in its requests, and finding them in its source."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import islice
from os.path import relpath
from pathlib import Path

from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.readers.files import walk
from pytest_stageflow.results.drift.apps import Sent
from pytest_stageflow.results.snapshots import Edit
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.workspace.project import Project

_SOURCES = (".py", ".js", ".ts", ".md", ".txt", ".j2", ".jinja", ".prompt", ".yaml", ".toml")
_MOST_FILES = 2000
_MOST_BYTES = 1_000_000


def rewritten(now: Sent, wanted: Sent, request: ModelRequest) -> ModelRequest:
    """The request, with each part that the app sends `now` turned into the `wanted` one."""
    for part in sorted({*now, *wanted}):
        old, new = now.get(part), wanted.get(part)
        if old == new or request.is_embedding:
            continue
        if part.startswith("app.params."):
            request = _with_parameter(request, part.removeprefix("app.params."), old, new)
        elif part.startswith("app.model"):
            if new and request.model == old:
                request = request.with_model(new)
        elif old:
            request = request.with_texts(partial(_patched, old, new or ""))
    return request


def _with_parameter(
    request: ModelRequest, name: str, old: str | None, new: str | None
) -> ModelRequest:
    """Only in calls that have the value that was seen, since an app's calls may differ."""
    if request.body.get(name) != json.loads(old or "null"):
        return request
    body = {key: value for key, value in request.body.items() if key != name}
    return replace(request, body=body if new is None else body | {name: json.loads(new)})


def _patched(old: str, new: str, text: str) -> str:
    """`new` for `old`. A text that differs from it, as by the time of day, gets the same edits."""
    if text == old:
        return new
    lines, wanted, padded = old.split("\n"), new.split("\n"), f"\n{text}\n"
    for kind, start, end, first, last in SequenceMatcher(None, lines, wanted).get_opcodes():
        found, put = lines[start:end], wanted[first:last]
        if not "".join(found).strip():  # nothing to look for, so a neighbour marks the place
            before, after = lines[start - 1 : start], [] if start else lines[end : end + 1]
            found, put = [*before, *found, *after], [*before, *put, *after]
        if kind != "equal" and "".join(found).strip():
            padded = padded.replace("\n".join(["", *found, ""]), "\n".join(["", *put, ""]), 1)
    return padded[1:-1]


def with_source(edit: Edit, suite: Suite) -> Edit:
    """The edit with a file and a line, if just one line of the project has its new text."""
    sought = next((line.strip() for line in edit.after.split("\n") if line.strip()), "")
    if edit.file is not None or not sought or not (edit.key or "").startswith("app."):
        return edit
    places = list(islice(_lines_with(sought, suite), 2))
    if len(places) != 1:
        return edit
    file = Path(relpath(places[0][0], suite.path.parent)).as_posix()
    return edit.model_copy(update={"file": file, "line": places[0][1]})


def _lines_with(text: str, suite: Suite) -> Iterator[tuple[Path, int]]:
    project = Project(suite)
    sources = (path for path in walk(suite.settings.root) if path.suffix in _SOURCES)
    for path in islice(sources, _MOST_FILES):
        with suppress(OSError):
            if path.stat().st_size <= _MOST_BYTES and not project.holds_answers(path):
                lines = path.read_text("utf-8", errors="replace").split("\n")
                yield from ((path, n) for n, line in enumerate(lines, 1) if text in line)
