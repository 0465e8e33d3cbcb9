"""The results file, which `--eval-json` writes, and the last few of them in `.stageflow/runs`."""

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.storage import STATE_FOLDER, state_folder, write_atomically
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import TRIAL, CaseInfo, Setup
from pytest_stageflow.results.summaries import FORMAT, TrialCounts
from pytest_stageflow.store.documents import read_document

# These bytes cannot occur inside a JSON string, where the quotes would be escaped.
_TRIALS_START = b',"trials":[{"suite":'


def read_results(path: Path) -> Results:
    """Read a results file. Raises SuiteError if it is missing, damaged or too new."""
    return read_document(path, Results, "results file", FORMAT, "write one with --eval-json=PATH")


def results_json(results: Results) -> Iterator[str]:
    """Yield the JSON in pieces, so that a large run is not held in memory twice.

    The trials come last, which `json_without_trials` relies on.
    """
    lists = {"trials": results.trials, "extra_trials": results.extra_trials}
    numbered = results.model_copy(update={"format": results.lowest_format})
    yield numbered.model_dump_json(exclude=set(lists)).removesuffix("}")
    for name, trials in lists.items():
        yield f',"{name}":['
        for index, trial in enumerate(trials):
            yield ("," if index else "") + TRIAL.dump_json(trial).decode()
        yield "]"
    yield "}"


def json_without_trials(path: Path) -> bytes:
    """Read a results file up to its trials, which are nearly all of it and slow to parse."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = data.find(_TRIALS_START)
        return data[:] if end < 0 else data[:end] + b"}"


_RUNS_KEPT = 20
_BYTES_KEPT = 200_000_000


class KeptSuite(TrialCounts):
    """The part of a suite's summary that a trend shows."""

    path: str
    variant: str | None
    all_cases: dict[str, CaseInfo]
    setup: Setup = Field(default_factory=Setup)
    adaptive: bool = False


class KeptRun(BaseModel):
    """A kept run without its trials."""

    format: int
    started: str
    complete: bool
    suites: list[KeptSuite]


def keep_run(root: Path, results: Results) -> None:
    """Add a run under a name that sorts by its start time, and drop the oldest runs."""
    stamp = re.sub(r"\D", "", results.started)[:17]
    path = state_folder(root, "runs") / f"{stamp}-{results.run_id}.json"
    write_atomically(path, results_json(results))
    drop_old_runs(root)


def drop_old_runs(root: Path) -> None:
    """Keep the newest runs that fit the limits, and the very newest whatever its size."""
    size = 0
    for number, path in enumerate(kept_files(root), 1):
        with contextlib.suppress(FileNotFoundError):  # another run is dropping them too
            size += path.stat().st_size
            if number > _RUNS_KEPT or (size > _BYTES_KEPT and number > 1):
                path.unlink()


def root_of_runs(start: Path) -> Path:
    """The nearest folder, from `start` up, that keeps runs."""
    start = start.absolute()
    keeping = (up for up in (start, *start.parents) if (up / STATE_FOLDER / "runs").is_dir())
    return next(keeping, start)


def kept_files(root: Path) -> list[Path]:
    """The files of the kept runs, newest first."""
    return sorted((root / STATE_FOLDER / "runs").glob("[0-9]*-*.json"), reverse=True)


def recent_runs(root: Path) -> Iterator[Results]:
    """The kept runs in full, newest first. Unreadable files are skipped."""
    for path in kept_files(root):
        with contextlib.suppress(SuiteError):
            yield read_results(path)


def earlier_runs(root: Path, results: Results) -> list[KeptRun]:
    """The kept runs that started before this one, oldest first. Unreadable files are skipped."""
    runs = []
    for path in kept_files(root):
        with contextlib.suppress(OSError, ValueError):
            run = KeptRun.model_validate_json(json_without_trials(path))
            if run.started < results.started and run.format <= FORMAT:
                runs.append(run)
    return sorted(runs, key=lambda run: run.started)
