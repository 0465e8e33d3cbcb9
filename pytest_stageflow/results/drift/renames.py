"""Finding each case's record in a baseline, whatever id the case had then."""

from collections.abc import Mapping
from itertools import product

from pytest_stageflow.results.records import Baseline, CaseInfo, CaseRecord, by_key


def with_current_ids(baseline: Baseline, cases: Mapping[str, CaseInfo]) -> Baseline:
    """The baseline with its records under the ids that their cases have now.

    Whatever looks a case up in a baseline can then go by its id.
    """
    former = former_ids(baseline.cases, cases)
    records = {name: baseline.cases[old] for name, old in former.items()}
    matched = set(former.values())
    for name, record in baseline.cases.items():
        if name not in matched:
            # The case is gone, and another may have taken its id.
            records[f"{name} (former)" if name in cases else name] = record
    renamed = {name: old for name, old in former.items() if name != old}
    return baseline.model_copy(
        update={"cases": dict(sorted(records.items())), "former_ids": renamed}
    )


def former_ids(records: Mapping[str, CaseRecord], cases: Mapping[str, CaseInfo]) -> dict[str, str]:
    """Map each case to its id in the baseline. Content is matched first: ids may be swapped."""
    old, new = dict(records), dict(cases)
    former: dict[str, str] = {}
    for with_id, kind in product((True, False), ("fingerprint", "task_fingerprint")):
        old_names = _twins(old, kind, with_id=with_id)
        for key, names in _twins(new, kind, with_id=with_id).items():
            twins = old_names[key]
            # Cases with one fingerprint may still differ, such as in their metadata. If they also
            # had different results, a wrong match could hide a drop, so they are left unmatched.
            if all(_fared_alike(old[twin], old[twins[0]]) for twin in twins):
                for name, old_name in zip(names, twins, strict=False):
                    former[name] = old_name
                    del new[name], old[old_name]
    edited = {name: name for name in new if name in old}
    return former | edited


def _twins(
    cases: Mapping[str, CaseInfo | CaseRecord], kind: str, *, with_id: bool
) -> dict[tuple[str, str], list[str]]:
    """The ids of the cases that have this kind of fingerprint: by it, and `with_id` by id too."""
    marks = {name: getattr(case, kind) for name, case in cases.items()}
    return by_key(((mark, name if with_id else ""), name) for name, mark in marks.items() if mark)


def _fared_alike(one: CaseRecord, other: CaseRecord) -> bool:
    return one.tally == other.tally and one.grader_tallies == other.grader_tallies
