"""All that a trial's page shows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.reports.html.conversations import file_views, step_views, timeline_view
from pytest_stageflow.reports.html.labelling import label_cells
from pytest_stageflow.reports.html.wording import View, shown
from pytest_stageflow.reports.wording.report import Report
from pytest_stageflow.reports.wording.text import duration, exact_dollars, two_places
from pytest_stageflow.reports.wording.trial import headline, role
from pytest_stageflow.results.followups import PURPOSES
from pytest_stageflow.results.records import SuiteInfo, TrialResult
from pytest_stageflow.results.verdict.trial import excuse
from pytest_stageflow.suite.rules import DONE_BY

_WRONG_ANSWERS = {
    "other_case": "Another case's answer",
    "echo": "The question, echoed",
    "refusal": "A refusal",
    "numbers": "The answer with its numbers changed",
    "values": "The answer's data with other values",
}


def trial_views(report: Report) -> Iterator[View]:
    results, commands = report.results, report.commands
    suites = {suite.key: suite for suite in results.suites}
    of_case = defaultdict(list)
    for trial in results.trials:
        of_case[trial.suite_key, trial.case].append(trial)
        yield _trial(trial, suites.get(trial.suite_key), commands.for_tests([trial]))
    for trial in results.extra_trials:
        command = commands.for_extra_trial(trial, of_case[trial.suite_key, trial.case])
        yield _trial(trial, suites.get(trial.suite_key), command)


def _trial(trial: TrialResult, suite: SuiteInfo | None, command: str) -> View:
    suite = suite or SuiteInfo(id=trial.suite, path=trial.path)
    output = trial.output or {}
    reasons = [headline(trial, suite.pass_threshold), *trial.reason.split("\n")[1:]]
    notes = list(trial.warnings)
    if trial.purpose is not None:
        purpose = PURPOSES[trial.purpose].explanation.format(
            done=DONE_BY[trial.mutator or "delete"]
        )
        notes.insert(0, f"{purpose} It counts in no score.")
    elif (why := excuse(trial, suite)) is not None:
        aside = why.removeprefix(trial.reason) if trial.xfail is None else f": {why}"
        notes.insert(0, f"Shown by pytest as xfailed{aside}")
    data = {"Input": trial.input, "Expected": trial.expected, "Payload": output.get("payload")}
    return {
        "reason": "\n".join(reasons).strip(),
        "notes": notes,
        "command": command,
        "facts": [(name, value) for name, value in _facts(trial, output) if value],
        "steps": step_views(trial.input, output),
        "files": list(file_views(output)),
        "timeline": timeline_view(output),
        "labelCells": label_cells(trial),
        "grades": [_grade(grade) for grade in trial.grades],
        "data": [(name, shown(value)) for name, value in data.items() if value not in (None, {})],
    }


def _facts(trial: TrialResult, output: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    usage, latency, calls = output.get("usage", {}), output.get("latency_ms"), trial.calls
    yield "Wrong answer", _WRONG_ANSWERS.get(trial.wrong_answer or "")
    yield "Score", None if trial.score is None else two_places(trial.score)
    yield "Model", output.get("model")
    yield "Latency", None if latency is None else duration(latency)
    if usage.get("tokens_in") or usage.get("tokens_out"):
        yield "Tokens", f"{usage.get('tokens_in')} in, {usage.get('tokens_out')} out"
    yield "Cost", exact_dollars(usage["cost_usd"]) if usage.get("cost_usd") else None
    yield "Calls", f"{calls.total}, {calls.replayed} replayed" if calls.total else None
    yield "Ended by", output.get("stop_reason")
    yield "Case at", trial.source


def _grade(grade: Grade) -> View:
    has_score = grade.score is not None and not grade.must_pass
    about = [grade.type, role(grade), f"score {two_places(grade.score)}" if has_score else ""]
    return {
        "id": grade.id,
        "outcome": grade.outcome,
        "about": [each for each in about if each],
        "reason": grade.reason,
        "criteria": grade.criteria,
    }
