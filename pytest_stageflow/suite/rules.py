"""Rules: quotes from a prompt, which cases name to say what they test."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator

from pytest_stageflow.suite.data import place
from pytest_stageflow.suite.errors import Location, SuiteError
from pytest_stageflow.suite.fields import beside
from pytest_stageflow.suite.options import Options, parse
from pytest_stageflow.suite.yaml_reader import read_yaml

NEAR_MISS = "near-miss"  # the tag of a case in which its rules must not fire
Kind = Literal["must", "must_not", "may"]

_HOLE = "\0"
_EMPTIED_LINE = re.compile(r"^[^\w\n\0]*(?:\d+[.)])?[^\w\n\0]*\0[^\w\n]*$\n?", re.MULTILINE)


def folded(text: str) -> str:
    return " ".join(text.split())


def _one_line(text: str) -> str:
    if not text.strip():
        raise ValueError("it should not be blank")
    return folded(text)


class Rule(Options):
    id: Annotated[str, AfterValidator(_one_line)]
    kind: Kind = "must"
    text: Annotated[str, AfterValidator(_one_line)]
    author: Literal["human", "model"] | None = None


class Prompt(NamedTuple):
    """A text that the model under test is given."""

    text: str
    where: Location


def read_rules(given: Any, where: Location) -> list[Rule]:
    if given is None:
        return []
    if isinstance(given, str):
        path = beside(given, where)
        try:
            given, where = read_yaml(path) or [], Location(path, 1)
        except SuiteError as error:
            raise error.at(where) from None
        given = given.get("rules", given) if isinstance(given, dict) else given
    if not isinstance(given, list):
        raise SuiteError("there is no list of rules here", 'write "- {id: ..., text: ...}"', where)
    rules: dict[str, Rule] = {}
    for index, entry in enumerate(given):
        rule = parse(Rule, entry, place(given, index, where))
        if (first := rules.setdefault(rule.id, rule)) is not rule:
            problem = f'two rules have the id "{rule.id}"; the other is at {first.where}'
            raise SuiteError(problem, "rename one", rule.where)
    return list(rules.values())


def _quote_pattern(quote: str) -> re.Pattern[str]:
    """Line breaks may fall anywhere, but no word may be cut."""
    words = r"\s+".join(map(re.escape, quote.split()))
    start = "(?<![A-Za-z])" if quote[0].isalpha() else ""
    return re.compile(start + words + ("(?![A-Za-z])" if quote[-1].isalpha() else ""))


def source_of(quote: str, prompts: list[Prompt]) -> Location | None:
    """Where the prompt says it, if it does."""
    pattern = _quote_pattern(quote)
    for text, where in prompts:
        if found := pattern.search(text):
            return Location(where.path, (where.line or 1) + text.count("\n", 0, found.start()))
    return None


def without(quote: str, text: str) -> str:
    """The text less every copy of the quote, and less a list marker that is left alone."""
    return _EMPTIED_LINE.sub("", _quote_pattern(quote).sub(_HOLE, text)).replace(_HOLE, "")
