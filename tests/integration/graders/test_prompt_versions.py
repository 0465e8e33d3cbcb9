"""Judges' prompts have versions: a released one never changes."""

import hashlib
import json

import pytest
from harness import OPENAI

from pytest_stageflow.graders.judges import prompts

# A hash of all that the judges are sent under each released version. Never change one: users'
# recordings are found by these requests. To improve the wording, raise its version.
RELEASED = {1: "bd3d2870c5f79557"}
EVERY_ANSWER = {"pass": True, "score": 5, "winner": "tie", "verdict": "kept", "claims": []}
RUBRIC = {"id": "tone", "type": "rubric", "rubric": "Polite."}
CALIBRATE = ("calibrate", "demo.eval.yaml", "--grader", "tone", "--labels", "labels.csv")


@pytest.fixture
def release_version_2(monkeypatch):
    return lambda: monkeypatch.setattr(prompts, "VERSION", 2)


def suite_with_every_prompt(project):
    rules = {"must": "Greet.", "must_not": "Swear.", "may": "Joke."}
    usual = {"input": "Hi {0}", "expected": {"outcome": "Greeted."}, "rules": list(rules)}
    project.suite(
        target={
            "kind": "prompt",
            "model": OPENAI,
            "system": "Greet.\nJoke.\nNever:\n- Swear.",
            "prompt": "{{ input }}",
        },
        rules=[{"id": kind, "kind": kind, "text": text} for kind, text in rules.items()],
        dataset=[{"id": "usual", **usual}, {"id": "near", "tags": ["near-miss"], **usual}],
        graders=[
            {"type": "rubric", "rubric": "Kind, {so} to speak."},
            {"type": "rubric", "rubric": "Brief.", "judge_settings": {"reasoning": False}},
            {
                "type": "rubric",
                "rubric": "Warm.",
                "scale": "1_to_5",
                "examples": [{"score": 1, "output": "No."}, {"score": 5, "output": "Hello!"}],
            },
            {"type": "goal_reached"},
            {"type": "goal_reached", "guidance": "Be strict."},
            {"type": "grounded", "context": "input"},
            {"type": "pairwise"},
            {"type": "pairwise", "rubric": "Shorter wins."},
            {"type": "rule"},
        ],
    )


def test_a_released_version_never_changes(project, server):
    suite_with_every_prompt(project)
    server.says("Hello.", judge=EVERY_ANSWER)
    assert project.run().outcomes == {"passed": 2}
    asked = [call for call in server.calls if call.is_judge]
    for call in asked:  # how strictly a schema is asked for is no part of a cache key
        call.body["response_format"]["json_schema"].pop("strict", None)
    requests = {json.dumps([call.messages, call.body.get("response_format")]) for call in asked}
    assert len(requests) == 16
    expected = RELEASED[prompts.VERSION]
    assert hashlib.sha256("".join(sorted(requests)).encode()).hexdigest()[:16] == expected


def test_a_calibration_lapses_under_another_version(project, server, release_version_2):
    dataset = [{"id": "one", "output": "good"}]
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[RUBRIC])
    project.write("labels.csv", "output,label\ngood,pass\nbad,fail\n")
    server.answer = lambda call: {"pass": "good" in call.last}
    file = project.path / "demo.calibration.json"
    assert project.command(*CALIBRATE).status == 0
    stored = json.loads(file.read_text())
    assert stored["graders"]["tone"].pop("prompt_version") == 1
    file.write_text(json.dumps(stored))  # as written before prompts had versions
    assert project.run().suite["graders"][0]["corrected"] is not None

    release_version_2()
    run = project.run()
    assert run.suite["graders"][0]["corrected"] is None
    assert "was made with version 1 of the judges' prompts" in run.words

    assert project.command(*CALIBRATE).status == 0
    assert json.loads(file.read_text())["graders"]["tone"]["prompt_version"] == 2
    assert project.run().suite["graders"][0]["corrected"] is not None
