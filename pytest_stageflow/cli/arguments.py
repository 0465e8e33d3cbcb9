"""The commands and their arguments."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from pytest_stageflow.cli.common import DEFAULT_PAGE, REPORT_FORMS, whole_path


def make_parser() -> ArgumentParser:
    """Each command's `run` is the name of its function, from this package."""
    parser = ArgumentParser(
        prog="stageflow-eval", description="Tools around eval suites. To run suites, use pytest."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for add_to in (_add_starting, _add_results, _add_calibrate, _add_rules, _add_import):
        add_to(commands)
    return parser


def _add_starting(commands: Any) -> None:
    parser = commands.add_parser("init", help="write a first suite, a CI workflow or a skill")
    add, default = parser.add_argument, "default: evals"
    add("folder", metavar="FOLDER", nargs="?", default="evals", type=whole_path, help=default)
    app = parser.add_mutually_exclusive_group().add_argument
    app("--app", metavar="FILE.py:FUNCTION", help="test this Python function")
    app("--command", metavar="'PROGRAM ...'", help="test a program that reads standard input")
    app("--serve", metavar="'PROGRAM ...'", help="start this service on $PORT, and test it")
    add("--route", metavar="PATH", help="where the service takes a POST (default: /chat)")
    add("--ci", choices=("github",), help="write a workflow; suites that are there are kept")
    add("--skill", action="store_true", help="write a SKILL.md that guides a coding agent")
    add("--source", metavar="URL", help="where the workflow's pip finds this plugin")
    parser.set_defaults(run="init.command:run")

    parser = commands.add_parser("schema", help="print the JSON Schema of a suite")
    add = parser.add_argument
    text = "cover the graders and targets that its suites can use (default: here)"
    add("folder", metavar="FOLDER", nargs="?", default=".", type=whole_path, help=text)
    parser.set_defaults(run="schema:run")


def _add_results(commands: Any) -> None:
    parser = commands.add_parser("report", help="write the report of a run that has ended")
    add = parser.add_argument
    add("results", nargs="?", type=Path, metavar="RESULTS.json", help="default: the last kept run")
    add("--html", type=Path, metavar="PATH", help=f"default, with no --markdown: {DEFAULT_PAGE}")
    add("--markdown", type=Path, metavar="PATH", help="write the summary for a pull request")
    parser.set_defaults(run="report:run")

    parser = commands.add_parser("compare", help="set two results files side by side")
    parser.add_argument("first", metavar="A", type=whole_path, help="written by --eval-json=PATH")
    parser.add_argument("second", metavar="B", type=whole_path, help="compared with A")
    parser.set_defaults(run="compare:run")

    parser = commands.add_parser("merge", help="join the results of shards, and apply the gates")
    add = parser.add_argument
    add("files", metavar="RESULTS", nargs="+", type=whole_path, help="a shard's --eval-json file")
    for form in REPORT_FORMS:
        add(f"--{form}", metavar="PATH", type=whole_path, help=f"write the whole as {form}")
    add("--allow-missing", action="store_true", help="gate on the trials that are there")
    saving = "as --eval-save-baseline; run it in the rootdir"
    add("--save-baseline", action="store_true", help=saving)
    add("--strict", "--eval-strict", action="store_true", help="exit with 1 on a verdict of warn")
    add("-v", "--verbose", action="store_true", help="show the details of suites that passed")
    parser.set_defaults(run="merge:run")

    parser = commands.add_parser("accept", help="take the last run's results into the baseline")
    parser.add_argument("suite", metavar="SUITE", type=whole_path, help="an *.eval.yaml file")
    parser.add_argument("cases", metavar="CASE", nargs="*", help="default: all that ran in full")
    parser.set_defaults(run="accept:run")


def _add_calibrate(commands: Any) -> None:
    parser = commands.add_parser("calibrate", help="measure a judge against your own labels")
    _add_model_options(parser, "--judge", "as --eval-judge")
    add = parser.add_argument
    add("--grader", metavar="ID", required=True, help="a grader that asks a judge")
    add("--labels", metavar="FILE", required=True, type=whole_path, help="rows of output and label")
    parser.set_defaults(run="calibrate:run")


def _add_rules(commands: Any) -> None:
    rules = commands.add_parser("rules", help="extract rules, generate their cases, or show them")
    own = rules.add_subparsers(title="commands", required=True, metavar="COMMAND")

    parser = own.add_parser("extract", help="split the suite's prompt into rules")
    _add_model_options(parser, "--model", "reads the prose; default: the suite's judge")
    parser.set_defaults(run="rules.extract:run")

    parser = own.add_parser("generate", help="have a model write the cases that rules lack")
    _add_model_options(parser, "--model", "writes the cases; default: the suite's judge")
    add = parser.add_argument
    add("--rule", dest="rules", metavar="ID", action="append", help="default: every rule")
    add("--out", metavar="PATH", type=whole_path, help="default: ID.generated.dataset.jsonl")
    parser.set_defaults(run="rules.generate:run")

    parser = own.add_parser("show", help="print the rules, or one rule's page, from the last run")
    add = parser.add_argument
    add("suite", metavar="SUITE", help="an *.eval.yaml file, or a suite's id")
    add("rule", metavar="RULE", nargs="?", help="default: a row for every rule")
    add("--results", metavar="PATH", type=whole_path, help="in place of the last run")
    parser.set_defaults(run="rules.show:run")


def _add_model_options(parser: ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument("suite", metavar="SUITE", type=whole_path, help="an *.eval.yaml file")
    parser.add_argument(flag, dest="judge", metavar="ID", help=meaning)
    parser.add_argument("--max-cost", metavar="USD", help="default: the suite's max_cost_usd")
    parser.add_argument("--cache", choices=("on", "off", "refresh"), help="as --eval-cache")
    parser.add_argument("--env-file", metavar="PATH", help="as --eval-env-file")


def _add_import(commands: Any) -> None:
    text = "turn another tool's cases into suites, or traces into cases"
    importing = commands.add_parser("import", help=text)
    sources = importing.add_subparsers(title="sources", required=True, metavar="SOURCE")

    parser = sources.add_parser("claude-plugin", help="the cases of `claude plugin eval`")
    _add_claude_options(parser, "DIR", "a plugin, or a folder of cases")
    parser.set_defaults(run="importing:suites", source="claude-plugin")

    parser = sources.add_parser("skill", help="a skill's evals/evals.json and trigger queries")
    _add_claude_options(parser, "FOLDER", "the skill, which has evals/")
    parser.set_defaults(run="importing:suites", source="skill")

    parser = sources.add_parser("promptfoo", help="a promptfoo configuration")
    add = parser.add_argument
    add("config", metavar="CONFIG", type=whole_path, help="such as promptfooconfig.yaml")
    add("--output", metavar="FOLDER", type=whole_path, help="where to write (default: beside it)")
    text = "the judge, where the configuration names none (default: %(default)s)"
    add("--judge", metavar="MODEL", default="openai/gpt-4.1", help=text)
    text = "the model for `similar`, where it names none (default: %(default)s)"
    add("--embedding-model", metavar="MODEL", default="openai/text-embedding-3-large", help=text)
    parser.set_defaults(run="importing:suites", source="promptfoo")

    parser = sources.add_parser("traces", help="OpenTelemetry, OpenInference or Langfuse traces")
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", type=whole_path, help="OTLP JSON, or Langfuse's export")
    add("--out", metavar="DATASET", required=True, type=whole_path, help="the .jsonl file to write")
    add("--limit", metavar="N", type=_at_least_one, help="keep a random sample of N cases")
    add("--seed", metavar="N", type=int, default=0, help="of the sample (default: %(default)s)")
    add("--env-file", metavar="PATH", type=whole_path, help="also remove the secrets in this file")
    add("--force", action="store_true", help="replace DATASET if it exists")
    parser.set_defaults(run="importing:traces")


def _add_claude_options(parser: ArgumentParser, metavar: str, meaning: str) -> None:
    add = parser.add_argument
    add("folder", metavar=metavar, type=Path, help=meaning)
    add("--output", metavar="FOLDER", type=Path, help="where to write (default: beside the cases)")
    text = 'grant tools that do more than read, such as Write or "Bash(npm test *)"'
    add("--allow-tools", metavar="TOOL", nargs="+", action="extend", default=[], help=text)
    text = "the judge (default: %(default)s)"
    add("--judge", metavar="MODEL", default="anthropic/claude-haiku-4-5", help=text)


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError("it should be a whole number from 1 up")
    return int(text)
