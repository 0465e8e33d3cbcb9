"""`stageflow-eval schema`: the JSON Schema of a suite, for editors."""

import argparse
import json
from pathlib import Path

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.engine.planning.json_schema import suite_schema
from pytest_stageflow.plugin.options import SUITE_PATTERNS
from pytest_stageflow.plugin.workbench import Workbench, at_workbench
from pytest_stageflow.readers.files import require_folder, walk


def run(options: argparse.Namespace) -> int:
    print(schema_text(require_folder(options.folder)), end="")
    return 0


def schema_text(folder: Path) -> str:
    schemas = []

    def work(bench: Workbench) -> int:
        schemas.append(suite_schema(bench.registry))
        return 0

    homes = {path.parent for path in walk(folder) if any(map(path.match, SUITE_PATTERNS))}
    if at_workbench([folder, *sorted(homes)], [], work):
        raise SuiteError("pytest could not load its settings", "correct what it reports above")
    return json.dumps(schemas[0], indent=2) + "\n"
