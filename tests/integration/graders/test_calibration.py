"""`stageflow-eval calibrate`, and the corrected pass rate."""

import json

import pytest
from harness import ANTHROPIC, cases

# The judge passes what says "good": 8 of 10 real passes, and 1 of 10 real fails.
ROWS = [("good", "pass")] * 8 + [("meh", "pass")] * 2 + [("good", "FAIL")] + [("bad", "no")] * 9
CALIBRATE = ("calibrate", "demo.eval.yaml", "--grader", "tone", "--labels", "labels.csv")


def suite(project, rubric="Polite.", **more):
    dataset = [case | {"output": "good" if n < 10 else "bad"} for n, case in enumerate(cases(20))]
    grader = {"id": "tone", "type": "rubric", "rubric": rubric, **more}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])


@pytest.fixture(autouse=True)
def labelled(project, server):
    suite(project)
    rows = (f"c{n},{output} {n},{label}\n" for n, (output, label) in enumerate(ROWS))
    project.write("labels.csv", "id,output,label\n" + "".join(rows))
    server.answer = lambda call: {"reason": "So it seems.", "pass": "good" in call.last}


def test_it_reports_the_rates_and_the_disagreements(project, server):
    printed = project.command(*CALIBRATE)
    assert printed.status == 0
    for part in (
        "agreement 85% 17 of 20",
        "true positive rate 80% 8 of 10",
        "true negative rate 90% 9 of 10",
        "Cohen's kappa 0.70",
        "labels.csv:12 c10: labelled fail, judged pass output: good 10 judge: So it seems.",
    ):
        assert part in printed.words
    assert printed.text.count("labelled") == 3
    assert all("question" in call.last and "FAIL" not in call.last for call in server.calls)
    assert json.loads((project.path / "demo.calibration.json").read_text())["format"] == 1
    assert "20 calls, 20 replayed" in project.command(*CALIBRATE).words


def test_reports_add_the_corrected_rate_until_the_rubric_or_the_judge_changes(project):
    project.command(*CALIBRATE)
    suite(project, weight=2, description="Neither is the judge's concern.")
    run = project.run()
    assert run.suite["graders"][0]["corrected"]["pass_rate"] == pytest.approx(0.4 / 0.7)
    assert "corrected for the judge's errors: 57% (95% interval" in run.words
    by_flag = project.run(f"--eval-judge={ANTHROPIC}")
    suite(project, rubric="Warm.")
    for run in (by_flag, project.run()):
        assert run.suite["graders"][0]["corrected"] is None
        assert "its calibration has lapsed" in run.words


def test_a_judge_no_better_than_chance_corrects_nothing(project, server):
    server.says(None, judge={"pass": True})
    assert "no better than chance" in project.command(*CALIBRATE).words
    assert project.run().suite["graders"][0]["corrected"] is None


def test_nothing_is_saved_if_the_judge_errs(project, server):
    server.answer = lambda call: "Sorry." if "meh" in call.last else {"pass": "good" in call.last}
    printed = project.command(*CALIBRATE)
    assert (printed.status, "ERROR in 2 rows" in printed.words) == (1, True)
    assert not (project.path / "demo.calibration.json").exists()


def test_rows_may_bring_their_own_input(project, server):
    rows = [
        {"input": {"q": "own"}, "output": text, "label": text == "good"} for text in ("good", "x")
    ]
    project.write("labels.jsonl", "\n".join(map(json.dumps, rows)))
    assert "agreement 100%" in project.command(*CALIBRATE[:-1], "labels.jsonl").words
    assert all("own" in call.last for call in server.calls)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("output,label\na,pass\nb,maybe\n", 'labels.csv:3: the label is "maybe"'),
        ("output,label\na,pass\nb,\n", "labels.csv:3: the label is missing"),
        ("output,label,notes\na,pass,x\n", 'the suite\'s cases have no input "notes"'),
        ("output,lable\na,pass\n", 'there is no column "label"'),
        ("id,label\nc1,pass\nc2,fail\n", 'labels.csv:2: the row has no "output"'),
        ("output,label\na,pass\nb,pass\n", "every label is a pass"),
        ("id,output,label\nc1,a,pass\nc77,b,fail\n", 'the suite has no case "c77"'),
    ],
)
def test_bad_labels_are_refused_before_any_call(project, server, text, problem):
    project.write("labels.csv", text)
    printed = project.command(*CALIBRATE)
    assert (printed.status, server.calls) == (2, [])
    assert problem in printed.words


def test_an_unknown_grader_is_named(project):
    printed = project.command(*CALIBRATE, "--grader=tones")
    assert (printed.status, 'did you mean "tone"?' in printed.words) == (2, True)


def test_a_labellers_notes_do_not_reach_the_judge(project, server):
    project.write("labels.csv", "id,output,label,notes\nc1,good,pass,\nc2,bad,fail,rude\n")
    assert project.command(*CALIBRATE).status == 0
    assert all("question" in call.last and "rude" not in call.last for call in server.calls)


def test_rows_that_were_picked_out_count_in_no_rate(project):
    verdicts = [{"when": {"user": "rude"}, "say": '{"pass": false}'}, {"say": '{"pass": true}'}]
    project.write("judge.yaml", verdicts)
    grader = {"id": "kind", "type": "rubric", "rubric": "Kind.", "judge": "scripted/judge.yaml"}
    project.suite(graders=[grader])

    def calibrate(*more):
        head = "id,output,label,Metadata.Chosen by,metadata.for_grader"
        rows = [head, "c0,nice,pass,random,kind", "c0,rude,fail,,", *more]
        labels = project.write("labels.csv", "\n".join(rows))
        return project.command("calibrate", "demo.eval.yaml", "--grader=kind", "--labels", labels)

    printed = calibrate("c0,sly,fail,disagreement,", "c0,rude!,pass,hand,")
    assert "agreement 100% 2 of 2" in printed.words
    assert "Left out of the rates: 2 rows not chosen at random" in printed.words
    assert printed.words.count("labelled") == 2  # both are still listed
    assert 'did you mean "random"' in calibrate("c0,sly,fail,randon,").words
    assert 'labelled for the grader "brief"' in calibrate("c0,sly,fail,,brief").words


def with_a_rubric_each(project, server):
    def case(n):
        grader = {"id": "tone", "type": "rubric", "rubric": f"Says word{n}."}
        return {"id": f"c{n}", "input": "Hi", "output": f"word{n}", "graders": [grader]}

    project.suite(target={"kind": "recorded"}, dataset=[case(n) for n in range(3)], graders=[])
    words = [f"word{n}" for n in range(3)]
    server.answer = lambda call: {"pass": any(str(call.body).count(word) > 1 for word in words)}


def test_each_row_is_judged_by_the_rubric_of_its_own_case(project, server):
    with_a_rubric_each(project, server)
    project.write("labels.csv", "id,output,label\nc0,word0,pass\nc1,word1,pass\nc2,word0,fail\n")
    assert "agreement 100% 3 of 3" in project.command(*CALIBRATE).words
    assert not project.run().suite["calibrations"]["tone"]["lapsed"]


def test_a_row_of_no_case_is_refused_where_rubrics_differ(project, server):
    with_a_rubric_each(project, server)
    project.write("labels.csv", "input,output,label\nHi,word0,pass\nHi,no,fail\n")
    assert 'labels.csv:2: "tone" differs from case to case' in project.command(*CALIBRATE).words
