"""Checks that a suite's rules, its prompt and its cases still fit together."""

import difflib
import re
from collections.abc import Sequence

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.suite.rules import folded, source_of
from pytest_stageflow.targets.base import BuiltinTarget


def check_named_rules(suite: Suite, cases: Sequence[Case]) -> None:
    """Raise if a case names a rule that the suite does not have."""
    known = {rule.id for rule in suite.rules}
    for case in cases:
        for name in case.rules:
            if name not in known:
                problem = f'case "{case.id}" names an unknown rule "{name}"'
                fix = suggest(name, known, 'add it under "rules" in the suite')
                raise SuiteError(problem, fix, case.where)


def check_quotes(preparation: Preparation, target: BuiltinTarget) -> None:
    """Raise if a rule's text is not in the prompt. Only warn if part of the prompt is unseen."""
    rules, prompts = preparation.suite.rules, preparation.prompts
    has_unseen_prompt = not target.shows_whole_prompt()
    # A captured app's rules are looked for in its requests, as it runs.
    if target.is_captured() or (has_unseen_prompt and not prompts):
        return
    for rule in (rule for rule in rules if source_of(rule.text, prompts) is None):
        texts = "\n".join(prompt.text for prompt in prompts)
        pieces = [*texts.split("\n"), *re.split(r"(?<=[.!?])\s+", texts)]
        tidy = [folded(piece).lstrip("-*+ ") for piece in pieces]
        close = difflib.get_close_matches(rule.text, tidy, n=1)
        fix = f"the prompt now says {show(close[0], 300)}: " if close else ""
        fix += "quote the prompt exactly, or delete the rule"
        error = SuiteError(f'the text of rule "{rule.id}" is not in the prompt', fix, rule.where)
        if not has_unseen_prompt:
            raise error
        preparation.warnings.append(error)
