"""A branch against the baseline of its base, and the commands that a red run offers."""

import shlex
import subprocess

import pytest
from harness import OPENAI, cases, desk, fails

pytestmark = pytest.mark.usefixtures("direct_client")
AGAINST_MAIN = "--eval-baseline=git:main"
SAVE = ("--eval-record", "--eval-save-baseline")


def git(project, *arguments):
    user = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", *user, *arguments], cwd=project.path, check=True, capture_output=True)


@pytest.fixture
def repository(project):
    """A suite that passes, with its baseline on the branch main."""
    desk(project)
    project.run(*SAVE)
    git(project, "init", "-b", "main")
    git(project, "add", "demo.*", "desk.md", ".gitattributes")
    git(project, "commit", "-m", "first")
    return project


def break_cases(project, server, *numbers):
    project.write("desk.md", f"Be vague about {numbers}.")
    fails(server, *numbers)


def verdict(run):
    return run.results["verdict"]["id"]


def test_a_drop_that_the_branch_has_not_saved_is_a_regression(repository, server):
    break_cases(repository, server, 0, 1, 2, 3)
    run = repository.run(AGAINST_MAIN, "--eval-markdown=r.md", "--eval-html=r.html")
    assert verdict(run) == "regressed"
    for text in (run.text, *((repository.path / name).read_text() for name in ("r.md", "r.html"))):
        assert "stageflow-eval accept demo.eval.yaml" in text


@pytest.mark.parametrize("numbers", [[0], [0, 1, 2, 3, 4, 5]])
def test_a_drop_that_the_branch_has_saved_is_shown_as_accepted(repository, server, numbers):
    break_cases(repository, server, *numbers)
    repository.run(*SAVE)
    run = repository.run(AGAINST_MAIN, "--eval-cache=only")
    assert verdict(run) == "regression_accepted"
    assert run.status == 0
    assert "was: question 0 now: no idea" in run.words


def test_a_further_drop_is_not_accepted_with_the_saved_one(repository, server):
    break_cases(repository, server, 0)
    repository.run(*SAVE)
    break_cases(repository, server, 0, 1)
    assert verdict(repository.run(AGAINST_MAIN)) == "regressed"


def test_to_delete_the_baseline_accepts_nothing(repository, server):
    break_cases(repository, server, 0, 1, 2, 3)
    (repository.path / "demo.baseline.json").unlink()
    assert verdict(repository.run(AGAINST_MAIN)) == "regressed"


def test_a_case_that_the_base_lacks_is_held_to_the_branchs_baseline(repository, server):
    desk(repository, count=9)
    repository.run(*SAVE)
    break_cases(repository, server, 8)
    assert repository.run(AGAINST_MAIN).suite["drift"]["regressed_cases"] == ["c8"]


def test_a_suite_that_the_base_lacks_is_held_to_its_own_baseline(repository):
    repository.suite("other")
    repository.run("other.eval.yaml", *SAVE)
    run = repository.run("other.eval.yaml", AGAINST_MAIN)
    assert verdict(run) == "no_drift"
    assert "main has no baseline of this suite" in run.words


@pytest.mark.parametrize("revision", ["mian", "--help", ""])
def test_an_unknown_revision_is_refused(repository, revision):
    run = repository.run(f"--eval-baseline=git:{revision}")
    assert run.status == pytest.ExitCode.USAGE_ERROR


def test_saving_again_changes_no_byte(repository):
    before = {file: file.read_bytes() for file in repository.path.glob("demo.baseline*")}
    repository.run("--eval-cache=off", "--eval-save-baseline")
    assert {file: file.read_bytes() for file in before} == before


def test_branches_that_record_and_that_save_write_the_same_attributes(project):
    desk(project)
    file, written = project.path / ".gitattributes", set()
    for flag in SAVE:
        project.run(flag)
        written.add(file.read_text())
        file.unlink()
    assert len(written) == 1


def test_some_cases_of_another_model_are_neither_accepted_nor_saved(repository):
    suite = repository.path / "demo.eval.yaml"
    suite.write_text(suite.read_text().replace(OPENAI, "openai/gpt-4o"))
    repository.run()
    assert "model openai/" in repository.command("accept", suite, "c0").words
    assert "mix the counts of two models" in repository.run("-k", "c0", *SAVE).words


def next_command(run):
    return shlex.split(run.text.rpartition("Next: ")[2].splitlines()[0])


@pytest.fixture
def failing(project):
    project.write("other.ini", "[pytest]")
    project.write("keys.env", "NOTHING=1")
    project.suite(target={"kind": "recorded"}, dataset=cases(1, output="no"))
    return project


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("--eval-concurrency 2 demo.eval.yaml", "--eval-concurrency=2"),
        ("-qc other.ini --eval-env-file=keys.env", "-c other.ini --eval-env-file=keys.env"),
        ("-p no:cacheprovider -Wignore -k c0 -rA --tb short", "-p no:cacheprovider -W ignore"),
        ("--eval-record --junitxml j.xml --eval-save-baseline -m stageflow", ""),
    ],
)
def test_the_next_command_keeps_all_flags_but_those_of_this_run_alone(failing, typed, kept):
    command = next_command(failing.run(*typed.split()))
    assert command == ["pytest", "demo.eval.yaml::c0[r1]", *kept.split(), "-vv"]


def test_the_commands_of_a_suite_outside_the_rootdir_work(repository, server):
    repository.write("ci/pytest.ini", "[pytest]")
    break_cases(repository, server, 0, 1, 2, 3)
    flags = "-c", "ci/pytest.ini", "demo.eval.yaml"
    lines = repository.run(*flags).text.splitlines()
    rerun, accept = (shlex.split(line)[1:] for line in lines if line.startswith("    pytest "))
    assert len(repository.run(*rerun).trials) == 3
    repository.run(*accept)
    assert verdict(repository.run(*flags)) == "no_drift"


def test_another_plugins_key_reaches_no_command(failing):
    failing.write("conftest.py", "def pytest_addoption(parser):\n    parser.addoption('--api-key')")
    run = failing.run("--api-key", "plain-words")
    assert run.results["flags"] == ["--api-key=..."]


def test_a_group_shows_a_few_failures_in_full_and_its_command_reruns_them(project):
    dataset = [{"id": f"c{n}", "output": f"No order {n}."} for n in range(20)]
    project.suite(target={"kind": "recorded"}, dataset=dataset)
    run = project.run("--eval-markdown=r.md")
    failures, _, short_summary = run.text.partition("short test summary")
    assert failures.count("No order 2.") > 0
    assert failures.count("No order 3.") == 0
    assert short_summary.count("FAILED demo.eval.yaml::") == 20
    title = '20 cases failed contains: answers like "No order #."'
    assert title in run.words
    assert title in (project.path / "r.md").read_text()
    command = next(line for line in run.text.splitlines() if line.startswith("    pytest "))
    assert len(project.run(*shlex.split(command)[1:]).trials) == 3


def test_a_baseline_that_a_renamed_suite_left_behind_is_a_gap(repository):
    (repository.path / "demo.eval.yaml").rename(repository.path / "desk.eval.yaml")
    assert verdict(repository.run()) == "could_not_check"
    assert repository.run("--eval-save-baseline").status == 0


def test_to_rename_the_suite_hides_no_drop(repository, server):
    for file in list(repository.path.glob("demo.*")):
        file.rename(file.with_name(file.name.replace("demo", "other")))
    suite = repository.path / "other.eval.yaml"
    suite.write_text(suite.read_text().replace("demo", "other"))
    break_cases(repository, server, 0, 1, 2, 3)
    repository.run(*SAVE)
    assert verdict(repository.run(AGAINST_MAIN)) == "regression_accepted"
