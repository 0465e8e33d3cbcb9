"""The `stageflow-eval` program, with a file for each command."""

import argparse
from collections.abc import Sequence

from pytest_stageflow.cli import report, schema


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="stageflow-eval", description="Tools around eval suites. To run suites, use pytest."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    report.add_to(commands)
    schema.add_to(commands)
    options = parser.parse_args(arguments)
    return int(options.run(options))
