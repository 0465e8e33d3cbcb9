"""`stageflow-eval rules extract`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from pytest_stageflow.cli.common import show, spending, with_suite
from pytest_stageflow.core.data import count
from pytest_stageflow.core.errors import SuiteError, TrialError, relative
from pytest_stageflow.plugin.workbench import Workbench
from pytest_stageflow.reports.wording.lines import Line, wrapped
from pytest_stageflow.rules.asking import Asker
from pytest_stageflow.rules.extraction import read_prose, split
from pytest_stageflow.rules.rule_files import RuleFile, Update, mark_of, update
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.rules import Rule
from pytest_stageflow.targets.apps import ADD_CAPTURE, AppTarget


@with_suite
def run(options: argparse.Namespace, bench: Workbench) -> int:
    preparation, target = bench.draft(options.suite)
    suite, prompts = preparation.suite, preparation.prompts
    if not prompts:
        problem = f"this {target.kind} target has no prompt that can be read"
        fix = 'list its rules under "rules" yourself'
        if isinstance(target, AppTarget):
            lead = "" if target.is_captured() else f"{ADD_CAPTURE}, and "
            fix = f"{lead}run two cases or more with --eval-record; or {fix}"
        raise SuiteError(problem, fix, target.where)
    file, pieces = RuleFile.of(suite), split(prompts)
    rules = file.rules()
    of_prose, unread = _from_prose(pieces.prose, suite, bench)
    found = [*pieces.items, *of_prose]
    changes = update(rules, found, prompts, file.seen())
    seen = set(map(mark_of, found))
    if unread or (pieces.prose and suite.judge_if_any(None) is None):
        seen |= file.seen()  # the prose was not read, so keep what is known of its rules
    if changes.added or changes.reworded or file.seen() - seen:
        file.apply(changes, seen)
    for text in pieces.facts:
        if not any(rule.text in text for rule in rules):
            show(wrapped("passed over ", f"(it reads as a fact or a command): {text}"))
    show(_change_lines(changes))
    if unread:
        show(wrapped("ERROR: ", unread, "red"))
    name, total = relative(file.path, Path.cwd()), len(rules) + len(changes.added)
    if not total:
        show([Line("No rule was found.", "red")])
        return 1
    show(wrapped("", f"{count(total, 'rule')} in {name}, {len(changes.added)} of them new", "bold"))
    if suite.spec.rules is None:
        verb = "The suite now has" if file.link() else "Add to the suite"
        show(wrapped("", f'{verb} the line "rules: {file.path.name}".'))
    return 1 if unread or changes.stale else 0


def _from_prose(prose: list[str], suite: Suite, bench: Workbench) -> tuple[list[Rule], str | None]:
    if not prose:
        return [], None
    if (model := suite.judge_if_any(None)) is None:
        text = f"{count(len(prose), 'paragraph')} of prose NOT READ: that needs --model=ID"
        show([Line(text, "yellow")])
        return [], None
    context = bench.context(suite)
    try:
        return bench.perform(read_prose(prose, Asker(model, context)))
    except TrialError as error:
        return [], f"the prose was not read: {bench.advised(str(error))}"
    finally:
        show(spending(context.account))


def _change_lines(changes: Update) -> Iterator[Line]:
    for rule in changes.added:
        yield from wrapped("added ", f"{rule.id} ({rule.kind}): {rule.text}")
    for name, text in changes.reworded.items():
        yield from wrapped("reworded ", f"{name}; check that its cases still fit: {text}", "yellow")
    if changes.deleted:
        yield Line(f"{count(changes.deleted, 'rule')} left out, since you deleted them before")
    for rule in changes.stale:
        fix = "is no longer in the prompt: correct its text, or delete it"
        yield from wrapped("ERROR: ", f'{rule.where}: rule "{rule.id}" {fix}', "red")
