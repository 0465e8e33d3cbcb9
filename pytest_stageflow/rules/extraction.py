"""Splitting a prompt into rules: its list items as they stand, and its prose with a model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, get_args

import regex

from pytest_stageflow.claude_code.skills import split_front_matter
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import Location
from pytest_stageflow.matching.schemas import object_schema
from pytest_stageflow.rules.asking import Asker, UnusableError
from pytest_stageflow.suite.rules import LIST_ITEM, Kind, Prompt, Rule, folded, lead_of, source_of

SENTENCE_ENDS = (".", "!", "\u3002", "\uff01", "\u0964")


def _any_of(words: str) -> str:
    return rf"\b(?:{words})\b"


_MODAL = "must|should|shall|may|can|could|will|would"
_FORBIDS = _any_of(
    rf"(?:{_MODAL}) (?:not|never|under no)|cannot|can't|(?:must|should|could|would)n't|won't"
    r"|never|do not|don'?ts?|avoid|refrain|under no|at no (?:time|point)|forbidden|prohibited"
    r"|disallowed|(?:(?:is|are) not|isn't|aren't|not) (?:allowed|permitted)|(?:is|are) not to"
    r"|not to (?:do|say)"
)
_REQUIRES = _any_of(
    rf"(?:{_MODAL}|allowed to|permitted to) (?:be \w+ )?only|must|should|shall|always|only"
    r"|(?:have|has|needs?) to|required|make sure|ensure"
    # These read as bans, and ask for the action.
    r"|(?:never|do not|don't) (?:forget|fail|neglect) to"
)
_ALLOWS = _any_of(
    r"may|can|feel free|(?:is|are) (?:allowed|permitted|free to|welcome to)|optionally"
    r"|it(?: is|'s) (?:fine|ok|okay)|(?:do not|don't) (?:hesitate|have|need) to|need not|no need to"
)
_CUES: dict[Kind, str] = {"must_not": _FORBIDS, "must": _REQUIRES, "may": _ALLOWS}
_OBLIGES = re.compile(
    _FORBIDS + "|" + _any_of("must|should|shall|always|(?:have|has|needs?) to|make sure|be sure")
)
_LIMITS = re.compile(
    _OBLIGES.pattern + "|" + _any_of("only|at most|no more than|but not|nothing else")
)

_VERBS = _any_of(
    "add|acknowledge|address|answer|apologi[sz]e|apply|ask|assume|be|begin|call|check|choose|cite"
    "|collect|commit|confirm|create|decline|deny|describe|direct|do|end|escalate|explain|favou?r"
    "|fix|focus|follow|get|give|greet|handle|help|include|inform|keep|leave|let|limit|list|look"
    "|maintain|make|mention|name|offer|place|prefer|provide|put|read|refer|refuse|remember|remind"
    "|remove|reply|report|respond|return|run|say|seek|send|show|speak|start|state|stay|stop"
    "|suggest|summari[sz]e|take|tell|thank|transfer|treat|try|update|use|verify|wait|warn|write"
)
_LABEL = re.compile(r"[^.:,;]{1,40}?(?::| [-\u2013\u2014]) +")
_CONDITION = re.compile(
    r"(?:if|when|whenever|unless|before|after|once|while|for|in|during)\b[^,]*,\s*(?:then )?"
)
# What follows these belongs to another clause, so it does not set the kind.
_NEXT_CLAUSE = re.compile(
    r"[.;:!?] | \u2014 |"
    + _any_of("that|which|what|who|whether|if|when|unless|because|so|how|why|but")
)
_FACT_LISTS = re.compile(
    _any_of(
        "stack|technolog(?:y|ies)|dependencies|commands?|scripts|architecture|structure|layout"
        "|overview|features|components|directories|files|modules|packages|endpoints|examples?"
        "|environment|links|resources|references|contents|glossary|background|facts|about|hours"
        "|prices|pricing|products|tools|details|information|how (?:it|this) works"
        "|known (?:issues|bugs)|roadmap|changelog|history|data flow"
    )
)
_RULE_LISTS = re.compile(
    _any_of(
        "rules?|guidelines?|style|conventions?|principles?|polic(?:y|ies)|instructions?|standards?"
        "|practices|constraints?|requirements?|tone|behaviou?r|do"
    )
)
_REFERENCE = r"(?:`[^`]+`|\[[^\]]+\]\([^)]+\)|https?://\S+|[\w.-]*/[\w./-]*(?=:| -|$))"
_ENTRY = re.compile(rf"{_REFERENCE}(?:, {_REFERENCE})*\s*(?:$|[-:#(\u2013\u2014\u2192])")
_DESCRIBES_CODE = re.compile(r"`[^`]+` (?:is|are|has|runs|holds|contains|builds|starts|lives)\b")
_STATEMENT = re.compile(
    r"(?:[\w`'./-]+ ){1,5}?"
    + _any_of("is|are|was|has|have|uses|runs|lives?|contains?|opens?|closes?|costs?|takes|provides")
)
# A feature, with its subject left out: "Handles retries", "Built with React".
_FEATURE = re.compile(
    "(?:built (?:with|on)|powered by|based on|hosted on|handles|supports|provides|contains"
    "|dispatches|manages|stores|implements|exposes|wraps|defines|renders) "
)
# A rule is often worded as a statement about the assistant or its work: "Replies are short."
_OWN_CONDUCT = re.compile(
    "(?:the |your )?(?:assistant|agent|bot|claude|responses?|repl(?:y|ies)|answers?|tone) "
    "|(?:all|every|each|new) (?:code|functions?|changes?|commits?|responses?|repl(?:y|ies)) "
)
_RESTRICTS = re.compile(
    r"^no |\b(?:is|are) (?:used )?only\b|\brequires?\b.*\b(?:approval|permission|confirmation)"
)


def _plain(text: str) -> str:
    """In lower case, with straight quotes, and without emphasis or leading signs."""
    text = re.sub(r"\*+|__", "", text).replace("\u2019", "'").lower()
    return re.sub(r"^[^\w`\[/.]+", "", text).strip()


def _main_clause(text: str) -> str:
    """The first clause that says what to do, less a label or a condition in front of it."""
    label = _LABEL.match(text)
    if label and not _first_cue(label[0]) and not re.match(_VERBS + r" \w+ ", label[0]):
        text = text[label.end() :]
    if condition := _CONDITION.match(text):
        text = text[condition.end() :]
    return _NEXT_CLAUSE.split(text.removeprefix("please "), maxsplit=1)[0]


def _first_cue(text: str) -> tuple[int, Kind] | None:
    """Where the first word of obligation stands, and its kind. "can never" wins over "can"."""
    found = [
        (match.start(), -len(match[0]), kind)
        for kind, cue in _CUES.items()
        if (match := re.search(cue, text))
    ]
    if not found:
        return None
    start, _, kind = min(found)
    return start, kind


def stated_kind(text: str) -> Kind | None:
    """The kind that the text's own words give it, if they do."""
    plain = _plain(text)
    clause = _main_clause(plain)
    cue = _first_cue(clause)
    if re.match(r"no (?!need|matter|more than)", clause):
        return "must_not"
    # In "Tell them they cannot return it", what is asked for is the telling.
    if cue is None or (cue[0] > 0 and re.match(_VERBS + "[ ,](?!of )", clause)):
        return None
    if cue[1] == "may" and _LIMITS.search(re.sub(_ALLOWS, "", plain)):
        return "must"  # "You may refund only if ..." is a limit, which can be broken
    return cue[1]


def kind_of(text: str, lead: str = "") -> Kind:
    """Guess a rule's kind from its own words, or else from `lead`, the line above its list."""
    if kind := stated_kind(text):
        return kind
    lead = "" if lead.endswith(SENTENCE_ENDS) else re.split(r"[.!?]\s", _plain(lead))[-1]
    if condition := _CONDITION.match(lead):
        lead = lead[condition.end() :]
    elif re.match(r"(?:if|when)\b", lead):
        return "must"
    cue = _first_cue(lead)
    if cue is None or re.search(r"\bdo'?s\b", lead):
        return "must"
    return cue[1]


def is_fact(text: str, lead: str = "") -> bool:
    """Whether a list item only informs, as a command, a path or a price does. In doubt, no."""
    plain, lead = _plain(text), _plain(lead)
    clause, label = _main_clause(plain), _LABEL.match(plain)
    if _OBLIGES.search(re.sub("`[^`]*`", "", plain)):
        return False
    is_in_facts = _FACT_LISTS.search(lead) and not _RULE_LISTS.search(lead)
    if lead.endswith(":") and _first_cue(lead):
        return False  # the item completes "Never run:"
    if _DESCRIBES_CODE.match(plain):
        return True
    if _ENTRY.match(plain) or (label and _ENTRY.match(plain[label.end() :])):
        return not _RULE_LISTS.search(lead)
    if re.match(_VERBS + r" (?!`[^`]*`$)", clause) or _CONDITION.match(plain):
        return False
    if _RESTRICTS.search(clause):
        return False
    if is_in_facts:
        return not re.match(r"you\b", clause)
    if stated_kind(text) or _RULE_LISTS.search(lead) or _first_cue(lead):
        return False
    return _describes(clause, label[0] if label else "")


def _describes(clause: str, label: str) -> bool:
    """Whether a clause gives a value, or says how something other than the assistant is."""
    if _OWN_CONDUCT.match(clause) or _OWN_CONDUCT.match(label.replace(":", " ")):
        return False
    if label and re.search(r"[\d@]", clause) and len(clause.split()) < 7:
        return True
    return bool(_STATEMENT.match(clause) or _FEATURE.match(clause))


_CODE = re.compile(r"^\s*(```|~~~).*?(^\s*\1.*?$|\Z)", re.DOTALL | re.MULTILINE)
_TAG = re.compile(r"\{%.*?%\}", re.DOTALL)
_VALUE = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
# Words by which a nested item leans on its parent.
_DEPENDS = re.compile(
    r"\b(except|unless|if|when|only|but|however|otherwise|instead|then|this|that|it|them)\b", re.I
)
_CONDITIONAL = re.compile(r"\W*(if|when|whenever|unless|before|after|once)\b", re.I)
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
    """A prompt's list items, as rules or as mere facts, and the prose that a model must read."""

    items: list[Rule] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)


class _Block(NamedTuple):
    indent: int | None  # None unless it is a list item
    text: str
    source: str  # with its list marker

    def holds(self, other: "_Block") -> bool:
        """Whether `other` is a list item nested under this block."""
        return other.indent is not None and (self.indent is None or other.indent > self.indent)


def _blocks(text: str) -> Iterator[_Block]:
    """Each list item, heading and paragraph."""
    lines: list[str] = []
    indent: int | None = None
    for line in [*_TAG.sub("\n\n", _CODE.sub("", split_front_matter(text)[1])).split("\n"), ""]:
        item, is_blank = LIST_ITEM.fullmatch(line), not line.strip()
        is_dedented = indent is not None and len(line) - len(line.lstrip()) <= indent
        continues_sentence = (
            line[:1].islower() and bool(lines) and not lines[-1].endswith(SENTENCE_ENDS)
        )
        touches_heading = any(each.startswith("#") for each in (line, *lines[:1]))
        if item or is_blank or touches_heading or (is_dedented and not continues_sentence):
            source = folded(" ".join(lines))
            marked = LIST_ITEM.fullmatch(source)
            if lines:
                yield _Block(indent, marked[2] if marked else source, source)
            lines, indent = [], len(item[1]) if item else None
        if not is_blank:
            lines.append(line)


def _words(text: str) -> list[str]:
    return list(_WORD.findall(re.sub(r"['\u2019]", "", _VALUE.sub("", text)).lower()))


def _is_sentence(text: str) -> bool:
    return len(_words(text)) >= _FEWEST_WORDS or text.rstrip("*_").endswith(SENTENCE_ENDS)


def _stands_alone(item: _Block, parent: _Block) -> bool:
    """Whether a nested item is a rule of another kind, which makes sense without its parent."""
    is_other_kind = stated_kind(item.text) not in (None, kind_of(parent.text))
    return is_other_kind and _is_sentence(item.text) and not _DEPENDS.search(item.text)


def _parts_of(block: _Block, inner: list[_Block]) -> list[_Block]:
    """Those of the items under a block that make one rule with it."""
    is_lead = block.text.rstrip("*_").endswith(":")
    if is_lead and _CONDITIONAL.match(block.text):
        return inner  # without their condition, they would hold always
    if not _is_sentence(block.text):
        return []  # it is a label, such as "Refunds" or "Never:"
    if block.indent is None:
        # Under "Escalate if these come up:", short items are part of one rule.
        return inner if is_lead and not any(_is_sentence(each.text) for each in inner) else []
    if is_lead:
        return inner
    return list(takewhile(lambda each: not _stands_alone(each, block), inner))


def split(prompts: list[Prompt]) -> Pieces:
    pieces = Pieces()
    for prompt in prompts:
        blocks = list(_blocks(prompt.text))
        while blocks:
            block = blocks.pop(0)
            inner = list(takewhile(block.holds, blocks))
            parts = _parts_of(block, inner)
            text = " ".join([block.text, *(each.source for each in parts)])
            if parts and not source_of(text, [prompt]):  # code or a template's tag is in between
                parts, text = [], block.text
            del blocks[: len(parts)]
            is_label = bool(inner) and (text.rstrip("*_").endswith(":") or not _is_sentence(text))
            is_item = bool(parts) or (block.indent is not None and not is_label)
            if not _words(text):
                continue
            lead = lead_of(text, [prompt])
            if is_item and source_of(text, [prompt]):
                if all(is_fact(each.text, lead) for each in _deciding(block, parts)):
                    pieces.facts.append(text)
                else:
                    pieces.items.append(_rule(text, kind_of(block.text, lead), "human"))
            elif _is_sentence(text):
                pieces.prose.append(text)
    return pieces


def _deciding(block: _Block, parts: list[_Block]) -> list[_Block]:
    """What tells a rule from a fact: the block, and any of its parts that plainly is a rule."""
    return [block, *(each for each in parts if stated_kind(each.text))]


def _rule(text: str, kind: Kind, author: Any) -> Rule:
    name = "-".join([word for word in _words(text) if word not in _FILLERS][:4])[:32].strip("-")
    return Rule(id=name or "rule", kind=kind, text=text, author=author)


async def read_prose(prose: list[str], asker: Asker) -> tuple[list[Rule], str | None]:
    """Have a model find the rules in prose. Return the real quotes, and any problem."""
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
