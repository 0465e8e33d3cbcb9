"""`ID.baseline.json`: the counts that later runs are compared with, on disk or in a revision."""

import os
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.results.drift.answers import (
    setup_mark,
    snapshot_of,
    under_current_ids,
    updated_snapshot,
)
from pytest_stageflow.results.drift.baselines import updated
from pytest_stageflow.results.drift.renames import with_current_ids
from pytest_stageflow.results.records import Baseline, TrialResult
from pytest_stageflow.results.snapshots import Snapshot
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.store.documents import (
    BASELINE_SUFFIX,
    load_by_case,
    mark_generated,
    read_document,
    write_by_case,
)
from pytest_stageflow.store.snapshots import read_snapshot, snapshot_path, write_snapshot


def copy_baselines(revision: str, root: Path, folder: Path) -> dict[Path, Path]:
    """Copy the revision's baselines and snapshots under `folder`, and leave the checkout alone.

    The repository is the one that holds `root`. Returns each baseline's copy, by its own path.
    """
    top = Path(os.fsdecode(_git(root, "rev-parse", "--show-toplevel")).rstrip("\r\n"))
    try:
        found = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except SuiteError:
        fix = "name a branch, tag or commit; a CI checkout may need to fetch it first"
        raise SuiteError(f'git knows no revision "{revision}"', fix) from None
    commit = found.decode().strip()
    names = set(os.fsdecode(_git(top, "ls-tree", "-r", "-z", "--name-only", commit)).split("\0"))
    copies = {}
    for number, name in enumerate(sorted(n for n in names if n.endswith(BASELINE_SUFFIX))):
        copy = copies[top / name] = folder / str(number) / Path(name).name
        copy.parent.mkdir()
        for each in {name, snapshot_path(Path(name)).as_posix()} & names:
            content = _git(top, "cat-file", "blob", f"{commit}:{each}")
            copy.with_name(Path(each).name).write_bytes(content)
    return copies


def _git(folder: Path, *arguments: str) -> bytes:
    fix = "run in a git checkout, or give --eval-baseline the path of a file"
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise SuiteError(f"git could not be run: {error.strerror}", fix) from None
    if done.returncode:
        raise SuiteError(f"git failed: {done.stderr.decode(errors='replace').strip()}", fix)
    return done.stdout


FORMAT = 1


def holds_baseline(path: Path) -> bool:
    """Tell a baseline file from a results file, which always has the key "trials"."""
    return '"trials":' not in read_text(path, is_ours=True)


def read_baseline(path: Path) -> Baseline | None:
    """Read a baseline, or return None if there is no such file."""
    fix = "restore it from version control, or delete it and run with --eval-save-baseline"
    if not path.exists():
        return None
    load = partial(load_by_case, choose=_stricter)
    return read_document(path, Baseline, "baseline", FORMAT, fix, load)


def _stricter(one: Any, other: Any) -> Any:
    """Of a case that two merged branches both saved, the better record: it hides no drop."""
    try:
        return one if _merit(one) > _merit(other) else other
    except (AttributeError, KeyError, TypeError, ZeroDivisionError):
        return other  # it is no case, or validation will name the damage


def _merit(record: Any) -> tuple[float, float]:
    failed_grades = sum(record.get("failed_grades", {}).values())
    return record["passed"] / record["repeats"], -failed_grades / record["repeats"]


def update_baseline(path: Path, suite: SuiteSummary, trials: list[TrialResult]) -> int:
    """Save the cases that ran in full, keep the others, and return how many the file now has.

    The snapshot is saved too.
    """
    old = read_baseline(path)
    new, saved = updated(old, suite, trials), updated(None, suite, trials).cases
    earlier = _earlier_snapshot(snapshot_path(path), old, suite) if old else None
    snapshot = updated_snapshot(earlier, snapshot_of(suite, trials), new, saved)
    data = new.model_dump(exclude_defaults=True)
    cases = data.pop("cases")
    write_by_case(path, {"format": FORMAT, **data}, "cases", cases)
    mark_generated(path)
    write_snapshot(snapshot_path(path), snapshot)
    return len(cases)


def _earlier_snapshot(path: Path, old: Baseline, suite: SuiteSummary) -> Snapshot | None:
    """The snapshot of the baseline that is being replaced, with its cases' ids of today."""
    try:
        snapshot = read_snapshot(path)
    except SuiteError:
        return None  # saving again is how a damaged one is mended
    if snapshot is None or snapshot.baseline != setup_mark(old.setup):
        return None
    snapshot.answers = under_current_ids(snapshot, with_current_ids(old, suite.all_cases))
    return snapshot
