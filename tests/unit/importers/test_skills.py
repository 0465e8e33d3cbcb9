"""A skill's own evals into suites. `real_claude_checks.py` runs one against the real program."""

import json
import re
import subprocess

import pytest

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.importers.skill import import_skill

SKILL = "---\nname: sums\ndescription: Use to add numbers.\n---\nAdd them.\n"
TASK = {"id": 1, "prompt": "Add these.", "expectations": ["It says 12.", "It is brief."]}


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "sums"
    (folder / "evals").mkdir(parents=True)
    (folder / "SKILL.md").write_text(SKILL)
    return folder


def imported(skill, *evals, name="evals.json", output=None):
    text = json.dumps({"skill_name": "sums", "evals": evals}, indent=1)
    (skill / "evals" / name).write_text(text)
    return import_skill(skill, output, [], "openai/judge")


def first_case(skill, **keys):
    return imported(skill, TASK | keys)[0].keys["dataset"][0]


def test_tasks_run_with_and_without_the_skill_under_capture(skill):
    (draft,) = imported(skill, TASK)
    assert draft.keys["target"]["skills"] == ".."
    assert draft.keys["target"]["capture"] is True
    assert draft.keys["variants"] == {"with-skill": {}, "without-skill": {"skills": None}}


def test_each_expectation_is_a_grader_and_all_must_pass(skill):
    (draft,) = imported(skill, TASK | {"assertions": [{"name": "sum", "description": "It adds."}]})
    graders = draft.keys["dataset"][0]["graders"]
    assert {grader["id"]: grader["rubric"] for grader in graders} == {
        "It says 12.": "It says 12.",
        "It is brief.": "It is brief.",
        "sum": "It adds.",
    }
    assert draft.keys["defaults"]["pass_threshold"] == 1


def test_the_expected_output_is_graded_if_nothing_else_is(skill):
    (grader,) = first_case(skill, expectations=None, expected_output="A sum.")["graders"]
    assert "A sum." in grader["rubric"]


def test_the_rest_of_an_expectation_is_shown_to_the_judge_and_noted(skill):
    (draft,) = imported(skill, TASK | {"expectations": [{"text": "A sum.", "pattern": "[0-9]+"}]})
    assert "[0-9]+" in draft.keys["dataset"][0]["graders"][0]["rubric"]
    assert any("no pattern or command in it is run" in note.problem for note in draft.notes)


@pytest.mark.parametrize("keys", [{"must_have": ["12"]}, {"expected_total": 12}, {"turns": ["a"]}])
def test_an_unknown_check_is_lost_with_its_line(skill, keys):
    (draft,) = imported(skill, TASK | keys)
    assert draft.keys["dataset"][0]["graders"][-1]["id"] == "not-imported"
    assert [loss.where.line for loss in draft.losses] == [4]


@pytest.mark.parametrize(
    "name", ["evals/in/it's a.bin", "evals/in", "kit/sums/evals/in/it's a.bin"]
)
def test_files_and_folders_are_copied_to_their_own_paths(skill, tmp_path, name):
    (skill / "evals/in").mkdir()
    (skill / "evals/in/it's a.bin").write_bytes(b"\xff\x00")
    (tmp_path / "work").mkdir()
    given = first_case(skill, files=[name])["input"]
    variables = {"STAGEFLOW_SUITE_DIR": str(skill / "evals"), "PATH": "/usr/bin:/bin"}
    (command,) = given["workspace"]["setup"]
    subprocess.run(["sh", "-c", command], cwd=tmp_path / "work", env=variables, check=True)
    copy = tmp_path / "work" / name.removesuffix("/it's a.bin") / "it's a.bin"
    assert copy.read_bytes() == b"\xff\x00"
    assert name in given["prompt"]


@pytest.mark.parametrize(
    "keys",
    [
        {"files": ["gone.csv"]},
        {"files": ["../outside.txt"]},
        {"files": ["link.txt"]},
        {"files": [{"path": "SKILL.md", "content": "other"}]},
        {"prompt": " "},
        {"expectations": []},
        {"expectations": [3]},
        {"should_trigger": "no"},
        {"prompt": "/sums 1 2", "should_trigger": True},
    ],
)
def test_an_eval_that_cannot_run_as_written_errs_and_the_rest_is_imported(skill, tmp_path, keys):
    (tmp_path / "outside.txt").write_text("not the skill's")
    (skill / "link.txt").symlink_to(tmp_path / "outside.txt")
    tasks, erring = imported(skill, TASK, TASK | {"id": 2} | keys)
    assert len(tasks.keys["dataset"]) == 1
    assert len(erring.losses) == 1


def test_queries_get_a_suite_of_their_own(skill):
    queries = [{"query": "Add 1 and 2.", "should_trigger": True}]
    queries.append({"query": "Sing.", "should_trigger": False})
    (skill / "evals/eval_set.json").write_text(json.dumps(queries))
    _, triggers = imported(skill, TASK)
    wanted = [["should-trigger"], ["should-not-trigger"]]
    assert [row["tags"] for row in triggers.keys["dataset"]] == wanted
    assert [[grader["when"]] for grader in triggers.keys["graders"]] == wanted
    assert "variants" not in triggers.keys


def test_a_skill_with_a_longer_name_is_not_this_one(skill):
    (draft,) = imported(skill, {"query": "Sing.", "should_trigger": False})
    pattern = draft.keys["graders"][0]["must_not_call"][0]["matches"]
    assert re.search(pattern, '{"skill": "sums"}')
    assert not re.search(pattern, '{"skill": "sums-2", "args": "sums"}')


def test_evals_beside_a_folder_of_skills_find_the_one_that_they_name(skill):
    for name in ("other", "sums"):
        (skill / "skills" / name).mkdir(parents=True)
        (skill / "skills" / name / "SKILL.md").write_text(SKILL.replace("sums", name))
    (skill / "SKILL.md").unlink()
    assert imported(skill, TASK)[0].keys["target"]["skills"] == "../skills/sums"


@pytest.mark.parametrize("data", [{"cases": [TASK]}, {"evals": []}, [{"input": "a"}], 3])
def test_another_form_is_refused(skill, data):
    (skill / "evals/evals.json").write_text(json.dumps(data))
    with pytest.raises(SuiteError, match="not in skill-creator's form"):
        import_skill(skill, None, [], "openai/judge")


def test_an_unreadable_list_of_queries_is_lost_and_other_json_is_passed_over(skill):
    (skill / "evals/triggers.json").write_text("[{")
    (skill / "evals/orders.json").write_text("[1]")
    tasks, erring = imported(skill, TASK)
    assert [loss.where.path.name for loss in erring.losses] == ["triggers.json"]
    assert tasks.notes[-1].where.path.name == "orders.json"


@pytest.mark.parametrize("name", ["eval_set.json", "more.json", "Evals.JSON"])
def test_evals_in_broken_json_are_lost_under_any_name(skill, name):
    (skill / "evals" / name).write_text('[{"query": "Sing.", "should_trigger": false},]')
    _, erring = imported(skill, TASK, name="tasks.json")
    assert "a comma comes before a closing bracket" in erring.losses[0].problem


def test_a_second_list_in_the_file_is_imported(skill):
    data = {"evals": [TASK], "trigger_evals": [{"query": "Sing.", "should_trigger": False}]}
    (skill / "evals/evals.json").write_text(json.dumps(data))
    drafts = import_skill(skill, None, [], "openai/judge")
    assert [draft.path.name for draft in drafts] == ["sums.eval.yaml", "sums-triggers.eval.yaml"]


@pytest.mark.parametrize("key", ["shared_assertions", "should_not_trigger"])
def test_checks_beside_the_evals_are_lost(skill, key):
    data = {"version": 2, "tags": ["maths"], "evals": [TASK], key: ["It is polite."]}
    (skill / "evals/evals.json").write_text(json.dumps(data))
    _, erring = import_skill(skill, None, [], "openai/judge")
    (loss,) = erring.losses
    assert key in loss.problem


def test_an_earlier_grade_is_not_shown_to_the_judge(skill):
    graded = {"text": "It says 12.", "passed": True, "evidence": "It did."}
    assert first_case(skill, expectations=[graded])["graders"][0]["rubric"] == "It says 12."


def test_a_bare_name_is_looked_for_in_the_usual_folder(skill):
    (skill / "evals/files").mkdir()
    (skill / "evals/files/a.csv").touch()
    (command,) = first_case(skill, files=["a.csv"])["input"]["workspace"]["setup"]
    assert command.endswith("/files/a.csv ./a.csv")


@pytest.mark.parametrize("id", [7, 7.0, "7"])
def test_a_number_gives_the_same_id_however_it_is_saved(skill, id):
    assert first_case(skill, id=id)["id"] == "eval-7"


def test_it_is_noted_that_a_task_must_trigger_the_skill(skill):
    assert any("must choose the skill" in note.problem for note in imported(skill, TASK)[0].notes)
