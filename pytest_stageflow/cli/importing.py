"""`stageflow-eval import`: suites from another tool's cases, or a dataset from traces."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pytest_stageflow.cli.common import whole_path
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.reports.wording.text import visible


def _add_traces(sources: Any) -> None:
    parser = sources.add_parser("traces", help="OpenTelemetry, OpenInference or Langfuse traces")
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", type=whole_path, help="OTLP JSON, or Langfuse's export")
    add("--out", metavar="DATASET", required=True, type=whole_path, help="the .jsonl file to write")
    add("--limit", metavar="N", type=_at_least_one, help="keep a random sample of N cases")
    add("--seed", metavar="N", type=int, default=0, help="of the sample (default: %(default)s)")
    add("--env-file", metavar="PATH", type=whole_path, help="also remove the secrets in this file")
    add("--force", action="store_true", help="replace DATASET if it exists")
    parser.set_defaults(run=_import_traces)


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it should be a whole number from 1 up")
    return int(text)


def _import_traces(options: argparse.Namespace) -> int:
    """Return 0 if the dataset was written, and 2 if not."""
    from pytest_stageflow.calls.secrets import Secrets, secrets_among
    from pytest_stageflow.importers.traces import dataset
    from pytest_stageflow.importers.traces.cases import EARLIER_CALL_MISSING
    from pytest_stageflow.importers.traces.reading import read_traces
    from pytest_stageflow.readers.env_files import read_env_file
    from pytest_stageflow.readers.files import collecting_warnings

    secrets = Secrets()
    secrets.learn_environment()
    try:
        if options.env_file:
            for name, value in secrets_among(read_env_file(options.env_file)).items():
                secrets.learn(name, value)
        dataset.check_destination(options.out, options.files, may_replace=options.force)
        with collecting_warnings([]) as warnings:
            imported = dataset.convert(read_traces(options.files), secrets)
        for warning in warnings:
            print(visible(secrets.hide(f"warning: {warning}")), file=sys.stderr)
        if options.limit:
            dataset.sample(imported, options.limit, options.seed)
        if not imported.rows:
            fix = "trace the app with its content captured"
            if EARLIER_CALL_MISSING in imported.left_out:
                fix = "export whole conversations, with the raw requests and responses"
            raise SuiteError(dataset.describe(imported), fix)
        dataset.write(imported.rows, options.out)
    except SuiteError as error:
        print(visible(secrets.hide(f"{error}\nNothing was written.")), file=sys.stderr)
        return 2
    print(visible(secrets.hide(dataset.describe(imported))))
    print(visible(f"Wrote {options.out}. It may hold personal data: read it before you commit it."))
    return 0


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "import", help="turn another tool's cases into suites, or traces into cases"
    )
    sources = parser.add_subparsers(title="sources", required=True, metavar="SOURCE")
    claude = sources.add_parser("claude-plugin", help="the cases of `claude plugin eval`")
    claude.add_argument("folder", metavar="DIR", type=Path, help="a plugin, or a folder of cases")
    _add_claude_options(claude)
    claude.set_defaults(run=_import_suites, convert=_from_claude_plugin)

    skill = sources.add_parser("skill", help="a skill's evals/evals.json and trigger queries")
    skill.add_argument("folder", metavar="FOLDER", type=Path, help="the skill, which has evals/")
    _add_claude_options(skill)
    skill.set_defaults(run=_import_suites, convert=_from_skill)

    promptfoo = sources.add_parser("promptfoo", help="a promptfoo configuration")
    add = promptfoo.add_argument
    add("config", metavar="CONFIG", type=whole_path, help="such as promptfooconfig.yaml")
    add("--output", metavar="FOLDER", type=whole_path, help="where to write (default: beside it)")
    text = "the judge, where the configuration names none (default: %(default)s)"
    add("--judge", metavar="MODEL", default="openai/gpt-4.1", help=text)
    text = "the model for `similar`, where it names none (default: %(default)s)"
    add("--embedding-model", metavar="MODEL", default="openai/text-embedding-3-large", help=text)
    promptfoo.set_defaults(run=_import_suites, convert=_from_promptfoo)

    _add_traces(sources)


def _add_claude_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", metavar="FOLDER", type=Path, help="where to write (default: beside the cases)")
    text = 'grant tools that do more than read, such as Write or "Bash(npm test *)"'
    add("--allow-tools", metavar="TOOL", nargs="+", action="extend", default=[], help=text)
    text = "the judge (default: %(default)s)"
    add("--judge", metavar="MODEL", default="anthropic/claude-haiku-4-5", help=text)


def _from_skill(options: argparse.Namespace) -> tuple[list[Any], str]:
    from pytest_stageflow.importers.skill import import_skill

    output = options.output and options.output.resolve()
    drafts = import_skill(options.folder.resolve(), output, options.allow_tools, options.judge)
    return drafts, "Imported from the skill's own evals."


def _from_claude_plugin(options: argparse.Namespace) -> tuple[list[Any], str]:
    from pytest_stageflow.importers.claude_plugin.suites import import_plugin

    drafts = import_plugin(
        options.folder.resolve(), options.output, options.allow_tools, options.judge
    )
    return drafts, "Imported from the cases of `claude plugin eval`."


def _from_promptfoo(options: argparse.Namespace) -> tuple[list[Any], str]:
    from pytest_stageflow.promptfoo.importer.suites import import_config

    drafts = import_config(options.config, options.output, options.judge, options.embedding_model)
    return drafts, "Imported from promptfoo."


def _import_suites(options: argparse.Namespace) -> int:
    """Return 0 if every check was imported, 1 if some were not, and 2 if nothing was written."""
    from pytest_stageflow.importers.drafts import describe, write_new

    try:
        drafts, heading = options.convert(options)
        write_new(drafts, heading)
    except SuiteError as error:
        print(visible(f"{error}\nNothing was written."), file=sys.stderr)
        return 2
    print(visible(describe(drafts)))
    return 1 if any(draft.losses for draft in drafts) else 0
