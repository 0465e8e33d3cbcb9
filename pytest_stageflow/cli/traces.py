"""`stageflow-eval import traces`: a dataset from production traces."""

import argparse
import sys
from typing import Any

from pytest_stageflow.cli.common import whole_path


def add_to(sources: Any) -> None:
    parser = sources.add_parser("traces", help="OpenTelemetry, OpenInference or Langfuse traces")
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", type=whole_path, help="OTLP JSON, or Langfuse's export")
    add("--out", metavar="DATASET", required=True, type=whole_path, help="the .jsonl file to write")
    add("--limit", metavar="N", type=_at_least_one, help="keep a random sample of N cases")
    add("--seed", metavar="N", type=int, default=0, help="of the sample (default: %(default)s)")
    add("--env-file", metavar="PATH", type=whole_path, help="also remove the secrets in this file")
    add("--force", action="store_true", help="replace DATASET if it exists")
    parser.set_defaults(run=run)


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it should be a whole number from 1 up")
    return int(text)


def run(options: argparse.Namespace) -> int:
    """Return 0 if the dataset was written, and 2 if not."""
    from pytest_stageflow.calls.secrets import Secrets, secrets_among
    from pytest_stageflow.core.errors import SuiteError
    from pytest_stageflow.importers.traces import dataset
    from pytest_stageflow.importers.traces.exchanges import EARLIER_CALL_MISSING
    from pytest_stageflow.importers.traces.reading import read_traces
    from pytest_stageflow.readers.env_files import read_env_file
    from pytest_stageflow.readers.files import collecting_warnings
    from pytest_stageflow.reports.wording.text import visible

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
