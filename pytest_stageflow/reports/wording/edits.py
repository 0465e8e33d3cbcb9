"""What was edited since the baseline, and what a case said then and says now."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.wording.text import one_line
from pytest_stageflow.results.drift.answers import WasAndNow
from pytest_stageflow.results.snapshots import Answer, Edit

_MOST_EDITS = 6
_MOST_LINES = 4  # on each side of an edit
_CHARACTERS = 300
_LEAD_IN = 60  # how much is shown before the first difference


class Quote(str):
    """A note on an edit, an answer or a fault. A page that has a panel for those leaves it out."""


def edit_place(edit: Edit) -> str:
    """Such as `desk.md:14`, or `s.eval.yaml:5 (target.params.temperature)`."""
    if edit.file is None:
        return one_line(edit.key or "")
    place = f"{edit.file}:{edit.line}"
    return one_line(f"{place} ({edit.key})" if edit.key else place)


def edit_notes(edits: Sequence[Edit], lead: str) -> Iterator[str]:
    """Each edit's place after `lead`, and its lines as in a diff."""
    for edit in edits[:_MOST_EDITS]:
        yield f"{lead}{edit_place(edit)}"
        yield from diff_notes(edit)
    if len(edits) > _MOST_EDITS:
        yield f"and {count(len(edits) - _MOST_EDITS, 'more edit')} in the results file"


def diff_notes(edit: Edit) -> Iterator[str]:
    if not (edit.before.strip() or edit.after.strip()):
        yield Quote("  (blank lines only)")
    for sign, text in zip("-+", _from_first_difference(edit.before, edit.after), strict=True):
        lines = [line for line in text.split("\n") if line.strip()]
        for line in lines[:_MOST_LINES]:
            yield Quote(f"  {sign} {clip(one_line(line), _CHARACTERS)}")
        if len(lines) > _MOST_LINES:
            yield Quote(f"  {sign} ({count(len(lines) - _MOST_LINES, 'more line')})")


def was_and_now_notes(answers: WasAndNow) -> Iterator[str]:
    """The two replies, and the tool calls if they differ."""
    was, now = answers.was, answers.now
    pairs = [("", was.text, now.text)] if was.text or now.text else []
    if was.tool_calls != now.tool_calls:
        pairs.append((" calling", _calls(was), _calls(now)))
    for what, old, new in pairs:
        sides = _from_first_difference(one_line(old), one_line(new))
        for when, text in zip(("was", "now"), sides, strict=True):
            yield Quote(f"  {when}{what}: {clip(text, _CHARACTERS) or '(nothing)'}")


def _calls(answer: Answer) -> str:
    return "; ".join(answer.tool_calls)


def _from_first_difference(old: str, new: str) -> tuple[str, str]:
    """Both texts without a long shared start, which would fill the room that they get."""
    shared = len(commonprefix([old, new]))  # noqa: RUF071 (these are no paths)
    if old == new or shared < _CHARACTERS - _LEAD_IN:
        return old, new
    start = shared - _LEAD_IN
    return f"...{old[start:]}", f"...{new[start:]}"
