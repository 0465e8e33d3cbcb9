"""`stageflow-eval rules generate`."""

import argparse
from itertools import count as count_up
from pathlib import Path

from pytest_stageflow.cli.common import show, spending, with_suite
from pytest_stageflow.core.data import count
from pytest_stageflow.core.errors import Location, SuiteError, relative, suggest
from pytest_stageflow.engine.planning.tracing import check_quotes
from pytest_stageflow.plugin.workbench import Workbench
from pytest_stageflow.reports.wording.lines import Line, wrapped
from pytest_stageflow.rules.asking import Asker
from pytest_stageflow.rules.generation import Generation
from pytest_stageflow.suite.datasets import read_dataset
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.rules import Rule
from pytest_stageflow.targets.base import BuiltinTarget

_GRADING = (
    "They expect an outcome and a hand-off, which the graders `rule` and `handoff` read. "
    "Keep graders that compare with other expected values off them with `when`."
)


@with_suite
def run(options: argparse.Namespace, bench: Workbench) -> int:
    preparation, target = bench.draft(options.suite)
    suite = preparation.suite
    rules = _chosen(preparation, target, options.rules)
    if (model := suite.judge_if_any(None)) is None:
        raise SuiteError("writing cases needs a model", "pass --model=ID, or set defaults.judge")
    file = options.out or suite.file_beside(".generated.dataset.jsonl")
    if file.suffix != ".jsonl":
        raise SuiteError(f"{file.name} is not a .jsonl file", "cases are written as JSON lines")
    is_in_dataset = any(case.where and case.where.path == file for case in suite.cases)
    drafts = [] if is_in_dataset else read_dataset(file.name, Location(file), is_draft=True)
    context, numbers = bench.context(suite), count_up(1)

    def on_end(name: str, problem: str | None) -> None:
        text = f"NOT WRITTEN: {name}: {problem}" if problem else f"wrote {name}"
        show(wrapped(f"[{next(numbers)}/{total}] ", text, "red" if problem else ""))

    work = Generation(
        preparation, target, Asker(model, context), [*suite.cases, *drafts], file, on_end
    )
    if not (total := sum(len(work.lacking(rule)) for rule in rules)):
        show([Line("Every rule has an easy, a medium and a hard case, and a near miss.")])
        return 0
    bench.perform(work.run(rules))
    if work.stopped_by:
        problem = work.stopped_by.replace("--eval-max-cost", "--max-cost")
        show(wrapped("ERROR: ", bench.advised(problem), "red"))
    elif work.written < total:
        show([Line("The same answers are cached: try --cache=refresh, or another --model.")])
    show(spending(context.account))
    text = f"{work.written} of {count(total, 'case')} written to {relative(file, Path.cwd())}."
    if work.written:
        text += " They are model-written, so read them"
        text += "." if is_in_dataset else ", and then add the file to the suite's dataset."
    show(wrapped("", text, "bold"))
    if work.written:
        show(wrapped("", _GRADING))
    return 1 if work.written < total else 0


def _chosen(preparation: Preparation, target: BuiltinTarget, names: list[str] | None) -> list[Rule]:
    suite = preparation.suite
    if not suite.rules:
        fix = "run stageflow-eval rules extract first"
        raise SuiteError("the suite has no rules", fix, suite.place_of("rules"))
    check_quotes(preparation, target)
    rules = {rule.id: rule for rule in suite.rules}
    if unknown := [name for name in names or () if name not in rules]:
        raise SuiteError(f'there is no rule "{unknown[0]}"', suggest(unknown[0], rules))
    return [rules[name] for name in dict.fromkeys(names or rules)]
