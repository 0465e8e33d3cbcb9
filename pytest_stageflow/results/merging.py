"""Shards joined into one run, with the gates applied once."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_stageflow.results.checks import (
    is_later_check,
    is_test_file,
    keep_checks_not_run,
    pool,
    repeats_of_tests,
)
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.gates import NO_RULES_TO_COVER
from pytest_stageflow.results.records import SuiteInfo, SuiteKey, TrialResult, trial_name
from pytest_stageflow.results.summaries import in_order, summarise_all
from pytest_stageflow.results.verdict.run import NOTHING_CHECKED, OK
from pytest_stageflow.results.verdict.trial import fails_run

Shard = tuple[str, Results]  # its file's name, and what it holds

_MOST_NAMED = 20
_WORST_FIRST = ("error", "failed", "passed", "skipped")


def merge(shards: Sequence[Shard], *, allow_missing: bool, accept_drift: bool) -> Results:
    """Join shards into one run. Whatever does not fit together is listed in its `problems`."""
    suites, problems = _suites(shards)
    for suite in suites.values():
        suite.accepts_drift = accept_drift
    trials, doubled = _once_each([trial for _, shard in shards for trial in shard.trials])
    extras = _pooled([trial for _, shard in shards for trial in shard.extra_trials])
    missing = [] if allow_missing else list(_missing(shards, suites, trials))
    problems += _named("missing", missing) + _named("in more than one file", doubled)
    complete = not problems and all(shard.complete for _, shard in shards)
    problems += [problem for shard in shards for problem in _shard_problems(*shard)]
    trials, extras = in_order(trials, suites.values()), in_order(extras, suites.values())
    for suite in suites.values():
        keep_checks_not_run(suite, trials)
    results = Results(
        run_id=os.urandom(6).hex(),
        started=min(shard.started for _, shard in shards),
        flags=shards[0][1].flags,
        complete=complete,
        stopped_by=next((shard.stopped_by for _, shard in shards if shard.stopped_by), None),
        missing_trials=len(missing),
        uncounted_cost_usd=sum(shard.uncounted_cost_usd for _, shard in shards),
        strict=any(shard.strict for _, shard in shards),
        problems=problems,
        suites=summarise_all(suites.values(), trials, extras, gated=complete),
        trials=trials,
        extra_trials=extras,
    )
    wants_rules = any(suite.min_rule_coverage is not None for suite in results.suites)
    if wants_rules and not results.has_rules_to_gate:
        results.problems.append(NO_RULES_TO_COVER)
    return results


def _suites(shards: Sequence[Shard]) -> tuple[dict[SuiteKey, SuiteInfo], list[str]]:
    suites: dict[SuiteKey, SuiteInfo] = {}
    problems = []
    for name, shard in shards:
        for info in (summary.info() for summary in shard.suites):
            first = suites.setdefault(info.key, info)
            # A warning may come from one machine's set-up, so the shards' are pooled.
            first.warnings = info.warnings = list(dict.fromkeys(first.warnings + info.warnings))
            first.gaps = info.gaps = list(dict.fromkeys(first.gaps + info.gaps))
            if is_test_file(info):
                keys = _differences_of_checks(first, info)
                pool(first, info)
            else:
                info.sources = first.sources  # a comment may differ; the rest shows in other keys
                keys = [key for key, value in info if value != getattr(first, key)]
            if keys:
                what = f"ran another version of {info.path}, or with other flags"
                problems.append(f"{name} {what}: it differs in {', '.join(keys)}")
    return suites, problems


def _differences_of_checks(first: SuiteInfo, info: SuiteInfo) -> list[str]:
    """Checks have settings of their own, so shards need only agree on what holds for the file."""
    keys = [
        key for key in ("min_pass_rate", "baseline") if getattr(first, key) != getattr(info, key)
    ]
    if repeats_of_tests(first) != repeats_of_tests(info):
        keys.append("its tests or their repeats")
    return keys


def _once_each(trials: list[TrialResult]) -> tuple[list[TrialResult], list[str]]:
    """Drop duplicate trials, keeping the worse result, and name the duplicates."""
    kept: dict[Any, TrialResult] = {}
    doubled = {}
    for trial in sorted(trials, key=lambda trial: _WORST_FIRST.index(trial.outcome)):
        if kept.setdefault(trial.key, trial) is not trial:
            doubled[trial.key] = f"{trial.path}::{trial.name}"
    return list(kept.values()), sorted(doubled.values())


def _pooled(extras: list[TrialResult]) -> list[TrialResult]:
    """Join the shards' extra trials. Two with the same output are one replayed sample."""
    kept: dict[Any, TrialResult] = {}
    clashing = [each for each in extras if kept.setdefault(each.key, each).output != each.output]
    for trial in clashing:
        while trial.key in kept:
            trial.repeat += 1
        kept[trial.key] = trial
    return list(kept.values())


def _missing(
    shards: Sequence[Shard], suites: dict[SuiteKey, SuiteInfo], trials: list[TrialResult]
) -> Iterator[str]:
    present = {trial.key[:4] for trial in trials}
    by_path = {suite.path: suite for suite in suites.values()}
    planned = {path: total for _, shard in shards for path, total in shard.planned.items()}
    yield from (f"all {planned[path]} of {path}" for path in planned if path not in by_path)
    for path, any_variant in by_path.items():
        variants: Sequence[str | None] = any_variant.variants
        for variant in variants or [None]:
            suite = suites.get((path, variant), any_variant)
            for name in suite.all_cases:
                if is_later_check(any_variant, name):
                    continue
                for repeat in range(1, suite.tests_of(name) + 1):
                    if (path, variant, name, repeat) not in present:
                        yield f"{path}::{trial_name(name, variant, repeat)}"


def _named(what: str, trials: list[str]) -> list[str]:
    more = f" and {len(trials) - _MOST_NAMED} more" if len(trials) > _MOST_NAMED else ""
    return [f"trials {what}: {', '.join(trials[:_MOST_NAMED])}{more}"] if trials else []


def _shard_problems(name: str, shard: Results) -> Iterator[str]:
    suites = {suite.key: suite for suite in shard.suites}
    failed = [each for each in shard.trials if fails_run(each, suites[each.suite_key])]
    # A shard that applied gates to its own part may have failed by those alone.
    has_own_gates = any(not gate.passed for suite in shard.suites for gate in suite.gates)
    # The merge finds a shard's gaps again, and applies its strictness.
    is_left_to_merge = shard.failed_by_strict or shard.failed_by_gap
    if not shard.complete:
        yield f"{name} stopped early"
    elif shard.exit_status not in (OK, NOTHING_CHECKED) and not is_left_to_merge:
        yield from _named(f"failed in {name}", [f"{each.path}::{each.name}" for each in failed])
        yield from (f"{name}: {problem}" for problem in shard.problems)
        if not (failed or shard.problems or has_own_gates):
            yield f"{name} comes from a run that exited with {shard.exit_status}"
