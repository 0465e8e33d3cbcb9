"""Whether a captured app's prompt, tools or models have changed since the baseline.

An app may build another prompt for each case, so a case is compared only with itself. And its later
calls depend on what a model said, so only what it sends dependably is held against another run.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_stageflow.core.app_use import Fingerprints
from pytest_stageflow.results.records import Baseline, CaseRecord, TrialResult, by_key

PROMPT_CHANGED = "the app's prompt"  # as `changed_in_app` says it
Pairs = set[tuple[str, str]]  # a part, and one of its fingerprints


def _pairs(*every: Fingerprints) -> Pairs:
    return {(part, value) for each in every for part in each for value in each[part]}


def _by_part(pairs: Pairs) -> Fingerprints:
    return dict(by_key(sorted(pairs)))


def add_app_fingerprints(
    records: Mapping[str, CaseRecord], trials: Mapping[str, Sequence[TrialResult]]
) -> None:
    """Fill in what each case sent in any repeat, and what it sent in all."""
    uses = {case: [trial.app for trial in own if trial.app] for case, own in trials.items()}
    sent = {case: [_pairs(use.opening, use.later) for use in own] for case, own in uses.items()}
    cases_with = Counter(pair for own in sent.values() for pair in set().union(*own))
    for case, own in sent.items():
        if not own:
            continue
        steady = set.intersection(*own)
        if len(own) == 1:  # one run does not show that a later call is the same each time
            opening = _pairs(uses[case][0].opening)
            steady = {pair for pair in steady if pair in opening or cases_with[pair] > 1}
        records[case].app, records[case].app_seen = _by_part(steady), _by_part(set.union(*own))


def changed_in_app(before: Baseline, now: Baseline) -> Iterator[str]:
    """A part has changed if a case sends a new one, and no case still sends one that it had."""
    known = _pairs(*(case.app for case in before.cases.values()))
    seen = _pairs(*(case.app_seen for case in now.cases.values()))
    gone: Pairs = set()
    new: Pairs = set()
    for name, case in now.cases.items():
        old = before.cases.get(name)
        if old is None or old.fingerprint != case.fingerprint:
            continue
        lost, gained = _pairs(old.app) - seen, _pairs(case.app_seen) - known
        parts = {part for part, _ in lost} & {part for part, _ in gained}
        gone |= {pair for pair in lost if pair[0] in parts}
        new |= {pair for pair in gained if pair[0] in parts}
    for part, fingerprints in _by_part(gone).items():
        if part != "model":
            yield f"the app's {part}"
        elif before.setup.model == now.setup.model:  # or else the run replaced it, and says so
            yield f"the app's model {', '.join(fingerprints)} -> {', '.join(_by_part(new)[part])}"
