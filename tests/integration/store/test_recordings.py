"""`--eval-record` loses no good reply, and its file stays still and merges."""

import json
import random
import shutil
import subprocess

import pytest
from apps import app, point_apps_at
from harness import OPENAI
from loopback import Fail

# Every case opens alike, and its second call quotes the first's answer.
CHAIN = """
    def answer(input):
        try:
            model = os.environ.get("MODEL", "gpt-4o-mini")
            greeting = ask("Hello", model=model)
            return ask(f"{greeting} {os.environ.get('WORDS')} {input}", model=model)
        except Exception:
            return "Sorry: " + input
"""
FIXTURE = """
    import os, pytest
    @pytest.fixture(autouse=True)
    def database():
        assert not os.environ.get("NO_DATABASE")
"""


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)


def text_of(project):
    return (project.path / "demo.recording.jsonl").read_text()


def replay(project, *flags):
    shutil.rmtree(project.path / ".stageflow")
    return project.run("--eval-cache=only", *flags)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_what_was_recorded_soundly_replays_after_any_runs(project, server, monkeypatch, seed):
    chance, sound = random.Random(seed), set()
    app(project, CHAIN, count=3).write("conftest.py", FIXTURE)
    for _ in range(8):
        model = chance.choice(["gpt-4o-mini", "gpt-4o"])
        chosen = chance.sample(["c0", "c1", "c2"], chance.randint(1, 3))
        fault = chance.choice(["", "", "", "Hello", "question", "fixture"])
        server.answer = lambda call, fault=fault: (
            Fail(401) if fault and fault in call.last else f"{call.last} #{call.number}"
        )
        monkeypatch.setenv("MODEL", model)
        monkeypatch.setenv("NO_DATABASE", "yes" if fault == "fixture" else "")
        cache = chance.choice(["on", "refresh", "off"])
        project.run("--eval-record", f"--eval-cache={cache}", "-k", " or ".join(chosen))
        sound |= {(model, case) for case in chosen if not fault}
    monkeypatch.delenv("NO_DATABASE")
    for model in {model for model, _ in sound}:
        monkeypatch.setenv("MODEL", model)
        passed = {each["case"] for each in replay(project).trials if each["outcome"] == "passed"}
        assert passed >= {case for its_model, case in sound if its_model == model}


def test_an_edited_prompts_old_replies_are_dropped_and_counted(project, monkeypatch):
    app(project, CHAIN, count=2).run("--eval-record")
    monkeypatch.setenv("WORDS", "Kindly")
    run = project.run("--eval-record")
    assert "recorded 4 calls in demo.recording.jsonl, and dropped 2" in run.words


def test_an_outage_changes_no_byte(project, server):
    app(project, CHAIN).run("--eval-record")
    before = text_of(project)
    server.answer = lambda call: "Hi" if call.last == "Hello" else Fail(401)
    run = project.run("--eval-record", "--eval-cache=refresh")
    assert text_of(project) == before
    assert "kept 2 old calls" in run.words


@pytest.mark.parametrize("flag", ["--eval-model", "--eval-judge", "--eval-compare"])
def test_the_replies_of_each_model_are_kept(project, server, flag):
    project.suite(graders=[{"type": "rubric", "rubric": "Kind.", "judge": OPENAI}])
    server.answer = lambda call: {"pass": True} if call.is_judge else call.body["model"]
    for flags in ([], [f"{flag}=openai/gpt-4o"], []):
        project.run("--eval-record", *flags)
    assert replay(project).status == 0
    assert replay(project, f"{flag}=openai/gpt-4o").status == 0


def test_asking_again_for_the_same_answers_changes_no_byte(project):
    source = "import time\ndef answer(input):\n    return ask(input, system=f'At {time.time()}')"
    app(project, source, count=2, capture={"ignore": [r"At [\d.]+"]}).run("--eval-record")
    before = text_of(project)
    project.run("--eval-record", "--eval-cache=refresh")
    assert text_of(project) == before


def test_a_long_conversation_is_stored_once_and_graded_whole(project):
    source = """
        def answer(input):
            for step in range(30):
                said = [{"role": "user", "content": f"Step {n}."} for n in range(step + 1)]
                ask("", messages=said)
            return input
    """
    check = {"path": "model_calls[29].messages[3].text", "op": "equals", "value": "Step 3."}
    run = app(project, source, graders=[{"type": "field", "checks": [check]}]).run()
    assert run.outcomes == {"passed": 1}
    assert run.results["format"] == 3
    assert run.output["model_calls"][29]["starts_as"] == {"call": 28, "count": 29}
    cached = [file.read_text() for file in project.path.glob(".stageflow/cache/*/*")]
    assert sum("Step 3." in text for text in cached) == 1  # the reply that repeats it
    project.run("--eval-record")  # from the cache, which has no requests
    last = json.loads(text_of(project).splitlines()[-1])
    assert last["reply"]["request"]["messages"][-1]["content"] == "Step 29."
    assert replay(project).outcomes == {"passed": 1}


@pytest.mark.slow
def test_two_branches_that_each_add_a_case_merge(project):
    def git(*words):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run(["git", *who, *words], cwd=project.path, check=True, capture_output=True)

    def record(name):
        project.write(f"cases/{name}.jsonl", json.dumps({"id": name, "input": f"question {name}"}))
        project.run("--eval-record")
        git("add", "cases", "demo.recording.jsonl", ".gitattributes")
        git("commit", "-m", name)

    project.suite(dataset="cases/*.jsonl")
    git("init", "-b", "main")
    record("base")
    for name in ("one", "two", "three"):  # two of them have to land on the same side of it
        git("checkout", "-b", name, "main")
        record(name)
    git("merge", "one", "-m", "join")
    git("merge", "two", "-m", "join")
    assert replay(project).outcomes == {"passed": 4}


def test_a_trial_with_a_lasting_fault_can_be_recorded_again(project, server, monkeypatch):
    source = """
        def answer(input):
            try:
                return ask(input, model="gpt-4o")
            except Exception:
                return ask(input)
    """
    app(project, source)
    for word in ("old", "new"):
        server.answer = lambda call, word=word: (
            Fail(404) if call.body["model"] == "gpt-4o" else f"{word} {call.last}"
        )
        project.run("--eval-record", "--eval-cache=refresh")
    assert replay(project).output["final_reply"] == "new question 0"


def test_the_calls_of_a_fixture_outlast_its_failure(project, monkeypatch):
    fixture = FIXTURE + "        import app; app.ask('Index this.')\n"
    app(project).write("conftest.py", fixture)
    project.run("--eval-record")
    before = text_of(project)
    assert "Index this." in before
    monkeypatch.setenv("NO_DATABASE", "yes")
    project.run("--eval-record")
    assert text_of(project) == before
