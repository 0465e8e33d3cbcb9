"""What a request that is not stored has that the nearest recorded one has not."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import zip_longest

from pytest_stageflow.calls.call import RECORD
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.capture.replay.lookup import RecordedCalls, RequestKey, compared, words_of
from pytest_stageflow.capture.replay.stored import leaves
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.wording import count

IGNORE = "if what differs is a date or an id, leave it out with capture: {ignore: [REGEX]}"
_MOST_DIFFERENCES = 6
_CHARACTERS_BEFORE = 50
_CHARACTERS = 160


def explain_miss(asked: RequestKey, recorded: RecordedCalls, secrets: Secrets) -> tuple[str, str]:
    """The problem and its fix."""
    # Recorded requests have their secrets hidden, and a clipped secret could not be hidden later.
    asked = replace(asked, request=secrets.hide(asked.request))
    problem = f"{asked.model or asked.api}: the app's call"
    problem += " is in neither the recording nor the cache"
    nearest = _nearest(asked, recorded)
    if nearest is None:
        return f"{problem}, and the suite has no captured call recorded", RECORD
    differences = list(_differences(_lines(nearest, recorded), _lines(asked, recorded)))
    if not differences:
        return f"{problem}: {_why_not_the_same(asked, nearest)}", RECORD
    shown = differences[:_MOST_DIFFERENCES]
    if len(differences) > len(shown):
        shown.append(f"  and {count(len(differences) - len(shown), 'more line')}")
    heading = f"{problem}. It differs from the nearest recorded request:"
    return "\n".join([heading, *shown]), f"{RECORD}; or, {IGNORE}"


def _nearest(asked: RequestKey, recorded: RecordedCalls) -> RequestKey | None:
    words = words_of(asked, recorded.ignore)

    def distance(key: str) -> tuple[object, ...]:
        other = recorded.requests[key]
        return (
            other.api != asked.api,
            other.input != asked.input,
            len(words ^ recorded.words[key]),
            other.repeat != asked.repeat,
            -other.sample,
        )

    key = min(recorded.requests, key=distance, default=None)
    return None if key is None else recorded.requests[key]


def _why_not_the_same(asked: RequestKey, nearest: RequestKey) -> str:
    if nearest.repeat != asked.repeat:
        return f"it is recorded, but not for repeat {asked.repeat}"
    if nearest.sample < asked.sample:
        times = count(nearest.sample, "time")
        return f"it is recorded {times} in a trial, and the app asked once more"
    if nearest.address != asked.address:
        return f"it is recorded for {nearest.address}, and not for {asked.address}"
    if not nearest.is_at(asked):
        return f"it is recorded for another base URL at {asked.address}"
    if nearest.input != asked.input:
        return "it is recorded, but for a case with another input"
    return "it differs from the recorded one in a secret, in white space or in the order of keys"


def _lines(asked: RequestKey, recorded: RecordedCalls) -> list[tuple[str, str]]:
    """Each line of each value, with the path of the value."""
    body = compared(asked.request, recorded.ignore)
    fields = {"api": asked.api, "model": asked.model, "form": asked.form, **body}
    return [
        (path[1:].replace("/", "."), line)
        for path, value in leaves(fields)
        for line in as_text(value).split("\n")
    ]


def _differences(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> Iterator[str]:
    for kind, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        for was, now in zip_longest(old[old_from:old_to], new[new_from:new_to]):
            same = _first_difference(was[1], now[1]) if was and now else 0
            sides = [("recorded", was), ("     now", now)]
            yield "\n".join(
                f"  {label} {side[0]}: {_excerpt(side[1], same)}" for label, side in sides if side
            )


def _first_difference(one: str, other: str) -> int:
    pairs = enumerate(zip_longest(one, other))
    return next((index for index, (ours, theirs) in pairs if ours != theirs), 0)


def _excerpt(line: str, first_difference: int) -> str:
    start = max(0, first_difference - _CHARACTERS_BEFORE)
    before = "..." if start else ""
    after = "..." if start + _CHARACTERS < len(line) else ""
    return before + line[start : start + _CHARACTERS] + after
