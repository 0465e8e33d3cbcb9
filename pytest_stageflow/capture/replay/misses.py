"""What a request that is not stored has that the nearest recorded one has not."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest

from rapidfuzz.distance import Levenshtein, Prefix

from pytest_stageflow.calls.call import RECORD
from pytest_stageflow.capture.replay.lookup import RecordedCalls, RequestKey, compared, words_of
from pytest_stageflow.capture.replay.stored import leaves
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.wording import count

IGNORE = "if what differs is a date or an id, leave it out with capture: {ignore: [REGEX]}"
_MOST_OF_A_TRIAL = 200
_MOST_OTHERS = 5
_RARE_WORD = 200  # the most requests that have it
_MOST_DIFFERENCES = 6
_CHARACTERS_BEFORE = 50
_CHARACTERS = 160


def explain_miss(asked: RequestKey, recorded: RecordedCalls) -> tuple[str, str]:
    """The problem and its fix. The request has to be without its secrets."""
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
            len(words ^ words_of(other, recorded.ignore)),
            other.repeat != asked.repeat,
            -other.sample,
        )

    key = min(_candidates(asked, words, recorded), key=distance, default=None)
    return None if key is None else recorded.requests[key]


def _candidates(asked: RequestKey, words: set[str], recorded: RecordedCalls) -> list[str]:
    """A few recorded calls that are likely to be near, since every trial of a run may miss."""
    own = recorded.by_input.get(asked.input, [])
    own = [key for key in own if recorded.requests[key].repeat == asked.repeat] or own
    if own and len(own) <= _MOST_OF_A_TRIAL:
        return own
    holders = (recorded.by_word.get(word, []) for word in sorted(words))
    votes = Counter(key for keys in holders if len(keys) <= _RARE_WORD for key in keys)
    sharing_rare_words = [key for key, _ in votes.most_common(_MOST_OTHERS)]
    return [*sharing_rare_words, *islice(own or recorded.requests, _MOST_OTHERS)]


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
    for kind, old_from, old_to, new_from, new_to in Levenshtein.opcodes(old, new):
        if kind == "equal":
            continue
        for was, now in zip_longest(old[old_from:old_to], new[new_from:new_to]):
            same = _first_difference(was[1], now[1]) if was and now else 0
            sides = [("recorded", was), ("     now", now)]
            yield "\n".join(
                f"  {label} {side[0]}: {_excerpt(side[1], same)}" for label, side in sides if side
            )


def _first_difference(one: str, other: str) -> int:
    return 0 if one == other else Prefix.similarity(one, other)


def _excerpt(line: str, first_difference: int) -> str:
    start = max(0, first_difference - _CHARACTERS_BEFORE)
    before = "..." if start else ""
    after = "..." if start + _CHARACTERS < len(line) else ""
    return before + line[start : start + _CHARACTERS] + after
