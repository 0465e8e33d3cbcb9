"""Which baseline a suite is compared with."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from pytest_stageflow.core.errors import Gap, Location, SuiteError, path_from
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.results.drift.answers import setup_mark, snapshot_of, under_current_ids
from pytest_stageflow.results.drift.baselines import baseline_of
from pytest_stageflow.results.drift.edits import LiveSetup, mix
from pytest_stageflow.results.drift.renames import with_current_ids
from pytest_stageflow.results.records import Baseline, CaseInfo, by_suite
from pytest_stageflow.results.snapshots import SinceBaseline, Snapshot
from pytest_stageflow.store.baselines import copy_baselines, holds_baseline, read_baseline
from pytest_stageflow.store.documents import BASELINE_SUFFIX
from pytest_stageflow.store.runs import read_results
from pytest_stageflow.store.snapshots import SAVE_AGAIN, read_snapshot, snapshot_path
from pytest_stageflow.suite.loading import Preparation, Suite


class Reference(BaseModel):
    """A baseline with its snapshot: a suite's own, or one that `--eval-baseline` names."""

    id: str | None  # None in a baseline file under another name, which any suite may be
    path: str | None = None
    baseline: Baseline
    snapshot: Snapshot | None = None
    problem: str | None = None  # why it has no snapshot
    on_branch: Baseline | None = None  # where `baseline` is a git revision's: the suite's own


class References(BaseModel):
    """What `--eval-baseline` names. The main process reads it, and hands it to the workers."""

    found: list[Reference] = []
    revision: str | None = None  # if they come from git; each one's `path` is then its own file's
    damaged: dict[str, str] = {}  # by path: why a file of that revision could not be read


def references_at(revision: str, root: Path) -> References:
    references = References(revision=revision)
    with tempfile.TemporaryDirectory() as folder:
        for file, copy in copy_baselines(revision, root, Path(folder)).items():
            path = _from_root(file, root)
            try:
                (reference,) = read_references(copy)
            except (SuiteError, ValueError) as error:  # it stops only the suite that needs it
                references.damaged[path] = getattr(error, "problem", "this is no baseline")
            else:
                references.found.append(reference.model_copy(update={"path": path}))
    return references


def _from_root(file: Path, root: Path) -> str:
    return path_from(root.resolve(), file.parent.resolve() / file.name)


def read_references(path: Path) -> list[Reference]:
    baseline = read_baseline(path) if holds_baseline(path) else None
    if baseline:
        name = path.name.removesuffix(BASELINE_SUFFIX)
        return [with_snapshot(name if name != path.name else None, baseline, path)]
    results = read_results(path)
    trials = by_suite(results.trials)
    found = [
        Reference(
            id=suite.id,
            path=suite.path,
            baseline=baseline_of(suite, trials[suite.key]),
            snapshot=snapshot_of(suite, trials[suite.key]),
        )
        for suite in results.suites
        if not suite.is_later_variant
    ]
    if not any(reference.baseline.cases for reference in found):
        fix = "name the results of a run that checked something"
        raise SuiteError("no trial here passed or failed", fix, Location(path))
    return found


def with_snapshot(name: str | None, baseline: Baseline, path: Path) -> Reference:
    """A fault in the snapshot of `path` stops no run, since no verdict rests on it."""
    reference, file = Reference(id=name, baseline=baseline), snapshot_path(path)
    try:
        snapshot = read_snapshot(file)
    except SuiteError as error:
        where = (error.where or Location(file)).under(file.parent)
        reference.problem = f"{where}: {error.problem}; {error.fix}"
        return reference
    if snapshot is None:
        reference.problem = f"there is no {file.name}; {SAVE_AGAIN}"
    elif snapshot.baseline != setup_mark(baseline.setup):
        reference.problem = f"{file.name} was saved with another baseline; {SAVE_AGAIN}"
    else:
        reference.snapshot = snapshot
    return reference


def since_baseline(reference: Reference, now: LiveSetup | None) -> SinceBaseline:
    """`now` is None for a test file, which has answers and no set-up."""
    snapshot = reference.snapshot
    if snapshot is None:
        return SinceBaseline(problem=reference.problem)
    answers = under_current_ids(snapshot, reference.baseline)
    if now is None:
        return SinceBaseline(answers=answers)
    if snapshot.setup is None:
        problem = "the baseline's set-up was not kept; --eval-save-baseline on all cases keeps it"
        return SinceBaseline(problem=problem, answers=answers)
    mixture = mix(snapshot.setup, now)
    return SinceBaseline(edits=mixture.edits, texts=mixture.texts, answers=answers)


def reference_for(
    preparation: Preparation, cases: Mapping[str, CaseInfo], references: References | None
) -> Reference | None:
    """The suite's baseline, with renamed cases under their ids of today."""
    if references is None:
        return _under_current_ids(_beside(preparation), cases)
    if references.revision is None:
        return _under_current_ids(_named(preparation, references.found), cases)
    # For a suite or a case that the revision lacks, the branch's own baseline stands in.
    own = _under_current_ids(_beside(preparation), cases)
    base = _under_current_ids(_at_revision(preparation.suite, cases, references), cases)
    if base is None:
        if own is not None:
            problem = f"{references.revision} has no baseline of this suite, so its own is used"
            preparation.warnings.append(SuiteError(problem))
        return own
    if own is not None and own.baseline.cases != base.baseline.cases:
        base.on_branch = own.baseline
        base.baseline.cases = own.baseline.cases | base.baseline.cases
    return base


def _under_current_ids(found: Reference | None, cases: Mapping[str, CaseInfo]) -> Reference | None:
    return found and found.model_copy(update={"baseline": with_current_ids(found.baseline, cases)})


def _at_revision(
    suite: Suite, cases: Mapping[str, CaseInfo], references: References
) -> Reference | None:
    root = suite.settings.root
    path = _from_root(suite.file_beside(BASELINE_SUFFIX), root)
    if problem := references.damaged.get(path):
        fix = "mend it on that branch, or compare with another revision"
        raise SuiteError(f"{references.revision}:{path}: {problem}", fix)
    found = [each for each in references.found if each.path == path]
    # The suite may have moved to another folder or been renamed, and its baseline with it.
    gone = [each for each in references.found if not (root / str(each.path)).exists()]
    found = found or [each for each in gone if each.id == suite.id]
    found = found or [each for each in gone if _is_mostly_of(cases, each.baseline)]
    return found[0] if len(found) == 1 else None


def _is_mostly_of(cases: Mapping[str, CaseInfo], baseline: Baseline) -> bool:
    fingerprints = {case.fingerprint for case in cases.values()}
    shared = sum(record.fingerprint in fingerprints for record in baseline.cases.values())
    return 2 * shared > len(baseline.cases)


def _beside(preparation: Preparation) -> Reference | None:
    suite = preparation.suite
    file = suite.file_beside(BASELINE_SUFFIX)
    if (own := read_baseline(file)) is not None:
        return with_snapshot(suite.id, own, file)
    preparation.warnings += _orphans(suite)
    return None


def _named(preparation: Preparation, references: list[Reference]) -> Reference | None:
    suite = preparation.suite
    found = [each for each in references if each.path == suite.relative_path]
    # A suite may have moved, unless the other of its name is still there.
    moved = (each for each in references if each.id in (suite.id, None))
    found = found or [e for e in moved if not (e.path and (suite.settings.root / e.path).exists())]
    if len(found) == 1:
        return found[0]
    if references:
        problem = "--eval-baseline has nothing on this suite, so its drift is not checked"
        preparation.warnings.append(SuiteError(problem))
    return None


def _orphans(suite: Suite) -> Iterator[SuiteError]:
    """Renaming a suite would otherwise turn its drift gate off unnoticed."""
    folder = suite.path.parent
    for file in sorted(folder.glob(f"*{BASELINE_SUFFIX}")):
        name = file.name.removesuffix(BASELINE_SUFFIX)
        if (folder / f"{name}.py").exists():
            continue  # a test file's
        suites = (
            each for pattern in suite.settings.suite_patterns for each in folder.glob(pattern)
        )
        as_id = re.compile(rf"\bid\W+{re.escape(name)}\b")
        if not any(e.name.startswith(f"{name}.") or as_id.search(read_text(e)) for e in suites):
            fix = f"if it is this suite's, name it {suite.id}{BASELINE_SUFFIX}, or else move it"
            is_missed = _has_cases_of(suite, file) and not suite.settings.saves_baseline
            yield (Gap if is_missed else SuiteError)(f"{file.name} belongs to no suite here", fix)


def _has_cases_of(suite: Suite, file: Path) -> bool:
    try:
        baseline = read_baseline(file)
    except SuiteError:
        return False
    return baseline is not None and any(case.id in baseline.cases for case in suite.cases)
