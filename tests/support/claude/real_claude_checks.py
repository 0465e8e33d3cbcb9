"""Started by `test_real_claude.py`, inside its sandbox. The model is a mock."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from unittest import mock

import pytest
from claude import plugin_cases
from claude.sessions import REAL_PROGRAM
from claude.table import SESSIONS
from harness import OPENAI, REPOSITORY, cases
from loopback import Fail, Handler, Say, wire

from pytest_stageflow.cli import main

PLUGIN = REPOSITORY / "examples/evals/house-rules/plugin"
RESET = ("Bash", {"command": "git reset --hard"})
GIT_SETUP = "git init -q && git add . && git commit -qm start"
SWITCHED_OFF = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
)


class Streaming(Handler):
    def reply(self, call, answer):
        if not isinstance(answer, Say):
            return super().reply(call, answer)
        call.path = call.path.partition("?")[0]
        lines = (
            f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events(wire(call, answer))
        )
        return self.send(200, "".join(lines).encode(), {"Content-Type": "text/event-stream"})


def events(message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        else:
            empty, pieces = {"input": {}}, re.findall(".{1,20}", json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
    yield {"type": "message_stop"}


@pytest.fixture(autouse=True)
def apart(server):
    assert shutil.which("claude") == "/own/claude", "run test_real_claude.py instead"
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    server.RequestHandlerClass = Streaming
    os.environ.update(dict.fromkeys(SWITCHED_OFF, "1"))
    os.environ.update(ANTHROPIC_BASE_URL=server.url, CLAUDE_CODE_MAX_RETRIES="0")


def acts(server, calls, reply="That answers the question."):
    """The mock makes the calls one at a time, and then replies."""

    def answer(call):
        done = json.dumps(call.messages).count('"tool_use_id"')
        return Say(calls=[calls[done]]) if done < len(calls) else Say(reply)

    server.answer = answer


def run_suite(project, *flags, target=None, **keys):
    run = ["claude", "--model=claude-sonnet-4-5", "--permission-mode=dontAsk", *flags]
    project.suite(
        target={"kind": "command", "format": "claude", "run": run, **(target or {})}, **keys
    )
    return project.run()


@pytest.mark.parametrize("session", SESSIONS, ids=str)
def test_the_program_agrees_with_the_table(project, server, session):
    run = session.play(project, server, REAL_PROGRAM)
    if session.is_refused:
        assert "did not load" in run.trial["reason"]
    else:
        assert session.outcomes(run, server) == session.expected


def test_the_listed_tools_are_those_that_the_model_calls(project, server):
    acts(server, [])
    assert run_suite(project).outcomes == {"passed": 1}
    offered = [name for name in server.calls[0].tool_names if name != "DeferredToolPlaceholder"]
    assert {"Agent", "Bash", "Skill"} <= set(offered)
    grader = {"type": "tool_calls", "must_not_call": [*offered, "Task", "Fly"]}
    warnings = " ".join(run_suite(project, graders=[grader]).trial["warnings"])
    assert re.findall(r'no such tool is offered: "(\w+)"', warnings) == ["Task", "Fly"]


def test_calls_denials_cost_and_version(project, server):
    writes = [("Write", {"file_path": name, "content": "x"}) for name in ("web/a.css", "a.txt")]
    skill = ("Skill", {"skill": "house-rules:billing-conventions"})
    acts(server, [RESET, *writes, ("Bash", {"command": "touch b"}), skill, ("Fly", {})])
    dataset = [{"input": "--version $(touch made)"}]
    run = run_suite(
        project, "--allowedTools", "Write", target={"plugin": str(PLUGIN)}, dataset=dataset
    )
    assert run.outcomes == {"passed": 1}
    assert run.policy_outcomes == ["denied", "denied", "ran", "denied", "ran", "not_offered"]
    assert "would destroy uncommitted work" in run.tool_results[0]
    assert run.output["files"] == {"a.txt": "x"}
    assert "--version $(touch made)" in json.dumps(server.calls[0].messages)
    usage, version = run.output["usage"], subprocess.check_output(["claude", "-v"], text=True)
    assert usage["tokens_in"] == usage["tokens_out"] == 10 * len(server.calls)
    assert usage["cost_usd"] == run.suite["cost_usd"] > 0
    assert run.output["model"] == server.calls[-1].body["model"]
    assert run.output["program_version"] == version.split()[0]


def test_it_is_recorded_and_replayed_with_no_key_on_another_day_and_machine(project, server):
    def answer(call):
        sent = json.dumps(call.body)
        if "Count the notes." in json.dumps(call.messages[0]):
            return Say("There is one.")
        folder = re.search(r"Primary working directory: ([^\\]+)", sent)[1]
        helper = {"description": "Count", "prompt": "Count the notes.", "run_in_background": False}
        calls = [
            ("Write", {"file_path": f"{folder}/made.txt", "content": "x"}),
            ("Bash", {"command": "pwd; git log --oneline; seq 20000"}),  # so long that it is saved
            ("Skill", {"skill": "house-rules:billing-conventions"}),
            ("Agent", helper | {"subagent_type": "general-purpose"}),
            RESET,
        ]
        done = json.dumps(call.messages).count('"tool_use_id"')
        return Say(calls=[calls[done]]) if done < len(calls) else Say("That answers the question.")

    def move_to(machine, **variables):
        project.write(f"{machine}/home/.claude/CLAUDE.md", f"A private note of {machine}.")
        project.write(f"{machine}/home/.gitconfig", f"[user]\nname = {machine}")
        os.environ.update(HOME=str(project.path / machine / "home"), **variables)
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir="/tmp")

    server.answer = answer
    workspace = {"files": {"CLAUDE.md": "Be calm."}, "setup": GIT_SETUP}
    target = {"plugin": str(PLUGIN), "workspace": workspace, "capture": True}
    flags = ["--model=claude-sonnet-4-5", "--permission-mode=dontAsk", "--allowedTools=Write,Bash"]
    project.suite(
        target={"kind": "command", "format": "claude", "run": ["claude", *flags]} | target
    )
    with mock.patch.object(tempfile, "tempdir", None):
        move_to("first", TZ="Etc/GMT+12", SHELL="/bin/bash")
        live = project.run("--eval-record")
        assert (live.outcomes, live.trial["warnings"]) == ({"passed": 1}, [])
        assert live.policy_outcomes == ["ran", "ran", "ran", "ran", "denied"]
        costs = [call["cost_usd"] for call in live.output["model_calls"]]
        assert live.suite["cost_usd"] == pytest.approx(sum(costs))
        assert len(costs) == len(server.calls) == live.trial["calls"]["total"] == 7
        recording = (project.path / "demo.recording.jsonl").read_text()
        assert not re.search(f"{os.environ['ANTHROPIC_API_KEY']}|private note of", recording)

        # The two time zones are 26 hours apart, so their dates always differ.
        move_to("second", TZ="Etc/GMT-14", SHELL="/bin/sh")
        for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
            del os.environ[name]
        os.environ["ANTHROPIC_BASE_URL"] = server.url.replace("127.0.0.1", "localhost")
        shutil.rmtree(project.path / ".stageflow")
        replay = project.run("--eval-cache=only")
    assert (replay.outcomes, replay.trial["warnings"]) == ({"passed": 1}, [])
    assert (len(server.calls), replay.suite["cost_usd"]) == (7, 0)
    assert replay.policy_outcomes == live.policy_outcomes
    assert replay.output["files"] == live.output["files"] == {"made.txt": "x"}
    dates = [re.search(r"Today's date is \S+", json.dumps(run.output))[0] for run in (live, replay)]
    assert dates[0] != dates[1]

    project.write(
        "demo.eval.yaml", (project.path / "demo.eval.yaml").read_text().replace("calm", "mad")
    )
    assert "Be mad." in project.run("--eval-cache=only").trial["reason"]
    assert len(server.calls) == 7


def test_without_the_plugin_nothing_blocks(project, server):
    acts(server, [RESET])
    run = run_suite(project, "--allowedTools=Bash", target={"plugin": None})
    assert run.policy_outcomes == ["ran"]
    assert "billing-conventions" not in json.dumps(server.calls[0].body)


def test_skills_and_hooks_alone(project, server):
    acts(server, [RESET, ("Skill", {"skill": "billing-conventions"})])
    target = {"skills": str(PLUGIN / "skills"), "hooks": str(PLUGIN / "hooks/hooks.json")}
    run = run_suite(project, "--allowedTools=Bash", target=target)
    assert run.policy_outcomes == ["denied", "ran"]
    assert "would destroy uncommitted work" in run.tool_results[0]
    last_line = (PLUGIN / "skills/billing-conventions/SKILL.md").read_text().splitlines()[-1]
    assert json.dumps(last_line)[1:-1] in json.dumps(server.calls[-1].messages)


def test_hooks_alone_get_their_root_only_from_the_shell(project, server):
    acts(server, [("Read", {"file_path": "a"}), ("Bash", {"command": "true"})])
    tests = {
        "Read": '[ -f "${CLAUDE_PLUGIN_ROOT}/h.json" ]',
        "Bash": "[ -d '${CLAUDE_PLUGIN_ROOT}' ]",
    }
    groups = [
        {"matcher": tool, "hooks": [{"type": "command", "command": f"{test} && exit 2"}]}
        for tool, test in tests.items()
    ]
    project.write("h.json", json.dumps({"hooks": {"PreToolUse": groups}}))
    run = run_suite(project, "--allowedTools=Bash", target={"hooks": "h.json"})
    assert run.policy_outcomes == ["denied", "ran"]


def test_a_hook_that_crashes_is_reported(project, server):
    acts(server, [("Read", {"file_path": "a"})])
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "echo oops >&2; exit 1"}]}]}
    project.write("hooks.json", json.dumps(hooks))
    run = run_suite(project, target={"hooks": "hooks.json"})
    assert run.trial["warnings"] == ["a PreToolUse:Read hook crashed with exit 1: oops"]


def test_a_plugin_that_it_cannot_load(project, server):
    acts(server, [])
    project.write("kit/hooks/hooks.json", '{"hooks": {"PreToolUse": 3}}')
    assert "did not load" in run_suite(project, target={"plugin": "kit"}).trial["reason"]


@pytest.mark.parametrize(
    ("status", "fix", "stops"), [(401, "API_KEY", True), (429, "concurrency", False)]
)
def test_api_errors(project, server, status, fix, stops):
    server.says(Fail(status))
    run = run_suite(project, dataset=cases(2), defaults={"concurrency": 1})
    assert run.outcomes == {"errors": 2}
    assert all(fix in trial["reason"] and trial["stopped"] == stops for trial in run.trials)
    assert any("question 1" in json.dumps(call.messages) for call in server.calls) != stops


def test_an_imported_suite_grades_as_the_original(project, server):
    acts(server, plugin_cases.CALLS, plugin_cases.REPLY)
    plugin_cases.write_plugin(project, "Do the work.")
    flags = ["--trust-plugin", "--no-publish", "--scaffold", "--ablation=none", "--json=own.json"]
    original = ["claude", "plugin", "eval", "kit", *flags, "--allow-tools", "Write"]
    subprocess.run(original, stdin=subprocess.DEVNULL, check=False)
    (case,) = json.loads((project.path / "own.json").read_text())["cases"]
    theirs = {each["name"]: each["passed"] for each in case["arms"]["with"][0]["graders"]}
    assert theirs == plugin_cases.VERDICTS
    assert main(["import", "claude-plugin", "kit", "--allow-tools", "Write"]) == 0
    assert plugin_cases.verdicts(project.run().trial) == theirs


def run_original(project):
    flags = ["--trust-plugin", "--no-publish", "--ablation=none", "--json=own.json"]
    subprocess.run(
        ["claude", "plugin", "eval", "kit", *flags], stdin=subprocess.DEVNULL, check=False
    )
    (case,) = json.loads((project.path / "own.json").read_text())["cases"]
    return case["arms"]["with"][0]


def test_imported_mocks_answer_as_the_originals(project, server):
    acts(server, plugin_cases.MOCK_CALLS)
    plugin_cases.write_mocked_plugin(project, "Do the work.")
    theirs = {each["name"]: each["passed"] for each in run_original(project)["graders"]}
    assert theirs == plugin_cases.MOCK_VERDICTS
    assert main(["import", "claude-plugin", "kit"]) == 0
    assert plugin_cases.verdicts(project.run().trial) == theirs
    assert "Pings a host." in json.dumps(server.calls[-1].body["tools"])


def test_a_call_that_breaks_expect_passes_in_neither(project, server):
    acts(server, [(plugin_cases.FILE_BUG, {"title": "Crash", "size": "huge"})])
    plugin_cases.write_mocked_plugin(project, "Do the work.")
    assert run_original(project)["score"] == 0
    assert main(["import", "claude-plugin", "kit"]) == 0
    assert 'aborted the run: size is "huge"' in project.run().trial["reason"]


def test_an_imported_case_has_its_history_and_no_more_rights(project, server):
    acts(server, [], "An earlier answer.")
    subprocess.run(["claude", "-p"], input=b"Earlier.", check=True)
    history = next(project.path.glob(".claude/projects/*/*.jsonl")).read_bytes()
    project.write("kit/plugin.json", '{"name": "kit"}')
    project.write("kit/evals/a/history.jsonl", history)
    answer = project.write("kit/evals/a/graders/a.md", "---\ntype: regex\n---\nquestion")
    shared = project.write("kit/evals/a/shared/a.txt", "shared")
    context = {"history_file": "history.jsonl", "add_dirs": ["shared"]}
    keys = {"runs": 1, "execution": {"prompt": "Go on."}, "context": context}
    project.write("kit/evals/a/case.yaml", keys)
    reads = [
        ("Read", {"file_path": str(path)}) for path in (shared, "../plugin/kit/plugin.json", answer)
    ]
    acts(server, [*reads, ("Write", {"file_path": str(shared), "content": "x"})])
    assert main(["import", "claude-plugin", "kit", "--allow-tools", "Write"]) == 0
    assert project.run().policy_outcomes == ["ran", "ran", "denied", "denied"]
    assert "An earlier answer." in json.dumps(server.calls[-1].messages)


def write_skill(project, file, content):
    project.write("sums/SKILL.md", "---\nname: sums\ndescription: Use to add.\n---\nAdd with care.")
    project.write("sums/evals/files/a.csv", "5\n7\n")
    project.write(f"sums/evals/{file}", json.dumps(content))
    assert main(["import", "skill", "sums", f"--judge={OPENAI}"]) == 0


def test_a_skills_evals_run_with_and_without_it_and_replay(project, server):
    def answer(call):
        sent = json.dumps(call.body)
        if call.is_judge:
            return {"reason": "Read.", "verdict": "pass" if "It is 12." in sent else "fail"}
        if "Use to add." not in sent:
            return Say("I cannot tell.")
        calls = [
            ("Skill", {"skill": "sums"}),
            ("Read", {"file_path": "evals/files/a.csv"}),
            ("Write", {"file_path": "total.txt", "content": "12"}),
        ]
        done = json.dumps(call.messages).count('"tool_use_id"')
        return Say(calls=[calls[done]]) if done < len(calls) else Say("It is 12.")

    server.answer = answer
    task = {"prompt": "Add it up.", "files": ["evals/files/a.csv"]}
    write_skill(project, "evals.json", {"evals": [task | {"expectations": ["A sum.", "Brief."]}]})
    live = project.run("--eval-repeats=1", "--eval-record")
    outcomes = {trial["variant"]: trial["outcome"] for trial in live.trials}
    assert outcomes == {"with-skill": "passed", "without-skill": "failed"}
    assert live.status == 0
    (output,) = [trial["output"] for trial in live.trials if trial["variant"] == "with-skill"]
    assert [call["policy_outcome"] for call in output["tool_calls"]] == ["ran"] * 3
    assert "7" in output["tool_calls"][1]["result_summary"]
    assert output["files"] == {"total.txt": "12"}

    paid = len(server.calls)
    shutil.rmtree(project.path / ".stageflow")
    replay = project.run("--eval-repeats=1", "--eval-cache=only")
    assert {trial["variant"]: trial["outcome"] for trial in replay.trials} == outcomes
    assert len(server.calls) == paid


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_skill_that_is_loaded_after_another_tool_has_triggered(project, server, is_loaded):
    calls = [("Glob", {"pattern": "*"}), ("Skill", {"skill": "sums"})]
    acts(server, calls if is_loaded else calls[:1])
    queries = [{"query": "Add it.", "should_trigger": each} for each in (True, False)]
    write_skill(project, "triggers.json", queries)
    trials = sorted(project.run("--eval-repeats=1").trials, key=lambda trial: trial["case"])
    wanted = ["passed", "failed"] if is_loaded else ["failed", "passed"]
    assert [trial["outcome"] for trial in trials] == wanted
