"""`ID.recording.jsonl`: the replies that a suite used, to commit beside it."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pytest_stageflow.calls.store.repeats import with_references, without_references
from pytest_stageflow.calls.types import format_of, validated
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.readers.json_reader import read_json_rows

FORMAT = 2  # the newest; each line has the lowest that can hold it
AT_IMPORT = "at_import"  # marks a captured call that belongs to the suite, and to no trial
SUFFIX = ".recording.jsonl"
_CONFLICT_MARKER = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)


class Entry(BaseModel):
    """One line of a recording: a reply, its cache key, and the trial that used it."""

    format: int = 1
    variant: str | None = None
    case: str
    purpose: str | None = None  # of an extra trial
    mutator: str | None = None
    repeat: int
    key: str
    reply: dict[str, Any]

    @property
    def trial(self) -> tuple[str, str, str, int]:
        """Identifies the trial, and is the order of the file's lines."""
        return self.variant or "", self.case, self.purpose or "", self.repeat


def recording_path(suite_path: Path, suite_id: str) -> Path:
    """Where a suite's recording is, or would be."""
    return suite_path.with_name(suite_id + SUFFIX)


def read_recording(path: Path) -> list[Entry]:
    """A recording's entries, or none if there is no file. Raises SuiteError if it is damaged."""
    if not path.exists():
        return []
    fix = "restore it from version control, or delete it and run with --eval-record"
    try:
        entries = [_entry(row, where, fix) for where, row in read_json_rows(path)]
    except SuiteError as error:
        if error.problem.startswith("this is not valid JSON"):
            error.problem, error.fix = "the recording is damaged", fix
            if _CONFLICT_MARKER.search(read_text(path)):
                error.problem += ": it has a merge conflict"
                error.fix = "keep the lines of both sides, and delete the conflict's markers"
        raise
    without_references([entry.reply for entry in entries])
    return entries


def _entry(row: Any, where: Location, fix: str) -> Entry:
    if isinstance(row, dict) and isinstance(row.get("format"), int) and row["format"] > FORMAT:
        problem = f"the recording has format {row['format']}, and this release reads {FORMAT}"
        raise SuiteError(problem, "upgrade pytest-stageflow", where)
    try:
        entry = Entry.model_validate(row)
        validated(entry.reply, entry.format)
    except ValidationError:
        raise SuiteError("the recording is damaged", fix, where) from None
    return entry


def _placed(entry: Entry) -> Entry:
    """A call at import goes under no case, whichever trial counted it."""
    if entry.reply.get(AT_IMPORT):
        return Entry(case="", repeat=0, key=entry.key, reply=entry.reply)
    return entry


def update_recording(path: Path, used: Iterable[Entry], is_stale: Callable[[Entry], bool]) -> int:
    """Store what was used, and keep the other entries unless stale. Returns how many there are."""
    used = map(_placed, used)
    entries = {(entry.trial, entry.key): entry for entry in used}
    for old in read_recording(path):
        if not is_stale(old):
            entries.setdefault((old.trial, old.key), old)
    # The sort is stable, so a trial's calls stay in the order of its conversation.
    ordered = sorted(entries.values(), key=lambda entry: entry.trial)
    if ordered or path.exists():
        rows = [entry.model_dump(exclude_none=True) for entry in ordered]
        for row in rows:
            row["format"] = format_of(row["reply"])
        with_references([row["reply"] for row in rows])
        write_atomically(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return len(ordered)
