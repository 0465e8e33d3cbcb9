"""Why a request is not stored: how the nearest recorded one differs, and what to `ignore`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein, Prefix

from pytest_stageflow.calls.call import RECORD, Miss
from pytest_stageflow.capture.replay.lookup import RecordedCalls, RequestKey, compared, words_of
from pytest_stageflow.capture.replay.stored import leaves
from pytest_stageflow.core.data import as_text, count

_TOKEN = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]*\w|\w(?:[\w:.+-]*\w)?|\s+|.")
# No one types these into a prompt, so recording again would not help.
_GENERATED = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]*\w",
    r"\d\d?:\d\d:\d\d(?:\.\d+)?",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\b1\d{9}(?:\d{3})?(?:\.\d+)?\b",  # seconds or milliseconds since 1970
    r"\b[0-9a-f]{16,}\b",
)
TIME_OF_DAY = r"\d\d?:\d\d(?::[\d.]+)?(?: ?[AP]M)?"
_LONGEST_LINE = 5000  # comparing longer ones word by word takes too long


class Varying(NamedTuple):
    pattern: str
    is_generated: bool  # as a timestamp is; else it may as well be an edit
    has_digits: bool = True


def varying_parts(was: str, now: str, field: str | None) -> Iterator[Varying]:
    """`field` is the name of the value, if the lines are all of it."""
    old, new = _TOKEN.findall(was[:_LONGEST_LINE]), _TOKEN.findall(now[:_LONGEST_LINE])
    if field and len(old) == len(new) == 1:
        yield Varying(f"{re.escape(field)}=.*", bool(_generated(was, now)), _has_digits(was, now))
        return
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        one, other = "".join(old[start:end]), "".join(new[new_start:new_end])
        lead = _literal("".join(old[max(start - 2, 0) : start]))
        anchor = lead or "(?m)^"  # with neither, the pattern would leave out every word
        if pattern := _generated(one, other):
            yield Varying(pattern, is_generated=True)
        elif one.isdigit() and other.isdigit():
            yield Varying(rf"{anchor}\d+", is_generated=False)
        elif end - start == new_end - new_start == 1:
            yield Varying(rf"{anchor}[\w:.+-]+", False, _has_digits(one, other))
        else:
            yield Varying(f"{lead or _literal(one[:20])}.*", is_generated=False, has_digits=False)


def ignore_setting(patterns: Iterable[str]) -> str:
    quoted = ("'" + pattern.replace("'", "''") + "'" for pattern in dict.fromkeys(patterns))
    return f"capture: {{ignore: [{', '.join(quoted)}]}}"


def _generated(one: str, other: str) -> str | None:
    """The pattern of a generated part, if the two differ in nothing else."""
    for pattern in _GENERATED:
        if re.sub(pattern, "", one) == re.sub(pattern, "", other):
            return pattern
    return None


def _has_digits(*texts: str) -> bool:
    return all(re.search(r"\d", text) for text in texts)


def _literal(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


IGNORE = "if what differs is a date or an id, leave it out with capture: {ignore: [REGEX]}"
_STEADY = "have the app make the same requests in each run, or leave what varies out with ignore"
_NEW_CASE = f"{RECORD}; if you did, the app's own cache answered it, so turn that off first"
_TEXTS = ("content", "text", "input", "system", "instructions", "path", "body", "arguments")
_MOST_OF_A_TRIAL = 200
_MOST_OTHERS = 5
_RARE_WORD = 200  # the most requests that have it
_MOST_DIFFERENCES = 6
_CHARACTERS_BEFORE = 50
_CHARACTERS = 160


_Line = tuple[str, str]  # the path of a value, and one of its lines
_Change = tuple[_Line | None, _Line | None]


def explain_miss(asked: RequestKey, recorded: RecordedCalls, *, is_proof: bool) -> Miss:
    """The request has to be without its secrets. In a proof, the app is as it was a moment ago."""
    problem = f"{_name_of(asked)} is in neither the recording nor the cache"
    if asked.scope or is_proof:
        problem = f"{_name_of(asked)} is not in the recording"
    usual_fix = _STEADY if is_proof else RECORD
    nearest = _nearest(asked, recorded)
    if nearest is None or bool(nearest.scope) != bool(asked.scope):
        what = "tool's request" if asked.scope else "captured call"
        return Miss(f"{problem}, and the suite has no {what} recorded", usual_fix)
    changes = list(_changes(_lines(nearest, recorded), _lines(asked, recorded)))
    if not changes:
        return Miss(f"{problem}: {_why_not_the_same(asked, nearest)}", usual_fix)
    shown = list(map(_shown, changes[:_MOST_DIFFERENCES]))
    if len(changes) > len(shown):
        shown.append(f"  and {count(len(changes) - len(shown), 'more line')}")
    heading = f"{problem}. It differs from the nearest recorded request:"
    fix = _fix_for(changes, is_proof=is_proof) or usual_fix
    if not is_proof and asked.input not in recorded.by_input:
        fix = _NEW_CASE  # the nearest is another case's, and no `ignore` makes it this one's
    return Miss("\n".join([heading, *shown]), fix)


def _name_of(asked: RequestKey) -> str:
    if not asked.scope:
        return f"{asked.model or asked.api}: the app's call"
    if "function" in asked.request:
        return f"the app's call of {asked.request['function']}"
    return f"the app's {asked.request['method']} to {asked.address}"


def _fix_for(changes: list[_Change], *, is_proof: bool) -> str | None:
    """What to `ignore`, if anything. Recording again cannot help where text is new in each run."""
    pairs = [(was, now) for was, now in changes if was and now and was[0] == now[0]]
    if len(pairs) < len(changes) or len(changes) > _MOST_DIFFERENCES:
        return None
    parts: list[Varying] = []
    for (path, was), (_, now) in pairs:
        field = path.rpartition(".")[2]
        is_short_field = not field.isdigit() and field not in _TEXTS
        parts += varying_parts(was, now, field if is_short_field else None)
    setting = ignore_setting(part.pattern for part in parts)
    if sum(not part.has_digits for part in parts) > 1:  # other words, which no one should ignore
        return None
    if is_proof or all(part.is_generated for part in parts):
        return f"this text differs in each run, so leave it out of the match with {setting}"
    if all(part.has_digits for part in parts):
        return f"{RECORD}; or, if this differs in each run, leave it out with {setting}"
    return None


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


def _lines(asked: RequestKey, recorded: RecordedCalls) -> list[_Line]:
    """Each line of each value, with the path of the value."""
    body = compared(asked.request, recorded.ignore)
    fields = {"api": asked.api, "model": asked.model, "form": asked.form, **body}
    return [
        (path[1:].replace("/", "."), line)
        for path, value in leaves(fields)
        for line in as_text(value).split("\n")
    ]


def _changes(old: list[_Line], new: list[_Line]) -> Iterator[_Change]:
    for edit in Levenshtein.opcodes(old, new):
        if edit.tag != "equal":
            was, now = old[edit.src_start : edit.src_end], new[edit.dest_start : edit.dest_end]
            yield from zip_longest(was, now)


def _shown(change: _Change) -> str:
    was, now = change
    same = Prefix.similarity(was[1], now[1]) if was and now and was[1] != now[1] else 0
    sides = [("recorded", was), ("     now", now)]
    return "\n".join(
        f"  {label} {side[0]}: {_excerpt(side[1], same)}" for label, side in sides if side
    )


def _excerpt(line: str, first_difference: int) -> str:
    start = max(0, first_difference - _CHARACTERS_BEFORE)
    before = "..." if start else ""
    after = "..." if start + _CHARACTERS < len(line) else ""
    return before + line[start : start + _CHARACTERS] + after
