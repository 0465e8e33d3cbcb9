"""`stageflow-eval import`: suites from another tool's cases, or a dataset from traces."""

import argparse
import sys

from pytest_stageflow.calls.secrets import Secrets, secrets_among
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.importers.claude_plugin.suites import import_plugin
from pytest_stageflow.importers.drafts import Draft, describe, write_new
from pytest_stageflow.importers.skill import import_skill
from pytest_stageflow.importers.traces import dataset
from pytest_stageflow.importers.traces.cases import EARLIER_CALL_MISSING
from pytest_stageflow.importers.traces.reading import read_traces
from pytest_stageflow.promptfoo.importer.suites import import_config
from pytest_stageflow.readers.env_files import read_env_file
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.reports.wording.text import visible


def traces(options: argparse.Namespace) -> int:
    """Return 0 if the dataset was written, and 2 if not."""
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


def _drafts(options: argparse.Namespace) -> tuple[list[Draft], str]:
    """The suites, and the name of their source."""
    output, judge = options.output, options.judge
    if options.source == "promptfoo":
        return import_config(options.config, output, judge, options.embedding_model), "promptfoo"
    given = options.folder.resolve(), output and output.resolve(), options.allow_tools, judge
    if options.source == "skill":
        return import_skill(*given), "the skill's own evals"
    return import_plugin(*given), "the cases of `claude plugin eval`"


def suites(options: argparse.Namespace) -> int:
    """Return 0 if every check was imported, 1 if some were not, and 2 if nothing was written."""
    try:
        drafts, source = _drafts(options)
        write_new(drafts, f"Imported from {source}.")
    except SuiteError as error:
        print(visible(f"{error}\nNothing was written."), file=sys.stderr)
        return 2
    print(visible(describe(drafts)))
    return 1 if any(draft.losses for draft in drafts) else 0
