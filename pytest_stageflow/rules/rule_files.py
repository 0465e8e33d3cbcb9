"""Bringing a list of rules up to date with the prompt, in place, so its comments stay."""

import codecs
import difflib
import json
import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from pytest_stageflow.core.data import unused_name
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.rules.extraction import kind_of
from pytest_stageflow.suite.fields import beside
from pytest_stageflow.suite.fingerprints import fingerprint
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.rules import Prompt, Rule, read_rules, source_of

_MIN_SIMILARITY = 0.7


@dataclass
class Update:
    """What must change in a suite's rules to match its prompt."""

    added: list[Rule] = field(default_factory=list)
    reworded: dict[str, str] = field(default_factory=dict)  # the new text, by id
    stale: list[Rule] = field(default_factory=list)  # no longer in the prompt
    deleted: int = 0  # found, but left out because the user has deleted them


def mark_of(rule: Rule) -> str:
    """A short hash of a rule's text, by which the rules file remembers that it was extracted."""
    return fingerprint(rule.text)[:6]


def update(
    rules: list[Rule], found: list[Rule], prompts: list[Prompt], seen: Collection[str]
) -> Update:
    """`seen` marks what was found before: if it is not among the rules, the user deleted it."""
    new = {rule.text: rule for rule in found}
    quoted = [rule.text for rule in rules if source_of(rule.text, prompts)]
    # A rule that quotes more or less than was found still stands for it.
    edited = [text for text in quoted if text not in new]
    for text in list(new):
        if text in quoted or any(text in own or own in text for own in edited):
            del new[text]
    changes = Update(deleted=sum(mark_of(rule) in seen for rule in new.values()))
    new = {text: rule for text, rule in new.items() if mark_of(rule) not in seen}
    changes.stale = [rule for rule in rules if rule.text not in quoted]
    for rule, text in _likely_rewordings(changes.stale, list(new)):
        if rule in changes.stale and text in new:
            del new[text]
            changes.stale.remove(rule)
            changes.reworded[rule.id] = text
    taken = {rule.id for rule in rules}
    for rule in new.values():
        rule.id = unused_name(rule.id, taken)
        taken.add(rule.id)
        changes.added.append(rule)
    return changes


def _likely_rewordings(stale: list[Rule], texts: list[str]) -> list[tuple[Rule, str]]:
    """The most alike first. "Always" that has become "never" is another rule."""
    scored = [
        (difflib.SequenceMatcher(None, rule.text, text, autojunk=False).ratio(), rule, text)
        for rule in stale
        for text in texts
        if kind_of(rule.text) == kind_of(text)
    ]
    scored.sort(key=lambda each: -each[0])
    return [(rule, text) for similarity, rule, text in scored if similarity >= _MIN_SIMILARITY]


_SEEN = "# Extracted before, so not added again if you delete them:"
_SEEN_LINE = re.compile(rf"^{_SEEN}(.*)\n?", re.MULTILINE)
_Edit = tuple[int, int, str]  # from, to, and what goes there
_json = partial(json.dumps, ensure_ascii=False)


@dataclass(frozen=True)
class RuleFile:
    """The file that holds a suite's rules, which may be the suite itself."""

    path: Path
    suite: Suite

    @classmethod
    def of(cls, suite: Suite) -> "RuleFile":
        given, where = suite.spec.rules, suite.place_of("rules")
        if given is None:
            return cls(suite.file_beside(".rules.yaml"), suite)
        return cls(beside(given, where) if isinstance(given, str) else where.path, suite)

    def _text(self) -> str:
        return read_text(self.path) if self.path.exists() else ""

    def rules(self) -> list[Rule]:
        return read_rules(self.path.name, Location(self.path)) if self.path.exists() else []

    def seen(self) -> set[str]:
        """The marks of the rules that earlier runs extracted."""
        return {mark for marks in _SEEN_LINE.findall(self._text()) for mark in marks.split()}

    def apply(self, changes: Update, seen: set[str]) -> None:
        """Edit the file. If the result would not hold the expected ids, raise and write nothing."""
        wanted = [rule.id for rule in (*self.rules(), *changes.added)]
        text = _SEEN_LINE.sub("", self._text()).rstrip("\n") + "\n"
        try:
            if self.path.suffix.lower() == ".json":
                text = _edited_json(json.loads(text.strip() or "[]"), changes)
            else:
                text = _edited(text, changes).lstrip("\n")
                text += f"{_SEEN} {' '.join(sorted(seen))}\n" if seen else ""
        except (yaml.YAMLError, ValueError):
            text = ""
        if _ids_in(text) != wanted:
            fix = 'write the rules as a plain list, with a "- " before each'
            raise SuiteError("the rules cannot be added to this file", fix, Location(self.path))
        _rewrite(self.path, text)

    def link(self) -> bool:
        """Name this file in a suite that has no `rules` key. False if that cannot be done."""
        line = yaml.safe_dump({"rules": self.path.name}, allow_unicode=True)
        text = read_text(self.suite.path).rstrip("\n") + f"\n\n{line}"
        try:
            keys = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError:
            return False
        if "rules" in self.suite.keys or "rules" not in keys:
            return False
        _rewrite(self.suite.path, text)
        return True


def _rewrite(path: Path, text: str) -> None:
    """With the line ends and byte-order mark that it had, so a diff shows only the edit."""
    before = path.read_bytes() if path.exists() else b""
    text = text.replace("\n", "\r\n") if b"\r\n" in before else text
    write_atomically(path, f"\ufeff{text}" if before.startswith(codecs.BOM_UTF8) else text)


def _edited_json(data: Any, changes: Update) -> str:
    rules = data["rules"] if isinstance(data, dict) else data
    for rule in rules:
        rule["text"] = changes.reworded.get(str(rule["id"]), rule["text"])
    rules += [rule.model_dump(exclude_none=True) for rule in changes.added]
    return _json(data, indent=2) + "\n"


def _list_in(text: str) -> Any:
    root = yaml.compose(text, yaml.BaseLoader)
    return _value(root, "rules") if isinstance(root, yaml.MappingNode) else root


def _value(mapping: Any, key: str) -> Any:
    return next((value for name, value in mapping.value if name.value == key), None)


def _ids_in(text: str) -> list[str] | None:
    try:
        rules = _list_in(text)
        return [" ".join(_value(rule, "id").value.split()) for rule in rules.value] if rules else []
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        return None


def _edited(text: str, changes: Update) -> str:
    rules, edits = _list_in(text), []
    for rule in rules.value if isinstance(rules, yaml.SequenceNode) else ():
        name, old = _value(rule, "id"), _value(rule, "text")
        if name and old and (new := changes.reworded.get(name.value)):
            start = old.start_mark.index
            note = re.match(r"[>|]\S*( +#.*)", text[start:]) if old.style in (">", "|") else None
            end = len(text[: old.end_mark.index].rstrip())
            edits.append((start, end, _json(new) + (note[1] if note else "")))
    if entries := [rule.model_dump(exclude_none=True) for rule in changes.added]:
        edits.append(_addition(text, rules, entries))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _addition(text: str, rules: Any, entries: list[dict[str, Any]]) -> _Edit:
    block = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=10**6)
    if not isinstance(rules, yaml.SequenceNode):
        return len(text), len(text), block
    if rules.flow_style:
        at = rules.value[-1].end_mark.index if rules.value else rules.start_mark.index + 1
        rows = ",".join(f"\n  {_json(entry)}" for entry in entries)
        return at, at, f",{rows}" if rules.value else rows
    last = rules.value[-1]
    last = last if last.flow_style else last.value[-1][1]
    at = text.index("\n", len(text[: last.end_mark.index].rstrip())) + 1
    return at, at, textwrap.indent(block, " " * rules.start_mark.column)
