"""The commands in the docs, run in the order in which each page gives them."""

import re
import shlex

import pytest
from apps import point_apps_at
from branches import commit_as_base_branch
from harness import desk
from loopback import Say
from manual import PAGES, doc


def answer(call):
    system = str(call.body.get("system") or call.messages[0]["content"])
    if "Write one test case" in system:
        script = {"history": [], "script": [f"Message {call.number}"]}
        return {"title": "A case.", "input": script, "outcome": "It copes.", "handoff": False}
    if "Check a test case" in system:
        return {"reason": "Fine.", "sound": True}
    if "Find the rules" in system:
        return {"rules": []}
    if call.is_judge:
        return {"pass": "Sorry" in call.last}
    if "You answer for a shop" in system:
        return "Hello. You have 30 days."
    if "You sort bug reports" in system:
        return "urgent" if "pay" in call.last and "pay" in system else "normal"
    return call.last


def follow(page, project, server):
    """Write the page's files, run its commands, and give what each printed.

    Installs are left out. A command must exit with 0, or with 1 if its comment is "fails".
    """
    printed = []
    for block in page.blocks:
        if block.file:
            project.write(block.file, re.sub(r"https?://[\w.:-]+", server.url, block.text))
        for line in block.text.splitlines() if block.language == "sh" else ():
            line = line.replace("$GITHUB_STEP_SUMMARY", "summary.md")
            if "$GITHUB_BASE_REF" in line:
                line = line.replace("$GITHUB_BASE_REF", commit_as_base_branch(project))
            program, *words = shlex.split(line, comments=True)
            if program in ("pip", "python3", ".venv/bin/pytest"):
                continue
            if program == "pytest":
                result = project.pytester.runpytest_inprocess(*words, "-p", "pytest_split.plugin")
                status, text = result.ret, result.stdout.str()
            else:
                assert program == "stageflow-eval"
                status, text, _ = project.command(*words)
            assert status == (1 if line.endswith("# fails") else 0), f"{line}\n{text}"
            printed.append(text)
    return printed


@pytest.fixture(autouse=True)
def model_that_copes(server):
    server.answer = answer


def test_the_readme(project, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    printed = follow(PAGES[0], project, server)
    assert "3 of 3 calls replayed" in printed[2]
    assert len(server.calls) == 3


def test_the_guide_to_an_app(project, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    printed = follow(doc("app", "guides"), project, server)
    assert "3 passed" in printed[1]
    assert "3 of 3 calls replayed" in printed[3]
    assert "9 passed" in printed[4]
    assert "cut_answer at support.py" in printed[5]
    assert "cut_answer at refunds.py" in printed[5]


def test_the_guide_to_a_prompt(project, server):
    printed = follow(doc("prompt", "guides"), project, server)
    assert "9 passed" in printed[1]
    assert "No drift" in printed[3]
    assert "gpt-4.1-nano" in printed[4]
    assert "2 rules: 2 untested" in printed[-2]
    assert "1 caught, 1 survived" in printed[-1]


def test_the_guide_to_a_skill(project, server):
    def use_the_skill(call):
        if len(call.messages) > 1:
            return "What is new" if "What is new" in str(call.messages) else "Dark mode."
        if "release notes" in call.last:
            return Say(calls=[("Skill", {"skill": "release-notes"})])
        return "A dark theme."

    server.answer = use_the_skill
    (printed,) = follow(doc("skill", "guides"), project, server)
    assert "6 passed" in printed


def test_the_guide_to_graders(project, server):
    (printed,) = follow(doc("choosing-a-grader", "guides"), project, server)
    assert "Verdict: Passed" in printed


@pytest.fixture
def demo_suite(project):
    desk(project, count=2).rename(project.write("evals/demo.eval.yaml", ""))
    project.write("evals/desk.md", "Be helpful.")


def test_the_guide_to_ci(project, server, demo_suite):
    project.write("test_unit.py", "def test_it(): assert True")
    printed = follow(doc("ci", "guides"), project, server)
    assert "wrote .github/workflows/evals.yml" in printed[1]
    assert "1 passed, 6 deselected" in printed[-1]
    assert len(server.calls) == 2 * 6  # to record, and at night
    assert "No drift" in (project.path / "summary.md").read_text()


def test_shards(project, server, demo_suite):
    project.run("--eval-save-baseline")
    assert "Verdict: No drift" in follow(doc("shards"), project, server)[-1]


def test_the_rules_commands(project, server):
    extracted, generated = follow(doc("rules"), project, server)
    assert "3 rules in evals/desk.eval.yaml, 1 of them new" in extracted
    assert "11 of 11 cases written" in generated


def test_calibrating(project, server):
    (printed,) = follow(doc("calibration"), project, server)
    assert re.search(r"agreement +100%", printed)
