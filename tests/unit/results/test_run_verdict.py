"""The one verdict on a run: green needs evidence, and every report says the same."""

import json
from dataclasses import replace

import pytest
from harness import REPOSITORY
from hypothesis import given
from hypothesis import strategies as st

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.engine.planning.plans import _is_misspelling
from pytest_stageflow.reports.markdown import markdown_report
from pytest_stageflow.reports.terminal.summary import summary_lines
from pytest_stageflow.reports.wording.text import hanging, one_line, visible
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.drift.baselines import baseline_of
from pytest_stageflow.results.merging import merge
from pytest_stageflow.results.records import CaseInfo, GraderGates, SuiteInfo, TrialResult
from pytest_stageflow.results.summaries import summarise_all
from pytest_stageflow.results.verdict.run import settle_exit_status
from pytest_stageflow.results.verdict.trial import fails_run, verdict
from pytest_stageflow.store.runs import read_results

GRADES = [
    Grade(id="safe", outcome="passed", score=1, must_pass=True),
    Grade(id="right", outcome="passed", score=1),
]


def green_suite(cases=3, repeats=2, **keys):
    every = {f"c{n}": CaseInfo(repeats=repeats, fingerprint=str(n)) for n in range(cases)}
    suite = SuiteInfo(id="s", path="s.yaml", all_cases=every, must_pass_graders=["safe"], **keys)
    trials = [
        TrialResult(suite="s", path="s.yaml", case=case, repeat=n + 1, outcome="passed")
        for case in every
        for n in range(repeats)
    ]
    return suite, [graded(trial, GRADES) for trial in trials]


def graded(trial, grades):
    outcome, score, reason = verdict(grades, 0.8)
    return replace(trial, grades=grades, outcome=outcome, score=score, reason=reason)


def with_grade(trial, name, outcome):
    score = {"passed": 1, "failed": 0}.get(outcome)
    changed = [replace(g, outcome=outcome, score=score) if g.id == name else g for g in GRADES]
    return graded(trial, changed)


def run_of(suite, trials, *, deferred=False, strict=False):
    summaries = summarise_all([suite], trials, [], gated=not deferred)
    keys = {"run_id": "r", "started": "", "complete": True, "deferred": deferred, "strict": strict}
    results = Results(**keys, suites=summaries, trials=trials)
    has_failure = any(fails_run(trial, suite) for trial in trials)
    settle_exit_status(results, int(has_failure), has_other_checks=False)
    return results


def merged(*shards):
    results = merge([("shard", each) for each in shards], allow_missing=False, accept_drift=False)
    settle_exit_status(results, 0, has_other_checks=False)
    return results


def terminal(results):
    lines = summary_lines(results, [], verbose=False)
    return " ".join(" ".join(line.text for line in lines).split())


def causes(results):
    return [cause.id for cause in results.verdict.causes]


@given(st.integers(2, 6), st.integers(1, 3), st.booleans(), st.data())
def test_a_green_run_with_one_thing_broken_is_not_green_or_says_so(cases, repeats, strict, data):
    suite, trials = green_suite(cases, repeats)
    suite.baseline = baseline_of(suite, trials)
    assert run_of(suite, trials, strict=strict).verdict.id == "no_drift"
    one = data.draw(st.sampled_from(trials))
    rest = [trial for trial in trials if trial is not one]
    others = [trial for trial in trials if trial.case != one.case]
    grader = data.draw(st.sampled_from(["safe", "right"]))
    fewer = {name: case for name, case in suite.all_cases.items() if name != one.case}
    part = f"{cases - 1} of {cases} cases"
    # Each fault: the suite, its trials, and the words that a green verdict must come with.
    faults = {
        "no reply": (suite, [*rest, replace(one, outcome="skipped", grades=[])], None),
        "bad reply": (suite, [*rest, replace(one, outcome="error", grades=[])], None),
        "broken grade": (suite, [*rest, with_grade(one, grader, "error")], None),
        "missed gate": (suite, [*rest, with_grade(one, "safe", "failed")], None),
        "idle gate": (suite, [with_grade(t, "safe", "skipped") for t in trials], None),
        "no gate": (suite, [graded(t, GRADES[1:]) for t in trials], None),
        "idle grader": (suite, [with_grade(t, "right", "skipped") for t in trials], "no trial"),
        "lost trial": (suite, rest, part if repeats == 1 else f"{len(rest)} of {len(trials)} tr"),
        "deselected case": (suite, others, part),
        "deleted case": (suite.model_copy(update={"all_cases": fewer}), others, part),
        "no baseline": (suite.model_copy(update={"baseline": None}), trials, "no baseline"),
        "lost shard": (suite, rest, None),
    }
    fault = data.draw(st.sampled_from(sorted(faults)))
    suite, trials, words = faults[fault]
    results = run_of(suite, trials, strict=strict, deferred=fault == "lost shard")
    if fault == "lost shard":
        results = merged(results)
    level, markdown = results.verdict.level, markdown_report(results)
    assert results.exit_status == int(level == "fail" or (level == "warn" and strict))
    assert markdown.startswith("## ✅") == (level == "pass")
    if level == "pass":
        assert words is not None
        assert words in markdown
        assert words in terminal(results)


@pytest.mark.parametrize(
    ("keys", "xfail", "expected"),
    [
        ({}, None, []),
        ({}, "known", ["cannot_fail"]),
        ({"min_pass_rate": 0}, None, ["cannot_fail"]),
        ({"pass_threshold": 0}, None, ["cannot_fail"]),
        ({"min_pass_rate": 0, "grader_gates": {"right": GraderGates(min_pass_rate=1)}}, None, []),
        ({"grader_gates": {"absent": GraderGates(min_pass_rate=1)}}, None, ["grader_undecided"]),
        ({"warnings": ["advice"]}, None, []),
        ({"warnings": ["a gap"], "gaps": ["a gap"]}, None, ["suite_gaps"]),
    ],
)
def test_what_a_suite_must_show_to_be_green(keys, xfail, expected):
    suite, trials = green_suite(**keys)
    suite.must_pass_graders = []
    results = run_of(suite, [replace(graded(t, GRADES[1:]), xfail=xfail) for t in trials])
    assert causes(results) == expected
    assert results.exit_status == int(expected not in ([], ["cannot_fail"]))
    for warning in suite.warnings:
        assert markdown_report(results).count(warning) == terminal(results).count(warning) == 1


def test_a_later_variant_alone_checks_nothing():
    suite, trials = green_suite(variant="b", variants=["a", "b"])
    assert causes(run_of(suite, [replace(t, variant="b") for t in trials])) == ["variant_alone"]


def test_a_ban_on_tools_needs_a_target_that_shows_calls():
    suite, trials = green_suite()
    ban = [replace(GRADES[0], type="tool_calls")]
    trials = [graded(trial, ban) for trial in trials]
    assert causes(run_of(suite, trials)) == ["no_tool_calls"]
    trials[0].output = {"tool_calls": [{}], "usage": {"cost_usd": 0}, "latency_ms": 0}
    assert causes(run_of(suite, trials)) == []


def test_errors_are_grouped_and_pass_no_drift_gate():
    suite, trials = green_suite()
    suite.baseline = baseline_of(suite, trials)
    trials[1:] = [replace(t, outcome="error", reason="it broke", grades=[]) for t in trials[1:]]
    results = run_of(suite, trials)
    assert (results.verdict.id, results.suites[0].gates) == ("could_not_check", [])
    assert terminal(results).count("it broke") == 1


def test_a_strict_shard_leaves_strictness_to_the_merge():
    suite, trials = green_suite()
    shards = [run_of(suite, own, deferred=True, strict=True) for own in (trials[:2], trials[2:])]
    assert [shard.exit_status for shard in shards] == [0, 0]
    assert merged(*shards).exit_status == 0
    shards[0].trials[0].outcome = "skipped"
    results = merged(*shards)
    assert (results.exit_status, results.verdict.level) == (1, "warn")


def test_a_file_without_a_verdict_gets_one():
    path = REPOSITORY / "tests/formats/1/run.json"
    assert "verdict" not in json.loads(path.read_text())
    assert read_results(path).verdict.level == "pass"


@pytest.mark.parametrize("tag", ["Safety", "saftey", "safty", "safetyy", "safety, tone"])
def test_a_tag_that_is_nearly_right(tag):
    assert _is_misspelling("safety", tag)


@pytest.mark.parametrize(
    "pair", [("tier1", "tier2"), ("lang-en", "lang-es"), ("safe", "unsafe"), ("encode", "decode")]
)
def test_tags_that_are_meant_to_differ(pair):
    assert not _is_misspelling(*pair)


@pytest.mark.parametrize("command", ["::error::x", "##[error]x", "##vso[task.x]", "##teamcity[x]"])
@pytest.mark.parametrize("before", ["", "a\n \t", "a" * 79 + " ", "\r", "\xa0", ":", "#"])
def test_no_text_is_a_command_to_a_ci_service(before, command):
    text = before + command
    for line in [*visible(text).splitlines(), one_line(text), *hanging("", text)]:
        assert not line.strip().startswith("::")
        assert not any(start in line for start in ("##[", "##vso[", "##teamcity["))
