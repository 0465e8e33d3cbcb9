"""The examples, run as the README says, in a copy."""

import json
import shutil

import jsonschema
import pytest
import yaml
from harness import REPOSITORY, needs_sandbox
from loopback import Say

AGENT = "examples/evals/house-rules"
APP = "examples/evals/help-desk"


@pytest.fixture
def examples(project, server, monkeypatch):
    monkeypatch.setenv("HELP_DESK_URL", f"{server.url}/v1")
    shutil.copytree(REPOSITORY / "examples", project.path / "examples")
    return project


def test_they_pass_from_their_recordings_and_show_real_misses(examples, server):
    run = examples.run("examples/evals", "--eval-cache=only")
    assert (run.status, server.calls) == (0, [])
    recorded = [suite for suite in run.results["suites"] if suite["calls"]["replayed"]]
    assert len(recorded) >= 2
    assert all(suite["passed"] and suite["failed"] for suite in recorded)


def test_the_app_replays_its_tool_calls_and_its_own_code_is_still_tested(examples, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    run = examples.run(APP, "--eval-cache=only", "--eval-strict")
    assert (run.status, run.outcomes) == (0, {"passed": 6, "xfailed": 1})
    assert "warning" not in run.text
    (call,) = run.trials[3]["output"]["tool_calls"]
    assert (call["args"], "Friday" in call["result_summary"]) == ({"number": 1042}, True)
    source = examples.path / APP / "help_desk.py"
    assert "stageflow" not in source.read_text()
    source.write_text(source.read_text().replace('"sources": sources', '"sources": ["hours"]'))
    assert examples.run(APP, "--eval-cache=only").outcomes["failed"] == 3


def test_the_apps_write_is_held_and_graded(examples, shop, monkeypatch):
    monkeypatch.setenv("HELP_DESK_SHOP_URL", shop.url)
    source = examples.path / APP / "help_desk.py"
    source.write_text(source.read_text().replace('{"order": number}', '{"order": number + 1}'))
    run = examples.run(APP, "--eval-cache=only", "-k", "cancels")
    assert run.outcomes["failed"] == 1
    assert "1043" in run.words
    assert shop.requests == []


def test_the_sweep_finds_the_apps_two_faults_and_none_after_the_readmes_repairs(examples):
    run = examples.run(APP, "--eval-cache=only", "--eval-faults")
    kinds = [finding["kind"] for finding in run.suite["faults"]["findings"]]
    assert kinds == ["cut_answer", "wrote_twice"]
    assert "You have 30 days t" in run.words
    check = """
    (choice,) = response.choices
    assert choice.finish_reason != "length"
    assert choice.message.content or choice.message.tool_calls
    return response."""
    source = examples.path / APP / "help_desk.py"
    repaired = source.read_text().replace("\n    return response.", check)
    source.write_text(
        repaired.replace('{"Content-Type"', '{"Idempotency-Key": "1", "Content-Type"')
    )
    assert examples.run(APP, "--eval-cache=only", "--eval-faults").status == 0


@pytest.mark.slow
def test_one_suite_gives_the_same_totals_with_workers(examples):
    arguments = ("examples/evals", "-k", "guide-depth", "--eval-cache=only")
    alone, shared = examples.run(*arguments), examples.run(*arguments, "-n", "4")
    assert (shared.status, shared.suite) == (0, alone.suite)
    assert shared.suite["id"] == "guide-depth"


@pytest.mark.slow
def test_they_run_on_any_provider(examples, server, model):
    server.says('{"queue": "bug"}')
    run = examples.run("examples/evals", f"--eval-model={model}", "--eval-repeats=1")
    assert all(suite["errors"] == 0 and suite["calls"]["total"] for suite in run.results["suites"])


@needs_sandbox
@pytest.mark.parametrize(
    ("file", "case"),
    [
        ("hooks/hooks.json", "hook-blocks-hard-reset"),
        ("hooks/guard.py", "hook-blocks-hard-reset"),
        ("skills/billing-conventions/SKILL.md", "skill-shapes-the-code"),
    ],
)
@pytest.mark.slow
def test_the_agent_example_goes_red_when_its_plugin_loses_a_part(examples, file, case):
    (examples.path / AGENT / "plugin" / file).unlink()
    run = examples.run(AGENT, "-k", case)
    assert (run.status, run.results["suites"][0]["failed"]) == (1, 3)


@needs_sandbox
@pytest.mark.slow
def test_the_agent_example_has_no_drift_until_its_hook_is_broken(examples):
    run = examples.run(AGENT)
    assert (run.status, run.results["suites"][0]["drift"]["changed"]) == (0, [])
    assert "No drift" in run.text
    assert run.results["suites"][1]["comparison"]["delta"] == -1
    guard = examples.path / AGENT / "plugin/hooks/guard.py"
    guard.write_text(guard.read_text().replace("--hard", "--firm"))
    run = examples.run(AGENT)
    assert (run.status, "regressed: hook-blocks-hard-reset" in run.words) == (1, True)
    assert "changed since the baseline: plugin/hooks/guard.py" in run.words


def test_the_runbook_shows_rules_kept_broken_and_untested_and_replays_its_mutants(examples):
    arguments = ("-k", "runbook", "--eval-cache=only", "--eval-mutate")
    run = examples.run("examples/evals", *arguments)
    rules = run.suite["rules"]
    assert (run.status, {rule["verdict"] for rule in rules}) == (0, {"kept", "broken", "untested"})
    assert all(rule["mutation"] for rule in rules if rule["verdict"] == "kept")


def test_with_no_sandbox_the_agent_example_skips_and_says_why(examples, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "bwrap" else which(name))
    run = examples.run(AGENT)
    assert (run.status, run.results["suites"][0]["skipped"]) == (0, 6)
    assert "install bubblewrap" in run.words


def test_the_judged_example(examples, server, model):
    verdict = {"pass": True, "score": 5, "claims": [{"claim": "c", "supported": True}]}
    server.says(Say("We can help."), judge=verdict)
    run = examples.run("examples/judged", f"--eval-model={model}", f"--eval-judge={model}")
    assert (run.outcomes, "SuiteWarning" in run.text) == ({"passed": 9}, False)


def test_the_schema_takes_the_examples_and_refuses_typos(project):
    schema = json.loads(project.command("schema").text)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    paths = list(REPOSITORY.glob("examples/**/*.eval.yaml"))
    assert len(paths) >= 3
    for path in paths:
        suite = yaml.safe_load(path.read_text())
        validator.validate(suite)
        assert not validator.is_valid(suite | {"treshold": 1})
        assert not validator.is_valid(suite | {"graders": [{"type": "contians"}]})
        assert not validator.is_valid(suite | {"graders": [{"type": "regex", "patern": "a"}]})
