"""The snapshot beside a baseline, was and now, and `stageflow-eval accept`."""

import json

import pytest
from harness import OPENAI, OPENAI_KEY, cases, desk
from loopback import Fail

SNAPSHOT = "demo.baseline-snapshot.json"
SUITE = "demo.eval.yaml"


def answer(call):
    is_curt = "curt" in call.messages[0]["content"] and call.last in ("question 1", "question 2")
    return "No." if is_curt else f"A warm answer to {call.last}"


@pytest.fixture
def saved(project, server):
    server.answer = answer
    desk(project, count=4)
    project.write("desk.md", "Greet.\nBe warm.\n")
    project.run("--eval-save-baseline")
    return project


@pytest.fixture
def edited(saved):
    saved.write("desk.md", "Greet.\nBe curt.\n")
    return saved


def test_each_answer_is_a_line_and_texts_stay_out_of_the_baseline(saved):
    lines = (saved.path / SNAPSHOT).read_text().splitlines()
    (line,) = [line for line in lines if '"c1"' in line]
    assert '"text": "A warm answer to question 1"' in line
    assert "warm" not in (saved.path / "demo.baseline.json").read_text()


def test_a_regression_shows_both_answers_and_the_edit(edited):
    run = edited.run("--eval-markdown=summary.md")
    shown = [
        "was: A warm answer to question 1",
        "now: No.",
        "desk.md:2",
        "- Be warm.",
        "+ Be curt.",
    ]
    for report in (run.text, (edited.path / "summary.md").read_text()):
        assert [text for text in shown if text not in report] == []
    edit = {"file": "desk.md", "line": 2, "key": None, "before": "Be warm.", "after": "Be curt."}
    assert run.suite["drift"]["edits"] == [edit]
    (text,) = run.suite["since_baseline"]["texts"]
    assert (text["before"], text["after"]) == ("Greet.\nBe warm.\n", "Greet.\nBe curt.\n")


def test_a_results_file_serves_as_a_snapshot(saved):
    (saved.path / "results.json").rename(saved.path / "main.json")
    (saved.path / SNAPSHOT).unlink()
    saved.write("desk.md", "Greet.\nBe curt.\n")
    assert "now: No." in saved.run("--eval-baseline=main.json").text


def test_a_renamed_case_keeps_its_old_answer(edited):
    desk(edited, dataset=[case | {"id": f"c{3 - n}"} for n, case in enumerate(cases(4))])
    answers = edited.run().suite["since_baseline"]["answers"]
    assert answers["c0"]["text"] == "A warm answer to question 3"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, f"there is no {SNAPSHOT}"),
        ('{"format": 1, "baseline": "0"}', "was saved with another baseline"),
        ("{\n<<<<<<< HEAD", f"{SNAPSHOT}:2: the snapshot is not valid JSON"),
        ('{"format": 3}', "upgrade pytest-stageflow"),
    ],
    ids=["missing", "stale", "damaged", "newer"],
)
def test_a_snapshot_that_cannot_be_used_is_named_and_the_verdict_stands(edited, content, problem):
    (edited.path / SNAPSHOT).unlink()
    if content:
        edited.write(SNAPSHOT, content)
    run = edited.run()
    assert (run.results["verdict"]["id"], run.suite["drift"]["edits"]) == ("regressed", [])
    assert problem in run.words


def test_no_secret_is_kept(project, server):
    secrets = [OPENAI_KEY, "t0ken-in-a-prompt", "header-value-9", "pw1", "in-the-url-7"]
    server.answer = lambda call: f"question {call.messages[0]['content']}"
    params = {"extra_headers": {"X-Api-Key": secrets[2], "X-Password": secrets[3]}}
    url = server.url.replace("//", f"//me:{secrets[4]}@")
    system = f"Use {secrets[0]}.\nshop_token: {secrets[1]}\nSee {url}"
    target = {"kind": "prompt", "model": OPENAI, "system": system, "params": params}
    project.suite(target=target | {"prompt": "{{ input }}"})
    run = project.run("--eval-save-baseline")
    kept = (project.path / SNAPSHOT).read_text() + json.dumps(run.suite["setup_texts"])
    assert "shop_token: [redacted shop_token]" in kept
    assert [secret for secret in secrets if secret in kept] == []
    assert project.run().suite["drift"]["edits"] == []


def test_an_agent_cannot_read_the_old_answers(project):
    project.write(SNAPSHOT, "{}")
    project.play(("Read", {"file_path": SNAPSHOT}), conversation={"tools": "read_only"})
    assert "There is no" in project.run().tool_results[0]


def test_accepting_a_run_makes_no_call(edited, server):
    assert edited.run().status == 1
    server.calls.clear()
    accepted = edited.command("accept", SUITE)
    assert (accepted.status, server.calls) == (0, [])
    assert "c1 3/3 -> 0/3; failing: contains" in accepted.words
    run = edited.run()
    assert (run.status, run.suite["drift"]["changed"], run.suite["drift"]["edits"]) == (0, [], [])


def test_accepting_one_case_leaves_the_others_and_their_setup(edited):
    edited.run()
    assert edited.command("accept", SUITE, "c1").status == 0
    run = edited.run()
    assert (run.suite["drift"]["regressed_cases"], len(run.suite["drift"]["edits"])) == (["c2"], 1)
    assert run.suite["since_baseline"]["answers"]["c1"]["on_other_setup"]


def test_accepting_part_of_a_run_names_the_rest(edited):
    edited.run("-k", "c0 or c1")
    assert "did not run in full: c2, c3" in edited.command("accept", SUITE).words


def test_a_run_on_another_model_is_accepted_only_whole(saved):
    flag, before = "--eval-model=openai/gpt-4o", (saved.path / "demo.baseline.json").read_text()
    saved.run(flag)
    refused = saved.command("accept", SUITE, "c1")
    assert (refused.status, (saved.path / "demo.baseline.json").read_text()) == (2, before)
    accepted = saved.command("accept", SUITE)
    assert accepted.status == 0
    assert flag in refused.words
    assert f"that run had {flag}" in accepted.words
    assert saved.command("accept", SUITE, "c1").status == 0


def test_what_accept_refuses(edited, server):
    def refusal(*arguments):
        printed = edited.command("accept", *arguments)
        assert printed.status == 2
        return printed.words

    before = (edited.path / "demo.baseline.json").read_text()
    assert "older than the suite: desk.md changed" in refusal(SUITE)
    edited.run("-k", "c0")
    assert 'did not judge every repeat of "c1"' in refusal(SUITE, "c1")
    assert 'no case "c11"' in refusal(SUITE, "c11")
    edited.write(SUITE, (edited.path / SUITE).read_text() + "name: Desk\n")
    assert f"{SUITE} changed" in refusal(SUITE)
    assert "no kept run has the suite" in refusal(edited.suite("other"))
    server.says(Fail(400))
    edited.run(SUITE, "--eval-cache=off")
    assert "errors" in refusal(SUITE)
    assert (edited.path / "demo.baseline.json").read_text() == before
