"""A first pass over a suite's misses: which of them share something, found with no model."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pytest_stageflow.core.data import as_text, clip, count
from pytest_stageflow.results.labels import NO_LABEL
from pytest_stageflow.results.records import TrialResult

Kind = Literal["error", "write", "label", "answer", "reason"]

# A word with a digit in it: a number, a date, an amount or an id.
_ID_OR_NUMBER = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*(?:[.,:/]\d[\w-]*)*", re.ASCII)
_COMPARED_CHARACTERS = 2000
_SHOWN_CHARACTERS = 160
# Alike answers must be this share of the misses, or they would split one cause into many pairs.
_LEAST_SHARE_OF_ALIKE_ANSWERS = 0.1


class FailureGroup(BaseModel):
    """The trials of two or more cases that missed in the same way."""

    kind: Kind
    shared: str  # the error, write, label, answer or reason, with "#" for what varies in it
    graders: list[str]  # those that failed in every trial
    cases: list[str]
    trials: list[tuple[str, int]]  # each one's case and repeat; the first is the example
    traits: list[str]  # what sets it apart from the passes


class _Sign(NamedTuple):
    """What a trial may share with others. Its `text` may differ in its ids and numbers."""

    text: str
    exact: tuple[str, ...] = ()  # these may not differ at all


def failure_groups(trials: Sequence[TrialResult]) -> list[FailureGroup]:
    """The largest first. A miss joins the first kind of group, in the order below, that it can."""
    passes = [trial for trial in trials if trial.outcome == "passed"]
    left = [t for t in trials if t.outcome == "error" or (t.outcome == "failed" and not t.xfail)]
    if not left:
        return []
    right_writes = {_masked(name) for trial in passes for name in _writes(trial)}
    signs: dict[Kind, Callable[[TrialResult], _Sign | None]] = {
        "error": _error,
        "write": lambda trial: _first_wrong_write(trial, right_writes if passes else None),
        "label": _label,
        "answer": _answer,
        "reason": _reason,
    }
    groups, usual = [], _Profile.of(passes)
    for kind, sign_of in signs.items():
        least = len(left) * _LEAST_SHARE_OF_ALIKE_ANSWERS if kind == "answer" else 0
        grouped = set()
        for shared, own in _sharing(left, sign_of):
            if len({trial.case for trial in own}) > 1 and len(own) >= least:
                groups.append(_group(kind, shared, own, usual))
                grouped |= {trial.key for trial in own}
        left = [trial for trial in left if trial.key not in grouped and trial.outcome == "failed"]
    return sorted(groups, key=lambda group: (-len(group.cases), -len(group.trials)))


def _sharing(
    trials: Sequence[TrialResult], sign_of: Callable[[TrialResult], _Sign | None]
) -> Iterator[tuple[str, list[TrialResult]]]:
    """The trials by their sign, each set with the text that it shares."""
    members: dict[_Sign, list[TrialResult]] = defaultdict(list)
    texts: dict[_Sign, set[str]] = defaultdict(set)
    for trial in trials:
        if (sign := sign_of(trial)) is not None:
            text = " ".join(sign.text[:_COMPARED_CHARACTERS].split())
            key = _Sign(_masked(text), sign.exact)
            members[key].append(trial)
            texts[key].add(text)
    for key, own in members.items():
        yield (texts[key].pop() if len(texts[key]) == 1 else key.text), own


def _masked(text: str) -> str:
    # Graders write "called once" and "called 2 times" of the same fault.
    return _ID_OR_NUMBER.sub("#", text).replace("called once", "called # times")


def _group(kind: Kind, shared: str, trials: list[TrialResult], usual: "_Profile") -> FailureGroup:
    failed = [{grade.id for grade in trial.failed_grades} for trial in trials]
    return FailureGroup(
        kind=kind,
        shared=clip(shared, _SHOWN_CHARACTERS),
        graders=sorted(set.intersection(*failed)),
        cases=list(dict.fromkeys(trial.case for trial in trials)),
        trials=[(trial.case, trial.repeat) for trial in trials],
        traits=list(_traits(_Profile.of(trials), usual)),
    )


def _error(trial: TrialResult) -> _Sign | None:
    return _Sign(trial.problem.partition("\n")[0]) if trial.outcome == "error" else None


def _writes(trial: TrialResult) -> list[str]:
    effects = trial.in_output("effects") or ()
    return [effect["name"] for effect in effects if effect.get("writes", True)]


def _first_wrong_write(trial: TrialResult, right_writes: set[str] | None) -> _Sign | None:
    """The first write that a failed grade names, or that no passing trial made."""
    reasons = " ".join(grade.reason for grade in trial.failed_grades)
    for name in _writes(trial):
        is_named = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", reasons)
        if is_named or (right_writes is not None and _masked(name) not in right_writes):
            return _Sign(name)
    return None


def _label(trial: TrialResult) -> _Sign | None:
    for grade in trial.failed_grades:
        if grade.details and "predicted" in grade.details:
            given = str(grade.details["predicted"] or NO_LABEL)
            return _Sign(given, (grade.id, given))
    return None


def _answer(trial: TrialResult) -> _Sign | None:
    text = answer_text(trial)
    if not _masked(text[:_COMPARED_CHARACTERS]).strip("# \n"):
        return None  # bare numbers would all look alike
    return _Sign(text, tuple(grade.id for grade in trial.failed_grades))


def _reason(trial: TrialResult) -> _Sign | None:
    for grade in trial.failed_grades:
        return _Sign(grade.reason, (grade.id,))
    return None


def answer_text(trial: TrialResult) -> str:
    reply, payload = trial.in_output("final_reply"), trial.in_output("payload")
    return as_text(payload) if not reply and payload is not None else str(reply or "")


class _Profile(NamedTuple):
    """What a set of trials is like."""

    size: int
    words: float | None  # the median length of an answer
    tags: Counter[str]  # each with the number of trials that have it
    tools: Counter[str]

    @classmethod
    def of(cls, trials: Sequence[TrialResult]) -> "_Profile":
        lengths = [len(answer_text(trial).split()) for trial in trials if trial.output]
        tags = Counter(tag for trial in trials for tag in set(trial.tags))
        tools: Counter[str] = Counter()
        for trial in trials:
            tools.update({call["name"] for call in trial.in_output("tool_calls") or ()})
        return cls(len(trials), median(lengths) if lengths else None, tags, tools)


def _traits(own: _Profile, usual: _Profile) -> Iterator[str]:
    if not usual.size:
        return
    if own.words is not None and usual.words is not None and _differ(own.words, usual.words):
        yield f"about {count(round(own.words), 'word')}, where passes have {usual.words:.0f}"
    yield from _tag_traits(own, usual)
    for name in _typical(own.tools, own.size, usual.tools, usual.size):
        yield f"all call {name}"
    if own.words is not None:  # or they gave no output at all
        for name in sorted(usual.tools.keys() - own.tools.keys()):
            if usual.tools[name] * 2 > usual.size:
                yield f"none calls {name}, as most passes do"


def _tag_traits(own: _Profile, usual: _Profile) -> Iterator[str]:
    for tag in _typical(own.tags, own.size, usual.tags, usual.size):
        yield f"all have the tag {tag}"


def _typical(own: Counter[str], size: int, others: Counter[str], others_size: int) -> list[str]:
    """What all of one set has, and less than half of the other."""
    return sorted(name for name in own if own[name] == size and others[name] * 2 < others_size)


def _differ(words: float, other_words: float) -> bool:
    """Whether one length is twice the other, and by more than a few words."""
    fewer, more = sorted((words, other_words))
    return more >= 2 * fewer and more - fewer >= 5


def traits_of_drop(
    answers: Sequence[tuple[str, str]], cases: set[str], trials: Sequence[TrialResult]
) -> Iterator[str]:
    """What changed in the cases that dropped, as a whole. `answers` are each one's old and new."""
    if answers:
        before = median(len(old.split()) for old, _ in answers)
        now = median(len(new.split()) for _, new in answers)
        if _differ(before, now):
            verb = "fell" if now < before else "rose"
            yield f"answers {verb} from about {count(round(before), 'word')} to {now:.0f}"
    if len(cases) > 1:
        dropped = _Profile.of([trial for trial in trials if trial.case in cases])
        others = _Profile.of([trial for trial in trials if trial.case not in cases])
        yield from _tag_traits(dropped, others)
