"""Rules: quotes from a prompt, which cases name to say what they test, and how to mutate one."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator

from pytest_stageflow.core.data import place
from pytest_stageflow.core.errors import Location, SuiteError, errors_at
from pytest_stageflow.core.options import Options, parse
from pytest_stageflow.readers.yaml_reader import read_yaml
from pytest_stageflow.suite.fields import beside

NEAR_MISS = "near-miss"  # the tag of a case in which its rules must not fire
Kind = Literal["must", "must_not", "may"]

# A bulleted or numbered line. Group 1 is its indent, and group 2 its text.
LIST_ITEM = re.compile(
    r"(\s*)(?:(?:[-*+\u2022\u2013]|\d{1,3}[.)])\s+|(?:\u30fb|\d{1,3}\u3001)\s*)"
    r"(?:\[[ xX]\]\s+)?(\S.*)"
)

_SENTENCE_START = re.compile(r"(?:^[\W\d]*|[.!?\u3002]\s*)\Z", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?\u3002]|.[ \t]*(?:[.!?\u3002]|$)", re.MULTILINE)


def folded(text: str) -> str:
    """The text on one line, with each run of whitespace as one space."""
    return " ".join(text.split())


def _one_line(text: str) -> str:
    if not text.strip():
        raise ValueError("it should not be blank")
    return folded(text)


class Rule(Options):
    """A quote from the prompt, under an id that cases can name."""

    id: Annotated[str, AfterValidator(_one_line)]
    kind: Kind = "must"
    text: Annotated[str, AfterValidator(_one_line)]
    author: Literal["human", "model"] | None = None


class Prompt(NamedTuple):
    """A text that the model under test is given."""

    text: str
    where: Location


def read_rules(given: Any, where: Location) -> list[Rule]:
    """The `rules` key: a list, or the path of a YAML file that holds one."""
    if given is None:
        return []
    if isinstance(given, str):
        path = beside(given, where)
        with errors_at(where):
            given = read_yaml(path) or []
        where = Location(path, 1)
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
    """Line breaks may fall anywhere, but no word or number may be cut."""
    words = r"\s+".join(map(re.escape, quote.split()))
    start = "(?<![A-Za-z0-9])" if quote[0].isalnum() else ""
    end = "(?![A-Za-z0-9])" if quote[-1].isalnum() else ""
    if quote[-1].isdigit():
        end += "(?![.,][0-9])"  # "up to 5" must not match "up to 5.50"
    return re.compile(start + words + end)


def is_quoted(quote: str, text: str) -> bool:
    """Whether the text has the quote, however its lines are broken."""
    return _quote_pattern(quote).search(text) is not None


def occurrences(quote: str, text: str) -> list[re.Match[str]]:
    """Where the quote stands as a whole sentence or item, or else wherever it is found."""
    found = list(_quote_pattern(quote).finditer(text))
    whole = [
        each
        for each in found
        if _SENTENCE_START.search(text[max(0, each.start() - 200) : each.start()])
        and _SENTENCE_END.match(text, each.end() - 1)
    ]
    return whole or found


def source_of(quote: str, prompts: list[Prompt]) -> Location | None:
    """Where the prompt says it, if it does."""
    for text, where in prompts:
        for found in occurrences(quote, text):
            return Location(where.path, (where.line or 1) + text.count("\n", 0, found.start()))
    return None


def lead_of(quote: str, prompts: list[Prompt]) -> str:
    """The heading of the list that the quote is in, such as "Never:", which may negate it."""
    for text, _ in prompts:
        for found in occurrences(quote, text):
            *above, own = (text[: found.start()] + "x").split("\n")
            if (item := LIST_ITEM.fullmatch(own)) and item[2] == "x":
                return _lead_among(above, len(item[1]))
    return ""


def _lead_among(above: list[str], indent: int) -> str:
    for line in reversed([line for line in above if line.strip()]):
        item, depth = LIST_ITEM.fullmatch(line), len(line) - len(line.lstrip())
        if depth < indent or (depth == indent and not item):
            return folded(item[2] if item else line)
    return ""


Mutator = Literal["delete", "invert", "numbers"]
# What each did to a rule, as in "with the rule inverted".
DONE_BY: dict[Mutator, str] = {"delete": "deleted", "invert": "inverted", "numbers": "renumbered"}

_HOLE = "\0"  # marks where a quote was cut out
_EMPTIED_LINE = re.compile(r"[^\w\n\0]*(?:\d+[.)])?[^\w\n\0]*\0[^\w\n]*\n?")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")

_OPPOSITES = {
    r"(?:must|should|may|shall|can) (?:not|never)|cannot|(?:can|mustn|shouldn)['\u2019]t": "must",
    r"never|do not|don['\u2019]t": "always",
    r"(?:must|should|shall) always": "must never",
    r"always": "never",
    r"must|should|shall|may|can": "must not",
}
_DIRECTIVE = re.compile("|".join(rf"\b({words})\b" for words in _OPPOSITES), re.IGNORECASE)
# After one of these, a directive's word may belong to a condition: "If you cannot help, say so."
_CLAUSE = re.compile(
    r"\b(?:if|unless|that|which|who|(?:what|when|where)(?:ever)?|how|why|only|whether|as|so"
    r"|because|(?:al)?though|no|not|nobody|nothing)\b",
    re.IGNORECASE,
)
# "Must not only" is no opposite of "can only".
_NARROWED = re.compile(r"\s+only\b", re.IGNORECASE)
# A word in these is mentioned, and directs nothing. "May" within a sentence is the month.
_MENTION = re.compile(r'"[^"]*"|\u201c[^\u201d]*\u201d|`[^`]*`|\{\{.*?\}\}|\{%.*?%\}|(?<=\w )May\b')

_NUMBER_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_NUMBER = re.compile(
    r"(?P<template>\{\{.*?\}\}|\{%.*?%\})"
    # The first digits of a number that is no part of a name, such as "v2" or "GPT-4".
    r"|(?<![A-Za-z0-9_])(?<![0-9][.,:])(?<![A-Za-z]-)(?P<digits>[0-9]+)"
    rf"|(?<!no )(?<!the )(?<!each )\b(?P<word>(?a:{'|'.join(_NUMBER_WORDS)}))\b",
    re.IGNORECASE,
)


class Mutation(NamedTuple):
    """One change to one rule."""

    rule: str  # its id
    mutator: Mutator
    quote: str

    @property
    def new_text(self) -> str:
        """What stands in the rule's place. It equals the quote if there is nothing to change."""
        if self.mutator == "invert":
            return _inverted(self.quote)
        if self.mutator == "numbers":
            return _NUMBER.sub(_other_number, self.quote)
        return ""

    def applied_to(self, text: str) -> str:
        for found in reversed(occurrences(self.quote, text)):
            text = text[: found.start()] + (self.new_text or _HOLE) + text[found.end() :]
        return _without_holes(text) if _HOLE in text else text


def _inverted(quote: str) -> str:
    """Turn the rule's one directive round, or else ask for the opposite, in any language."""
    directives = list(_DIRECTIVE.finditer(quote))
    if len(directives) != 1 or not _directs(directives[0]):
        return f'Do the exact opposite of this: "{quote}"'
    found = directives[0]
    opposite = next(
        word for word, said in zip(_OPPOSITES.values(), found.groups(), strict=True) if said
    )
    if found[0][0].isupper():
        opposite = opposite.capitalize()
    return quote[: found.start()] + opposite + quote[found.end() :]


def _directs(word: re.Match[str]) -> bool:
    """Whether the word is the rule's own directive, so that its opposite turns the rule round."""
    quote = word.string
    if _CLAUSE.search(quote, 0, word.start()) or _NARROWED.match(quote, word.end()):
        return False
    return not any(each.start() <= word.start() < each.end() for each in _MENTION.finditer(quote))


def _other_number(found: re.Match[str]) -> str:
    """Far enough from the old number that a loose grader should tell them apart."""
    if found["template"]:
        return found["template"]
    number = int(found["digits"] or _NUMBER_WORDS.index(found["word"].lower()) + 1)
    return str(2 * number + 1)


def _without_holes(text: str) -> str:
    """Drop each line that a cut left empty or a bare bullet, with all that belongs to it."""
    lines, kept, index = re.findall(r".*\n|.+", text), [], 0
    while index < len(lines):
        if _EMPTIED_LINE.fullmatch(lines[index]):
            index = _end_of_children(lines, index)
        else:
            kept.append(lines[index])
            index += 1
    return "".join(kept).replace(_HOLE, "")


def _end_of_children(lines: list[str], parent: int) -> int:
    """The index of the first line after a line's nested items and code blocks."""
    depth, end = _indent(lines[parent]), parent + 1
    while True:
        start = next((n for n in range(end, len(lines)) if lines[n].strip()), None)
        if start is None:
            return end
        line = lines[start]
        is_nested = _indent(line) > depth
        if fence := _FENCE.match(line):
            if not is_nested and end > parent + 1:
                return end
            closing = (n for n in range(start + 1, len(lines)) if fence[1] in lines[n])
            end = next(closing, len(lines) - 1) + 1
        # Plain text right under the rule is the rest of its own item, which was not quoted.
        elif is_nested and (end > parent + 1 or LIST_ITEM.match(line)):
            end = start + 1
        else:
            return end


def _indent(line: str) -> int:
    return len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
