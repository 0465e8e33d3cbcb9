"""Flags and ini keys."""

import argparse
import math
from pathlib import Path

import pytest

from pytest_stageflow.suite import limits

SUITE_PATTERNS = ["*.eval.yaml", "*.eval.yml"]


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def _dollars(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not amount >= 0:
        raise argparse.ArgumentTypeError(f"give an amount in dollars, such as 2.50, not {text!r}")
    return amount


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("stageflow", "LLM eval suites").addoption
    add("--eval-model", metavar="ID", help="Run every target on this litellm model.")
    add("--eval-judge", metavar="ID", help="Use this litellm model for every judge.")
    add("--eval-repeats", metavar="N", type=_at_least_one, help="Run each case N times.")
    add(
        "--eval-max-cost",
        metavar="USD",
        type=_dollars,
        help="Stop calling models once the whole run has spent this much.",
    )
    add(
        "--eval-concurrency",
        metavar="N",
        type=_at_least_one,
        help="Calls in flight in the whole run, whatever -n is.",
    )
    add(
        "--eval-cache",
        choices=("on", "off", "refresh", "only"),
        default="on",
        help="on: replay what is stored (default). off: neither read nor store. "
        "refresh: call again and store. only: make no model call.",
    )
    add(
        "--eval-on-miss",
        choices=("error", "skip"),
        default="error",
        help="What --eval-cache=only does with a call that is not stored.",
    )
    add(
        "--eval-record",
        action="store_true",
        help="Write the replies that each suite used to ID.recording.jsonl beside it.",
    )
    add(
        "--eval-json",
        metavar="PATH",
        help="Write the results as JSON. Give it as --eval-json=PATH.",
    )
    add(
        "--eval-dry-run",
        action="store_true",
        help="Count trials and calls, cached and not, and estimate the cost. Runs no test.",
    )
    add(
        "--eval-allow-real-tools",
        action="store_true",
        help="Allow `tools: real`, and commands outside a sandbox where the machine has none.",
    )
    add("--eval-subtests", action="store_true", help="Report each grader as a subtest (pytest 9).")
    parser.addini(
        "stageflow_files", "Patterns of suite files.", type="args", default=SUITE_PATTERNS
    )
    parser.addini("stageflow_model", "The model of targets that name none.")
    parser.addini("stageflow_judge", "The judge of graders that name none.")


def check_options(config: pytest.Config) -> None:
    option = config.option
    if option.eval_subtests and not hasattr(pytest, "Subtests"):
        raise pytest.UsageError("--eval-subtests needs pytest 9 or newer")
    if option.eval_on_miss == "skip" and option.eval_cache != "only":
        raise pytest.UsageError("--eval-on-miss=skip needs --eval-cache=only")
    if (option.eval_repeats or 0) > limits.REPEATS:
        raise pytest.UsageError(f"--eval-repeats can be at most {limits.REPEATS}")
    if (path := report_path(config, "eval_json")) and path.is_dir():
        raise pytest.UsageError(f"--eval-json needs a file's path, and {path} is a folder")


def report_path(config: pytest.Config, option: str) -> Path | None:
    name = getattr(config.option, option, None)
    return config.invocation_params.dir / Path(name).expanduser() if name else None


def is_suite(path: Path, config: pytest.Config) -> bool:
    return any(path.match(pattern) for pattern in config.getini("stageflow_files"))
