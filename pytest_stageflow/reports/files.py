"""Results on disk."""

import re
from pathlib import Path

from pytest_stageflow.models.storage import state_folder, write_atomically
from pytest_stageflow.results.summaries import Results

_RUNS_KEPT = 20


def keep_recent(root: Path, results: Results, text: str) -> None:
    folder = state_folder(root, "runs")
    stamp = re.sub(r"\D", "", results.started)[:17]
    write_atomically(folder / f"{stamp}-{results.run_id}.json", text)
    for old in sorted(folder.glob("[0-9]*-*.json"))[:-_RUNS_KEPT]:
        old.unlink(missing_ok=True)
