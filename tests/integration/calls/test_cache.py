"""The cache and recordings."""

import json
import shutil

import pytest
from harness import OPENAI, OPENAI_KEY, cases
from loopback import Fail, Server

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def counting(server):
    server.answer = lambda call: f"question, answer {call.number}"


def replies(run):
    return [trial["output"]["final_reply"] for trial in run.trials]


def recorded(project):
    lines = (project.path / "demo.recording.jsonl").read_text().splitlines()
    return sorted(map(json.loads, lines), key=lambda line: line["case"])


def test_each_repeat_is_paid_for_once(project, server, counting):
    project.suite(defaults={"repeats": 3})
    first, second = project.run(), project.run()
    assert len(server.calls) == len(set(replies(first))) == 3
    assert replies(second) == replies(first)
    assert "3 of 3 calls replayed" in second.text
    assert first.suite["cost_usd"] > second.suite["cost_usd"] == 0
    assert (project.path / ".stageflow/.gitignore").read_text() == "*\n"


def test_a_replayed_run_never_imports_litellm(project):
    project.suite()
    project.run()
    project.write("z_test.py", "import sys\ndef test_light(): assert 'litellm' not in sys.modules")
    assert project.run(subprocess=True).outcomes == {"passed": 2}


@pytest.mark.parametrize("change", ["prompt file", "attachment", "param", "endpoint", "model"])
def test_what_can_change_the_answer_misses(project, server, monkeypatch, change):
    target = {
        "kind": "prompt",
        "model": OPENAI,
        "system": {"file": "system.md"},
        "prompt": "{{ input }}",
        "attachments": "a.png",
    }
    project.write("system.md", "Be brief.")
    project.write("a.png", PNG)
    project.suite(target=target)
    project.run()
    match change:
        case "prompt file":
            project.write("system.md", "Be kind.")
        case "attachment":
            project.write("a.png", PNG + b"more")
        case "param":
            project.suite(target=target | {"params": {"temperature": 0}})
        case "endpoint":
            monkeypatch.setenv("OPENAI_API_BASE", f"{server.url}/other")
        case "model":
            project.suite(target=target | {"model": "openai/gpt-4o"})
    assert project.run().suite["calls"]["replayed"] == 0
    assert len(server.calls) == 2


def test_another_key_grader_case_id_or_folder_still_hits(project, server, monkeypatch):
    project.suite()
    project.run()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another-made-up-key-1")
    (project.path / "demo.eval.yaml").unlink()
    graders = [{"type": "regex", "pattern": "0"}]
    project.suite("moved/demo", dataset=[{"id": "renamed", "input": "question 0"}], graders=graders)
    assert (project.run().status, len(server.calls)) == (0, 1)


def test_off_neither_reads_nor_writes_and_refresh_only_writes(project, counting):
    project.suite()
    assert replies(project.run()) == ["question, answer 1"]
    assert replies(project.run("--eval-cache=off")) == ["question, answer 2"]
    assert replies(project.run()) == ["question, answer 1"]
    assert replies(project.run("--eval-cache=refresh")) == ["question, answer 3"]
    assert replies(project.run()) == ["question, answer 3"]


def test_only_makes_no_call(project, server):
    project.suite(dataset=cases(3))
    project.run("-k", "c0")
    run = project.run("--eval-cache=only")
    assert (run.status, run.outcomes) == (1, {"passed": 1, "errors": 2})
    assert "--eval-record" in run.text
    run = project.run("--eval-cache=only", "--eval-on-miss=skip")
    assert (run.status, run.outcomes) == (0, {"passed": 1, "skipped": 2})
    assert "NOT CHECKED: 2 trials skipped" in run.text
    assert project.run("--eval-cache=only", "--eval-on-miss=skip", "-k", "c1").status == 5
    assert len(server.calls) == 1


def test_a_recording_replays_with_no_cache_and_no_key(project, server, counting, monkeypatch):
    project.suite(dataset=cases(2), graders=[{"type": "rubric", "rubric": "Kind."}])
    server.answer = lambda call: {"pass": True} if call.is_judge else f"answer {call.number}"
    first = project.run("--eval-record")
    assert [(entry["format"], entry["case"]) for entry in recorded(project)] == [
        (1, case) for case in ("c0", "c0", "c1", "c1")
    ]
    shutil.rmtree(project.path / ".stageflow")
    monkeypatch.delenv("OPENAI_API_KEY")
    second = project.run("--eval-cache=only")
    assert (second.status, replies(second)) == (0, replies(first))


def test_off_and_refresh_pass_over_the_recording(project, server):
    project.suite()
    project.run("--eval-record")
    project.run("--eval-cache=off")
    project.run("--eval-cache=refresh")
    assert len(server.calls) == 3


def test_recording_part_of_a_suite_keeps_the_rest_and_drops_what_is_gone(project, server):
    project.suite(dataset=cases(4))
    project.run("--eval-record")
    before = recorded(project)
    project.suite(dataset=cases(3))
    server.answer = lambda call: Fail(400) if call.last == "question 1" else "question anew"
    project.run("--eval-record", "--eval-cache=refresh", "-k", "c0 or c1")
    after = recorded(project)
    assert after[0]["reply"]["text"] == "question anew"
    assert after[1:] == before[1:3]


def test_recording_a_replayed_run_changes_no_byte(project):
    project.suite(dataset=cases(5), defaults={"repeats": 2})
    project.run("--eval-record")
    before = (project.path / "demo.recording.jsonl").read_bytes()
    project.run("--eval-record")
    assert (project.path / "demo.recording.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [("<<<<<<< HEAD", "the recording is damaged"), ('{"format": 99}', "upgrade pytest-stageflow")],
)
def test_a_recording_that_cannot_be_read_is_a_collection_error(project, line, message):
    project.suite()
    project.run("--eval-record")
    with (project.path / "demo.recording.jsonl").open("a") as file:
        print(line, file=file)
    run = project.run()
    assert run.status == 2
    assert "demo.recording.jsonl:2" in run.text
    assert message in run.text


def test_a_damaged_entry_warns_and_heals(project, server):
    project.suite()
    project.run()
    (entry,) = project.path.glob(".stageflow/cache/*/*.json")
    entry.write_bytes(b"\0\xff{")
    run = project.run()
    assert run.status == 0
    assert "damaged entry" in run.text
    assert "damaged entry" not in project.run().text
    assert len(server.calls) == 2


def test_a_cache_that_cannot_be_written_warns(project):
    project.suite()
    project.write(".stageflow", "a file stands in for a read-only folder, which root could write")
    run = project.run()
    assert run.status == 0
    assert "cannot be written" in run.words


def test_stageflows_own_settings_do_not_become_ignored(project):
    project.write(".stageflow/settings.json", "{}")
    project.suite()
    project.run()
    assert not (project.path / ".stageflow/.gitignore").exists()
    assert (project.path / ".stageflow/cache/.gitignore").exists()


def test_a_models_own_endpoint_and_key(project, server, monkeypatch):
    other = Server()
    monkeypatch.setenv("MY_KEY", "made-up-key-for-other")
    model = {"name": OPENAI, "api_base": other.url, "api_key_env": "MY_KEY", "params": {"seed": 7}}
    project.suite(defaults={"model": model})
    project.run()
    other.close()
    (call,) = other.calls
    assert (call.headers["authorization"], call.body["seed"]) == ("Bearer made-up-key-for-other", 7)
    assert server.calls == []


@pytest.mark.parametrize("status", [None, 400, 401])
def test_a_key_reaches_no_file_or_report(project, server, status):
    leak = f"question {'x' * 95} {OPENAI_KEY}"
    server.says(Fail(status, f"Bad key {OPENAI_KEY}") if status else leak)
    graders = [
        {"type": "regex", "pattern": "sk-[a-z-]+[0-9]{10}", "negate": True},
        {"type": "field", "checks": [{"path": "final_reply", "op": "equals", "value": ""}]},
    ]
    project.suite(graders=graders)
    for _ in ("live", "replayed"):
        run = project.run("--eval-record", "--junitxml=junit.xml", "-vv")
        files = [path.read_text() for path in project.path.rglob("*.*") if path.is_file()]
        assert not any(OPENAI_KEY[:12] in text for text in [run.text, *files])
        assert "[redacted OPENAI_API_KEY]" in run.words
        assert status or run.trial["grades"][0]["outcome"] == "failed"
