"""`stageflow-eval init`: a first suite, for a scripted model or the user's app, and a workflow."""

import argparse
import shlex
from pathlib import Path

from pytest_stageflow.cli.init import apps, workflow
from pytest_stageflow.cli.init.templates import filled
from pytest_stageflow.cli.schema import schema_text
from pytest_stageflow.core.errors import SuiteError, relative
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.plugin.options import SUITE_PATTERNS
from pytest_stageflow.readers.files import walk
from pytest_stageflow.reports.wording.text import visible

_SCHEMA = "suite.schema.json"
_SKILL = ".claude/skills/stageflow-evals/SKILL.md"
_AFTER_STARTER = """
Run it. It plays scripted replies, so it needs no key:

    pytest {folder}

Then set a provider's key, such as OPENAI_API_KEY, and try a real model:

    pytest {folder} --eval-model=openai/gpt-4o-mini

To test an app of your own, give init --app FILE.py:FUNCTION, --command or --serve.
After adding graders of your own, renew the schema that editors read:

    stageflow-eval schema > {schema}"""
_AFTER_APP = """
Put cases of your own in the suite. Run it with your app's key set, or with --eval-env-file=.env:

    pytest {folder} --eval-record

Commit the recording that this writes. Then anyone can replay it with no key:

    pytest {folder} --eval-cache=only"""
_AFTER_WORKFLOW = """
For pull requests, commit a recording: pytest {folder} --eval-record
For the night, commit a baseline (--eval-save-baseline), and add your provider's key to the
repository's secrets."""
_AFTER_SKILL = """
Claude Code finds the skill there. For another agent, move its folder to where it looks."""
_NO_SOURCE = """
The workflow cannot run yet. This plugin is not on PyPI, and was not installed from an address that
a runner can reach: set STAGEFLOW_SOURCE in the workflow to its git URL."""


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    if options.route is not None and options.serve is None:
        raise SuiteError("--route needs --serve")
    if options.source is not None and not options.ci:
        raise SuiteError("--source needs --ci")
    texts, about_suite = _suite_files(options)
    advice = [about_suite] if about_suite else []
    _refuse_to_overwrite(texts, "name another folder: stageflow-eval init FOLDER")
    needs_schema = bool(texts) and not (folder / _SCHEMA).exists()
    if options.ci:
        path, text, has_source = workflow.github(folder, options.source)
        _refuse_to_overwrite({path: text}, "rename or delete it first")
        texts[path] = text
        advice.append(_AFTER_WORKFLOW)
        if not has_source:
            advice.append(_NO_SOURCE)
    if options.skill:
        path = Path.cwd() / _SKILL
        text = filled("skill.md", folder=shlex.quote(relative(folder, Path.cwd())))
        _refuse_to_overwrite({path: text}, "rename or delete it first")
        texts[path] = text
        advice.append(_AFTER_SKILL)
    if needs_schema:
        folder.mkdir(parents=True, exist_ok=True)
        texts[folder / _SCHEMA] = schema_text(folder)
    for path, text in texts.items():
        write_atomically(path, text)
        print(visible(f"wrote {relative(path, Path.cwd())}"))
    name, schema = (shlex.quote(relative(path, Path.cwd())) for path in (folder, folder / _SCHEMA))
    print(visible("\n".join(advice).format(folder=name, schema=schema)))
    return 0


def _suite_files(options: argparse.Namespace) -> tuple[dict[Path, str], str]:
    """The files of the suite that was asked for, and what to do with them."""
    folder: Path = options.folder
    if options.app is not None:
        text = apps.for_function(options.app, folder)
    elif options.command is not None:
        text = apps.for_command(options.command, folder)
    elif options.serve is not None:
        text = apps.for_service(options.serve, options.route or "/chat", folder)
    elif options.ci and any(path.match(each) for path in walk(folder) for each in SUITE_PATTERNS):
        return {}, ""
    elif options.skill and not options.ci:
        return {}, ""  # the first suite is the agent's to write
    else:
        names = {"first.eval.yaml": "suite.yaml", "first.replies.yaml": "replies.yaml"}
        return {folder / name: filled(own) for name, own in names.items()}, _AFTER_STARTER
    return {folder / "app.eval.yaml": text}, _AFTER_APP


def _refuse_to_overwrite(texts: dict[Path, str], fix: str) -> None:
    for path in texts:
        if path.exists() or path.is_symlink():
            raise SuiteError(f"{relative(path, Path.cwd())} is there already", fix)
