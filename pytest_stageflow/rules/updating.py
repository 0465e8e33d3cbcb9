"""Bringing a suite's rules up to date with what was found in its prompt."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from pytest_stageflow.suite.fingerprints import fingerprint
from pytest_stageflow.suite.rules import Prompt, Rule, source_of

_REWORDED = 0.7


@dataclass
class Update:
    added: list[Rule] = field(default_factory=list)
    reworded: dict[str, str] = field(default_factory=dict)  # the new text, by id
    stale: list[Rule] = field(default_factory=list)  # no longer in the prompt


def mark_of(rule: Rule) -> str:
    return fingerprint(rule.text)[:6]


def _overlaps(rule: Rule, others: list[Rule]) -> bool:
    return any(rule.text in other.text or other.text in rule.text for other in others)


def update(
    rules: list[Rule], found: list[Rule], prompts: list[Prompt], seen: Collection[str]
) -> Update:
    """`seen` marks what was found before: if it is not among the rules, the user deleted it."""
    sound = [rule for rule in rules if source_of(rule.text, prompts)]
    new: dict[str, Rule] = {}
    for rule in found:
        if not _overlaps(rule, sound) and mark_of(rule) not in seen:
            new.setdefault(rule.text, rule)
    changes = Update()
    for rule in (rule for rule in rules if rule not in sound):
        if close := difflib.get_close_matches(rule.text, new, n=1, cutoff=_REWORDED):
            changes.reworded[rule.id] = new.pop(close[0]).text
        else:
            changes.stale.append(rule)
    taken = {rule.id for rule in rules}
    for rule in new.values():
        names = (rule.id if number == 1 else f"{rule.id}-{number}" for number in count(1))
        rule.id = next(name for name in names if name not in taken)
        taken.add(rule.id)
        changes.added.append(rule)
    return changes
