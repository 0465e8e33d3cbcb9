"""Labelling a judge's grades in the HTML report."""

import csv
import json
import shlex

import pytest
from harness import OPENAI, cases

pytestmark = pytest.mark.slow


def mark(report, keys):
    """Press the keys on the Label page, and return the downloaded file and its rows."""
    for key in keys:
        report.page.keyboard.press(key)
    report.page.reload()
    with report.page.expect_download() as download:
        report.page.get_by_role("button", name="Download").click()
    file = download.value.path()
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return file.read_bytes(), list(csv.DictReader(lines))


def test_marks_download_as_labels_that_show_the_judge_what_it_saw(
    project, report, server, run_and_open
):
    replies = ["=1+1", "+x;=2", '-1, "so"\r\n@a', "\t=שלום ", "007"]
    dataset = [{"id": f"={n}", "input": f"@{n}", "output": text} for n, text in enumerate(replies)]
    call = {"id": "1", "function": {"name": "find", "arguments": '{"n": 12345678901234567891}'}}
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    dataset.append({"id": "chat", "output": [*chat, {"role": "assistant", "content": "=Done"}]})
    grader = {"id": "kind", "type": "rubric", "rubric": "Kind.", "judge": OPENAI}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
    server.says("", judge={"pass": True})
    run_and_open(place="label")
    judged = sorted(call.last for call in server.calls)
    content, rows = mark(report, ["n", *"=wr", "Enter", *"wwrrrr"])

    assert [row["label"] for row in rows] == ["fail"] * 2 + ["pass"] * 4
    assert json.loads(rows[0]["metadata.note:json"]) == "=wr"
    assert {json.loads(row["output:json"]) for row in rows} == {*replies, "=Done"}
    assert b";" not in content
    assert not [cell for row in rows for cell in row.values() if cell[:1] in set("=+-@\t\r")]
    command = shlex.split(report.text(".command pre"))
    project.write("demo.kind.labels.csv", content)
    server.calls.clear()
    printed = project.command(*command[1:], "--cache=off")
    assert (printed.status, "agreement 67% 4 of 6" in printed.words) == (0, True), printed.text
    assert server.calls == []  # the grades that were marked are the ones that count
    project.suite(
        target={"kind": "recorded"}, dataset=dataset, graders=[grader | {"rubric": "Mild."}]
    )
    printed = project.command(*command[1:], "--cache=off")
    assert "Judging 6 rows again" in printed.words
    assert sorted(call.last.replace("Mild.", "Kind.") for call in server.calls) == judged


def test_disputed_grades_come_first_and_stay_out_of_the_sample(project, report, run_and_open):
    verdicts = [{"when": {"user": "rude"}, "say": '{"pass": false}'}, {"say": '{"pass": true}'}]
    project.write("judge.yaml", verdicts)
    dataset = [*cases(30, outputs=["kind"]), {"id": "flaky", "outputs": ["kind", "rude"]}]
    grader = {"type": "rubric", "rubric": "Kind.", "judge": "scripted/judge.yaml"}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
    run_and_open(place="label")
    assert "Shown first: the repeats of its case got different grades" in report.text()
    report.page.keyboard.press("w")
    report.page.keyboard.press("w")
    assert report.page.get_by_role("button", name="Download").is_disabled()
    assert "the random sample still needs a pass and a fail" in report.text()
    # One is passed over, so those after it are no longer a random sample.
    _, rows = mark(report, "rswjr")
    assert [row["metadata.chosen_by"] for row in rows[2:]] == ["random", "random", "hand"]
    assert [row["id:json"] for row in rows[:2]] == ['"flaky"'] * 2
    report.go("trial?suite=demo&case=flaky&repeat=2")
    assert report.text(".marks [aria-pressed=true]").startswith("Wrong")


def judged_suite(project, count=3):
    project.write("judge.yaml", [{"say": '{"pass": true}'}])
    grader = {"type": "rubric", "rubric": "Kind.", "judge": "scripted/judge.yaml"}
    dataset = cases(count, outputs=[project.path.name])  # marks of other tests are not these
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])


def test_marks_outlive_the_report_being_written_again(project, report, run_and_open):
    judged_suite(project)
    run_and_open(place="label")
    report.page.keyboard.press("r")
    report.page.keyboard.press("w")
    run_and_open(place="label")
    assert "Random sample 1 pass, 1 fail" in report.text()


def test_a_double_click_marks_one_grade(project, report, run_and_open):
    judged_suite(project)
    run_and_open(place="label")
    report.page.get_by_role("button", name="Right").dblclick()
    assert "2 of 3" in report.text()
