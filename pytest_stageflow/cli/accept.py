"""`stageflow-eval accept`: take the last run's results into a suite's baseline, with no call."""

import argparse

from pytest_stageflow.cli.common import show
from pytest_stageflow.readers.files import require_file
from pytest_stageflow.reports.accepting import accept


def run(options: argparse.Namespace) -> int:
    show(accept(require_file(options.suite), options.cases))
    return 0
