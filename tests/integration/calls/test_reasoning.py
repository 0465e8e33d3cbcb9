"""Reasoning is not the answer."""

import pytest
from harness import OPENAI


@pytest.mark.parametrize(
    "target", [{"kind": "agent", "model": OPENAI}, {"kind": "python", "call": "app.py:chat"}]
)
def test_a_judge_is_not_shown_reasoning(project, server, target):
    said = "[THINK]Paris?[/THINK]Lyon."
    project.write("app.py", f"def chat(messages): return {said!r}")
    dataset = [{"input": {"script": ["Where?", "Sure?"]}}]
    project.suite(target=target, dataset=dataset, graders=[{"type": "rubric", "rubric": "Kind."}])
    server.says(said, judge={"pass": True})
    assert project.run().output["final_reply"] == "Lyon."
    if target["kind"] == "agent":
        assert server.calls[1].messages[-2]["content"] == said
    assert "Paris" not in server.calls[-1].last
