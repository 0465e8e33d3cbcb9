"""The commands of the skill that `init --skill` writes, in order, on an app that breaks."""

import json
import re
import shlex

import pytest
import yaml
from apps import CHAT, point_apps_at
from harness import cases
from manual import Page

from pytest_stageflow.claude_code.skills import split_front_matter

FILE = ".claude/skills/stageflow-evals/SKILL.md"
APP = CHAT + "def answer(input): return ask('Be {}. ' + input)\n"


def test_the_skill_is_all_that_is_written_and_is_never_overwritten(project):
    assert project.command("init", "--skill").status == 0
    assert not (project.path / "evals").exists()
    keys, _ = split_front_matter((project.path / FILE).read_text())
    assert keys["name"] == "stageflow-evals"
    assert keys["description"]
    assert project.command("init", "--skill").status == 2


@pytest.mark.slow
def test_its_commands_lead_from_a_regression_to_a_proven_fix(project, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = lambda call: "No." if "curt" in call.last else "Hello."
    project.command("init", "my evals", "--skill")
    steps = re.split(r"(?m)^## \d\. ", (project.path / FILE).read_text())[1:]
    manners = ["kind", "kind", "curt", "curt", "friendly"]
    printed = []
    for step, manner in zip(steps, manners, strict=True):
        project.write("app.py", APP.replace("Be {}.", f"Be {manner}."))
        blocks = Page(project.write("step.md", step)).blocks
        for line in (line for block in blocks for line in block.text.splitlines()):
            program, *words = shlex.split(line)
            if program == "pytest":
                result = project.pytester.runpytest_subprocess(*words)
                status, text = result.ret, result.stdout.str()
            else:
                status, text, _ = project.command(*words)
            assert status == (1 if manner == "curt" else 0), f"{line}\n{text}"
            printed.append(text)
            if words[0] == "init":  # the agent would now write cases of its own
                suite = project.path / "my evals/app.eval.yaml"
                keys = yaml.safe_load(suite.read_text())
                project.write(suite, keys | {"dataset": cases(3, expected="hello")})
    results = json.loads((project.path / ".stageflow/agent.json").read_text())
    assert results["suites"][0]["failure_groups"]
    assert "Regressed" in printed[-3]
    assert re.search(r"cause: .*app\.py", printed[-3])
    assert "No drift" in printed[-1]
