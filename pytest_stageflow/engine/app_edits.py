"""Undoing a captured app's edits in its requests, on their way out.

A request is patched three ways: where the `wanted` body differs from what the app sends `now`, the
`live` one gets the same change. So it keeps this run's replies, tools' results and ignored text.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.replay.stored import texts_in
from pytest_stageflow.core.app_use import BLANK_QUOTE, CONVERSATION_KEYS, HOLE, QUOTE, input_hole
from pytest_stageflow.core.data import each_value
from pytest_stageflow.results.drift.apps import StepChange, body_of
from pytest_stageflow.results.snapshots import Edit

_ABSENT: Any = object()
Fillings = list[tuple[str, str]]  # each hole of a text, and what this run has in its place


class _NoFillingError(Exception):
    """The old text had a quote or an ignored part, for which this run has no value."""


class RequestUndoer:
    """Undoes edits in the requests of one case."""

    def __init__(
        self, steps: Sequence[StepChange], undone: Sequence[Edit], case_input: Any
    ) -> None:
        inputs = {input_hole(n): text for n, text in enumerate(texts_in(case_input), 1)}

        def with_inputs(step: dict[str, Any]) -> Any:
            return each_value(step, lambda text: HOLE.sub(lambda m: inputs.get(m[0], m[0]), text))

        self._steps = [(with_inputs(s.now), with_inputs(s.without(undone))) for s in steps]

    def __call__(self, request: ModelRequest) -> ModelRequest:
        steps = [step for step in self._steps if step[0]["api"] == request.api.NAME]
        if not steps:
            return request
        now, wanted = max(steps, key=lambda step: _likeness(step[0], request))
        if now["model"] == request.model != wanted["model"] and not request.is_embedding:
            request = request.with_model(wanted["model"])
        try:
            return replace(request, body=_patched(request.body, body_of(now), body_of(wanted)))
        except _NoFillingError:
            return request


def _likeness(step: dict[str, Any], request: ModelRequest) -> tuple[float, int, int]:
    """How well a step accounts for a request: the share of its texts, their length, its values."""
    body, live = body_of(step), list(texts_in(request.body))
    texts = list(texts_in(body))
    found = [text for text in texts if any(_fillings(text, each) is not None for each in live)]
    same = sum(request.body.get(key) == value for key, value in body.items())
    length = sum(len(HOLE.sub("", text)) for text in found)
    return len(found) / max(len(texts), 1), length, same + (step["model"] == request.model)


def _patched(live: Any, now: Any, wanted: Any) -> Any:
    if now == wanted:
        return live
    if all(isinstance(each, str) for each in (live, now, wanted)):
        fillings = _fillings(now, live)
        return _with_lines(live, now, wanted) if fillings is None else _filled(wanted, fillings)
    if all(isinstance(each, dict) for each in (live, now, wanted)):
        patched = {}
        for key in dict.fromkeys([*wanted, *live]):
            sides = [each.get(key, _ABSENT) for each in (live, now, wanted)]
            is_talk = key in CONVERSATION_KEYS and all(isinstance(each, list) for each in sides)
            value = _patched_messages(*sides) if is_talk else _patched(*sides)
            if value is not _ABSENT:
                patched[key] = value
        return patched
    sides = [live, now, wanted]
    if all(isinstance(each, list) and len(each) == len(live) for each in sides):
        return list(map(_patched, live, now, wanted))
    fillings = _all_fillings(now, live)
    return live if fillings is None else each_value(wanted, lambda text: _filled(text, fillings))


def _patched_messages(live: list[Any], now: list[Any], wanted: list[Any]) -> list[Any]:
    """`live` also has what the model and the tools said, between or after the app's own."""
    if len(now) != len(wanted):
        return [*_patched(live[: len(now)], now, wanted), *live[len(now) :]]
    patched, start = list(live), 0
    for entry, wanted_entry in zip(now, wanted, strict=True):
        later = range(start, len(live))
        position = next((n for n in later if _all_fillings(entry, live[n]) is not None), start)
        if position < len(live):
            patched[position] = _patched(live[position], entry, wanted_entry)
        start = position + 1
    return patched


def _all_fillings(now: Any, live: Any) -> Fillings | None:
    """Those of every text in the data. None if `live` differs from it in more than its holes."""
    if isinstance(now, str) and isinstance(live, str):
        return _fillings(now, live)
    if isinstance(now, dict) and isinstance(live, dict) and now.keys() == live.keys():
        now, live = list(now.values()), [live[key] for key in now]
    if not (isinstance(now, list) and isinstance(live, list) and len(now) == len(live)):
        return [] if now == live else None
    parts = list(map(_all_fillings, now, live))
    return None if None in parts else [pair for part in parts for pair in part or ()]


def _fillings(template: str, text: str) -> Fillings | None:
    """None if the text does not fit. A regular expression would backtrack for too long."""
    first, *rest = HOLE.split(template)
    if not rest or not text.startswith(first):
        return [] if text == template else None
    fillings, start = [], len(first)
    for number, (hole, words) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        is_last = 2 * number == len(rest)
        end = len(text) - len(words) if is_last else text.find(words, start)
        if end < start or not text.startswith(words, end):
            return None
        fillings.append((hole, text[start:end]))
        start = end + len(words)
    return fillings


def _filled(template: str, fillings: Fillings) -> str:
    """Each hole takes the next filling of its like, or else of a quote that has no other place."""
    pieces = HOLE.split(template)
    holes = pieces[1::2]
    for position, hole in enumerate(holes):
        quote = QUOTE.fullmatch(hole)
        fitting = [each for each in fillings if each[0] == hole]
        if quote:
            fitting += [each for each in fillings if QUOTE.match(each[0]) and each[0] not in holes]
        if fitting:
            fillings.remove(fitting[0])
            pieces[2 * position + 1] = fitting[0][1]
        elif quote and hole != BLANK_QUOTE:
            pieces[2 * position + 1] = quote[1]
        else:
            raise _NoFillingError
    return "".join(pieces)


def _with_lines(live: str, now: str, wanted: str) -> str:
    """For a text that differs from `now`, as by the time of day: the same lines are changed."""
    lines, others, padded = now.split("\n"), wanted.split("\n"), f"\n{live}\n"
    for kind, start, end, first, last in SequenceMatcher(None, lines, others).get_opcodes():
        found, put = lines[start:end], others[first:last]
        if not "".join(found).strip():  # nothing to look for, so a neighbour marks the place
            before, after = lines[start - 1 : start], [] if start else lines[end : end + 1]
            found, put = [*before, *found, *after], [*before, *put, *after]
        if kind != "equal" and "".join(found).strip():
            old, new = (_filled("\n".join(["", *each, ""]), []) for each in (found, put))
            padded = padded.replace(old, new, 1)
    return padded[1:-1]
