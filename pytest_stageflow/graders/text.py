"""Graders that look for text: `contains` and `regex`."""

import re
from typing import Any, Literal

from pydantic import NonNegativeInt, PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import listed
from pytest_stageflow.core.output import Output, json_in
from pytest_stageflow.graders.base import Finding, LacksValueError, ReadsPath, fill
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.matching.spellings import caseless, has_text
from pytest_stageflow.suite.fields import Templates
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context


def views(value: Any) -> list[str]:
    """The texts to search: data as JSON, and each string in it, since JSON escapes quotes."""
    if isinstance(value, str):
        return [value]
    return [as_text(value), *_texts(value)]


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    if not isinstance(value, str):
        return []
    # A tool's result is often JSON inside JSON, which has escapes of its own.
    return [value, *_texts(json_in(value))] if "\\" in value else [value]


def looks_like_list(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r'\s*\[\s*(".*")?\s*\]\s*', value, re.S))


def quoted(texts: list[str]) -> str:
    return ", ".join(show(text, 60) for text in texts)


def none_of(found: list[str], wanted: list[str], score: float | None = None) -> Finding:
    """The finding of a negated search, which passes if nothing was found."""
    if found:
        return Finding(False, f"found {quoted(found)}, which must not appear", score)
    return Finding(True, f"found none of {quoted(wanted)}" if wanted else "", score)


class ContainsGrader(ReadsPath):
    """The text is there."""

    value: Templates
    match: Literal["all", "any"] = "all"
    ignore_case: bool = False

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        if not self.value:
            raise SuiteError('"value" is an empty list', "give the text to look for")

    def check(self, case: Case) -> None:
        wanted = self._wanted(case)
        if not wanted and self.must_pass and not self.negate:
            raise LacksValueError("the case lists nothing to look for", "list something")
        if any(each.names for each in self.value) and any(map(looks_like_list, wanted)):
            fix = "name its column NAME:json"
            raise SuiteError('"value" is a list written as text', fix, case.where)
        if "" in wanted:
            fix = "every reply holds the empty text: give something to look for"
            raise SuiteError('"value" is empty', fix, case.where)

    def negates_itself(self) -> bool:
        return True

    def _wanted(self, case: Case) -> list[str]:
        return [
            # The line end that closes a file or a YAML block is not meant as part of the text.
            (text.removesuffix("\n") or text) if each.source.endswith("\n") else text
            for each in self.value
            for text in map(as_text, listed(fill(each, case)))
        ]

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        if not (wanted := self._wanted(case)):
            return Finding(None, "the case lists nothing to look for")
        fold = caseless if self.ignore_case else str
        texts = [fold(text) for text in views(self.read(output))]
        found = [item for item in wanted if any(has_text(text, fold(item)) for text in texts)]
        if self.negate:
            return none_of(found, wanted)
        if len(found) == len(wanted) or (found and self.match == "any"):
            return Finding(True, f"found {quoted(found)}")
        return Finding(False, f"missing {quoted([item for item in wanted if item not in found])}")


class RegexGrader(ReadsPath):
    """The pattern matches; with `count`, exactly that many times."""

    pattern: str
    flags: str = ""
    count: NonNegativeInt | None = None

    _pattern: TextPattern = PrivateAttr()

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        if not self.pattern:
            raise SuiteError("the pattern is empty, so it matches everything", "write one")
        if re.search(r"\{\{ *((expected|input)\b|[^\W\d][\w.]* *\}\})", self.pattern):
            fix = (
                'use {type: field, checks: [{path: final_reply, op: matches, value: "{{ ... }}"}]}'
            )
            raise SuiteError("a pattern is not a template", rf"{fix}, or \{{\{{ for braces")
        self._pattern = TextPattern(self.pattern, self.flags)

    def only_forbids(self, case: Case) -> bool:
        return self.count == 0

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        value, pattern = self.read(output), self._pattern
        if self.count is not None:
            whole, *texts = (len(pattern.find_all(text)) for text in views(value))
            times = whole or sum(texts)  # JSON's escapes may hide what is in its texts
            return Finding(
                times == self.count, f"{times} matches of {pattern}; wanted {self.count}"
            )
        if found := next(filter(None, map(pattern.search, views(value))), None):
            return Finding(True, f"{pattern} matches {show(found[0], 60)}")
        return Finding(False, f"{pattern} does not match")
