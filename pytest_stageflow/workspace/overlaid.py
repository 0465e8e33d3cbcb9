"""Copies of the user's folders that have an overlay's texts, for programs to read and run."""

import shutil
import tempfile
from pathlib import Path

from pytest_stageflow.readers.files import Overlay


def write_over(copy: Path, source: Path, overlay: Overlay) -> None:
    """Give a copy of the folder `source` the overlay's texts."""
    for name, text in overlay.under(source).items():
        for folder in reversed(name.parents[:-1]):
            if (copy / folder).is_symlink():  # writing through it would change the user's file
                (copy / folder).unlink()
                shutil.copytree(source / folder, copy / folder, symlinks=True)
        _write(copy / name, text, source / name)


def overlaid(folder: Path, overlay: Overlay) -> Path:
    """The folder itself, or a stand-in for it if the overlay changes anything there.

    The folder may be a whole project, so the stand-in has links to all but the set-up's files.
    Those are real, since a script looks for its neighbours where a link to it leads.
    """
    texts = overlay.under(folder) | overlay.under(folder.resolve())
    if not texts:
        return folder
    folder = folder.resolve()
    stand_in = Path(tempfile.mkdtemp(dir=overlay.scratch)).resolve() / folder.name
    unchanged = [each.parent.resolve() / each.name for each in overlay.unchanged]
    copied = {each.relative_to(folder) for each in unchanged if each.is_relative_to(folder)}
    real = {*texts, *copied}
    folders = {parent for name in real for parent in name.parents}
    for name in sorted(folders):
        (stand_in / name).mkdir()
        for entry in (folder / name).glob("*"):
            # Python could take a compiled module there for the stand-in's source.
            if name / entry.name not in real | folders and entry.name != "__pycache__":
                (stand_in / name / entry.name).symlink_to(entry)
    for name in copied:
        shutil.copy(folder / name, stand_in / name)
    for name, text in texts.items():
        _write(stand_in / name, text, folder / name)
    return stand_in


def _write(path: Path, text: str | None, original: Path) -> None:
    path.unlink(missing_ok=True)  # it may be a link to the user's file
    if text is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")
    if original.exists():
        shutil.copymode(original, path)
    elif text.startswith("#!"):
        path.chmod(0o755)
