"""`--eval-dry-run` takes the place of the test loop."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_stageflow.calls.estimates import REPLY_TOKENS, stand_in
from pytest_stageflow.core.data import count
from pytest_stageflow.core.output import Output
from pytest_stageflow.engine.estimates import estimate, foreseen_answer
from pytest_stageflow.engine.grader_check.answers import Answer
from pytest_stageflow.engine.grader_check.trials import wrong_trials
from pytest_stageflow.engine.runner import Engine
from pytest_stageflow.engine.trials import Trial
from pytest_stageflow.plugin import _compat
from pytest_stageflow.plugin.running.items import TrialItem
from pytest_stageflow.plugin.running.turns import may_be_skipped
from pytest_stageflow.plugin.running.wiring import parts_of
from pytest_stageflow.reports.wording.lines import Line, facts, wrapped
from pytest_stageflow.reports.wording.text import dollars, one_line
from pytest_stageflow.results.records import Calls
from pytest_stageflow.rules.mutation import first_mutants
from pytest_stageflow.targets.python.target import PythonTarget


class DryRun:
    """A plugin of the main process, which has no workers in a dry run."""

    def __init__(self) -> None:
        self._lines: list[Line] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.config.option.collectonly:
            return None
        if session.testsfailed:
            raise session.Interrupted("errors during collection")
        by_plan: dict[int, list[Trial]] = defaultdict(list)
        for item in session.items:
            if isinstance(item, TrialItem) and not may_be_skipped(item):
                by_plan[id(item.trial.plan)].append(item.trial)
                _note_fixtures(item)
        groups = list(by_plan.values())
        for plan in [trials[0].plan for trials in groups]:
            groups.append([trial for each in plan.mutants for trial in first_mutants(each, plan)])
        engine = parts_of(session.config).executor.start()
        for trials in by_plan.values():
            if trials[0].plan.info.checks_graders:
                groups.append(engine.perform(_wrong_trials(trials, engine)))
        cap = session.config.option.eval_max_cost
        self._lines = list(_estimate_lines([each for each in groups if each], engine, cap))
        return True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.write_sep("=", "stageflow dry run")
            for line in self._lines:
                line.write_to(terminalreporter)


def _note_fixtures(item: TrialItem) -> None:
    """Tell a captured function if it has fixtures, other than installed plugins' autouse ones."""
    plan = item.trial.plan
    fixtures = [definitions[-1] for definitions in _compat.fixtures_used(item).values()]
    files = [
        Path(getattr(inspect.getmodule(each.func), "__file__", None) or "") for each in fixtures
    ]
    has_own = any("site-packages" not in file.parts for file in files)
    for target in (each.target for each in (plan, *plan.mutants.values())):
        if isinstance(target, PythonTarget) and target.captured is not None:
            target.captured.has_fixtures |= has_own or bool(target.fixture_names())


async def _wrong_trials(trials: list[Trial], engine: Engine) -> list[Trial]:
    """Those of `--eval-check-graders`, if each case's first answer passes."""
    plan = trials[0].plan
    answers: dict[str, Answer] = {}
    are_real = True
    for trial in trials:
        case = trial.own.case
        if case.id not in answers:
            context = engine.context(plan.suite, plan.recording, trial.repeat)
            output, is_real = await foreseen_answer(trial, context)
            if not is_real:  # the real one may differ from the others, and have a number
                output = Output(final_reply=stand_in(f"{len(answers)} "))
            answers[case.id] = Answer(case, output, has_passed=True)
            are_real = are_real and is_real
    return list(wrong_trials(plan, list(answers.values()), for_all_graders=not are_real))


async def _count_calls(trials: list[Trial], engine: Engine) -> tuple[Calls, str]:
    """The calls, and the first reason why their count may be too low."""
    plan = trials[0].plan
    calls, gap = [], ""
    for trial in trials:
        context = engine.context(plan.suite, plan.recording, trial.repeat)
        calls.append(await estimate(trial, context))
        gap = gap or context.client.secrets.hide(next(iter(context.account.gaps), ""))
    return Calls.sum_of(calls), gap


def _estimate_lines(
    groups: list[list[Trial]], engine: Engine, run_cap: float | None
) -> Iterator[Line]:
    """A group has the trials of one plan, or its mutants, or its wrong answers."""
    every = []
    for trials in groups:
        plan, is_check = trials[0].plan, trials[0].wrong_answer is not None
        calls, gap = engine.perform(_count_calls(trials, engine))
        every.append(calls)
        suffix = " mutants, if every rule is kept" if trials[0].purpose else ""
        if is_check:
            suffix = " wrong answers"
        yield from _row(plan.info.label + suffix, len(trials), calls)
        if not (is_check or plan.target.has_dry_run()):
            yield Line("  its target is not run, so what that calls is not counted", "yellow")
        if isinstance(plan.target, PythonTarget) and plan.target.has_dry_run():
            yield Line("  its function was run, and new calls got filler text", "yellow")
        for line in gap.splitlines():
            yield Line(f"  {one_line(line)}", "yellow")
        cap = plan.suite.spec.defaults.max_cost_usd if run_cap is None else run_cap
        if calls.known_cost_usd > cap:
            yield Line(f"  this is over the cost cap of {dollars(cap)}", "yellow")
    if len(groups) != 1:
        yield from _row("in all", sum(map(len, groups)), Calls.sum_of(every))
    yield from wrapped(
        "",
        f"A call to make is priced with a reply of up to {REPLY_TOKENS} tokens. Its tool calls, "
        "adaptive and extra repeats, and the stageflow fixture's checks cannot be foreseen, and "
        "are left out.",
    )
    yield Line("Dry run: no model was called, and nothing was checked.", "yellow")


def _row(name: str, trials: int, calls: Calls) -> Iterator[Line]:
    cost = f"about {dollars(calls.known_cost_usd)}"
    if calls.unpriced:
        cost = "cost unknown" + (f" (over {cost})" if calls.known_cost_usd else "")
    split = f"{calls.replayed} cached, {calls.total - calls.replayed} to make"
    row = [one_line(name), count(trials, "trial"), f"{count(calls.total, 'call')}: {split}", cost]
    return facts("", row, "bold")
