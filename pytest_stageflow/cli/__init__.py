"""The `stageflow-eval` program, with a file for each command."""

import io
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from pytest_stageflow.cli.arguments import make_parser
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.readers.files import collecting_warnings
from pytest_stageflow.reports.wording.text import visible

_BAD_INPUT, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Only that command's module is imported."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows holds few of Unicode's signs
            stream.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(arguments)
    warnings: list[SuiteError] = []
    try:
        with collecting_warnings(warnings):
            return int(resolve_name(f"{__name__}.{options.run}")(options))
    except (SuiteError, OSError) as error:
        print(visible(f"error: {error}"), file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        for warning in warnings:
            print(visible(f"warning: {warning}"), file=sys.stderr)
