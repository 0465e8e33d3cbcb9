"""Mistakes in users' files, and where they are."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

QUOTE_THE_COMMA = "inside {...}, put text that holds a comma in quotes"


@lru_cache  # each trial names the file of its case
def relative(path: Path, folder: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def path_from(folder: Path, path: Path) -> str:
    """Unlike `relative`, this climbs out of the folder with `..`."""
    return Path(os.path.relpath(path, folder)).as_posix()


@dataclass(frozen=True, slots=True)
class Location:
    """A file, and a line in it if one is known."""

    path: Path
    line: int | None = None

    def under(self, folder: Path) -> str:
        name = relative(self.path, folder)
        return name if self.line is None else f"{name}:{self.line}"

    def __str__(self) -> str:
        return self.under(Path.cwd())


class SuiteError(Exception):
    """A mistake in a user's file, found before any model is called.

    `problem` says what is wrong, `fix` what to do, and `where` the file and line. Warnings have the
    same parts, so they are instances that are collected and not raised.
    """

    def __init__(self, problem: str, fix: str = "", where: Location | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.fix = fix
        self.where = where

    def at(self, where: Location | None) -> "SuiteError":
        """Give the error a place, unless it has a more exact one."""
        self.where = self.where or where
        return self

    def __str__(self) -> str:
        text = f"{self.where}: {self.problem}" if self.where else self.problem
        return f"{text}\n  fix: {self.fix}" if self.fix else text


class Gap(SuiteError):
    """A warning that something will not be checked, which keeps the run from being green.

    Add it to `Preparation.warnings`, where a plain `SuiteError` is only advice.
    """


@contextmanager
def errors_at(where: Location | None) -> Iterator[None]:
    """Give a SuiteError from the block this place, unless it has a more exact one."""
    try:
        yield
    except SuiteError as error:
        raise error.at(where) from None


def nearest(name: object, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid name that `name` is most likely a misspelling of, if any."""
    names = {option.lower(): option for option in valid}
    typed = str(name).lower()
    if close := difflib.get_close_matches(typed, names, n=1, cutoff=cutoff):
        return names[close[0]]
    return None


def suggest(name: object, valid: Iterable[str], otherwise: str = "") -> str:
    """A fix for an unknown name: the nearest valid one, or `otherwise`, or a list of them all."""
    names = sorted(valid)
    if close := nearest(name, names):
        return f'did you mean "{close}"?'
    if otherwise or not names:
        return otherwise
    return "use one of: " + ", ".join(names[:30])


class TrialError(Exception):
    """A trial could not be checked, so it is an error and not a failure.

    The message is shown to the user as it is, with no traceback.
    """


class ModelDownError(TrialError):
    """No call to this model will work until the user fixes something."""


class SkipTrialError(Exception):
    """The trial is left out, and counted as skipped."""
