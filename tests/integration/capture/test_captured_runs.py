"""What follows from `capture`: samples, misses, limits, and the ways not to look green."""

import json
import os
import threading
import time

import pytest
from apps import app, as_in_ci, echo, point_apps_at
from harness import OPENAI_KEY
from loopback import Fail, Raw

SWALLOWS = """
    def answer(input):
        try:
            return ask(input, system=os.environ.get("SYSTEM", "Be calm."))
        except Exception:
            return input
"""


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)


def recording(project):
    lines = (project.path / "demo.recording.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def causes(run):
    return [cause["id"] for cause in run.results["verdict"]["causes"]]


def test_the_same_request_twice_gives_two_samples(project, server, monkeypatch):
    server.answer = lambda call: f"{call.last} #{call.number}"
    app(project, "def answer(input):\n    return ask(input) + ask(input)").run("--eval-record")
    assert as_in_ci(project, monkeypatch).output["final_reply"] == "question 0 #1question 0 #2"
    app(project, "def answer(input):\n    return ask(input) + ask(input) + ask(input)")
    assert "recorded 2 times in a trial" in as_in_ci(project, monkeypatch).trial["reason"]


def test_cases_that_ask_the_same_share_one_answer(project, server):
    server.answer = lambda call: time.sleep(0.05) or "plan"
    run = app(project, "def answer(input):\n    return ask('plan') + input", count=3).run()
    assert (run.outcomes, len(server.calls)) == ({"passed": 3}, 1)


def test_a_miss_shows_what_differs_though_the_app_swallows_it(project, server, monkeypatch):
    app(project, SWALLOWS).run("--eval-record")
    monkeypatch.setenv("SYSTEM", "Be merry.")
    trial = as_in_ci(project, monkeypatch).trial
    assert (trial["outcome"], len(server.calls)) == ("error", 1)
    for text in ("recorded messages.0.content: Be calm.", "now messages.0.content: Be merry."):
        assert text in trial["reason"]
    assert "--eval-record" in trial["reason"]
    assert as_in_ci(project, monkeypatch, "--eval-on-miss=skip").trial["outcome"] == "skipped"


def test_ignore_needs_no_new_recording_and_keeps_cases_apart(project, server, monkeypatch):
    monkeypatch.setenv("SYSTEM", "Today is 2026-01-01.")
    app(project, SWALLOWS, count=3).run("--eval-record")
    monkeypatch.setenv("SYSTEM", "Today is 2026-02-03.")
    app(project, SWALLOWS, count=3, capture={"ignore": r"\d+"})
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 3}


def test_another_address_replays_only_where_no_call_may_be_made(project, server, monkeypatch):
    app(project).run("--eval-record")
    point_apps_at(server.url.replace("127.0.0.1", "localhost"), monkeypatch)
    assert (project.run().outcomes, len(server.calls)) == ({"passed": 1}, 2)
    assert (as_in_ci(project, monkeypatch).outcomes, len(server.calls)) == ({"passed": 1}, 2)


def test_an_error_is_not_stored_and_its_retry_replays(project, server, monkeypatch):
    server.answer = lambda call: Fail(500) if call.number == 1 else call.last
    code = """
        def answer(input):
            try:
                return ask(input)
            except KeyError:
                return ask(input)
    """
    run = app(project, code).run("--eval-record")
    assert [bool(call["error"]) for call in run.output["model_calls"]] == [True, False]
    assert (len(recording(project)), causes(run)) == (1, [])
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}


def test_an_app_that_hides_a_failed_call_is_not_green(project, server):
    server.says(Fail(401, f"the key {OPENAI_KEY} is wrong"))
    run = app(project, SWALLOWS).run()
    assert causes(run) == ["trials_erred"]
    assert OPENAI_KEY not in json.dumps(run.results)


def stream_of(text):
    pieces = [text[start : start + 4] for start in range(0, len(text), 4)]
    events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


STREAMS = """
    def answer(input):
        with client.stream("POST", URL, json=body(input, stream=True), headers=HEADERS) as response:
            return streamed(response.iter_lines())
"""


def test_a_stream_that_broke_off_is_paid_for_and_not_stored(project, server):
    server.says(Raw(stream_of("question 0"), "text/event-stream"))
    run = app(project, STREAMS).run("--eval-record")
    assert "broke off" in run.trial["reason"]
    assert run.suite["cost_usd"] > 0
    assert not (project.path / "demo.recording.jsonl").exists()


def test_no_secret_is_stored_even_in_pieces(project, server):
    events = stream_of(f"question 0 {OPENAI_KEY}") + b"data: [DONE]\n\n"
    server.says(Raw(events, "text/event-stream"))
    app(project, STREAMS.replace("body(input,", "body(input, str(HEADERS),")).run("--eval-record")
    (line,) = map(json.dumps, recording(project))
    assert "question 0 [redacted OPENAI_API_KEY" in line
    assert OPENAI_KEY[-6:] not in line


def test_the_cost_cap_stops_an_app_that_loops(project, server):
    server.answer = echo
    code = "def answer(input):\n    return [ask(f'{input} {step}') for step in range(99)]"
    run = app(project, code).run("--eval-max-cost=0.001")
    assert "cost cap" in run.trial["reason"]
    assert len(run.output["model_calls"]) == len(server.calls) == 6


def test_the_limit_holds_for_the_calls_of_an_app_that_fans_out(project, server):
    server.answer = lambda call: time.sleep(0.03) or call.last
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def answer(input):
            return "".join(ThreadPoolExecutor(4).map(ask, [input] * 4))
    """
    run = app(project, code, count=2).run("--eval-concurrency=2")
    assert (run.outcomes, len(server.calls), server.most_in_flight) == ({"passed": 2}, 8, 2)


def test_a_call_made_while_a_stream_is_open_is_no_deadlock(project, server, monkeypatch):
    monkeypatch.setattr("pytest_stageflow.capture.slots._PATIENCE_SECONDS", 0.05)
    server.answer = echo
    code = STREAMS.replace("return streamed", "return ask('inner') + streamed")
    assert app(project, code).run("--eval-concurrency=1").outcomes == {"passed": 1}


@pytest.mark.slow
def test_the_wait_for_a_slot_is_no_part_of_the_time_limit(project, server, monkeypatch):
    monkeypatch.setattr("pytest_stageflow.capture.slots._PATIENCE_SECONDS", 0.05)
    server.answer = lambda call: time.sleep(0.8) or call.last
    # With so little money set aside, the trials take turns.
    app(project, count=8, defaults={"timeout_ms": 5000, "max_cost_usd": 0.00008})
    assert project.run().outcomes == {"passed": 8}


def test_a_suite_with_no_call_is_not_green(project):
    run = app(project, "def answer(input):\n    return input").run()
    assert (run.output["model_calls"], causes(run)) == ([], ["no_model_calls"])
    assert run.suite["cost_usd"] is None


def test_a_mock_below_the_client_is_not_recorded(project, server, monkeypatch):
    import httpx
    from loopback import Call, Say, openai

    def mock(transport, request):
        return httpx.Response(
            200, json=openai(Call("", {}, {"model": "m"}, 1, 0), Say("question 0"))
        )

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", mock)
    run = app(project).run("--eval-record")
    assert "is patched" in run.trial["gaps"][0]
    assert not (project.path / "demo.recording.jsonl").exists()


def test_a_call_of_no_known_trial_is_a_gap_and_is_not_let_out_on_a_replay(project, server):
    code = """
        import queue, threading
        jobs, both = queue.SimpleQueue(), threading.Barrier(2)
        def work():
            while True:
                text, results = jobs.get()
                try:
                    results.put(ask(text))
                except KeyError:
                    results.put(text)
        threading.Thread(target=work, daemon=True).start()
        def answer(input):
            results = queue.SimpleQueue()
            both.wait(9)
            jobs.put((input, results))
            text = results.get()
            both.wait(9)
            return text
    """
    run = app(project, code, count=2).run()
    assert all("could not be tied" in trial["gaps"][0] for trial in run.trials)
    assert run.suite["cost_usd"] > 0
    assert (project.run("--eval-cache=only").outcomes, len(server.calls)) == ({"errors": 2}, 2)


def test_an_api_that_is_not_read_is_named_and_never_free(project, server):
    server.says(Raw(b"{}"))
    code = """
        import requests
        def answer(input):
            requests.post(URL.replace("v1/chat/completions", "model/nova/converse"), json={})
            return input
    """
    run = app(project, code).run()
    assert run.output["model_calls"][0]["api"] == "Amazon Bedrock"
    assert (run.output["usage"]["cost_usd"], run.trial["calls"]["unpriced"]) == (None, 1)
    assert "Amazon Bedrock" in project.run("--eval-cache=only").trial["reason"]
    assert len(server.calls) == 1


def test_calls_at_import_are_recorded_once_and_replayed(project, server, monkeypatch):
    code = "motto = ask('{}')\ndef answer(input):\n    return ask(input) + motto"
    run = app(project, code.format("motto"), count=2).run("--eval-record")
    assert run.suite["calls"]["total"] == 3
    assert sorted(line["case"] for line in recording(project)) == ["", "c0", "c1"]
    assert as_in_ci(project, monkeypatch, "-k", "c1").trial["outcome"] == "passed"
    run = as_in_ci(app(project, code.format("another motto")), monkeypatch)
    assert "as the app was imported" in run.words
    assert (len(server.calls), os.environ.get("OPENAI_API_KEY")) == (3, None)


def test_a_fixture_that_builds_the_app_is_recorded_and_needs_no_key(project, server, monkeypatch):
    fixture = """
        import os, pytest
        @pytest.fixture(scope="session")
        def motto():
            import app
            assert os.environ["OPENAI_API_KEY"]
            try:
                return app.ask(os.environ.get("MOTTO", "motto"))
            except KeyError:
                return ""
    """
    project.write("conftest.py", fixture)
    app(project, "def answer(input, motto):\n    return ask(input) + motto", count=2)
    assert project.run("--eval-record").suite["calls"]["total"] == 3
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 2}
    monkeypatch.setenv("MOTTO", "another")
    assert (as_in_ci(project, monkeypatch).outcomes, len(server.calls)) == ({"errors": 2}, 3)


def test_a_call_from_a_trial_that_has_ended_is_refused_and_is_a_gap(project, server):
    code = """
        import contextvars
        contexts = []
        def answer(input):
            contexts.append(contextvars.copy_context())
            try:
                return contexts[0].run(ask, input)
            except KeyError:
                return input
    """
    run = app(project, code, count=2).run("--eval-concurrency=1")
    assert "outlived" in run.trials[1]["gaps"][0]
    assert len(server.calls) == 1


def test_a_dry_run_prices_the_calls_unless_the_app_has_fixtures(project, server):
    app(project, count=1).run()
    run = app(project, count=3).run("--eval-dry-run")
    assert "3 calls: 1 cached, 2 to make" in run.words
    project.write("conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef safe(): pass")
    assert "its target is not run" in project.run("--eval-dry-run").words
    assert len(server.calls) == 1


def test_a_replay_keeps_the_latency_of_its_calls(project, server):
    server.answer = lambda call: threading.Event().wait(0.2) or call.last
    app(project).run()
    assert project.run().output["latency_ms"] >= 200


def test_tool_calls_have_the_turn_of_the_conversation(project, server):
    server.answer = lambda call: echo(call, tool="find")
    code = "def answer(messages):\n    ask(messages[-1]['content'])\n    return 'done'"
    dataset = [{"id": "c", "input": {"script": ["one", "two"]}}]
    run = app(project, code, dataset=dataset, graders=[{"type": "contains", "value": "done"}]).run()
    assert [(call["name"], call["turn"]) for call in run.output["tool_calls"]] == [
        ("find", 1),
        ("find", 2),
    ]


@pytest.mark.parametrize(
    ("capture", "words"),
    [("yes please", "true, false"), ({"ignor": []}, '"ignore"'), ({"ignore": ["("]}, "regular")],
)
def test_mistakes_in_the_key(bench, capture, words):
    assert words in app(bench, capture=capture).mistake()


def test_a_ban_on_a_tool_that_was_on_offer_needs_no_call_of_another(project):
    tool = {"type": "function", "function": {"name": "refund"}}
    code = f"def answer(input):\n    return ask(input, tools=[{tool}])"
    run = app(project, code, graders=[{"type": "tool_calls", "must_not_call": ["refund"]}]).run()
    assert (run.outcomes, causes(run)) == ({"passed": 1}, [])


def test_a_child_process_reaches_no_provider_on_a_replay(project, server, monkeypatch):
    code = """
import subprocess, sys
CHILD = '''
import json, os, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
'''
def answer(input):
    reply = ask(input)
    subprocess.run([sys.executable, "-Sc", CHILD if "0" in input else "pass"])
    return reply
"""
    app(project, code, count=2).run("--eval-record")
    assert "its function was run" in project.run("--eval-dry-run").words
    replay = as_in_ci(project, monkeypatch)
    assert (replay.outcomes, len(server.calls)) == ({"errors": 1, "passed": 1}, 3)
    assert "child process" in replay.trials[0]["reason"]


def test_a_run_inside_a_test_leaves_the_outer_run_its_hooks(project):
    test = """
        import pytest

        def test_nested():
            assert pytest.main(["demo.eval.yaml", "--collect-only"]) == 0
    """
    project.write("a_test.py", test)
    run = app(project).run("a_test.py", "demo.eval.yaml")
    assert (run.status, run.suite["calls"]["total"]) == (0, 1)
