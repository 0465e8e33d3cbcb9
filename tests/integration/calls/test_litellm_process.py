"""litellm in a process of its own: who shares it, what it sees, and when it ends."""

import asyncio
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from harness import OPENAI, cases
from loopback import Fail

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders import through_litellm
from pytest_stageflow.calls.senders.through_litellm import LiteLLMSender
from pytest_stageflow.calls.types import Request
from pytest_stageflow.suite.spec import ModelSpec

pytestmark = pytest.mark.skipif(os.name != "posix", reason="elsewhere litellm stays in process")

NOTES_ITS_START = """
import os, sys
if any("litellm_server" in argument for argument in sys.orig_argv):
    with open(os.environ["STARTS"], "a") as file:
        print(os.getpid(), file=file)
"""


@pytest.fixture
def temporary(monkeypatch):
    """The folder for temporary files, with a path that is short enough for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        monkeypatch.setattr(through_litellm, "must_stay_in_process", lambda: False)
        yield Path(folder)


@pytest.fixture
def started(temporary, monkeypatch):
    """Gives the ids of the processes that this test has started for litellm."""
    (temporary / "sitecustomize.py").write_text(NOTES_ITS_START)
    starts = temporary / "starts"
    starts.touch()
    monkeypatch.setenv("PYTHONPATH", str(temporary))
    monkeypatch.setenv("STARTS", str(starts))
    return lambda: [int(line) for line in starts.read_text().split()]


def ends(process_id):
    """Whether it is gone within seconds. In a container an orphan may stay listed as a zombie."""
    for _ in range(300):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True)
        if state.stdout.strip()[:1] in (b"", b"Z"):
            return True
        time.sleep(0.05)
    return False


def ask(text):
    return Request(ModelSpec(name=OPENAI), [{"role": "user", "content": text}])


@pytest.mark.slow
def test_workers_share_one_process_that_ends_with_them(project, started, temporary):
    project.suite(dataset=cases(8))
    project.write("conftest.py", NEVER_IMPORTS_LITELLM)
    assert project.run("-n", "2", subprocess=True).outcomes == {"passed": 8}
    (process_id,) = started()
    assert ends(process_id)
    assert not list(temporary.glob("stageflow-*"))
    assert project.run(subprocess=True).outcomes == {"passed": 8}
    assert started() == [process_id], "a run from the cache starts none"


NEVER_IMPORTS_LITELLM = """
import sys

def pytest_runtest_teardown():
    assert "litellm" not in sys.modules
"""


@pytest.mark.slow
def test_it_ends_when_pytest_is_killed_though_a_fork_lives_on(project, server, started):
    project.suite()
    project.write("conftest.py", FORKS_ON_A_SIGNAL)
    server.answer = lambda call: server.closing.wait(120) and "late"
    command = [sys.executable, "-m", "pytest", "-s"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert server.wait_for(lambda: server.calls, 120)
        run.send_signal(signal.SIGUSR1)
        assert any(b"forked" in line for line in run.stdout)
        run.kill()
        assert ends(*started())


FORKS_ON_A_SIGNAL = """
import os, signal

def fork(*_):
    if os.fork() == 0:
        os.read(0, 1)  # until the test closes it
        os._exit(0)
    print("forked", flush=True)

signal.signal(signal.SIGUSR1, fork)
"""


@pytest.mark.slow
def test_a_call_is_tried_again_if_it_dies(project, server, started):
    def answer(call):
        if call.number == 1:
            os.kill(started()[0], signal.SIGKILL)
        return call.last

    server.answer = answer
    project.suite()
    assert project.run().outcomes == {"passed": 1}
    assert len(started()) == 2


@pytest.mark.slow
def test_each_call_has_its_own_trials_environment(server, started, monkeypatch):
    async def call(worker, number):
        monkeypatch.setenv("OPENAI_API_KEY", f"made-up-{number}")
        await worker.call(ask(f"made-up-{number}"), 60)

    async def main():
        workers = [LiteLLMSender(str, "the run's") for _ in range(2)]
        for worker in workers:
            await worker.load()
        tasks = []
        for number in range(20):
            tasks.append(asyncio.create_task(call(workers[number % 2], number)))
            for _ in range(5):  # until it is sent, and no longer
                await asyncio.sleep(0)
        await asyncio.gather(*tasks)
        for worker in workers:
            await worker.close()

    asyncio.run(main())
    assert len(started()) == 1
    assert len(server.calls) == 20
    for each in server.calls:
        assert each.headers["authorization"] == f"Bearer {each.last}"


@pytest.mark.slow
def test_errors_timeouts_and_long_texts_cross_over(server, temporary):
    async def outcome(provider, text, seconds=60):
        try:
            return (await provider.call(ask(text), seconds)).text
        except AttemptError as error:
            return error

    async def main():
        provider = LiteLLMSender(lambda text: text.replace("hush", "[hidden]"))
        assert await outcome(provider, "é" * 500_000) == "é" * 500_000

        server.says(Fail(429, "Slow down, hush.", {"retry-after": "7"}))
        limited = await outcome(provider, "question")
        assert limited.kind == "rate_limited"
        assert limited.retry_after == 7
        assert "Slow down, [hidden]." in limited.problem

        server.answer = lambda call: server.closing.wait(60) and "late"
        assert (await outcome(provider, "question", 0.2)).problem == "no answer came in time"
        await provider.close()

    asyncio.run(main())


@pytest.mark.slow
def test_it_answers_only_those_with_the_runs_secret(temporary):
    async def main():
        provider = LiteLLMSender(str, "right")
        await provider.load()
        (path,) = temporary.glob("stageflow-*/*")
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
        with socket.socket(socket.AF_UNIX) as other:
            other.connect(str(path))
            other.sendall(b'wrong\n["call", 1, "load", []]\n')
            assert other.recv(100) == b""
        await provider.close()

    asyncio.run(main())


def test_without_a_place_for_the_socket_it_runs_in_process(project, started, temporary):
    folder = temporary / ("long" * 30)
    folder.mkdir()
    tempfile.tempdir = str(folder)
    project.suite()
    assert project.run().outcomes == {"passed": 1}
    assert not started()
    assert not list(folder.iterdir())


@pytest.mark.slow
def test_it_does_not_get_round_a_limit_on_the_network(project, server, started):
    project.suite()
    run = project.run("-p", "pytest_socket", "--disable-socket", subprocess=True)
    assert "pytest-socket blocked the call" in run.words
    assert not server.calls
    assert not started()


@pytest.mark.slow
def test_a_captured_apps_judge_uses_it(project, server, started):
    project.write("app.py", CALLS_WITH_URLLIB)
    target = {"kind": "python", "call": "app.py:answer", "capture": True}
    project.suite(target=target, graders=[{"type": "rubric", "rubric": "Kind."}])
    server.says("question", judge={"reasoning": "It is.", "pass": True})
    project.run(subprocess=True)
    assert [call.is_judge for call in server.calls][:2] == [False, True]
    assert len(started()) == 1


CALLS_WITH_URLLIB = """
import json, os, urllib.request

def answer(input):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": input}]}
    url = os.environ["OPENAI_API_BASE"] + "/chat/completions"
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""
