"""`stageflow-eval import`: suites from another tool's cases."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pytest_stageflow.cli import traces
from pytest_stageflow.cli.common import whole_path


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "import", help="turn another tool's cases into suites, or traces into cases"
    )
    sources = parser.add_subparsers(title="sources", required=True, metavar="SOURCE")
    claude = sources.add_parser("claude-plugin", help="the cases of `claude plugin eval`")
    claude.add_argument("folder", metavar="DIR", type=Path, help="a plugin, or a folder of cases")
    _add_claude_options(claude)
    claude.set_defaults(run=run, convert=_from_claude_plugin)

    skill = sources.add_parser("skill", help="a skill's evals/evals.json and trigger queries")
    skill.add_argument("folder", metavar="FOLDER", type=Path, help="the skill, which has evals/")
    _add_claude_options(skill)
    skill.set_defaults(run=run, convert=_from_skill)

    promptfoo = sources.add_parser("promptfoo", help="a promptfoo configuration")
    add = promptfoo.add_argument
    add("config", metavar="CONFIG", type=whole_path, help="such as promptfooconfig.yaml")
    add("--output", metavar="FOLDER", type=whole_path, help="where to write (default: beside it)")
    text = "the judge, where the configuration names none (default: %(default)s)"
    add("--judge", metavar="MODEL", default="openai/gpt-4.1", help=text)
    text = "the model for `similar`, where it names none (default: %(default)s)"
    add("--embedding-model", metavar="MODEL", default="openai/text-embedding-3-large", help=text)
    promptfoo.set_defaults(run=run, convert=_from_promptfoo)

    traces.add_to(sources)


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


def run(options: argparse.Namespace) -> int:
    """Return 0 if every check was imported, 1 if some were not, and 2 if nothing was written."""
    from pytest_stageflow.core.errors import SuiteError
    from pytest_stageflow.importers.drafts import describe, write_new
    from pytest_stageflow.reports.wording.text import visible

    try:
        drafts, heading = options.convert(options)
        write_new(drafts, heading)
    except SuiteError as error:
        print(visible(f"{error}\nNothing was written."), file=sys.stderr)
        return 2
    print(visible(describe(drafts)))
    return 1 if any(draft.losses for draft in drafts) else 0
