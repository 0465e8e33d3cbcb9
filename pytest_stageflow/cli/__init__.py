"""The `stageflow-eval` program, with a file for each command."""

import argparse
import io
import sys
from collections.abc import Sequence

from pytest_stageflow.cli import (
    accept,
    calibrate,
    compare,
    importing,
    init,
    merge,
    report,
    rules,
    schema,
)
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.reports.wording.text import visible

_BAD_INPUT, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Every command's module is imported to build `--help`, so each imports heavy code only in `run`.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows holds few of Unicode's signs
            stream.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="stageflow-eval", description="Tools around eval suites. To run suites, use pytest."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (init, schema, report, compare, merge, accept, calibrate, rules, importing):
        command.add_to(commands)
    options = parser.parse_args(arguments)
    warnings: list[SuiteError] = []
    try:
        with collecting_warnings(warnings):
            return int(options.run(options))
    except (SuiteError, OSError) as error:
        print(visible(f"error: {error}"), file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        for warning in warnings:
            print(visible(f"warning: {warning}"), file=sys.stderr)
