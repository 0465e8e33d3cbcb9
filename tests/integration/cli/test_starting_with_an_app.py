"""`stageflow-eval init` with `--app`, `--command` and `--serve`."""

import io
import sys

import pytest
import yaml
from apps import CHAT, as_in_ci, echo, point_apps_at

from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY
from pytest_stageflow.cli import main

SERVICE = """
from http.server import BaseHTTPRequestHandler, HTTPServer
import sys
class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/ask"
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = ask(sent["message"]).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply)
HTTPServer(("127.0.0.1", int(sys.argv[1])), Chat).serve_forever()
"""
APPS = {
    "keys": ("def answer(question, k=3): return ask(question)", "--app", "src/bot.py:answer"),
    "input": ("async def answer(input): return ask(input)", "--app", "src.bot:answer"),
    "chat": ("def go(messages): return ask(messages[-1]['content'])", "--app", "src/bot.py:go"),
    "command": ("print(ask(input()))", "--command", f"{sys.executable} src/bot.py"),
    "service": (SERVICE, "--serve", f"{sys.executable} src/bot.py $PORT", "--route", "/ask"),
}


@pytest.mark.parametrize("kind", APPS)
def test_the_suite_records_the_app_and_replays_it_with_no_key(project, server, monkeypatch, kind):
    code, *flags = APPS[kind]
    point_apps_at(server.url, monkeypatch)
    server.answer = echo
    project.write("src/bot.py", CHAT + code)
    assert (project.command("init", *flags).status, server.calls) == (0, [])
    run = project.run("evals", "--eval-record")
    assert (run.outcomes, len(server.calls)) == ({"passed": 3}, 3), run.text
    run = as_in_ci(project, monkeypatch, "--eval-strict")
    assert (run.status, len(server.calls)) == (0, 3), run.text


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--app", "bot.py"], "FILE.py:FUNCTION"),
        (["--app", "bto.py:answer"], "there is no file bto.py"),
        (["--app", "bot.py:anser"], 'did you mean "answer"'),
        (["--command", "'open"], "check its quotes"),
        (["--serve", "uvicorn bot:api --port "], "single quotes"),
        (["--route", "/ask"], "needs --serve"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, flags, said):
    project.write("bot.py", "def answer(input): ...")
    printed = project.command("init", *flags)
    assert (printed.status, said in printed.words) == (2, True)
    assert not (project.path / "evals").exists()


def target(project):
    return yaml.safe_load((project.path / "evals/app.eval.yaml").read_text())["target"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"C:\Python\python.exe app\bot.py", [r"C:\Python\python.exe", r"app\bot.py"]),
        (r'"C:\My Apps\bot.exe" #1', [r"C:\My Apps\bot.exe", "#1"]),
        (r"bot my\ file", ["bot", "my file"]),
    ],
)
def test_a_command_keeps_the_backslashes_of_its_paths(project, line, words):
    project.command("init", "--command", line)
    assert target(project)["run"] == words


@pytest.mark.parametrize("port", ["$PORT", "${PORT}", "%PORT%", "$env:PORT"])
def test_a_service_needs_no_shell(project, port):
    project.command("init", "--serve", f"uvicorn bot:api --port={port}")
    assert target(project)["serve"] == ["uvicorn", "bot:api", "--port=${PORT}"]
    assert target(project)["serve_in"] == ".."


@pytest.mark.parametrize("line", ["make && ./bot $PORT", "A=1 bot $PORT", "bot ${PORT:-80}"])
def test_a_line_of_shell_gets_a_shell(project, line):
    project.command("init", "--serve", line)
    assert target(project)["serve"] == ["sh", "-c", line]


GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
builder = StateGraph(MessagesState)
builder.add_node("chat", lambda state: {"messages": [("ai", ask(state["messages"][-1].content))]})
builder.add_edge(START, "chat")
app = builder.compile()
"""
GRAPH_WITH_CONTEXT = """
import dataclasses
from langgraph.graph import START, MessagesState, StateGraph
Context = dataclasses.make_dataclass("Context", [("role", str, "ai")])
def chat(state, runtime):
    return {"messages": [(runtime.context.role, ask(state["messages"][-1].content))]}
builder = StateGraph(MessagesState, context_schema=Context)
app = builder.add_node(chat).add_edge(START, "chat").compile()
"""
AGENT = """
from pydantic_ai import Agent
app = Agent("openai-chat:gpt-4o-mini")
"""
ENGINE = """
class Engine:
    async def query(self, text): return ask(text)
app = Engine()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "name"),
    [
        (GRAPH, "app"),
        (GRAPH, "builder"),
        (GRAPH_WITH_CONTEXT, "app"),
        (AGENT, "app"),
        (ENGINE, "app"),
        (ENGINE, "Engine"),
    ],
    ids=["graph", "uncompiled", "context", "agent", "object", "class"],
)
def test_the_function_that_it_suggests_works(project, server, monkeypatch, code, name):
    point_apps_at(server.url, monkeypatch)
    server.answer = echo
    project.write("bot.py", CHAT + code)
    printed = project.command("init", "--app", f"bot.py:{name}")
    assert printed.status == 2
    assert not (project.path / "evals").exists()
    project.write("bot.py", CHAT + code + printed.text.partition("\n\n")[2])
    assert project.command("init", "--app", "bot.py:answer_case").status == 0
    run = project.run("evals", "--eval-repeats=1")
    assert run.outcomes == {"passed": 1}, run.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import shlex as app", "is a module fix: name a function of it, as in --app shlex:"),
        ("async def app(scope, receive, send): ...", "--serve"),
        ("def app(): ...", "no case can reach it"),
    ],
)
def test_what_a_suite_cannot_call_is_named(project, code, said):
    project.write("bot.py", code)
    printed = project.command("init", "--app", "bot.py:app")
    assert printed.status == 2
    assert said in printed.words


@pytest.mark.slow
@pytest.mark.parametrize("has_sandbox", [True, False])
@pytest.mark.parametrize("in_child", [True, False])
def test_nothing_leaves_an_app_that_is_tried(project, server, monkeypatch, has_sandbox, in_child):
    if not has_sandbox:
        monkeypatch.setattr("pytest_stageflow.workspace.sandbox.find_sandbox", lambda: None)
    point_apps_at(server.url, monkeypatch)
    project.write("eager.py", CHAT + "ask('At import.')")
    child = "import subprocess, sys; subprocess.run([sys.executable, 'eager.py'])"
    project.write("bot.py", f"{child if in_child else 'import eager'}\ndef answer(question): ...")
    printed = project.command("init", "--app", "bot.py:answer")
    assert server.calls == []
    assert printed.status == 0
    assert "could not be tried" in printed.words
    assert "question:" in (project.path / "evals/app.eval.yaml").read_text()


@pytest.mark.slow
def test_an_app_that_is_tried_has_no_real_key(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "made-up-0123456789")
    project.write("bot.py", "import os; open('seen', 'w').write(os.environ['SHOP_API_KEY'])")
    project.command("init", "--app", "bot.py:answer")
    assert (project.path / "seen").read_text() == PLACEHOLDER_KEY


def test_a_pipe_that_lacks_a_character_does_not_end_a_command(project, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", pipe)
    assert main(["init", "评测"]) == 0
    assert rb"wrote \u8bc4\u6d4b/first.eval.yaml" in pipe.buffer.getvalue()


@pytest.mark.slow
def test_a_back_off_at_import_is_not_waited_out(project):
    gives_up = "import time\ntime.sleep(600)\nraise ConnectionError('no index')"
    project.write("bot.py", f"{gives_up}\ndef answer(question): ...")
    assert "no index" in project.command("init", "--app", "bot.py:answer").words
