"""What a dry run prints."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_stageflow.calls.estimates import REPLY_TOKENS
from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.lines import Line, facts, wrapped
from pytest_stageflow.reports.wording.text import dollars, one_line
from pytest_stageflow.results.records import Calls


class Estimate(NamedTuple):
    """What a dry run expects of one suite. `counts_target` is False for the user's own code."""

    name: str
    trials: int
    calls: Calls
    max_cost_usd: float
    counts_target: bool
    ran_function: bool = False
    gap: str = ""  # the first reason why the count may be too low


def _row(name: str, trials: int, calls: Calls) -> Iterator[Line]:
    cost = f"about {dollars(calls.known_cost_usd)}"
    if calls.unpriced:
        cost = "cost unknown" + (f" (over {cost})" if calls.known_cost_usd else "")
    split = f"{calls.replayed} cached, {calls.total - calls.replayed} to make"
    row = [one_line(name), count(trials, "trial"), f"{count(calls.total, 'call')}: {split}", cost]
    return facts("", row, "bold")


def estimate_lines(estimates: Sequence[Estimate]) -> Iterator[Line]:
    for each in estimates:
        yield from _row(each.name, each.trials, each.calls)
        if not each.counts_target:
            yield Line("  its target is not run, so what that calls is not counted", "yellow")
        if each.ran_function:
            yield Line("  its function was run, and new calls got filler text", "yellow")
        for line in each.gap.splitlines():
            yield Line(f"  {one_line(line)}", "yellow")
        if each.calls.known_cost_usd > each.max_cost_usd:
            yield Line(f"  this is over the cost cap of {dollars(each.max_cost_usd)}", "yellow")
    if len(estimates) != 1:
        calls = Calls.sum_of(each.calls for each in estimates)
        yield from _row("in all", sum(each.trials for each in estimates), calls)
    yield from wrapped(
        "",
        f"A call to make is priced with a reply of up to {REPLY_TOKENS} tokens. Its tool calls, "
        "adaptive and extra repeats, and the stageflow fixture's checks cannot be foreseen, and "
        "are left out.",
    )
    yield Line("Dry run: no model was called, and nothing was checked.", "yellow")
