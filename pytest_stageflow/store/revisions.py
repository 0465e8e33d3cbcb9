"""The baselines that a git revision holds, as `--eval-baseline=git:REF` needs them."""

import os
import subprocess
from pathlib import Path

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.store.documents import BASELINE_SUFFIX
from pytest_stageflow.store.snapshots import snapshot_path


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
