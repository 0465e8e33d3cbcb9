"""What several commands share."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_stageflow.core.data import count
from pytest_stageflow.readers.files import require_file
from pytest_stageflow.reports.wording.lines import Line
from pytest_stageflow.reports.wording.text import dollars

if TYPE_CHECKING:
    from pytest_stageflow.calls.accounts import Account
    from pytest_stageflow.plugin.workbench import Workbench

_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33}


def whole_path(text: str) -> Path:
    """The absolute path with `~` expanded. Symbolic links are not resolved."""
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (keeps links)


def show(lines: Iterable[Line]) -> None:
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for text, style in lines:
        print(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and has_colour else text, flush=True)


def add_model_options(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument("suite", metavar="SUITE", type=whole_path, help="an *.eval.yaml file")
    parser.add_argument(flag, dest="judge", metavar="ID", help=meaning)
    parser.add_argument("--max-cost", metavar="USD", help="default: the suite's max_cost_usd")
    parser.add_argument("--cache", choices=("on", "off", "refresh"), help="as --eval-cache")
    parser.add_argument("--env-file", metavar="PATH", help="as --eval-env-file")


def with_suite(options: argparse.Namespace, work: Callable[[Workbench], int]) -> int:
    """Do `work` under pytest's configuration for the suite, and return its exit status."""
    from pytest_stageflow.plugin.workbench import at_workbench

    given = {"judge": options.judge, "max-cost": options.max_cost, "cache": options.cache}
    given["env-file"] = options.env_file
    flags = [f"--eval-{name}={value}" for name, value in given.items() if value is not None]
    return at_workbench([require_file(options.suite)], flags, work)


def spending(account: Account) -> list[Line]:
    """The lines that say what a command's model calls cost."""
    cost = "unknown" if account.unpriced else dollars(account.cost_usd)
    calls = f"{count(account.calls, 'call')}, {account.replayed} replayed, cost {cost}"
    warnings = [Line(f"warning: {warning}", "yellow") for warning in account.warnings]
    return [*warnings, Line(calls)] if account.calls else warnings
