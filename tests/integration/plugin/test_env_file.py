"""`--eval-env-file`, and the advice on a missing key."""

import os
import sys

import pytest
from apps import app, as_in_ci, echo, point_apps_at
from harness import OPENAI, OPENAI_KEY

CODE = "c0ffee-77aa-41d2"
TELL = "import os\ndef answer(input):\n    return f'{input} ' + os.environ['DOOR']"


@pytest.fixture
def keyless(project, monkeypatch):
    """A project whose key is only in its `.env`."""
    monkeypatch.delenv("OPENAI_API_KEY")
    project.write(".env", f"OPENAI_API_KEY={OPENAI_KEY}\nDOOR={CODE}\n")
    return project


def telling(project, target, value=CODE):
    project.write("tell.py", TELL)
    project.suite(target=target, graders=[{"type": "contains", "value": value}])


def test_the_key_reaches_the_model_and_the_environment_is_put_back(keyless):
    keyless.suite()
    before = dict(os.environ)
    assert keyless.run("--eval-env-file=.env").status == 0
    changed = {name for name, _ in set(os.environ.items()) ^ set(before.items())}
    assert changed <= {"PYTEST_CURRENT_TEST", "TIKTOKEN_CACHE_DIR"}


def test_a_real_variable_wins_also_inside_other_values(project, monkeypatch):
    monkeypatch.setenv("WING", "west")
    project.write(".env", "WING=east\nDOOR=${WING} door\n")
    telling(project, {"kind": "python", "call": "tell.py:answer"}, "west door")
    assert project.run("--eval-env-file=.env").status == 0
    assert os.environ["WING"] == "west"


@pytest.mark.parametrize("workers", ["0", "1"])
def test_conftest_files_and_programs_see_it_and_no_report_does(keyless, workers):
    keyless.write("conftest.py", "import os\nassert os.environ['DOOR']")
    run = [sys.executable, "-c", "import os; print(os.environ['DOOR'])"]
    telling(keyless, {"kind": "command", "run": run})
    run = keyless.run("--eval-env-file=.env", "-n", workers)
    assert (run.status, run.output["final_reply"]) == (0, "[redacted DOOR]")


def test_a_served_service_sees_it(keyless):
    service = """
        import os, sys
        from http.server import BaseHTTPRequestHandler, HTTPServer
        class Door(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(os.environ["DOOR"].encode())
        HTTPServer(("127.0.0.1", int(sys.argv[1])), Door).serve_forever()
    """
    keyless.write("service.py", service)
    target = {"kind": "http", "method": "GET", "url": "http://127.0.0.1:${PORT}/", "body": {"a": 1}}
    telling(keyless, target | {"serve": [sys.executable, "service.py", "${PORT}"]})
    assert keyless.run("--eval-env-file=.env").status == 0


def test_a_captured_app_is_recorded_with_it_and_replayed_without(keyless, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = echo
    keyless.write(".env", f"OPENAI_API_KEY={OPENAI_KEY}\nCHAT_MODEL=gpt-4o-mini\n")
    keyless.write("pytest.ini", "[pytest]\nstageflow_env_file = .env")
    assert app(keyless).run("--eval-record").status == 0
    assert "redacted" not in (keyless.path / "demo.recording.jsonl").read_text()
    (keyless.path / ".env").unlink()
    assert (as_in_ci(keyless, monkeypatch).status, len(server.calls)) == (0, 1)


def test_a_reply_that_held_its_value_replays_where_that_is_a_real_variable(
    keyless, server, monkeypatch
):
    server.says(f"question {CODE}")
    keyless.suite()
    assert keyless.run("--eval-env-file=.env", "--eval-record").status == 0
    assert CODE not in (keyless.path / "demo.recording.jsonl").read_text()
    monkeypatch.setenv("DOOR", CODE)
    run = as_in_ci(keyless, monkeypatch)
    assert (run.status, run.output["final_reply"]) == (0, "question [redacted DOOR]")


def test_a_file_that_is_missing_or_broken_stops_the_run_and_is_not_quoted(project):
    project.suite()
    run = project.run("--eval-env-file=.evn")
    assert (run.status, "there is no file .evn" in run.text) == (4, True)
    project.write(".env", f"A=1\n\n\nDOOR: {CODE}\n")
    run = project.run("--eval-env-file=.env")
    assert (run.status, ".env:4: this line" in run.text, CODE in run.text) == (4, True, False)


def test_a_missing_key_mentions_the_file_only_if_it_is_there(keyless):
    model = {"name": OPENAI, "api_key_env": "DOOR"}
    keyless.suite(target={"kind": "prompt", "model": model, "prompt": "question"})
    assert "pass --eval-env-file=.env" in keyless.run().trial["reason"]
    (keyless.path / ".env").unlink()
    assert ".env" not in keyless.run().trial["reason"]


def test_so_does_an_app_that_cannot_be_imported(keyless, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    run = app(keyless).run()
    assert (run.status, "pass --eval-env-file=.env" in run.words) == (2, True)
    (keyless.path / ".env").unlink()
    assert "replay its recording with --eval-cache=only" in keyless.run().words


def replay_with_an_import(project, server, monkeypatch, importer):
    point_apps_at(server.url, monkeypatch)
    server.answer = echo
    assert app(project).run("--eval-record").status == 0
    project.write("pytest.ini", "[pytest]\npythonpath = .")
    project.write(importer, "import app")
    return as_in_ci(project, monkeypatch)


@pytest.mark.parametrize("importer", ["deep/down/conftest.py", "a_test.py"])
def test_a_replays_suite_imports_its_app_before_tests_do(project, server, monkeypatch, importer):
    assert replay_with_an_import(project, server, monkeypatch, importer).status == 0


def test_a_replay_says_what_to_do_if_the_app_is_imported_first(project, server, monkeypatch):
    run = replay_with_an_import(project, server, monkeypatch, "conftest.py")
    assert (run.status != 0, "set the key to any text" in run.words) == (True, True)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    assert (project.run("--eval-cache=only").status, len(server.calls)) == (0, 1)


def test_commands_take_it_and_mention_it(keyless, server):
    server.says({"rules": []}, judge={"rules": []})
    judge = {"name": OPENAI, "api_key_env": "DOOR"}
    system = "You work at a desk, and you should try to keep the guests happy."
    target = {"kind": "prompt", "model": OPENAI, "system": system, "prompt": "question"}
    keyless.suite(target=target, defaults={"judge": judge})
    assert "pass --env-file=.env" in keyless.command("rules", "extract", "demo.eval.yaml").words
    keyless.command("rules", "extract", "demo.eval.yaml", "--env-file=.env")
    assert (len(server.calls), "DOOR" in os.environ) == (1, False)


def test_a_captured_prompt_that_holds_its_value_replays_too(keyless, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = echo
    app(keyless, "def answer(input):\n    return ask(input, system=os.environ['DOOR'])")
    assert keyless.run("--eval-env-file=.env", "--eval-record").status == 0
    assert CODE not in (keyless.path / "demo.recording.jsonl").read_text()
    monkeypatch.setenv("DOOR", CODE)
    run = as_in_ci(keyless, monkeypatch)
    assert (run.status, len(server.calls)) == (0, 1), run.text
