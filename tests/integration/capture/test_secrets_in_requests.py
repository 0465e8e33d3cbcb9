"""A secret in what an app sends reaches no file, and no replay needs it."""

import pytest
from apps import app, as_in_ci, point_apps_at

from pytest_stageflow.calls.secrets import Secrets

TOKEN = "madeUp7Qw2Lx9Rt4Vb8Nz"
APP = """
    def answer(input):
        print("Signed in with", f"token={os.environ['FROM_VAULT']}")
        return ask(input, system=f"Call /orders?token={os.environ['FROM_VAULT']} for orders.")
"""


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    monkeypatch.setenv("FROM_VAULT", TOKEN)


def test_it_is_in_no_file(project):
    flags = "--eval-html=r.html", "--junitxml=j.xml", "-o", "junit_logging=all"
    assert app(project, APP).run("--eval-record", "--eval-save-baseline", *flags).status == 0
    files = [file for file in project.path.rglob("*") if file.is_file()]
    assert [file.name for file in files if TOKEN.encode() in file.read_bytes()] == []


def test_nor_where_a_judge_quotes_the_reply_that_leaked_it(project, server, monkeypatch):
    verdict = f'{{"reason": "It says {TOKEN}.", "verdict": "pass"}}'
    server.answer = lambda call: verdict if call.body["model"] == "judge" else f"It is {TOKEN}."
    judge = {"name": "openai/judge", "api_base": f"{server.url}/v1", "client": "direct"}
    app(project, APP, graders=[{"type": "rubric", "rubric": "It answers.", "judge": judge}])
    assert project.run("--eval-record").status == 0
    files = [file for file in project.path.rglob("*") if file.is_file()]
    assert [file.name for file in files if TOKEN.encode() in file.read_bytes()] == []
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}


@pytest.mark.parametrize("value", ["another5Made6Up7Token8", "dummy", ""])
def test_a_replay_does_without_it(project, monkeypatch, value):
    app(project, APP).run("--eval-record")
    monkeypatch.setenv("FROM_VAULT", value)
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}


def test_an_edit_beside_it_is_still_a_miss(project, monkeypatch):
    app(project, APP).run("--eval-record")
    app(project, APP.replace("for orders", "for refunds"))
    assert as_in_ci(project, monkeypatch).outcomes == {"errors": 1}


def test_cases_that_differ_only_in_a_secret_share_no_answer(project, server):
    app(
        project,
        "def answer(input):\n    return input + ask(repr({'password': input[-1]}))",
        count=2,
    )
    project.run()
    assert len(server.calls) == 2


SIGNS_IN = """
    def answer(input):
        system = f"Call /orders?token={os.environ['FROM_VAULT']} with --password "
        return " ".join(ask(input, system=system + pin) for pin in ("481516", "234248", "481516"))
"""


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_recording_that_holds_its_secrets_replays(project, server, monkeypatch, is_replaced):
    server.answer = lambda call: f"{call.last} #{call.number}"
    other = {"name": "openai/own", "api_base": f"{server.url}/v1", "client": "direct"}
    app(project, SIGNS_IN, variants={"only": {"model": other} if is_replaced else {}})
    with monkeypatch.context() as earlier:
        earlier.setattr(Secrets, "hide", lambda self, data: data)
        answer = project.run("--eval-record").output["final_reply"]
    recording = project.path / "demo.recording.jsonl"
    assert is_replaced or "481516" in recording.read_text()
    assert as_in_ci(project, monkeypatch).output["final_reply"] == answer
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    assert project.run("--eval-record").status == 0
    assert "481516" not in recording.read_text()
    assert as_in_ci(project, monkeypatch).output["final_reply"] == answer
    assert len(server.calls) == 3
