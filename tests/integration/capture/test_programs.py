"""`capture` on a `command` target."""

import json
import shutil
import sys
import time

import pytest
from apps import as_in_ci, echo
from harness import OPENAI_KEY, cases
from loopback import Raw, Say

from pytest_stageflow.capture.gateway import upstreams

ASK = """
import json, os, sys, urllib.request

def ask(text, **more):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}], **more}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
NODE = """
import {readFileSync} from "node:fs";
const messages = [{role: "user", content: readFileSync(0, "utf8")}];
const response = await fetch(process.env.ANTHROPIC_BASE_URL + "/v1/messages", {
  method: "POST",
  headers: {"x-api-key": process.env.ANTHROPIC_API_KEY},
  body: JSON.stringify({model: "claude-sonnet-4-5", max_tokens: 9, stream: true, messages}),
});
for (const line of (await response.text()).split("\\n")) {
  if (line.startsWith("data: ")) process.stdout.write(JSON.parse(line.slice(6)).delta?.text ?? "");
}
"""


def program(project, code="print(ask(input()))", count=1, run=None, **keys):
    project.write("main.py", ASK + code)
    target = {"kind": "command", "run": run or [sys.executable, "-S", "./main.py"], "capture": True}
    graders = [{"type": "contains", "value": "{{ input }}"}]
    project.suite(**{"target": target, "dataset": cases(count), "graders": graders, **keys})
    return project


def test_a_program_is_recorded_and_replayed_past_a_proxy(
    project, server, monkeypatch, refusing_url
):
    monkeypatch.setenv("http_proxy", refusing_url)
    live = program(project, count=3).run("--eval-record")
    assert live.outcomes == {"passed": 3}
    assert live.suite["cost_usd"] == pytest.approx(
        3 * live.trials[0]["output"]["usage"]["cost_usd"]
    )
    for trial in live.trials:
        assert [call["reply"] for call in trial["output"]["model_calls"]] == [trial["input"]]
    assert server.calls[0].headers["authorization"] == f"Bearer {OPENAI_KEY}"
    assert OPENAI_KEY not in (project.path / "demo.recording.jsonl").read_text()
    replay = as_in_ci(project, monkeypatch)
    assert (replay.status, replay.outcomes, len(server.calls)) == (0, {"passed": 3}, 3)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_so_is_one_in_node_that_streams(project, server, monkeypatch):
    server.answer = echo
    project.write("main.mjs", NODE)
    assert program(project, run=["node", "./main.mjs"]).run("--eval-record").status == 0
    assert (as_in_ci(project, monkeypatch).status, len(server.calls)) == (0, 1)


def test_a_replayed_model_names_files_in_the_new_workspace(project, server, monkeypatch):
    server.answer = lambda call: f"{call.last}/made.txt"
    program(project, "open(ask(os.getcwd()), 'w').write('x'); print(input())").run("--eval-record")
    assert "stageflow-" not in (project.path / "demo.recording.jsonl").read_text()
    replay = as_in_ci(project, monkeypatch)
    assert (replay.output["files"], len(server.calls)) == ({"made.txt": "x"}, 1)
    assert replay.output["model_calls"][0]["reply"] == "/workspace/made.txt"


def test_a_trial_that_starts_anew_gets_its_workspace_anew(project, server, monkeypatch):
    server.answer = echo
    code = """
print(input(), open("notes.txt").read())
open("notes.txt", "w").write("changed")
for text in ("Hello", os.environ["SECOND"]):
    body = json.dumps({"model": "gpt-4o-mini", "input": text, "conversation": "conv_1"})
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body.encode()).read()
"""
    dataset = [{"input": {"question": "Hi", "workspace": {"files": {"notes.txt": "fresh"}}}}]
    program(project, code, dataset=dataset, graders=[{"type": "contains", "value": "fresh"}])
    for second, calls in [("Why?", 2), ("How?", 4)]:
        monkeypatch.setenv("SECOND", second)
        assert project.run().output["final_reply"] == "Hi fresh"
        assert len(server.calls) == calls


def test_a_miss_is_an_error_that_the_program_cannot_hide(project, server, monkeypatch):
    code = "text = input()\ntry: ask('Be calm.')\nexcept OSError: pass\nprint(text)"
    program(project, code).run("--eval-record")
    run = as_in_ci(program(project, code.replace("calm", "merry")), monkeypatch)
    assert (run.outcomes, len(server.calls)) == ({"errors": 1}, 1)
    assert "Be calm." in run.trial["reason"]
    assert project.run("--eval-cache=only", "--eval-on-miss=skip").outcomes == {"skipped": 1}


def test_a_token_count_is_replayed_too(project, server, monkeypatch):
    server.answer = lambda call: Raw(b'{"input_tokens":7}') if "count" in call.path else call.last
    code = """
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages/count_tokens"
print(urllib.request.urlopen(url, b'{"model": "m", "messages": []}').read(), ask(input()))
"""
    live, replay = program(project, code).run("--eval-record"), as_in_ci(project, monkeypatch)
    assert replay.output["final_reply"] == live.output["final_reply"]
    assert (len(replay.output["model_calls"]), len(server.calls)) == (1, 2)


def test_a_call_that_the_program_gives_up_is_not_stored(project, server):
    server.answer = lambda call: server.closing.wait(30)
    code = (
        "import socket\nsocket.setdefaulttimeout(0.5)\nprint(input())\ntry: ask('x')\nexcept: pass"
    )
    run = program(project, code).run("--eval-record")
    assert "every call of gpt-4o-mini failed" in run.trial["reason"]
    assert not list(project.path.glob(".stageflow/cache/*/*.json"))


def test_a_program_that_goes_around_the_gateway_is_not_green(project):
    assert "Verdict: Passed" not in program(project, "print(input())").run().words


def test_another_model_takes_the_place_of_the_programs(project, server):
    run = program(project).run("--eval-model=openai/gpt-4o")
    assert (run.status, [call.body["model"] for call in server.calls]) == (0, ["gpt-4o"])


def test_a_replay_withholds_the_real_key(project):
    code = "print(input(), os.environ['OPENAI_API_KEY'][:9])"
    assert (
        program(project, code).run("--eval-cache=only").output["final_reply"].endswith("stageflow")
    )


def test_tool_calls_reach_the_graders_of_a_program_that_prints_text(project, server):
    server.says(Say("question 0", calls=[("refund", {"order": 7})]))
    run = program(project, graders=[{"type": "tool_calls", "must_not_call": ["refund"]}]).run()
    assert run.outcomes == {"failed": 1}


@pytest.mark.slow
def test_the_wait_for_a_slot_is_not_the_programs_time(project, server):
    server.answer = lambda call: time.sleep(0.7) or call.last
    code = """
from concurrent.futures import ThreadPoolExecutor
text = input()
print(*ThreadPoolExecutor(8).map(ask, [f"{text} {n}" for n in range(8)]))
"""
    run = program(project, code, defaults={"concurrency": 1, "timeout_ms": 5000}).run()
    assert (run.outcomes, server.most_in_flight) == ({"passed": 1}, 1)


def test_the_cost_cap_stops_a_program_that_loops(project, server):
    server.answer = echo
    run = program(project, "for n in range(500): ask(str(n))").run("--eval-max-cost=0.001")
    assert "cost cap" in run.trial["reason"]
    assert len(server.calls) < 10


def test_a_base_url_that_is_none(project, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:8000")
    assert "OPENAI_BASE_URL is not a URL" in json.dumps(program(project).run().trial["reason"])


def test_a_base_url_in_the_apps_env_file_is_not_overruled(project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url.replace("127.0.0.1", "localhost") + "/v1")
    project.write(".env", f"OPENAI_BASE_URL={server.url}/v1")
    assert "--eval-env-file=.env" in program(project).run().trial["reason"]
    assert not server.calls
    assert project.run("--eval-env-file=.env").status == 0


def test_a_provider_that_was_not_chosen_gets_no_foreign_key(project, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_BASE")
    monkeypatch.setattr(upstreams, "_PROVIDERS", {("OPENAI_BASE_URL",): f"{server.url}/v1"})
    monkeypatch.setattr("pytest_stageflow.capture.gateway.keys._KEY_FORMS", {"127.0.0.1": "own-"})
    assert "export the OPENAI_BASE_URL" in program(project).run().trial["gaps"][0]
    assert not server.calls
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    assert project.run().status == 0


def test_a_call_to_bedrock_is_not_free_and_does_not_replay(project, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    server.answer = lambda call: Raw(b"{}") if "converse" in call.path else call.last
    code = """
print(ask(input()))
url = os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] + "/model/nova/converse"
try: urllib.request.urlopen(url, b'{"messages": []}')
except OSError: pass
"""
    live = program(project, code).run("--eval-record")
    assert (live.suite["cost_usd"], len(server.calls)) == (None, 2)
    assert "Amazon Bedrock" in live.words
    assert "Amazon Bedrock" in as_in_ci(project, monkeypatch).trial["reason"]
    assert len(server.calls) == 2
