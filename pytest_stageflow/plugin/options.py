"""Flags and ini keys."""

import argparse
import math
from pathlib import Path

import pytest

from pytest_stageflow.core import limits

SUITE_PATTERNS = ["*.eval.yaml", "*.eval.yml"]
REPORTS = {"json": "JSON", "html": "one HTML page", "markdown": "Markdown"}


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def _number(text: str) -> float:
    """NaN for any other text, which then fails each test of its range."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def _dollars(text: str) -> float:
    amount = _number(text.removeprefix("$"))
    if not amount >= 0:
        raise argparse.ArgumentTypeError(f"give an amount in dollars, such as 2.50, not {text!r}")
    return amount


def _share(text: str) -> float:
    share = _number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"give a share, such as 0.8 or 80%, not {text!r}")
    return share


def _points(text: str) -> float:
    """Percentage points as a share. Below 1, a number without % is a share already."""
    number = _number(text.removesuffix("%"))
    if not 0 <= number < 100:
        raise argparse.ArgumentTypeError(f"give percentage points, such as 5, not {text!r}")
    return number / 100 if number >= 1 or text.endswith("%") else number


def _mutators(text: str) -> tuple[str, ...]:
    known = ("delete", "invert", "numbers")
    names = {name.strip().lower() for name in text.split(",")}
    if not names <= set(known):
        raise argparse.ArgumentTypeError(f"give one or more of {','.join(known)}")
    return tuple(name for name in known if name in names)


def _one_model(text: str) -> str:
    if not text.strip() or not text.isprintable() or "," in text:
        raise argparse.ArgumentTypeError(f"give the flag once for each model's id, not {text!r}")
    return text.strip()


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("stageflow", "LLM eval suites").addoption
    add("--eval-model", metavar="ID", help="Run every target on this litellm model.")
    add(
        "--eval-compare",
        metavar="ID",
        type=_one_model,
        action="append",
        help="Also run each suite on this model, and name the cheapest that will do. Repeatable.",
    )
    add(
        "--eval-margin",
        metavar="POINTS",
        type=_points,
        help="How much lower a cheaper variant's pass rate may be (default: 10 points).",
    )
    add("--eval-judge", metavar="ID", help="Use this litellm model for every judge.")
    add("--eval-user-model", metavar="ID", help="Use this litellm model for every simulated user.")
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
    for form, what in REPORTS.items():
        flag = f"--eval-{form}"
        add(flag, metavar="PATH", help=f"Write the results as {what}. Give it as {flag}=PATH.")
    add(
        "--eval-save-baseline",
        action="store_true",
        help="Write ID.baseline.json beside each suite. Later runs are compared with it.",
    )
    add(
        "--eval-baseline",
        metavar="PATH|git:REF|none",
        help="Compare with a results file, a git revision's baselines, or nothing. Give it with =.",
    )
    add(
        "--eval-no-extra-repeats",
        action="store_true",
        help="Do not run a case again to confirm that it dropped since the baseline.",
    )
    add(
        "--eval-adaptive",
        action="store_true",
        default=None,
        help="With a baseline, run each case once, and repeat only where the verdict needs it.",
    )
    add(
        "--eval-no-adaptive",
        action="store_false",
        dest="eval_adaptive",
        default=None,
        help="Run every repeat, even in a suite with defaults.adaptive.",
    )
    add(
        "--eval-blame",
        action="store_true",
        help="After a regression, undo edits since the baseline to find those that caused it.",
    )
    add(
        "--eval-check-graders",
        action="store_true",
        help="Grade wrong answers too, and name the graders and cases that never fail them.",
    )
    add(
        "--eval-faults",
        action="store_true",
        help="Replay each captured case with each call broken in turn, and report what goes wrong.",
    )
    add(
        "--eval-fault",
        metavar="CALL:FAULT",
        help="As --eval-faults, with only this fault, such as 2:length.",
    )
    add(
        "--eval-defer-gates",
        action="store_true",
        help="Leave gates and drift to `stageflow-eval merge`. For shards and subsets.",
    )
    add(
        "--eval-strict",
        action="store_true",
        help="Exit with 1 if the verdict is a warning, as when something was not checked.",
    )
    add(
        "--eval-mutate",
        action="store_true",
        help="Delete each rule from the prompt in turn, and report whether its cases notice.",
    )
    add(
        "--eval-mutators",
        metavar="NAMES",
        type=_mutators,
        help="Mutate rules in these ways: delete (the default), invert, numbers.",
    )
    add(
        "--eval-min-rule-coverage",
        metavar="X",
        type=_share,
        help="Fail a suite unless this share of its rules is tested.",
    )
    add(
        "--eval-dry-run",
        action="store_true",
        help="Count trials and calls, cached and not, and estimate the cost. Runs no test, "
        "but does run a function under capture.",
    )
    add(
        "--eval-allow-real-tools",
        action="store_true",
        help="Allow `tools: real`, and commands outside a sandbox where the machine has none.",
    )
    add(
        "--eval-env-file",
        metavar="PATH",
        help="Read variables that are not set from this file. Give it as --eval-env-file=PATH.",
    )
    add("--eval-subtests", action="store_true", help="Report each grader as a subtest (pytest 9).")
    parser.addini(
        "stageflow_files", "Patterns of suite files.", type="args", default=SUITE_PATTERNS
    )
    parser.addini("stageflow_model", "The model of targets that name none.")
    parser.addini("stageflow_judge", "The judge of graders that name none.")
    parser.addini(
        "stageflow_client",
        "litellm, or direct: call the models that allow it without litellm.",
        default="litellm",
    )
    parser.addini("stageflow_env_file", "As --eval-env-file, but the file may be absent.")
    parser.addini("stageflow_strict", "Always run as with --eval-strict.", type="bool")


def check_options(config: pytest.Config) -> None:
    option = config.option
    option.eval_faults |= option.eval_fault is not None
    option.eval_mutate |= option.eval_mutators is not None
    if option.eval_subtests and not hasattr(pytest, "Subtests"):
        raise pytest.UsageError("--eval-subtests needs pytest 9 or newer")
    if option.eval_on_miss == "skip" and option.eval_cache != "only":
        raise pytest.UsageError("--eval-on-miss=skip needs --eval-cache=only")
    if (option.eval_repeats or 0) > limits.REPEATS:
        raise pytest.UsageError(f"--eval-repeats can be at most {limits.REPEATS}")
    try:
        option.eval_strict |= config.getini("stageflow_strict")
    except (ValueError, TypeError):
        raise pytest.UsageError("stageflow_strict must be true or false") from None
    if config.getini("stageflow_client") not in ("litellm", "direct"):
        raise pytest.UsageError("stageflow_client must be litellm or direct")
    for form, path in report_paths(config).items():
        if path.is_dir():
            raise pytest.UsageError(f"--eval-{form} needs a file's path, and {path} is a folder")


def report_paths(config: pytest.Config) -> dict[str, Path]:
    """Those that were asked for, by their form: json, html or markdown."""
    paths = {form: report_path(config, f"eval_{form}") for form in REPORTS}
    return {form: path for form, path in paths.items() if path is not None}


def report_path(config: pytest.Config, option: str) -> Path | None:
    """The path that an option gives, taken from the folder in which pytest was started."""
    name = getattr(config.option, option, None)
    return config.invocation_params.dir / Path(name).expanduser() if name else None


def is_suite(path: Path, config: pytest.Config) -> bool:
    return any(path.match(pattern) for pattern in config.getini("stageflow_files"))


def is_trial(nodeid: str, config: pytest.Config) -> bool:
    return is_suite(config.rootpath / nodeid.partition("::")[0], config)
