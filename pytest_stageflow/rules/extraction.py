"""Splitting a prompt into rules: its list items as they stand, and its prose with a model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from pytest_stageflow.rules.asking import Asker, UnusableError
from pytest_stageflow.suite.data import show
from pytest_stageflow.suite.errors import Location
from pytest_stageflow.suite.rules import Kind, Prompt, Rule, folded, source_of
from pytest_stageflow.suite.schemas import object_schema
from pytest_stageflow.targets.skills import split_front_matter

_CODE = re.compile(r"^\s*(```|~~~).*?(^\s*\1.*?$|\Z)", re.DOTALL | re.MULTILINE)
_ITEM = re.compile(r"(\s*)(?:[-*+\u2022]|\d{1,3}[.)])\s+(?:\[[ xX]\]\s+)?(\S.*)")
_TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_FORBIDS = r"(never|do not|don['\u2019]?ts?|must not|should not|may not|avoid|under no|no)\b"
_ALLOWS = r"(may|can|feel free|are allowed|optionally|it is fine)\b"
_OPENS = r"(?:\A|[,:]\s)\W*(?:please |you )?"
_FILLERS = frozenset(["a", "an", "the", "you", "your", "please", "is", "are", "to", "of", "and"])
_FEWEST_WORDS = 4

_RULE = {"kind": {"type": "string", "enum": list(get_args(Kind))}, "text": {"type": "string"}}
_ANSWER = object_schema({"rules": {"type": "array", "items": object_schema(_RULE)}})
_TASK = (
    "Find the rules in these parts of an assistant's prompt: each thing that it must do (must), "
    "must not do (must_not) or may do (may). Facts, examples and who the assistant is are not "
    'rules. Give each rule apart. Its "text" is an exact, unbroken quote, most often one sentence.'
)


@dataclass
class Pieces:
    items: list[Rule] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)


def _blocks(text: str) -> Iterator[tuple[bool, str]]:
    """Each list item and each paragraph, with whether it is an item."""
    lines: list[str] = []
    indent: int | None = None  # of the item that is being read
    for line in [*_CODE.sub("", split_front_matter(text)[1]).split("\n"), ""]:
        item, is_blank = _ITEM.fullmatch(line), not line.strip()
        has_left = indent is not None and len(line) - len(line.lstrip()) <= indent
        goes_on = line[:1].islower() and bool(lines) and not lines[-1].endswith((".", "!", "?"))
        if item or is_blank or (has_left and not goes_on) or (lines and lines[0].startswith("#")):
            yield from [(indent is not None, folded(" ".join(lines)))] * bool(lines)
            lines, indent = [], len(item[1]) if item else None
        lines += [] if is_blank else [item[2] if item else line]


def _kind(text: str, lead: str) -> Kind:
    """By how it opens, or else by the line above its list, such as "Never:"."""
    is_bare_lead = len(lead.split()) <= _FEWEST_WORDS
    for words in (text, lead if is_bare_lead else ""):
        if re.search(_OPENS + _FORBIDS, words, re.IGNORECASE):
            return "must_not"
        if re.search(_OPENS + _ALLOWS, words, re.IGNORECASE):
            return "may"
    return "must"


def split(prompts: list[Prompt]) -> Pieces:
    pieces = Pieces()
    for prompt in prompts:
        lead = ""
        for is_item, text in _blocks(prompt.text):
            words = re.findall(r"\w+", _TEMPLATE.sub("", text))
            if is_item and words and not text.endswith(":") and source_of(text, prompts):
                pieces.items.append(_rule(text, _kind(text, lead), "human"))
                continue
            lead = text
            is_long = len(words) >= _FEWEST_WORDS or sum(map(len, words)) > 6 * _FEWEST_WORDS
            if is_long and not is_item and not text.startswith("#"):
                pieces.prose.append(text)
    return pieces


def _rule(text: str, kind: Kind, author: Any) -> Rule:
    words = re.findall(r"[^\W_]+", re.sub(r"['\u2019]", "", _TEMPLATE.sub("", text)).lower())
    name = "-".join([word for word in words if word not in _FILLERS][:4])[:32].strip("-")
    return Rule(id=name or "rule", kind=kind, text=text, author=author)


async def read_prose(prose: list[str], asker: Asker) -> tuple[list[Rule], str | None]:
    """The rules that are real quotes, and what was wrong with the rest."""
    paragraphs = [Prompt(text, Location(asker.context.suite.path)) for text in prose]
    real: list[Rule] = []

    async def objection(answer: dict[str, Any]) -> str | None:
        given = [each for each in answer["rules"] if each["text"].strip()]
        quoted = [each for each in given if source_of(each["text"], paragraphs)]
        real.extend(_rule(each["text"], each["kind"], "model") for each in quoted)
        others = [show(each["text"]) for each in given if each not in quoted]
        return f"these are not quotes from the prompt: {', '.join(others)}" if others else None

    try:
        await asker.ask(_TASK, {"prompt": "\n\n".join(prose)}, _ANSWER, objection)
    except UnusableError as error:
        return real, str(error)
    return real, None
