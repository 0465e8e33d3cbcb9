"""Was and now: what was edited since the baseline, the answers that dropped, and the blame."""

from pytest_stageflow.reports.html.diffs import line_diff, word_diff
from pytest_stageflow.reports.html.wording import View, sentence, unquoted
from pytest_stageflow.reports.wording.blame import blame_notes
from pytest_stageflow.results.drift.answers import WasAndNow
from pytest_stageflow.results.drift.comparison import Drift
from pytest_stageflow.results.snapshots import ChangedText, Edit
from pytest_stageflow.results.summaries import SuiteSummary

# Marking takes milliseconds an answer, and nobody reads thousands. The rest are shown unmarked.
_MOST_MARKED = 200


def changes_view(suite: SuiteSummary) -> View | None:
    drift = suite.drift
    if drift is None:
        return None
    texts = suite.since_baseline.texts if suite.since_baseline else []
    whole = {(text.file, text.key) for text in texts}
    values = [edit for edit in drift.edits if (edit.file, edit.key) not in whole]
    regressed = set(drift.regressed_cases)
    dropped = sorted(drift.was_and_now, key=lambda each: each.case not in regressed)
    if not (texts or values or dropped or drift.blame):
        return None
    return {
        "hasRegressed": drift.verdict == "regressed" or drift.is_saved,
        "blame": _blame(drift),
        "edits": [*map(_text, texts), *map(_text, values)],
        "answers": [_answers(each, n < _MOST_MARKED) for n, each in enumerate(dropped)],
    }


def _blame(drift: Drift) -> View | None:
    if drift.blame is None:
        return None
    notes = unquoted(blame_notes(drift))
    edits = [edit for finding in drift.blame.findings for edit in finding.edits]
    distinct = {edit.model_dump_json(): edit for edit in edits}
    return {"notes": [*map(sentence, notes)], "edits": [*map(_text, distinct.values())]}


def _text(text: ChangedText | Edit) -> View:
    """A value under a key has no line numbers, since YAML may fold or indent its lines."""
    first_line = text.line if isinstance(text, Edit) else 1
    return {
        "place": [each for each in (text.file, text.key) if each],
        "firstLine": None if text.key else first_line,
        "diff": line_diff(text.before, text.after),
    }


def _answers(both: WasAndNow, is_marked: bool) -> View:
    was, now = both.was, both.now
    texts = [(was.text, now.text), ("\n".join(was.tool_calls), "\n".join(now.tool_calls))]
    replies, calls = (word_diff(old, new) if is_marked else ([old], [new]) for old, new in texts)
    sides = [
        {"outcome": "passed" if answer.passed else "failed", "reply": reply, "calls": own_calls}
        for answer, reply, own_calls in zip((was, now), replies, calls, strict=True)
    ]
    notes = []
    if all(old == new for old, new in texts) and was.whole != now.whole:
        notes.append("They differ only in a part that was too long to keep.")
    elif all(old == new for old, new in texts):
        notes.append("The reply and the tool calls are as they were.")
    if was.on_other_setup:
        notes.append("The old answer was saved on another set-up than the edits start from.")
    return {"case": both.case, "sides": sides, "notes": notes}
