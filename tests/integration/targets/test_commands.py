import json
import os
import sys
from pathlib import Path

import pytest
from harness import ANTHROPIC_KEY, REPOSITORY, cases, needs_sandbox

FAKE = [sys.executable, str(REPOSITORY / "tests/support/claude/fake_claude.py")]
ANYTHING = [{"type": "regex", "pattern": "^"}]
HOOKS = {"SessionStart": [{"hooks": [{"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/go"}]}]}


def command(project, run, target=None, **keys):
    project.suite(target={"kind": "command", "run": run, **(target or {})}, **keys)


def claude(project, *scripts, target=None, **keys):
    dataset = [{"id": f"c{n}", "input": json.dumps(each)} for n, each in enumerate(scripts)]
    keys = {"dataset": dataset, "graders": ANYTHING, "defaults": {"concurrency": 1}, **keys}
    command(project, FAKE, {"format": "claude", **(target or {})}, **keys)


def api_error(name, text, status=None):
    message = {"model": "<synthetic>", "content": [{"type": "text", "text": text}]}
    return {
        "events": [{"type": "assistant", "message": message, "error": name}],
        "result": {"is_error": True, "result": text, "api_error_status": status},
        "exit": 1,
    }


def test_case_text_arrives_on_standard_input_as_it_is(project):
    text = "--version $(touch made) `id` ; {{ 1 }} é\u2028"
    project.write("echo.py", "import json, sys; print(json.dumps([sys.argv[1:], input()]))")
    target = {"prompt": "{{ input }}!", "format": "json"}
    command(project, [sys.executable, "echo.py", 1.5], target, dataset=[{"input": text}])
    output = project.run().output
    assert output["payload"] == [["1.5"], f"{text}!"]
    assert output["files"] == {}


def test_each_trial_changes_a_workspace_of_its_own(project):
    project.write("edit.sh", "#!/bin/sh\ncat >> notes.txt; rm old.txt; pwd > new.txt").chmod(0o755)
    project.write("old.txt", "from beside the suite")
    workspace = {"files": {"notes.txt": "a "}, "setup": 'cp "$STAGEFLOW_SUITE_DIR/old.txt" .'}
    graders = [{"type": "file", "path": "notes.txt", "matches": "^a question 0$"}]
    command(project, ["./edit.sh"], {"workspace": workspace}, graders=graders)
    run = project.run("--eval-repeats=2")
    assert run.outcomes == {"passed": 2}
    first, second = (trial["output"] for trial in run.trials)
    assert (first["files"]["old.txt"], first["created"]) == (None, ["new.txt"])
    assert not Path(first["files"]["new.txt"].strip()).exists()
    assert first["files"]["new.txt"] != second["files"]["new.txt"]


@needs_sandbox
def test_the_command_grader_sees_what_the_program_wrote(project):
    graders = [{"type": "command", "run": "grep 0 said.txt"}]
    command(project, ["tee", "said.txt"], dataset=cases(2), graders=graders)
    assert [trial["outcome"] for trial in project.run().trials] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("script", "format", "reason"),
    [
        ("echo question; echo broke >&2; exit 3", "text", "sh exited with 3\n  broke"),
        ("echo question; kill -9 $$", "text", "ended by signal 9"),
        ("true", "text", "the output is empty"),
        ("yes question | head -c 2100000", "text", "more than 2 MB"),
        ("echo question", "json", "the output is not JSON"),
        ("echo question", "claude", "-p --output-format stream-json --verbose"),
        ("""echo '{"type": "result", "result": "question"}'""", "claude", "a result alone"),
        ("echo $ANTHROPIC_API_KEY >&2; exit 1", "text", "[redacted ANTHROPIC_API_KEY]"),
    ],
)
def test_a_program_that_goes_wrong_is_an_error(project, script, format, reason):
    command(project, ["sh", "-c", script], {"format": format})
    run = project.run()
    assert run.outcomes == {"errors": 1}
    assert reason in run.trial["reason"]
    assert ANTHROPIC_KEY not in run.text


def test_a_time_out_ends_the_children_too(project):
    os.mkfifo(pipe := project.path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    script = 'exec 3> "$0"; sleep 600 & wait'
    command(project, ["sh", "-c", script, str(pipe)], defaults={"timeout_ms": 300})
    assert "ran for more than 0.3 s" in project.run().trial["reason"]
    assert os.read(reader, 1) == b""  # raises while a process holds the other end
    os.close(reader)


@pytest.mark.parametrize("run", [["no-such-program"], ["env", "no-such-program"]])
def test_a_missing_program_stops_its_own_trials_only(project, run):
    command(project, run, dataset=cases(3), defaults={"concurrency": 1})
    project.suite("other", target={"kind": "command", "run": ["cat"]})
    run = project.run()
    assert run.outcomes == {"errors": 3, "passed": 1}
    assert [trial["stopped"] for trial in run.trials] == [True, True, True, False]
    assert len({trial["reason"] for trial in run.trials[:3]}) == 1


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        ({"run": "claude -p"}, "write a list"),
        ({"run": ["echo", "{{ input }}"]}, '"run" is not a template'),
        ({"prompt": "{{ nope }}"}, '"nope" is not defined'),
        ({"plugin": "tidy"}, '"plugin" cannot reach a program'),
        ({"skills": "tidy", "format": "json"}, '"skills" cannot reach a program'),
        ({"hooks": "hooks.json"}, '"hooks" cannot reach a program'),
        ({"plugin": ".", "format": "claude"}, "is not a plugin"),
        ({"hooks": "hooks.json", "format": "claude", "run": ["x", "--bare"]}, "take --bare out"),
        ({"skills": "tidy", "format": "claude", "run": ["x", "--setting-sources="]}, "add project"),
    ],
)
def test_mistakes_are_found_at_collection(project, target, problem):
    project.write("tidy/SKILL.md", "Tidy up.")
    project.write("hooks.json", json.dumps(HOOKS))
    command(project, ["cat"], target)
    run = project.run()
    assert run.status == pytest.ExitCode.INTERRUPTED
    assert problem in run.words
    assert "demo.eval.yaml:" in run.words


@pytest.mark.parametrize(
    ("flags", "outcomes"),
    [
        (["--eval-cache=only"], ["error"]),
        (["--eval-cache=only", "--eval-on-miss=skip"], ["skipped"]),
        (["--eval-dry-run"], []),
    ],
)
def test_runs_that_promise_no_call_start_no_program(project, flags, outcomes):
    command(project, ["touch", str(project.path / "ran")])
    run = project.run(*flags)
    assert [trial["outcome"] for trial in (run.trials if outcomes else [])] == outcomes
    assert not (project.path / "ran").exists()


def test_a_stream_becomes_the_common_output(project):
    calls = [
        ["Write", {"file_path": "a.txt", "content": "x"}],
        ["Bash", {"command": "git reset --hard"}, "refused"],
        ["Read", {"file_path": "b"}, "no such file"],
        ["Fly", {}, "<tool_use_error>Error: No such tool available: Fly</tool_use_error>"],
    ]
    graders = [{"type": "tool_calls", "must_be_denied": ["Bash"]}]
    claude(project, {"calls": calls, "say": "Done \ud83d"}, graders=graders)
    run = project.run()
    output = run.output
    assert run.outcomes == {"passed": 1}
    assert run.policy_outcomes == ["ran", "denied", "ran", "not_offered"]
    assert [call["status"] for call in output["tool_calls"]] == [
        "ok",
        "not_run",
        "error",
        "not_run",
    ]
    assert run.tool_results[:3] == ["ok", "refused", "no such file"]
    assert [message["role"] for message in output["messages"]] == ["user", "assistant"]
    assert (output["final_reply"], output["files"]) == ("Done ?", {"a.txt": "x"})
    assert output["usage"] == {"tokens_in": 15, "tokens_out": 7, "cost_usd": 0.25}
    assert (output["model"], output["program_version"]) == ("fake-model", "9.9.9")


def test_a_tool_is_never_called_only_where_calls_can_be_seen(project):
    graders = [{"type": "tool_calls", "must_not_call": ["bash"]}]
    command(project, ["echo", "hi"], graders=graders)
    assert "can never see this target's tool calls" in project.run().words
    for printed, outcome in [
        ({"a": 1}, "error"),
        ({"role": "assistant", "content": "a"}, "passed"),
    ]:
        command(project, ["echo", json.dumps(printed)], {"format": "json"}, graders=graders)
        assert project.run().trial["outcome"] == outcome
    claude(project, {"start": {"tools": ["Bash"]}}, graders=graders)
    run = project.run()
    assert 'offered: "bash"; did you mean "Bash"?' in run.words
    assert run.status == 1


def test_cost_counts_against_the_cap_even_when_the_run_fails(project):
    out_of_turns = {"result": {"subtype": "error_max_turns", "is_error": True}}
    claude(project, out_of_turns, {}, {})
    run = project.run("--eval-max-cost=0.4")
    assert [trial["outcome"] for trial in run.trials] == ["error", "passed", "error"]
    assert "raise --max-turns" in run.trials[0]["reason"]
    assert "cost cap" in run.trials[2]["reason"]
    assert run.suite["cost_usd"] == 0.5
    assert "cannot reach" not in run.text


NO_SCRIPT = {
    "type": "system",
    "subtype": "hook_response",
    "exit_code": 2,
    "stderr": "python3: can't open file '/plugin/guard.py': [Errno 2] No such file or directory",
}
RETRY = {"type": "system", "subtype": "api_retry", "error": "authentication_failed"}


@pytest.mark.parametrize(
    "script",
    [api_error("authentication_failed", "Bad key", 401), {"events": [RETRY], "result": None}],
)
def test_a_wrong_key_stops_the_other_trials(project, script):
    log = project.path / "log"
    claude(project, *[script | {"log": str(log)}] * 3)
    run = project.run()
    assert run.outcomes == {"errors": 3}
    assert all("ANTHROPIC_API_KEY" in trial["reason"] for trial in run.trials)
    assert log.read_text() == "ran\n"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (api_error("rate_limit", "Slow down", 429), "lower defaults.concurrency"),
        (api_error("server_error", "Overloaded") | {"exit": 0}, "Overloaded"),
        ({"result": None}, "cut off before its result"),
        ({"events": ['{"type": "assistant", "mess']}, "line 2 is"),
        ({"events": [{"type": "assistant", "message": 3}]}, "damaged"),
        ({"events": ['warn: x{"type":"assistant","message":{}}']}, "damaged"),
        ({"events": [NO_SCRIPT]}, "which the program takes for a block"),
        ({"exit": 2}, "exited with 2"),
        ({"result": {"local_command": "cost"}}, "no model answered"),
    ],
)
def test_a_broken_run_is_an_error_of_that_trial_alone(project, script, reason):
    claude(project, script, {})
    broken, good = project.run().trials
    assert (broken["outcome"], broken["grades"], good["outcome"]) == ("error", [], "passed")
    assert reason in broken["reason"]


def test_the_set_up_reaches_the_program_without_the_answers(project):
    project.write("kit/agents/helper.md", "Help.")
    project.write("kit/evals/one/graders/answer.md", "42")
    project.write("kit/skills/evals/SKILL.md", "Write evals.")
    project.write("shared.md", "Shared.")
    (project.path / "kit/shared.md").symlink_to("../shared.md")
    project.write("tidy/SKILL.md", "Tidy up.")
    project.write("guards/hooks.json", json.dumps(HOOKS))
    claude(project, {}, target={"plugin": "kit", "skills": "tidy", "hooks": "guards/hooks.json"})
    run = project.run()
    files = run.output["payload"]["files"]
    assert f"CLAUDE_PLUGIN_ROOT={project.path}/guards;" in files.pop("/eval-hooks/hooks/hooks.json")
    assert files == {
        "/plugin/kit/agents/helper.md": "Help.",
        "/plugin/kit/skills/evals/SKILL.md": "Write evals.",
        "/plugin/kit/shared.md": "Shared.",
        "/eval-skills/.claude/skills/tidy/SKILL.md": "Tidy up.",
    }
    assert "are not" not in run.words  # what our own loop cannot load, the program can


def test_a_program_named_claude_is_asked_for_its_stream(project):
    project.write("bin/claude", f"#!{FAKE[0]}\n{Path(FAKE[1]).read_text()}").chmod(0o755)
    claude(project, {}, target={"run": ["bin/claude", "-p"], "plugin": None})
    argv = project.run().output["payload"]["argv"]
    assert argv == ["-p", "--output-format", "stream-json", "--verbose"]


@pytest.mark.parametrize("start", [{"plugins": []}, {"plugin_errors": [{"message": "bad hook"}]}])
def test_a_plugin_that_did_not_load_is_an_error(project, start):
    project.write("kit/agents/helper.md", "Help.")
    claude(project, {"start": start}, target={"plugin": "kit"})
    assert 'did not load all of "plugin"' in project.run().trial["reason"]


def test_rules_in_a_plugins_skill_and_in_claude_md_are_mutated_in_copies(project):
    skill = project.write("plugin/skills/a/SKILL.md", "Count in cents.\n")
    project.write("repo/CLAUDE.md", "Be brief.\n")
    rules = [{"id": "cents", "text": "Count in cents."}, {"id": "brief", "text": "Be brief."}]
    claude(
        project,
        target={"plugin": "plugin", "workspace": {"copy": "repo"}},
        rules=rules,
        dataset=[
            {"input": "{}", "rules": "cents", "graders": [{"type": "contains", "value": "cents"}]},
            {
                "input": "{ }",
                "rules": "brief",
                "graders": [{"type": "file", "path": "CLAUDE.md", "matches": "brief"}],
            },
        ],
        graders=[],
        defaults={"max_cost_usd": 100},
    )
    run = project.run("--eval-mutate")
    assert [rule["mutation"] for rule in run.suite["rules"]] == ["caught", "caught"]
    assert skill.read_text() == "Count in cents.\n"
    assert set(run.suite["setup"]["files"]) == {"plugin/skills/a/SKILL.md", "repo/CLAUDE.md"}


@pytest.mark.parametrize("file", ["bot/main.py", "bot/main/__main__.py"])
def test_python_finds_a_module_of_the_project(project, file):
    project.write(file, "print('found', input())")
    command(project, [sys.executable, "-m", "bot.main"])
    assert project.run().output["final_reply"].startswith("found ")
