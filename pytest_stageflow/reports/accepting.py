"""Saving a baseline from a kept run, and saying what that accepts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_stageflow.core.data import count
from pytest_stageflow.core.errors import SuiteError, relative, suggest
from pytest_stageflow.reports.saving import baseline_refusal, save_baseline
from pytest_stageflow.reports.wording.lines import Line, listing, warning, wrapped
from pytest_stageflow.reports.wording.text import fraction, one_line
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.drift.adaptive import further_repeats
from pytest_stageflow.results.drift.baselines import mixed_models, updated
from pytest_stageflow.results.drift.changes import changed_setup
from pytest_stageflow.results.drift.renames import with_current_ids
from pytest_stageflow.results.records import Baseline, by_suite
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.store.baselines import read_baseline
from pytest_stageflow.store.documents import BASELINE_SUFFIX
from pytest_stageflow.store.runs import recent_runs, root_of_runs
from pytest_stageflow.suite.fingerprints import file_fingerprint

_RUN_AGAIN = "run the suite with pytest, and then accept that run"
_RUN_IN_FULL = "run the suite with --eval-no-adaptive, and then accept that run"
_MODEL_FLAGS = ("--eval-model=", "--eval-judge=")


def accept(path: Path, cases: Sequence[str]) -> list[Line]:
    """Save these cases of the suite's last run, or all. Raises SuiteError if it is not fit."""
    root = root_of_runs(path.parent)
    results, suite = _last_run(path, root)
    _check_run(results, suite, root)
    trials = by_suite(results.trials)[suite.key]
    # The repeats that an adaptive run needed complete their cases.
    trials += further_repeats(by_suite(results.extra_trials)[suite.key])
    _check_cases(cases, suite, updated(None, suite, trials))
    if cases:
        trials = [trial for trial in trials if trial.case in cases]
    file = path.with_name(suite.id + BASELINE_SUFFIX)
    old, new = read_baseline(file), updated(None, suite, trials)
    overrides = [flag for flag in results.flags if flag.startswith(_MODEL_FLAGS)]
    if old is not None:
        change = mixed_models(old, suite, trials)
        if change or (overrides and _mixes_judges(old, new, suite)):
            problem = f"nothing was accepted: the last run had {listing(overrides) or change}"
            problem += ", and the cases that stay in the baseline were measured on another set-up"
            raise SuiteError(problem, "run as the baseline was run, or accept every case")
    started = results.started[:19].replace("T", " ")
    lines = wrapped("accepted: ", f"{count(len(new.cases), 'case')} from the run of {started} UTC")
    lines += _what_changes(with_current_ids(old, suite.all_cases) if old else None, new)
    left_out = [case for case in suite.all_cases if case not in new.cases]
    if left_out and not cases:
        lines += wrapped("  ", f"not accepted, as they did not run in full: {listing(left_out)}")
    if overrides:
        lines += warning(f"that run had {listing(overrides)}, so the baseline is of that model")
    broken = dict.fromkeys(t.case for t in trials if t.must_pass_failures and t.xfail is None)
    if broken:
        lines += warning(f"no baseline excuses a must_pass failure, as in {listing(broken)}")
    return [*lines, *save_baseline(file, suite, trials, results)]


def _last_run(path: Path, root: Path) -> tuple[Results, SuiteSummary]:
    name = relative(path, root)
    for results in recent_runs(root):
        for suite in results.suites:
            if suite.path == name and suite.all_cases and not suite.is_later_variant:
                return results, suite
    raise SuiteError(f"no kept run has the suite {relative(path, Path.cwd())}", _RUN_AGAIN)


def _check_run(results: Results, suite: SuiteSummary, root: Path) -> None:
    if refusal := baseline_refusal(results, [suite]):
        raise SuiteError(f"nothing was accepted: {refusal}", _RUN_AGAIN)
    if not suite.sources:
        raise SuiteError("the last run does not say which files it read", _RUN_AGAIN)
    # By content, since switching branches gives unchanged files a new time.
    sources = suite.sources.items()
    if changed := [name for name, mark in sources if file_fingerprint(root / name) != mark]:
        problem = f"the last run is older than the suite: {listing(changed)} changed since"
        raise SuiteError(problem, _RUN_AGAIN)


def _check_cases(cases: Sequence[str], suite: SuiteSummary, whole: Baseline) -> None:
    fix = _RUN_IN_FULL if suite.adaptive else _RUN_AGAIN
    if not cases and suite.saved and suite.saved.trials:
        # To take every case that was repeated would save this run's bad luck, and none of its good.
        problem = "the last run was adaptive, and did not repeat every case"
        raise SuiteError(problem, f"name the cases to accept, or {fix}")
    for case in cases:
        if case not in suite.all_cases:
            raise SuiteError(f'the suite has no case "{case}"', suggest(case, suite.all_cases))
        if case not in whole.cases:
            raise SuiteError(f'the last run did not judge every repeat of "{case}"', fix)
    if not whole.cases:
        raise SuiteError("no case ran all of its repeats in the last run", fix)


def _mixes_judges(old: Baseline, new: Baseline, suite: SuiteSummary) -> bool:
    """A partial save keeps the old set-up, which would put its judge's name on another's counts."""
    earlier = with_current_ids(old, suite.all_cases).cases
    kept = [case for case in earlier if case in suite.all_cases and case not in new.cases]
    return bool(kept) and old.setup.graders != new.setup.graders


def _what_changes(old: Baseline | None, new: Baseline) -> Iterator[Line]:
    unchanged = 0
    for name, record in new.cases.items():
        before = old.cases.get(name) if old else None
        if before is None:
            change = f"new, {fraction(record.tally)}"
        elif (before.tally, before.failed_grades) != (record.tally, record.failed_grades):
            change = f"{fraction(before.tally)} -> {fraction(record.tally)}"
        else:
            unchanged += 1
            continue
        if record.failed_grades:
            change += f"; failing: {listing(record.failed_grades)}"
        yield from wrapped("  ", f"{one_line(name)} {change}")
    if unchanged:
        yield Line(f"  {count(unchanged, 'case')} as before")
    if old is not None and (changed := changed_setup(old, new)):
        yield from wrapped("  ", f"changed in that run: {listing(changed)}")
