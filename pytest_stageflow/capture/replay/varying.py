"""The pattern for `ignore` that covers the text in which two versions of a line differ."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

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
