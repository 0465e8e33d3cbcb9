"""`stageflow-eval init --ci github`."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from branches import commit_as_base_branch
from harness import desk, fails
from manual import doc

from pytest_stageflow.cli.init.workflow import source_of

# Read on import, since each test gets an environment of its own.
ACTIONLINT = os.environ.get("STAGEFLOW_TEST_ACTIONLINT") or shutil.which("actionlint")
FILE = ".github/workflows/evals.yml"
SOURCE = "git+https://example.invalid/pytest-stageflow@0a1b2c"


def commands(project, job):
    steps = yaml.safe_load((project.path / FILE).read_text())["jobs"][job]["steps"]
    return [step["run"] for step in steps if "run" in step]


@pytest.mark.skipif(not ACTIONLINT, reason="needs actionlint: run `bash .ci/actionlint`")
@pytest.mark.parametrize("more", [[], ["my evals: #1", "--source", SOURCE]])
def test_actionlint_finds_nothing(project, more):
    for name in ("package.json", "uv.lock") if more else ():
        project.write(name, "")
    assert project.command("init", "--ci", "github", *more).status == 0
    checked = subprocess.run([ACTIONLINT, FILE], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


def test_its_commands_are_those_of_the_docs_and_pass_on_the_first_suite(project):
    project.command("init", "--ci", "github")
    base = commit_as_base_branch(project)
    for job in ("replay", "live"):
        line = commands(project, job)[-1]
        assert f"\n{line}\n" in doc("ci", "guides").text
        line = line.replace("$GITHUB_BASE_REF", base)
        run = project.run(*shlex.split(line.replace("$GITHUB_STEP_SUMMARY", f"{job}.md"))[1:])
        assert (run.status, "Passed" in (project.path / f"{job}.md").read_text()) == (0, True)


def replay_job(project, base):
    line = commands(project, "replay")[-1].replace("$GITHUB_BASE_REF", base)
    return project.run(*shlex.split(line.replace("$GITHUB_STEP_SUMMARY", "summary.md"))[1:])


def test_a_pull_request_cannot_hide_a_drop_in_its_own_baseline(project, server, direct_client):
    desk(project)
    project.command("init", ".", "--ci", "github")
    project.run("--eval-record", "--eval-save-baseline")
    base = commit_as_base_branch(project)
    project.write("desk.md", "Be curt.")
    fails(server, *range(8))
    project.run("--eval-record", "--eval-save-baseline")
    run = replay_job(project, base)
    assert "Regression accepted" in run.words
    assert run.status == 0
    checkout = yaml.safe_load((project.path / FILE).read_text())["jobs"]["replay"]["steps"][0]
    assert checkout["with"]["fetch-depth"] == 0


def test_a_pull_request_may_add_a_suite(project, server, direct_client):
    desk(project)
    project.command("init", ".", "--ci", "github")
    project.run("--eval-record", "--eval-save-baseline")
    base = commit_as_base_branch(project)
    project.suite("new", defaults={"repeats": 3})
    project.run("new.eval.yaml", "--eval-record", "--eval-save-baseline")
    run = replay_job(project, base)
    assert run.status == 0, run.text


def test_a_pull_request_gets_no_secret_and_no_job_may_write(project):
    project.command("init", "--ci", "github")
    workflow = yaml.safe_load((project.path / FILE).read_text())
    live = workflow["jobs"].pop("live")
    assert workflow["permissions"] == {"contents": "read"}
    assert "secrets" not in str(workflow)
    assert live["if"] == "github.event_name != 'pull_request'"


def test_suites_that_are_there_are_kept_and_nothing_is_overwritten(project):
    project.write("evals/mine.eval.yaml", "mine")
    project.write("requirements.txt", "openai")
    assert project.command("init", "--ci", "github", "--source", SOURCE).status == 0
    assert [path.name for path in project.path.glob("evals/*")] == ["mine.eval.yaml"]
    assert commands(project, "replay")[1].endswith(" -r requirements.txt")
    project.write(FILE, "mine")
    assert project.command("init", "other", "--ci", "github").status == 2
    assert ((project.path / FILE).read_text(), (project.path / "other").exists()) == ("mine", False)


def test_in_a_part_of_a_repository_it_goes_to_the_top(project, monkeypatch):
    project.write(".git/HEAD", "")
    monkeypatch.chdir(project.write("api/evals/a.eval.yaml", "").parents[1])
    project.command("init", "--ci", "github")
    workflow = yaml.safe_load((project.path / FILE).read_text())
    assert workflow["defaults"]["run"]["working-directory"] == "api"


def test_with_no_source_it_says_so_and_the_job_stops_before_it_installs(project, monkeypatch):
    monkeypatch.setattr("pytest_stageflow.cli.init.workflow._installed_from", lambda: "{}")
    assert project.command("init", "--ci", "github", "--source", "pytest-stageflow").status == 2
    assert "cannot run yet" in project.command("init", "--ci", "github").words
    variables = yaml.safe_load((project.path / FILE).read_text())["env"]
    install = ["/bin/sh", "-c", f"uv() {{ :; }}; {commands(project, 'replay')[1]}"]
    stopped = subprocess.run(install, env=variables, capture_output=True, text=True)
    assert (stopped.returncode != 0, "set it at the top" in stopped.stderr) == (True, True)


@pytest.mark.parametrize(
    ("url", "is_git", "source"),
    [
        ("https://me:made-up@example.invalid/pytest-stageflow", True, SOURCE),
        ("ssh://git@example.invalid/p", True, "git+ssh://git@example.invalid/p@0a1b2c"),
        ("https://example.invalid/p.whl?sig=made-up", False, "https://example.invalid/p.whl"),
        ("file:///shop/vendor/plugin", False, "./vendor/plugin"),
        ("file:///elsewhere/plugin", True, ""),
    ],
)
def test_the_source_is_where_this_copy_came_from(url, is_git, source):
    record = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "0a1b2c"} if is_git else None}
    assert source_of(json.dumps(record), Path("/shop")) == source


PROJECT = "[project]\nname = 'shop'\n"


def built_by(backend):
    return f"{PROJECT}[build-system]\nbuild-backend = '{backend}'\n"


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({}, 'workflow}"'),
        ({"pyproject.toml": "[tool.ruff]"}, 'workflow}"'),
        ({"pyproject.toml": PROJECT}, '" -r pyproject.toml'),
        ({"pyproject.toml": built_by("setuptools.build_meta")}, '" -r pyproject.toml'),
        ({"pyproject.toml": built_by("setuptools.build_meta"), "src/a.py": ""}, '" -e .'),
        ({"pyproject.toml": built_by("hatchling.build"), "requirements.txt": ""}, "s.txt -e ."),
        ({"pyproject.toml": built_by("hatchling.build"), "uv.lock": ""}, 'locked.txt"'),
        ({"pyproject.toml": "[tool.poetry]\npackage-mode = false", "poetry.lock": ""}, 'ked.txt"'),
        ({"pyproject.toml": PROJECT, "requirements-dev.txt": ""}, "dev.txt -r pyproject.toml"),
        ({"pyproject.toml": f"{PROJECT}[tool.setuptools_scm]"}, '" -r pyproject.toml'),
        ({"pyproject.toml": f"{PROJECT}[tool.setuptools.packages.find]"}, '" -e .'),
        ({"pyproject.toml": built_by("poetry.core.masonry.api"), "poetry.lock": ""}, 'ked.txt"'),
        ({"pyproject.toml": built_by("poetry.core.masonry.api"), "shop/a.py": ""}, '" -e .'),
        ({"package.json": ""}, "npm install"),
        ({"package.json": "", "package-lock.json": ""}, "npm ci"),
    ],
)
def test_a_project_is_installed_as_its_files_say(project, files, ending):
    for name, text in files.items():
        project.write(name, text)
    project.command("init", "--ci", "github")
    assert commands(project, "replay")[-2].endswith(ending)
    assert commands(project, "live")[:-1] == commands(project, "replay")[:-1]
