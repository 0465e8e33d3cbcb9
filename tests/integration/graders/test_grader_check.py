"""`--eval-check-graders`: what cannot fail is named, and what was not checked is never fine."""

import json

import pytest
from harness import cases, desk
from suite_parts import NOTES, write

CHECK = "--eval-check-graders"
ANYTHING = {"type": "regex", "pattern": ".*"}
RUBRIC = {"type": "rubric", "rubric": "It names the capital."}
CAPITALS = [
    {"id": "peru", "input": "Peru?", "output": "Lima", "expected": "Lima"},
    {"id": "ecuador", "input": "Ecuador?", "output": "Quito", "expected": "Quito"},
]
PASS = json.dumps({"reason": "So.", "pass": True})


def recorded(project, *graders, dataset=CAPITALS, **keys):
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=list(graders), **keys)
    return project


def verdicts(run):
    return {each["id"]: each["verdict"] for each in run.suite["grader_check"]["graders"]}


def causes(run):
    return [cause["id"] for cause in run.results["verdict"]["causes"]]


def test_findings_reach_every_report_and_no_rate(project):
    tight, loose = CAPITALS
    dataset = [
        tight | {"graders": [{"type": "regex", "pattern": "Lima"}]},
        loose | {"graders": [ANYTHING]},
    ]
    recorded(project, dataset=dataset, defaults={"min_pass_rate": 1})
    plain = project.run()
    run = project.run(CHECK, "--eval-markdown=r.md", "--eval-html=r.html")
    assert (run.status, run.results["verdict"]["level"], run.results["format"]) == (0, "warn", 2)
    assert run.suite["toothless_cases"] == ["ecuador"]
    for text in (run.words, *((project.path / name).read_text() for name in ("r.md", "r.html"))):
        assert "1 case passed on every wrong answer" in text
        assert "regex of ecuador" in text
    for key in ("passed", "failed", "pass_rate", "graders", "gates", "flaky_cases"):
        assert run.suite[key] == plain.suite[key]
    assert project.run(CHECK, "--eval-strict").status == 1


def test_tight_graders_and_bans_are_green_and_the_baseline_is_the_same(project):
    ban = {"type": "contains", "value": "stupid", "negate": True}
    limits = {"type": "group", "graders": [ban, {"type": "conversation_check", "max_turns": 2}]}
    recorded(project, {"type": "reference"}, ban, limits).run("--eval-save-baseline")
    saved = (project.path / "demo.baseline.json").read_text()
    run = project.run(CHECK, "--eval-save-baseline")
    assert (causes(run), verdicts(run)) == ([], {"reference": "can_fail"})
    assert "the graders failed 6 of 6 wrong answers" in run.words
    assert (project.path / "demo.baseline.json").read_text() == saved


def test_a_case_with_only_bans_is_noted_and_not_blamed(project):
    run = recorded(project, {"type": "contains", "value": "stupid", "negate": True}).run(CHECK)
    assert causes(run) == []
    assert "2 cases whose graders only forbid" in run.words


def test_an_outweighed_grader_leaves_its_case_toothless(project):
    run = recorded(project, {"type": "reference"}, ANYTHING | {"weight": 9}).run(CHECK)
    assert verdicts(run) == {"reference": "can_fail", "regex": "never_failed"}
    assert run.suite["toothless_cases"] == ["peru", "ecuador"]


def test_a_grader_of_data_does_not_get_by_on_missing_data(project):
    data = {"city": "Lima", "size": 9, "tags": []}
    dataset = [{"id": "a", "input": "?", "output": json.dumps(data)}]
    graders = [
        {"id": "loose", "path": "payload.city", **ANYTHING},
        {"id": "tight", "type": "contains", "path": "payload.city", "value": "Lima"},
        {
            "id": "floor",
            "type": "field",
            "checks": [{"path": "payload.size", "op": "gte", "value": 1}],
        },
        {"id": "shape", "type": "schema", "schema": {"type": "object"}},
        {
            "id": "both",
            "type": "group",
            "graders": [ANYTHING, {"path": "payload.city", **ANYTHING}],
        },
        {"id": "constant", "path": "payload.tags", **ANYTHING},
    ]
    run = recorded(project, *graders, dataset=dataset).run(CHECK)
    fine = dict.fromkeys(("tight", "floor", "shape"), "can_fail")
    weak = dict.fromkeys(("loose", "both"), "never_failed")
    assert verdicts(run) == {"constant": "not_checked", **weak, **fine}


def test_graders_of_calls_and_files_are_reached(project):
    def argument(op, value):
        return {
            "type": "tool_calls",
            "args": [{"tool": "Write", "path": "content", "op": op, "value": value}],
        }

    graders = [
        {"id": "called", "type": "tool_calls", "must_call": ["Write"]},
        {"id": "ban", "type": "tool_calls", "must_not_call": ["Bash"], "max_calls": 3},
        {"id": "tight", **argument("equals", "new")},
        {"id": "loose", **argument("matches", ".")},
        {"id": "made", "type": "file", "path": "new.txt"},
        {"id": "was-there", "type": "file", "path": "notes.txt", "matches": "one"},
        {"id": "kept", "type": "file", "path": "old.txt", "unchanged": True},
    ]
    project.play(write("new.txt"), target=NOTES, graders=graders)
    fine = dict.fromkeys(("called", "tight", "made"), "can_fail")
    weak = dict.fromkeys(("loose", "was-there"), "never_failed")
    assert verdicts(project.run(CHECK)) == fine | weak


def test_a_grader_that_errs_is_not_checked(project):
    crashes = {"type": "python", "expr": "{'Lima': True, 'Quito': True}[output.final_reply]"}
    run = recorded(project, crashes).run(CHECK)
    assert (run.status, causes(run)) == (0, ["graders_unchecked", "cases_unchecked"])
    assert run.suite["toothless_cases"] == []
    assert "KeyError" in run.words


def test_a_judge_is_counted_recorded_and_replayed(project, server):
    server.says("", judge=PASS)
    dry = recorded(project, RUBRIC).run(CHECK, "--eval-dry-run")
    assert "demo wrong answers 6 trials 6 calls: 0 cached, 6 to make" in dry.words
    assert verdicts(project.run(CHECK, "--eval-record")) == {"rubric": "never_failed"}
    assert "6 calls: 6 cached" in project.run(CHECK, "--eval-dry-run").words
    project.run("--eval-record")  # a run without the flag keeps the check's replies
    replayed = project.run(CHECK, "--eval-cache=only")
    assert replayed.suite["toothless_cases"] == ["peru", "ecuador"]
    assert len(server.calls) == 8
    assert "wrong_answer" in (project.path / "demo.recording.jsonl").read_text()


@pytest.mark.parametrize("on_miss", ["fail", "skip"])
def test_replies_that_were_never_stored_leave_the_judge_unchecked(project, server, on_miss):
    server.says("", judge=PASS)
    recorded(project, RUBRIC).run()
    flags = ["--eval-on-miss=skip"] if on_miss == "skip" else []
    run = project.run(CHECK, "--eval-cache=only", *flags)
    assert verdicts(run) == {"rubric": "not_checked"}
    assert run.status == (0 if on_miss == "skip" else 1)


def test_the_cost_cap_holds(project, server):
    server.says("", judge=PASS)
    recorded(project, RUBRIC).run()
    run = project.run(CHECK, "--eval-max-cost=0.0000001")
    assert len(server.calls) <= 3
    assert verdicts(run) == {"rubric": "not_checked"}
    assert "cost cap" in run.words


def test_an_adaptive_run_asks_the_target_once_a_case(project, server):
    desk(project, count=3, graders=[ANYTHING])
    project.run("--eval-save-baseline")
    server.calls.clear()
    run = project.run(CHECK, "--eval-adaptive", "--eval-cache=off")
    assert len(server.calls) == 3
    assert run.suite["toothless_cases"] == ["c0", "c1", "c2"]


@pytest.mark.slow
def test_workers_and_shards_find_the_same(project):
    recorded(project, ANYTHING, dataset=cases(4, output="Fine."), defaults={"repeats": 2})
    whole = project.run(CHECK).suite["grader_check"]
    assert project.run(CHECK, "-n2").suite["grader_check"] == whole
    for name in ("r1", "r2"):
        project.run(CHECK, "--eval-defer-gates", "-k", name)
        (project.path / "results.json").rename(project.path / f"{name}.json")
    merged = project.command("merge", "r1.json", "r2.json")
    assert "4 cases passed on every wrong answer" in merged.words
    assert "failed 0 of 8 wrong answers" in merged.words


def test_the_fixtures_checks_are_a_gap(project):
    source = """
        def test_it(stageflow):
            stageflow.check("Lima", {"type": "contains", "value": "Lima"})
    """
    project.write("test_it.py", source)
    assert causes(project.run(CHECK)) == ["trial_gaps"]


def test_each_kind_of_ban_is_told_from_a_demand(project):
    ban = {"type": "contains", "value": "stupid", "negate": True}
    bans = [
        {"type": "regex", "pattern": "stupid", "count": 0},
        {"type": "field", "checks": [{"path": "final_reply", "op": "length_lte", "value": 99}]},
        {"type": "tool_calls", "must_call": [{"tool": "search", "min": 0, "max": 2}]},
        {"type": "handoff", "tool": "escalate"},
        {"type": "group", "match": "any", "graders": [ban, ANYTHING]},
    ]
    mixed = {"id": "mixed", "type": "group", "graders": [ban, ANYTHING]}
    dataset = cases(1, output="Fine.", expected={"handoff": False})
    run = recorded(project, *bans, mixed, dataset=dataset).run(CHECK)
    assert verdicts(run) == {"mixed": "never_failed"}
