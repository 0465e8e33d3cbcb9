"""Writing files so that no reader ever sees half of one."""

import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

STATE_FOLDER = ".stageflow"


def _write(path: Path, text: str | Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines([text] if isinstance(text, str) else text)


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        # Replacing a link or /dev/stdout would remove it.
        _write(path, text)
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(draft, text)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except BaseException:
        if draft.exists():
            draft.unlink()
        raise


def state_folder(root: Path, name: str) -> Path:
    """A folder under `.stageflow/`, made if need be, that git ignores."""
    state = root / STATE_FOLDER
    # Stageflow keeps project settings there, which must not become ignored.
    has_settings = state.is_dir() and any(state.glob("[!.]*.*"))
    marker = (state / name if has_settings else state) / ".gitignore"
    if not marker.exists():
        write_atomically(marker, "*\n")
    (state / name).mkdir(exist_ok=True)
    return state / name
