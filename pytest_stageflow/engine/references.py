"""Which baseline a suite is compared with."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from pytest_stageflow.results.baselines import baseline_of
from pytest_stageflow.results.records import Baseline, by_suite
from pytest_stageflow.results.stored import BASELINE_SUFFIX, read_baseline, read_results
from pytest_stageflow.suite.errors import Location, SuiteError
from pytest_stageflow.suite.files import require_file
from pytest_stageflow.suite.loading import Suite


class Reference(BaseModel):
    """A suite in the file that `--eval-baseline` names."""

    id: str
    path: str | None = None
    baseline: Baseline


References = TypeAdapter(list[Reference])


def read_references(path: Path) -> list[Reference]:
    if path.name.endswith(BASELINE_SUFFIX) and (baseline := read_baseline(require_file(path))):
        return [Reference(id=path.name.removesuffix(BASELINE_SUFFIX), baseline=baseline)]
    results = read_results(path)
    trials = by_suite(results.trials)
    found = [
        Reference(id=suite.id, path=suite.path, baseline=baseline_of(suite, trials[suite.key]))
        for suite in results.suites
        if not suite.is_later_variant
    ]
    if not any(reference.baseline.cases for reference in found):
        fix = "name the results of a run that checked something"
        raise SuiteError("no trial here passed or failed", fix, Location(path))
    return found


def baseline_for(suite: Suite, references: list[Reference] | None) -> Baseline | None:
    """With no references, the one beside the suite."""
    if references is None:
        return read_baseline(suite.file_beside(BASELINE_SUFFIX))
    found = [each for each in references if each.path == suite.relative_path]
    # A suite may have moved, unless the other of its name is still there.
    moved = (each for each in references if each.id == suite.id)
    found = found or [e for e in moved if not (e.path and (suite.settings.root / e.path).exists())]
    if len(found) == 1:
        return found[0].baseline
    if references:
        problem = "--eval-baseline has nothing on this suite, so its drift is not checked"
        suite.warnings.append(SuiteError(problem))
    return None
