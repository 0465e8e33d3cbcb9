"""`stageflow-eval rules`: extract a prompt's rules, generate cases for them, and show them."""

import argparse
from importlib import import_module
from typing import Any

from pytest_stageflow.cli.common import add_model_options, whole_path


def _run(options: argparse.Namespace) -> Any:
    """A subcommand's module is imported late, so that `--help` is quick."""
    return import_module(f"{__name__}.{options.subcommand}").run(options)


def add_to(commands: Any) -> None:
    parser = commands.add_parser("rules", help="extract rules, generate their cases, or show them")
    own = parser.add_subparsers(
        title="commands", required=True, metavar="COMMAND", dest="subcommand"
    )
    parser.set_defaults(run=_run)

    extract = own.add_parser("extract", help="split the suite's prompt into rules")
    add_model_options(extract, "--model", "reads the prose; default: the suite's judge")

    generate = own.add_parser("generate", help="have a model write the cases that rules lack")
    add_model_options(generate, "--model", "writes the cases; default: the suite's judge")
    add = generate.add_argument
    add("--rule", dest="rules", metavar="ID", action="append", help="default: every rule")
    add("--out", metavar="PATH", type=whole_path, help="default: ID.generated.dataset.jsonl")

    show = own.add_parser("show", help="print the rules, or one rule's page, from the last run")
    show.add_argument("suite", metavar="SUITE", help="an *.eval.yaml file, or a suite's id")
    show.add_argument("rule", metavar="RULE", nargs="?", help="default: a row for every rule")
    show.add_argument("--results", metavar="PATH", type=whole_path, help="in place of the last run")
