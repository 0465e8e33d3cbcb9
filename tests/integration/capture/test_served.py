"""`serve` on an `http` target, with and without `capture`."""

import signal
import socket
import subprocess
import sys
import time

import pytest
from apps import as_in_ci
from harness import OPENAI_KEY, cases

SERVICE = """
import json, os, subprocess, sys, threading, time, urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def ask(text, trace=None):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    headers.update({"traceparent": trace} if trace else {})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        trace = self.headers["traceparent"]
        reply = str(ANSWER).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

with open("ports", "a") as file:
    print(sys.argv[1], file=file)
START
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
# It holds a port of its own, and takes no notice of SIGTERM.
CHILD = """
child = '''
import signal, socket, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
held = socket.create_server(("127.0.0.1", 0))
print(held.getsockname()[1], flush=True)
time.sleep(60)
'''
started = subprocess.Popen([sys.executable, "-Sc", child], stdout=subprocess.PIPE, text=True)
with open("ports", "a") as file:
    file.write(started.stdout.readline())
"""


def service(project, answer="text", start="", count=1, defaults=None, **target):
    project.write("service.py", SERVICE.replace("ANSWER", answer).replace("START", start))
    serve = [sys.executable, "-S", "service.py", "${PORT}"]
    target = {"kind": "http", "url": "http://127.0.0.1:${PORT}/", "serve": serve, **target}
    graders = [{"type": "contains", "value": "{{ input }}"}]
    project.suite(target=target, dataset=cases(count), graders=graders, defaults=defaults)
    return project


def ports(project):
    return [int(port) for port in (project.path / "ports").read_text().split()]


def is_closed(port):
    for _ in range(50):  # a killed child is not waited for
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return True
        time.sleep(0.02)
    return False


def own_calls(run):
    return all(
        [call["reply"] for call in trial["output"]["model_calls"]] == [trial["input"]]
        for trial in run.trials
    )


def test_it_is_started_once_and_stopped_with_its_children(project, monkeypatch, refusing_url):
    monkeypatch.setenv("http_proxy", refusing_url)
    assert service(project, start=CHILD, count=3).run().outcomes == {"passed": 3}
    assert [is_closed(port) for port in ports(project)] == [True, True]


@pytest.mark.slow
def test_ctrl_c_stops_it_too(project, server, ctrl_c_works):
    server.answer = lambda _: server.closing.wait(30)
    service(project, "ask(text)", start=CHILD, capture=True)
    run = subprocess.Popen([sys.executable, "-m", "pytest"], stdout=subprocess.DEVNULL)
    try:
        assert server.wait_for(lambda: server.calls)
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == pytest.ExitCode.INTERRUPTED
    finally:
        run.kill()
    assert [is_closed(port) for port in ports(project)] == [True, True]


@pytest.mark.parametrize("flag", ["--collect-only", "--eval-dry-run"])
def test_it_is_not_started_when_no_trial_runs(project, flag):
    assert service(project, capture=True).run(flag).status == 0
    assert not (project.path / "ports").exists()


@pytest.mark.parametrize(
    ("then", "problem"),
    [
        ("sys.exit(3)", "exited with 3"),
        pytest.param("time.sleep(60)", "did not listen", marks=pytest.mark.slow),
    ],
)
def test_the_log_of_one_that_does_not_start(project, then, problem):
    start = f"print('bad key', os.environ['OPENAI_API_KEY']); {then}"
    run = service(project, start=start, count=2, start_timeout_ms=4000).run()
    assert (run.outcomes, len(ports(project))) == ({"errors": 2}, 1)
    assert problem in run.trials[1]["reason"]
    assert "bad key [redacted OPENAI_API_KEY]" in run.trials[1]["reason"]
    assert OPENAI_KEY not in run.text


def test_one_that_dies_shows_its_log_and_is_started_again(project):
    answer = "text if '0' not in text else (print('out of luck'), os._exit(9))"
    run = service(project, answer, count=2, defaults={"concurrency": 1}).run()
    assert [trial["outcome"] for trial in run.trials] == ["error", "passed"]
    assert "exited with 9" in run.trials[0]["reason"]
    assert "out of luck" in run.trials[0]["reason"]


def test_trials_overlap_if_it_passes_the_header_on(project, server, monkeypatch):
    def answer(call):
        if call.number > 2:
            server.wait_for(lambda: server.most_in_flight > 1, 5)
        return call.last

    server.answer = answer
    live = service(project, "ask(text, trace)", "ask('index')", 5, capture=True).run(
        "--eval-record"
    )
    assert (live.status, own_calls(live), server.most_in_flight > 1) == (0, True, True)
    assert "take turns" not in live.words
    replay = as_in_ci(project, monkeypatch)
    assert (replay.status, replay.outcomes, len(server.calls)) == (0, {"passed": 5}, 6)


@pytest.mark.slow
def test_each_worker_has_its_own(project):
    run = service(project, "ask(text, trace)", count=6, capture=True).run("-n2", "--eval-record")
    assert (run.outcomes, own_calls(run)) == ({"passed": 6}, True)
    assert all(map(is_closed, ports(project)))


def test_otherwise_they_take_turns(project, server):
    run = service(project, "ask(text)", count=4, capture=True).run()
    assert (run.status, own_calls(run), server.most_in_flight) == (0, True, 1)
    assert "trials take turns" in run.words


def test_one_call_at_a_time_is_no_deadlock(project):
    run = service(project, "ask(text)", count=2, defaults={"concurrency": 1}, capture=True).run()
    assert run.status == 0


def test_a_call_that_could_be_any_trials_is_not_green(project):
    answer = "ask(text, trace) if '0' in text else (time.sleep(0.3), ask(text))"
    run = service(project, answer, count=3, capture=True).run()
    assert "NOT CHECKED in 2 trials: a call could not be tied to a trial" in run.words


def test_nor_is_a_call_after_the_last_trial(project, server):
    start = "import signal; signal.signal(signal.SIGTERM, lambda *_: ask('goodbye'))"
    run = service(project, "ask(text)", start, capture=True).run()
    assert (run.status != 0, len(server.calls)) == (True, 1)
    assert "belongs to no running trial" in run.words


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"serve": None, "capture": True}, '"capture" needs "serve"'),
        ({"url": "http://127.0.0.1:8000/"}, "start it with http://127.0.0.1:${PORT}"),
        ({"serve": "python app.py"}, "write a list"),
        ({"serve": ["./absent"]}, "cannot be started"),
    ],
)
def test_mistakes(project, keys, problem):
    run = service(project, **keys).run()
    assert run.status != 0
    assert problem in run.words


def test_it_is_not_started_if_its_own_base_url_would_be_overruled(project, refusing_url):
    project.write(".env", f"OPENAI_BASE_URL={refusing_url}/v1")
    assert "--eval-env-file=.env" in service(project, capture=True).run().trial["reason"]
    assert not (project.path / "ports").exists()
