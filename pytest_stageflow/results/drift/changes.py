"""What differs between two runs of a suite, besides which trials passed."""

from collections.abc import Iterator, Mapping, Sequence

from pytest_stageflow.results.drift.app_fingerprints import changed_in_app
from pytest_stageflow.results.records import Baseline
from pytest_stageflow.results.statistics import mean_of_known

_LARGE_FACTOR = 1.5
# A field of a case's record, its name, the smallest change to report, and how to write it.
_MEASURES = (
    ("cost_usd", "cost", 0.0, "${:.2g}"),
    ("latency_ms", "latency", 500.0, "{:.0f} ms"),
    ("tool_calls", "tool calls", 0.5, "{:.1f}"),
)


def changed_setup(before: Baseline, now: Baseline) -> list[str]:
    old, new = before.setup, now.setup
    changed = [*_differing(old.files, new.files, ""), *_differing(old.keys, new.keys, "")]
    in_app = list(changed_in_app(before, now))
    if old.model != new.model:
        changed.append(f"model {old.model or 'none'} -> {new.model or 'none'}")
    elif not any(each.startswith("the app's model") for each in in_app):
        changed += _replaced("resolved model", before.resolved_models, now.resolved_models)
    changed += in_app
    changed += _replaced("program version", before.program_versions, now.program_versions)
    changed += _differing(old.graders, new.graders, "grader ")
    shared = (name for name in now.cases if name in before.cases)
    edited = (n for n in shared if before.cases[n].fingerprint != now.cases[n].fingerprint)
    changed += [f"case {name}" for name in edited]
    return changed + [f"case {name} (was {was})" for name, was in before.former_ids.items()]


def _differing(old: Mapping[str, str], new: Mapping[str, str], lead: str) -> Iterator[str]:
    for name in sorted({*old, *new}):
        if name not in new:
            yield f"{lead}{name} (removed)"
        elif name not in old:
            yield f"{lead}{name} (added)"
        elif old[name] != new[name]:
            yield f"{lead}{name}"


def _replaced(what: str, old: Sequence[str], new: Sequence[str]) -> list[str]:
    has_new = old and set(new) - set(old)
    return [f"{what} {', '.join(old)} -> {', '.join(new)}"] if has_new else []


def large_changes(before: Baseline, now: Baseline, shared: Sequence[str]) -> dict[str, str]:
    """Warnings, by field, of the mean cost, latency and tool calls on the `shared` cases."""
    warnings = {}
    for field, name, least, form in _MEASURES:
        old, new = (
            mean_of_known(getattr(run.cases[case], field) for case in shared)
            for run in (before, now)
        )
        if old is None or new is None or abs(new - old) <= least:
            continue
        if field == "latency_ms" and not _most_times_moved(before, now, shared, is_up=new > old):
            continue
        if max(old, new) >= min(old, new) * _LARGE_FACTOR:
            verb = "rose" if new > old else "fell"
            warnings[field] = f"{name} a trial {verb} from {form.format(old)} to {form.format(new)}"
    return warnings


def _most_times_moved(before: Baseline, now: Baseline, shared: Sequence[str], is_up: bool) -> bool:
    """Whether three cases in four show the change: a few slow calls are enough to move a mean."""
    fast, slow = (before, now) if is_up else (now, before)
    pairs = [(fast.cases[case].latency_ms, slow.cases[case].latency_ms) for case in shared]
    moved = [high >= low * _LARGE_FACTOR for low, high in pairs if low is not None and high]
    return bool(moved) and sum(moved) >= 0.75 * len(moved)
