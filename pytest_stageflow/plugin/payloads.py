"""Results as they ride on a test report, from wherever they were made to the main process."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from pytest_stageflow.calls.store.recordings import recording_path
from pytest_stageflow.engine.planning.plans import Plan
from pytest_stageflow.engine.planning.setup_texts import source_fingerprints
from pytest_stageflow.engine.trials import Finished
from pytest_stageflow.results.records import SuiteInfo
from pytest_stageflow.store.documents import BASELINE_SUFFIX, CALIBRATION_SUFFIX
from pytest_stageflow.suite.fingerprints import file_fingerprint, file_fingerprints


class Payload(BaseModel):
    """All that one item has to tell the aggregator."""

    ended: list[Finished] = Field(default_factory=list)  # with their replies only when recording
    # By suite file: the replies of a shared fixture that this item, of another file, tore down.
    late_replies: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    # The rest is sent once by each process.
    suites: list[SuiteInfo] = Field(default_factory=list)
    planned: dict[str, int] = Field(default_factory=dict)  # the number of trials, by suite file
    sources: dict[str, str] = Field(default_factory=dict)  # a remote worker's copies of files


def sources_of(plan: Plan) -> dict[str, str]:
    """Fingerprints of the files behind a suite, those that are absent too."""
    suite = plan.suite
    if suite.keys is None:
        return {}
    files = [recording_path(suite.path, suite.id)]
    files += map(suite.file_beside, (BASELINE_SUFFIX, CALIBRATION_SUFFIX))
    return source_fingerprints(plan.preparation) | file_fingerprints(files, suite.settings.root)


def differing_sources(sources: dict[str, str], root: Path) -> list[str]:
    return [name for name, mark in sources.items() if file_fingerprint(root / name) != mark]
