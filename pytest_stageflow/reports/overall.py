"""The verdict on a whole run, and on each suite, for the reports that lead with one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_stageflow.reports.drift import TITLES, drift_measure, drift_notes
from pytest_stageflow.reports.gates import gate_text
from pytest_stageflow.reports.lines import MOST_LISTED, listing
from pytest_stageflow.reports.rules import rule_counts
from pytest_stageflow.reports.terminal import suite_names
from pytest_stageflow.reports.text import count
from pytest_stageflow.results.drift import Drift
from pytest_stageflow.results.records import TrialResult, by_suite
from pytest_stageflow.results.summaries import Results, SuiteSummary
from pytest_stageflow.results.verdicts import fails_run
from pytest_stageflow.suite.data import clip

Tone = Literal["bad", "warn", "good", "plain"]
WORST_FIRST: tuple[Tone, ...] = ("bad", "warn", "good", "plain")

_DRIFT_TONES: dict[str, Tone] = {"regressed": "bad", "inconclusive": "warn"}
_NOTHING_CHECKED = 5  # pytest's exit status
_CAUSE_CHARACTERS = 600
# Where several remarks have the worst tone, the first of these names the run.
_HEADLINES = ("Regressed", "Stopped early", "Failed", "Gate failed", "Could not check")


class Remark(NamedTuple):
    """`title` and `text` are our own words. Users' text is only in the other fields."""

    tone: Tone
    title: str
    text: str = ""
    notes: Sequence[str] = ()
    suite: str | None = None
    cases: Sequence[str] = ()


class Status(NamedTuple):
    tone: Tone
    title: str


class Overall(NamedTuple):
    status: Status
    tally: str
    remarks: list[Remark]  # the worst first
    suites: dict[str, Status]  # by name


def overall(results: Results) -> Overall:
    names, trials = suite_names(results), by_suite(results.trials)
    remarks, statuses = list(_run_remarks(results)), {}
    for suite in results.suites:
        own = list(_suite_remarks(suite, trials[suite.key]))
        remarks += [remark._replace(suite=names[suite.key]) for remark in own]
        statuses[names[suite.key]] = _suite_status(results, suite, own)
    if results.exit_status not in (None, 0, _NOTHING_CHECKED) and _worst(remarks).tone != "bad":
        text = f"pytest exited with status {results.exit_status}, for a cause outside these trials"
        remarks.append(Remark("bad", "Failed", text))
    remarks += _shared_remarks(results.trials)
    remarks.sort(key=_rank)
    return Overall(_run_status(results, remarks), _tally(results), remarks, statuses)


def drift_status(suite: SuiteSummary, drift: Drift) -> Status:
    if drift.verdict == "regressed" and suite.accepts_drift:
        return Status("warn", "Regression accepted")
    return Status(_DRIFT_TONES.get(drift.verdict, "good"), TITLES[drift.verdict].capitalize())


def _rank(remark: Remark) -> tuple[int, int]:
    return WORST_FIRST.index(remark.tone), (*_HEADLINES, remark.title).index(remark.title)


def _worst(remarks: Sequence[Remark]) -> Status:
    first = min(remarks, key=_rank, default=None)
    if first is None or first.tone == "plain":
        return Status("good", "Passed")
    return Status(first.tone, first.title)


def _run_status(results: Results, remarks: list[Remark]) -> Status:
    worst = _worst(remarks)
    if worst.tone != "good":
        return worst
    # One suite's baseline says nothing of the others.
    if not all(suite.drift or suite.is_later_variant for suite in results.suites):
        return Status("good", "Passed")
    is_unanimous = len({remark.title for remark in remarks if remark.tone == "good"}) == 1
    return worst if is_unanimous else Status("good", TITLES["no_drift"])


def _suite_status(results: Results, suite: SuiteSummary, remarks: list[Remark]) -> Status:
    worst = _worst(remarks)
    if worst.tone != "good":
        return worst
    if not results.complete:
        return Status("warn", "Stopped early")
    if results.deferred:
        return Status("warn", "Gates not checked")
    return Status("plain", "Variant") if suite.is_later_variant else worst


def _tally(results: Results) -> str:
    passed, ran = (sum(getattr(s, name) for s in results.suites) for name in ("passed", "ran"))
    if not ran:
        return "No trial was checked."
    suites = count(len({suite.path for suite in results.suites}), "suite")
    text = f"{passed} of {count(ran, 'trial')} passed in {suites}."
    infos = {suite.key: suite for suite in results.suites}
    missed = (trial for trial in results.trials if trial.outcome == "failed")
    if excused := sum(not fails_run(trial, infos[trial.suite_key]) for trial in missed):
        text += f" {excused} xfailed: known misses, or misses left to a gate or a comparison."
    if skipped := sum(suite.skipped for suite in results.suites):
        text += f" {skipped} skipped."
    return text


def _run_remarks(results: Results) -> Iterator[Remark]:
    if not results.complete:
        yield Remark("bad", "Stopped early", "these are the trials that ended, with no gates")
    if results.problems:
        yield Remark("bad", "Failed", "the run had a problem besides its tests", results.problems)
    if results.exit_status == _NOTHING_CHECKED or not any(suite.ran for suite in results.suites):
        yield Remark("warn", "Nothing checked", "no trial was graded")
    if results.deferred:
        yield Remark("warn", "Gates not checked", "gates and drift are left to a merge")


def _suite_remarks(suite: SuiteSummary, trials: list[TrialResult]) -> Iterator[Remark]:
    if (drift := suite.drift) is not None:
        notes, cases = list(drift_notes(drift)), drift.regressed_cases
        yield Remark(*drift_status(suite, drift), drift_measure(drift), notes, cases=cases)
    if failed := [t for t in trials if t.outcome == "failed" and fails_run(t, suite)]:
        yield _about("Failed", failed, [trial.reason for trial in failed], "failed")
    if erred := [trial for trial in trials if trial.has_error]:
        yield _about("Could not check", erred, [trial.problem for trial in erred], "erred")
    is_told = drift is not None and drift.verdict == "regressed"
    gates = [g for g in suite.gates if not g.passed and not (g.id == "drift" and is_told)]
    if gates:
        yield Remark("bad", "Gate failed", notes=[gate_text(gate) for gate in gates])
    if not suite.ran:
        yield Remark("warn", "Not all checked", "every trial of the suite was skipped")
    yield from _rule_remarks(suite)


def _about(title: str, trials: list[TrialResult], causes: list[str], verb: str) -> Remark:
    text, cases = f"{count(len(trials), 'trial')} {verb}", dict.fromkeys(t.case for t in trials)
    return Remark("bad", title, text, _each_once(causes), cases=list(cases))


def _rule_remarks(suite: SuiteSummary) -> Iterator[Remark]:
    unchecked = [r.mutants.problem for r in suite.rules if r.mutants and r.mutants.problem]
    if unchecked:
        text = f"{count(len(unchecked), 'mutant')} could not be checked"
        yield Remark("warn", "Not all checked", text, list(dict.fromkeys(unchecked)))
    broken = [rule.id for rule in suite.rules if rule.verdict == "broken"]
    if broken and not suite.is_later_variant:
        yield Remark("plain", "Rules", rule_counts(suite.rules), [f"broken: {listing(broken)}"])


def _shared_remarks(trials: list[TrialResult]) -> Iterator[Remark]:
    if skips := [trial.reason for trial in trials if trial.outcome == "skipped"]:
        text = f"{count(len(skips), 'trial')} not checked"
        yield Remark("plain", "Skipped", text, _each_once(skips))
    if warnings := [warning for trial in trials for warning in trial.warnings]:
        yield Remark("plain", "Warnings", notes=_each_once(warnings))


def _each_once(causes: list[str]) -> list[str]:
    times = Counter(causes)
    notes = [
        f"{count(number, 'trial')}: {clip(cause, _CAUSE_CHARACTERS)}"
        for cause, number in times.most_common(MOST_LISTED)
    ]
    more = len(times) - MOST_LISTED
    return notes + [f"and {count(more, 'other cause')}"] * (more > 0)
