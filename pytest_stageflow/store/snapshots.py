"""`ID.baseline-snapshot.json`: a baseline's set-up in full, and one answer of each case."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_stageflow.results.snapshots import Snapshot
from pytest_stageflow.store.documents import load_by_case, read_document, write_by_case

FORMAT = 2  # 2 has a captured app's requests whole; a file has the lowest that can hold it
SAVE_AGAIN = "restore it from version control, or run with --eval-save-baseline"
# Release 0.1.0 stored a text of several lines as a list of them, under this key.
_LINES = "$lines"


def snapshot_path(baseline: Path) -> Path:
    """The snapshot that goes with a baseline file, whatever that is named."""
    return baseline.with_name(f"{baseline.stem}-snapshot.json")


def read_snapshot(path: Path) -> Snapshot | None:
    """Read a snapshot, or return None if there is no such file."""
    if not path.exists():
        return None
    return read_document(path, Snapshot, "snapshot", FORMAT, SAVE_AGAIN, _load)


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    data = snapshot.model_dump(mode="json", exclude_defaults=True)
    answers = data.pop("answers", {})
    version = 2 if any("app.api" in each.sent for each in snapshot.answers.values()) else 1
    if shared := _take_shared(list(answers.values())):
        data["sent"] = shared
    write_by_case(path, {"format": version, **data}, "answers", answers)


def _take_shared(answers: list[dict[str, Any]]) -> dict[str, str]:
    """Take out what an app sent for most cases, so that its prompt stands in the file once."""
    sent = [answer["sent"] for answer in answers if "sent" in answer]
    counts = Counter(pair for own in sent for pair in own.items())
    shared = dict(pair for pair, times in counts.items() if 2 * times > len(sent))
    for own in sent:
        for part, text in shared.items():
            if own.setdefault(part, None) == text:
                del own[part]
    return shared


def _load(text: str) -> Any:
    """The file's data, in which each answer has again what `_take_shared` took out."""
    data = _joined(load_by_case(text))
    with suppress(AttributeError, KeyError, TypeError):  # validation names what is damaged
        for answer in data["answers"].values():
            if "sent" in answer:
                sent = data.get("sent", {}) | answer["sent"]
                answer["sent"] = {part: each for part, each in sent.items() if each is not None}
    return data


def _joined(data: Any) -> Any:
    if isinstance(data, list):
        return [_joined(value) for value in data]
    if not isinstance(data, dict):
        return data
    if list(data) == [_LINES] and isinstance(data[_LINES], list):
        return "\n".join(map(str, data[_LINES]))
    return {key: _joined(value) for key, value in data.items()}
