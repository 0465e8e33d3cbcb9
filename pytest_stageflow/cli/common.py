"""What several commands share."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_stageflow.core.data import count
from pytest_stageflow.readers.files import require_file
from pytest_stageflow.reports.wording.lines import Line
from pytest_stageflow.reports.wording.text import dollars

if TYPE_CHECKING:
    from pytest_stageflow.calls.accounts import Account
    from pytest_stageflow.plugin.workbench import Workbench

REPORT_FORMS = ("json", "html", "markdown")
DEFAULT_PAGE = Path("stageflow-report.html")
_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33}


def whole_path(text: str) -> Path:
    """The absolute path with `~` expanded. Symbolic links are not resolved."""
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (keeps links)


def show(lines: Iterable[Line]) -> None:
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for text, style in lines:
        print(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and has_colour else text, flush=True)


def with_suite(work: Callable[[Namespace, Workbench], int]) -> Callable[[Namespace], int]:
    """Make a command of `work`, which is done under pytest's configuration for the suite."""

    def run(options: Namespace) -> int:
        from pytest_stageflow.plugin.workbench import at_workbench

        given = {"judge": options.judge, "max-cost": options.max_cost, "cache": options.cache}
        given["env-file"] = options.env_file
        flags = [f"--eval-{name}={value}" for name, value in given.items() if value is not None]
        return at_workbench([require_file(options.suite)], flags, partial(work, options))

    return run


def spending(account: Account) -> list[Line]:
    """The lines that say what a command's model calls cost."""
    cost = "unknown" if account.unpriced else dollars(account.cost_usd)
    calls = f"{count(account.calls, 'call')}, {account.replayed} replayed, cost {cost}"
    warnings = [Line(f"warning: {warning}", "yellow") for warning in account.warnings]
    return [*warnings, Line(calls)] if account.calls else warnings
