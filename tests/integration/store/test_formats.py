"""What earlier releases stored still opens. Add a folder for a new format, and change none."""

import json
import os
import shutil

import pytest
from harness import REPOSITORY

from pytest_stageflow.store.runs import read_results

FOLDERS = sorted((REPOSITORY / "tests/formats").glob("[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: f"format-{folder.name}")
def stored(request, project):
    shutil.copytree(request.param, project.path, dirs_exist_ok=True)
    (project.path / "demo.yaml").rename(project.path / "demo.eval.yaml")
    return project


def test_the_recording_baseline_and_calibration(stored):
    run = stored.run("--eval-cache=only")
    assert run.outcomes == {"passed": 2}
    assert (run.suite["drift"]["verdict"], run.suite["drift"]["changed"]) == ("no_drift", [])
    assert run.suite["graders"][0]["corrected"]["pass_rate"] == 1


def test_the_cache(stored):
    (stored.path / "demo.recording.jsonl").unlink()
    shutil.copytree(stored.path / "cache", stored.path / ".stageflow/cache")
    assert stored.run("--eval-cache=only").outcomes == {"passed": 2}


def test_the_results(stored):
    assert stored.command("report", "run.json").status == 0
    assert "2 of 2 trials passed" in stored.command("merge", "run.json").words
    run = stored.run("--eval-cache=only", "--eval-baseline=run.json")
    assert (run.suite["drift"]["compared"], run.suite["drift"]["changed"]) == (2, [])


@pytest.mark.parametrize("source", ["recording", "cache"])
@pytest.mark.parametrize(("folder", "calls"), [("captured-2", 4), ("conversation-3", 7)])
def test_captured_calls(project, monkeypatch, source, folder, calls):
    shutil.copytree(REPOSITORY / "tests/formats" / folder, project.path, dirs_exist_ok=True)
    (project.path / "app.yaml").rename(project.path / "app.eval.yaml")
    if source == "cache":
        recording = project.path / "app.recording.jsonl"
        # Nothing is sent there: a cache only answers for the address that it was filled from.
        address = json.loads(recording.read_text().splitlines()[0])["reply"]["address"]
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        recording.unlink()
        shutil.copytree(project.path / "cache", project.path / ".stageflow/cache")
    else:
        monkeypatch.setenv("OPENAI_BASE_URL", os.environ["OPENAI_API_BASE"])
    run = project.run("--eval-cache=only")
    assert (run.outcomes, run.suite["calls"]["replayed"]) == ({"passed": 1}, calls)


def test_a_snapshot_with_an_apps_requests(project, server, monkeypatch):
    shutil.copytree(REPOSITORY / "tests/formats/snapshot-2", project.path, dirs_exist_ok=True)
    (project.path / "app.yaml").rename(project.path / "app.eval.yaml")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    project.write("app.py", (project.path / "app.py").read_text().replace("Shorten", "Expand"))
    server.says("No idea.")
    (edit,) = project.run().suite["drift"]["edits"]
    assert (edit["key"], edit["before"]) == ("app.call2.user", "Shorten this: ⟦…⟧")


def test_a_baselines_snapshot(project):
    shutil.copytree(REPOSITORY / "tests/formats/snapshot-1", project.path, dirs_exist_ok=True)
    (project.path / "desk.yaml").rename(project.path / "desk.eval.yaml")
    project.write("desk.md", (project.path / "desk.md").read_text().replace("Greet", "Thank"))
    since = project.run().suite["since_baseline"]
    assert [edit["before"] for edit in since["edits"]] == ["Greet the customer."]
    assert since["answers"]["fee"]["text"] == "Hello.\nThe fee is $5."


@pytest.fixture(params=["nulls", "skills"])
def reworded(request, project):
    """A suite whose requests are worded differently today than when they were recorded."""
    shutil.copytree(REPOSITORY / "tests/formats/wording-1", project.path, dirs_exist_ok=True)
    (project.path / f"{request.param}.yaml").rename(project.path / f"{request.param}.eval.yaml")
    return project


def test_a_recording_of_requests_in_an_older_wording_opens_and_misses(reworded):
    run = reworded.run("--eval-cache=only")
    assert run.outcomes == {"errors": 1}
    assert "run with --eval-record" in run.trial["reason"]


def test_results_with_adaptive_repeats_and_blame(project):
    shutil.copytree(REPOSITORY / "tests/formats/results-2", project.path, dirs_exist_ok=True)
    assert project.command("report", "run.json").status == 0
    assert project.command("merge", "run.json", "--json=merged.json").status == 1
    merged = json.loads((project.path / "merged.json").read_text())
    assert (merged["format"], merged["verdict"]["id"]) == (2, "regressed")
    assert {"repeat", "blame"} <= {trial["purpose"] for trial in merged["extra_trials"]}


def test_results_that_store_a_conversation_once():
    (trial,) = read_results(REPOSITORY / "tests/formats/conversation-3/run.json").trials
    assert [len(call["messages"]) for call in trial.output["model_calls"]] == [*range(1, 15, 2)]


def test_results_have_the_lowest_format_that_holds_them(project, server):
    project.suite(defaults={"repeats": 3})
    assert project.run("--eval-save-baseline").results["format"] == 1
    assert project.run("--eval-adaptive").results["format"] == 2


@pytest.mark.parametrize("file", ["run.json", "merged.json"])
def test_results_with_faults_and_failure_groups(project, file):
    shutil.copytree(REPOSITORY / "tests/formats/faults-3", project.path, dirs_exist_ok=True)
    assert project.command("report", "run.json").status == 0
    assert project.command("merge", "run.json", "--json=merged.json").status == 1
    results = read_results(project.path / file)
    (suite,) = results.suites
    assert [finding.kind for finding in suite.faults.findings] == ["wrote_twice", "cut_answer"]
    assert [group.cases for group in suite.failure_groups] == [["c1", "c2"]]
    assert "uncounted_cost_usd" in results.model_fields_set
