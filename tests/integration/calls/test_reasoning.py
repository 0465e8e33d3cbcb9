"""Reasoning is not the answer."""

import pytest
from harness import OPENAI

from pytest_stageflow.core.reasoning import as_history


@pytest.mark.parametrize(
    "target", [{"kind": "agent", "model": OPENAI}, {"kind": "python", "call": "app.py:chat"}]
)
def test_a_recording_whose_judge_saw_reasoning_replays(project, server, monkeypatch, target):
    said = "[THINK]Paris?[/THINK]Lyon."
    project.write("app.py", f"def chat(messages): return {said!r}")
    dataset = [{"input": {"script": ["Where?", "Sure?"]}}]
    project.suite(target=target, dataset=dataset, graders=[{"type": "rubric", "rubric": "Kind."}])
    server.says(said, judge={"pass": True})
    with monkeypatch.context() as patch:
        patch.setattr("pytest_stageflow.core.output.without_reasoning", as_history)
        project.run("--eval-record", "--eval-cache=refresh")
    assert "Paris" in server.calls[-1].last
    if target["kind"] == "agent":
        assert server.calls[1].messages[-2]["content"] == said

    run = project.run("--eval-cache=only")
    assert (run.outcomes, run.output["final_reply"]) == ({"passed": 1}, "Lyon.")
    assert "was shown the reply's reasoning" in str(run.trial["warnings"])

    project.run("--eval-record", "--eval-cache=refresh")
    assert "Paris" not in server.calls[-1].last
