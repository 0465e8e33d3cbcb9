"""Reading a user's file, in whatever encoding it was saved, and warning of a reader's guesses."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import Location, SuiteError, relative, suggest

T = TypeVar("T")


@dataclass
class Overlay:
    """Texts that stand in for files. A `Preparation` owns one, and only reads it once filled."""

    # None stands for a file that is not there, whatever the disk holds.
    texts: Mapping[Path, str | None] = field(default_factory=dict)
    unchanged: Collection[Path] = ()  # the set-up's other files
    scratch: Path | None = None  # where copies that have the texts may be made
    read: dict[Path, str] = field(default_factory=dict)  # from the disk, while it was in force

    def in_force(self) -> AbstractContextManager[object]:
        """Within the block, the functions of this module go through the overlay."""
        return _setting(_IN_FORCE, self)

    def has_files_in(self, folder: Path) -> bool:
        return any(text is not None for text in self.under(folder).values())

    def under(self, folder: Path) -> dict[Path, str | None]:
        """The texts inside a folder, by their paths from it."""
        inside = (path for path in self.texts if path.is_relative_to(folder))
        return {path.relative_to(folder): self.texts[path] for path in inside}


_IN_FORCE: ContextVar[Overlay | None] = ContextVar("overlay", default=None)


def current_overlay() -> Overlay:
    """The overlay in force, or else an empty one."""
    return _IN_FORCE.get() or Overlay()


_COLLECTED: ContextVar[list[SuiteError] | None] = ContextVar("read_warnings", default=None)


@contextmanager
def _setting(variable: ContextVar[T | None], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def collecting_warnings(warnings: list[SuiteError]) -> AbstractContextManager[list[SuiteError]]:
    """Add to `warnings` what any reader warns of inside the block. The innermost block gets it."""
    return _setting(_COLLECTED, warnings)


def warn(problem: str, fix: str, where: Location) -> None:
    """Report a guess once, however often its file is read. Without a collector it is dropped."""
    note(SuiteError(problem, fix, where))


def note(warning: SuiteError) -> None:
    """As `warn`, for a warning of any class."""
    warnings = _COLLECTED.get()
    said = (warning.where, warning.problem)
    if warnings is not None and all((each.where, each.problem) != said for each in warnings):
        warnings.append(warning)


_GENERATED_FOLDERS = ("__pycache__", "node_modules")
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\s+(ext-|oid )")
_FIX = "save it as UTF-8 text"
_NAME_ENCODING = f'{_FIX}, or give a dataset its "encoding", such as cp1250'
_ENCODING: ContextVar[str | None] = ContextVar("encoding", default=None)
_NOTED: ContextVar[set[Path] | None] = ContextVar("noted_files", default=None)


class GuessedEncoding(SuiteError):
    """The warning about a file that is not Unicode, with the encodings that it also fits."""

    def __init__(self, problem: str, where: Location, encoding: str, others: list[str]) -> None:
        super().__init__(problem, _NAME_ENCODING, where)
        self._encoding = encoding
        self._others = others

    def other_readings(self, text: str) -> Iterator[tuple[str, str]]:
        """What a text from the file would be in each of those, after that encoding's name."""
        for other in self._others:
            with suppress(UnicodeError, LookupError):
                yield other, text.encode(self._encoding).decode(other)


def noting_files(noted: set[Path]) -> AbstractContextManager[object]:
    """Add each file that is asked for meanwhile, by whichever reader, to `noted`."""
    return _setting(_NOTED, noted)


def decoding_as(encoding: str | None) -> AbstractContextManager[object]:
    """Read the files of this block in an encoding that the user named. None has it detected."""
    return _setting(_ENCODING, encoding)


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but False for too long a name or a folder without permission."""
    texts = current_overlay().texts
    if path in texts:
        return texts[path] is not None
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """Like `Path.is_dir`, but False for too long a name."""
    return os.path.isdir(path) or current_overlay().has_files_in(path)  # noqa: PTH112


def folders_in(folder: Path) -> list[Path]:
    """The folders directly inside one, in order."""
    entries = set(folder.glob("*"))
    entries.update(folder / name.parts[0] for name in current_overlay().under(folder))
    return sorted(filter(is_folder, entries))


def require_file(path: Path) -> Path:
    """Return the path if it is a file, or else raise an error that suggests a near name."""
    if not is_file(path):
        try:
            siblings = [entry.name for entry in path.parent.iterdir() if is_file(entry)]
        except (OSError, ValueError):
            siblings = []
        fix = suggest(path.name, siblings, "paths are relative to the file that holds them")
        raise SuiteError(f"there is no file {relative(path, Path.cwd())}", fix)
    noted = _NOTED.get()
    if noted is not None:
        noted.add(path)
    return path


def require_folder(path: Path) -> Path:
    if not is_folder(path):
        fix = "paths are relative to the file that holds them"
        raise SuiteError(f"there is no folder {relative(path, Path.cwd())}", fix)
    return path


def folders_up(start: Path, root: Path) -> Iterator[Path]:
    """`start` and the folders above it, as far as the repository that holds `root`."""
    for folder in (start, *start.parents):
        yield folder
        if root.is_relative_to(folder) and (folder / ".git").exists():
            return


def is_ignored(path: Path) -> bool:
    """Whether a file or folder is hidden, generated or installed, and so not the user's own."""
    is_generated = path.name in _GENERATED_FOLDERS or is_file(path / "pyvenv.cfg")
    return path.name.startswith(".") or is_generated


def walk(start: Path) -> Iterator[Path]:
    """The user's own files under a folder, in order."""
    for folder, folders, names in os.walk(start):
        folders[:] = sorted(name for name in folders if not is_ignored(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def read_bytes(path: Path, *, is_ours: bool = False) -> bytes:
    """The file's content. `is_ours` lifts the size limit, for files that this package wrote."""
    try:
        if require_file(path).stat().st_size > limits.FILE_BYTES and not is_ours:
            raise too_large(path)
        raw = path.read_bytes()
    except OSError as error:
        problem = f"the file cannot be read: {error.strerror}"
        raise SuiteError(problem, "check its permissions", Location(path)) from None
    if _LFS_POINTER.match(raw):
        problem = "this is a Git LFS pointer, and not the file that it stands for"
        fix = 'run "git lfs pull"; in GitHub Actions, give the checkout step "lfs: true"'
        raise SuiteError(problem, fix, Location(path))
    return raw


def too_large(path: Path, *, is_packed: bool = False) -> SuiteError:
    problem = f"the file is larger than {limits.FILE_BYTES // 10**6} MB"
    if is_packed:
        problem += " once it is unpacked"
    return SuiteError(problem, "split it into several files", Location(path))


def format_of(path: Path) -> str:
    """The suffix that tells how to read the file: `.csv` for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_unpacked(path: Path, *, is_ours: bool = False) -> bytes:
    """As `read_bytes`, but a `.gz` file is unpacked, as far as the size limit."""
    raw = read_bytes(path, is_ours=is_ours)
    if path.suffix.lower() != ".gz":
        return raw
    try:
        raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(limits.FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        fix = 'download it again, or drop ".gz" from its name if it is not packed'
        raise SuiteError(f"the file cannot be unpacked: {error}", fix, Location(path)) from None
    if len(raw) > limits.FILE_BYTES:
        raise too_large(path, is_packed=True)
    return raw


def read_text(path: Path, *, is_ours: bool = False) -> str:
    """The file's text with `\\n` line ends, so that a checkout on Windows hits the same cache."""
    overlay = current_overlay()
    if (text := overlay.texts.get(require_file(path))) is None:
        text = overlay.read[path] = _decoded(path, is_ours=is_ours)
    return text


def _decoded(path: Path, *, is_ours: bool) -> str:
    raw = read_unpacked(path, is_ours=is_ours)
    named = _ENCODING.get()
    encoding, *others = [named] if named else _likely_encodings(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        where = Location(path, raw.count(b"\n", 0, error.start) + 1)
        raise SuiteError(f"the text is not {encoding}", _NAME_ENCODING, where) from None
    except (LookupError, ValueError):
        fix = "name one such as utf-8, cp1251 or gbk"
        raise SuiteError(f'there is no text encoding "{encoding}"', fix) from None
    # U+001A is the end-of-file mark that some DOS-era exports still write.
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        where = _location(path, text, text.index("\0"))
        raise SuiteError("this is not a text file: it holds a NUL character", _FIX, where)
    is_guess = not named and not encoding.upper().startswith("UTF")
    if is_guess and (sample := re.search(r"[^\0-\x7f].{0,30}", text)):
        problem = f"the file is not Unicode, and was read as {encoding}: {show(sample[0])}"
        note(GuessedEncoding(problem, _location(path, text, sample.start()), encoding, others))
    return text


def _likely_encodings(raw: bytes) -> list[str]:
    import chardet

    detected = chardet.detect_all(
        raw,
        ignore_threshold=True,
        # The encodings of DOS and mainframes, and UTF-7, would only win by mistake.
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        max_bytes=len(raw) + 1,
        no_match_encoding=None,
    )
    # chardet names no encoding for what looks binary, which ASCII with terminal colours does too.
    return [each["encoding"] or "UTF-8" for each in detected]


def _location(path: Path, text: str, offset: int) -> Location:
    return Location(path, text.count("\n", 0, offset) + 1)


def read_data(path: Path) -> str:
    """As `read_text`, less the code fence that comes along when data is pasted from a chat."""
    text = read_text(path)
    opening = re.match(r"\s*```\w*[ \t]*\n", text)
    if opening and (body := text.rstrip()).endswith("\n```"):
        return "\n" * opening[0].count("\n") + body[opening.end() :].removesuffix("```")
    return text
