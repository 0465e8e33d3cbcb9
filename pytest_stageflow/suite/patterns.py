"""Users' regular expressions, with JavaScript's spellings and a time limit."""

from collections.abc import Iterator
from contextlib import contextmanager

import regex

from pytest_stageflow.suite import limits
from pytest_stageflow.suite.errors import SuiteError

_FLAGS = {"i": regex.I, "m": regex.M, "s": regex.S, "x": regex.X, "g": 0, "u": 0}
_JAVASCRIPT = regex.compile(r"\\k<(\w+)>|\\u\{([0-9a-fA-F]{1,6})\}|\\.|\[\^\]", regex.S)
# `re` takes `{id}` as text, where `regex` would take it as leave to match loosely.
_TEXT_BRACE = regex.compile(r"(\\[NpP]\{|\\.)|\{(?!\d+\}|\d*,\d*\})", regex.S)


def _from_javascript(found: regex.Match[str]) -> str:
    if found[1]:
        return f"(?P={found[1]})"
    if found[2]:
        return f"\\U{found[2]:0>8}"
    return r"[\s\S]" if found[0] == "[^]" else found[0]


class Pattern:
    def __init__(self, source: str, flags: str = "", *, is_python: bool = False) -> None:
        if unknown := set(flags) - set(_FLAGS):
            raise SuiteError(f'unknown regex flag "{min(unknown)}"', "use i, m, s or x")
        self.source = str(source)
        try:
            bits = sum(_FLAGS[flag] for flag in set(flags))
            if is_python:
                source = _TEXT_BRACE.sub(lambda found: found[1] or r"\{", self.source)
            else:
                source = _JAVASCRIPT.sub(_from_javascript, self.source)
            self._compiled = regex.compile(source, bits)
        except (regex.error, RecursionError) as error:
            fix = "put a backslash before a sign that is meant as text"
            raise SuiteError(f"bad regular expression {self}: {error}", fix) from None

    def __str__(self) -> str:
        return f"/{self.source}/"

    def search(self, text: str) -> regex.Match[str] | None:
        with self._explaining():
            return self._compiled.search(text, timeout=limits.REGEX_SECONDS)

    def find_all(self, text: str) -> list[regex.Match[str]]:
        with self._explaining():
            return list(self._compiled.finditer(text, timeout=limits.REGEX_SECONDS))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            problem = f"{self} took more than {limits.REGEX_SECONDS} s"
            raise SuiteError(problem, "avoid a repeat inside a repeat, as in (a+)+") from None
