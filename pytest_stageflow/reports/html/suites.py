"""A suite's card, and its rows in the grid."""

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.html.wording import View, rate_view, sentence
from pytest_stageflow.reports.wording.calibration import correction_text
from pytest_stageflow.reports.wording.comparisons import comparison_text
from pytest_stageflow.reports.wording.gates import gate_text
from pytest_stageflow.reports.wording.report import Section
from pytest_stageflow.reports.wording.tallies import (
    amount_spent,
    handoffs_text,
    replayed_text,
    why_missed,
)
from pytest_stageflow.reports.wording.text import duration, one_line, percent, two_places
from pytest_stageflow.reports.wording.trial import role
from pytest_stageflow.results.followups import PURPOSES
from pytest_stageflow.results.labels import LabelReport
from pytest_stageflow.results.records import TrialResult, by_case
from pytest_stageflow.results.summaries import GraderSummary, SuiteSummary
from pytest_stageflow.results.verdict.accounts import part_of
from pytest_stageflow.results.verdict.trial import excuse
from pytest_stageflow.suite.rules import DONE_BY

Numbers = Mapping[Any, int]  # each trial's place in the report, by its key

_MOST_CLASSES = 20


def suite_card(section: Section) -> View:
    suite = section.suite
    about = [suite.type, suite.setup.model, suite.path]
    counts = [f"{suite.passed} of {count(suite.ran, 'trial')} passed"]
    counts.append(part_of(suite) or count(suite.cases, "case"))
    if suite.flaky_cases:
        counts.append(f"{len(suite.flaky_cases)} flaky")
    if suite.errors:
        counts.append(count(suite.errors, "error"))
    if suite.skipped:
        counts.append(f"{suite.skipped} skipped")
    notes = [replayed_text([suite])] if suite.calls.total else []
    if unpriced := suite.calls.unpriced:
        notes.append(f"{count(unpriced, 'call')} had no known price")
    if suite.is_later_variant:
        notes.append(f"This variant {comparison_text(suite.comparison)}")
    return {
        "name": section.name,
        "status": section.status._asdict(),
        "path": suite.path,
        "description": suite.description or suite.name,
        "about": [each for each in about if each],
        "rate": rate_view(suite.pass_rate, suite.interval),
        "counts": counts,
        "figures": _figures(suite),
        "gates": [{"passed": gate.passed, "text": gate_text(gate, suite)} for gate in suite.gates],
        "notes": notes,
        "tags": [
            (tag.id, count(tag.cases, "case"), rate_view(tag.pass_rate, tag.interval))
            for tag in suite.tags
        ],
        "graders": [_grader(suite, grader) for grader in suite.graders],
    }


def _figures(suite: SuiteSummary) -> list[tuple[str, str]]:
    k = "k" if suite.adaptive else str(len(suite.pass_all_k) or "k")
    return [
        ("Score", two_places(suite.mean_score)),
        (f"pass@{k}", percent(suite.pass_at_k.get(k))),
        (f"pass^{k}", percent(suite.pass_all_k.get(k))),
        ("Cost", amount_spent([suite])),
        ("Latency", duration(suite.mean_latency_ms)),
    ]


def _grader(suite: SuiteSummary, grader: GraderSummary) -> View:
    notes = [count(grader.errors, "error")] if grader.errors else []
    if grader.handoffs is not None:
        notes.append(handoffs_text(grader.handoffs))
    if text := correction_text(suite, grader):
        notes.append(sentence(text))
    return {
        "id": grader.id,
        "role": role(grader),
        "rate": rate_view(grader.pass_rate),
        "tally": f"{grader.passed}/{grader.ran}",
        "notes": notes,
        "matrix": grader.labels and _matrix(grader.labels),
    }


def _matrix(report: LabelReport) -> View:
    """The confusion matrix of the worst classes. Too many stray answers become "(other)"."""
    labels = report.worst(_MOST_CLASSES)
    strays = sorted({answer for label in labels for answer in report.confusion[label]} - {*labels})
    has_other = len(labels) + len(strays) > _MOST_CLASSES + 1 or len(strays) > 4
    columns = labels if has_other else labels + strays
    rows = []
    for label in labels:
        scores, answers = report.classes[label], report.confusion[label]
        cells = [answers.get(answer, 0) for answer in columns]
        if has_other:
            cells.append(scores.support - sum(cells))
        measures = [two_places(each) for each in (scores.precision, scores.recall, scores.f1)]
        rows.append({"label": label, "cells": cells, "of": scores.support, "scores": measures})
    hidden = len(report.classes) - len(labels)
    return {
        "columns": [clip(label, 30) for label in columns] + (["(other)"] if has_other else []),
        "rows": rows,
        "note": f"{hidden} better classes are in the results file." if hidden else None,
    }


def case_rows(section: Section, numbers: Numbers) -> Iterator[View]:
    suite, flaky = section.suite, set(section.suite.flaky_cases)
    regressed = set(suite.drift.regressed_cases if suite.drift else ())
    for case, every in by_case([*section.trials, *section.extras]).items():
        own = [trial for trial in every if trial.purpose is None]
        missed = next((trial for trial in own if trial.outcome != "passed"), None)
        is_xfail = every[0].xfail is not None
        flags = {"regressed": case in regressed, "flaky": case in flaky, "xfail": is_xfail}
        yield {
            "id": case,
            "title": every[0].title,
            "tags": every[0].tags,
            "flags": [flag for flag, applies in flags.items() if applies],
            "why": missed and clip(one_line(why_missed(missed)), 160),
            "trials": [_cell(trial, suite, numbers) for trial in own],
            "extras": [_cell(trial, suite, numbers) for trial in every if trial.purpose],
        }


def _cell(trial: TrialResult, suite: SuiteSummary, numbers: Numbers) -> View:
    extra: View = {}
    if trial.purpose is not None:
        done = DONE_BY[trial.mutator or "delete"]
        heading = PURPOSES[trial.purpose].heading.format(done=done)
        extra = {"purpose": trial.purpose, "heading": heading, "rule": trial.mutated_rule}
        if trial.mutator not in (None, "delete"):
            extra["mutated"] = done
        if trial.wrong_answer is not None:
            extra["shouldFail"] = True
    elif excuse(trial, suite) is not None:
        extra["isXfailed"] = True
    return {
        "number": numbers[trial.key],
        "repeat": trial.repeat,
        "outcome": trial.outcome,
        "grades": [(grade.id, grade.outcome) for grade in trial.grades],
        **extra,
    }
