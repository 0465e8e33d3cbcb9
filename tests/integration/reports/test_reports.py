"""The verdict that reports lead with, the Markdown summary, JUnit and `stageflow-eval report`."""

import json
import re
import xml.etree.ElementTree as ET
from dataclasses import replace

import pytest
from manual import doc
from markdown_it import MarkdownIt

from pytest_stageflow.cli import main
from pytest_stageflow.core.grades import Grade
from pytest_stageflow.reports.markdown import markdown_report
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import TrialResult
from pytest_stageflow.results.summaries import SuiteSummary, summarise_all

RECORDED = {"kind": "recorded"}
GOOD, BAD = {"id": "good", "output": "question"}, {"id": "bad", "output": "no"}
CRASH = {"type": "python", "call": "checks:crash"}
EMPTY_RUN = {"run_id": "r", "started": "", "complete": True, "suites": [], "trials": []}
BOTH = ("--eval-html=r.html", "--eval-markdown=r.md")


def embedded(project, name="r.html"):
    page = (project.path / name).read_text(encoding="utf-8")
    return json.loads(re.search('id="report">(.*?)</script>', page)[1])


def verdict_of(project):
    status, heading = embedded(project)["status"], (project.path / "r.md").read_text("utf-8")
    mark = {"good": "✅", "warn": "⚠️", "bad": "❌"}[status["tone"]]
    assert heading.startswith(f"## {mark} Evals: {status['title']}\n")
    return status["tone"], status["title"]


def report(*arguments):
    return main(["report", *arguments])


@pytest.mark.parametrize(
    ("keys", "arguments", "verdict"),
    [
        ({}, [], ("good", "Passed")),
        ({"dataset": [GOOD, BAD], "defaults": {"min_pass_rate": 0.5}}, [], ("good", "Passed")),
        ({"dataset": [GOOD, BAD]}, [], ("bad", "Failed")),
        ({"dataset": [GOOD, BAD], "defaults": {"min_pass_rate": 0.9}}, [], ("bad", "Gate failed")),
        ({"dataset": [BAD, GOOD]}, ["-x"], ("bad", "Stopped early")),
        ({"graders": [CRASH]}, [], ("bad", "Could not check")),
        ({"graders": [{"type": "no-such"}]}, [], ("bad", "Stopped early")),
        ({}, ["--eval-defer-gates"], ("warn", "Gates not checked")),
        ({"dataset": [GOOD | {"skip": "later"}]}, [], ("warn", "Nothing checked")),
        ({}, ["-k", "nothing"], ("warn", "Nothing checked")),
        ({}, ["--eval-min-rule-coverage=1"], ("bad", "Failed")),
    ],
)
def test_the_verdict_is_green_only_for_a_checked_run_that_passed(project, keys, arguments, verdict):
    project.write("checks.py", "def crash(output, case): raise RuntimeError")
    project.suite(**{"target": RECORDED, "dataset": [GOOD], **keys})
    project.run(*BOTH, *arguments)
    assert verdict_of(project) == verdict


def test_what_fails_or_is_skipped_beside_a_passing_suite_is_not_green(project):
    project.suite(target=RECORDED, dataset=[GOOD])
    project.suite("other", target=RECORDED, dataset=[GOOD | {"skip": "later"}])
    project.run(*BOTH)
    assert verdict_of(project) == ("warn", "Not all checked")
    project.write("test_plain.py", "def test_it(): assert False")
    project.run(*BOTH)
    assert verdict_of(project) == ("bad", "Failed")


def test_a_report_that_cannot_be_written_shows_in_those_that_were(project):
    project.suite(target=RECORDED, dataset=[GOOD])
    project.write("taken", "")
    run = project.run("--eval-html=r.html", "--eval-markdown=taken/r.md")
    assert run.status == run.results["exit_status"] == 1
    assert len(run.results["problems"]) == 1
    assert embedded(project)["status"]["tone"] == "bad"


def test_no_drift_is_said_only_if_every_suite_has_a_baseline(project):
    project.suite(target=RECORDED, dataset=[GOOD])
    project.run("--eval-save-baseline")
    project.run(*BOTH)
    assert verdict_of(project) == ("good", "No drift")
    project.suite("other", target=RECORDED, dataset=[GOOD])
    project.run(*BOTH)
    assert verdict_of(project) == ("good", "Passed")
    project.suite(target=RECORDED, dataset=[GOOD | {"output": "no"}])
    project.run(*BOTH, "--eval-save-baseline")
    assert verdict_of(project) == ("warn", "Regression accepted")


def tokens_of(text):
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [token for block in blocks for token in block.children or [block]]


@pytest.mark.parametrize(
    "text",
    ["a | b \\| c", "`x` ``` y `", "<img src=x> </details>", "[a](b) ![c](d) @someone #1 :tada:"],
)
def test_users_text_is_only_ever_code_in_markdown(project, text):
    text = f"{text} MARK {text}"
    graders = [{"id": text, "type": "contains", "value": text, "min_pass_rate": 1}]
    project.suite(
        id=re.sub(r"[/\\]", "", text),
        target=RECORDED,
        dataset=[BAD | {"id": text}],
        graders=graders,
    )
    run = project.run(*BOTH)
    assert run.trials, run.text
    tokens = tokens_of((project.path / "r.md").read_text("utf-8"))
    assert {token.type for token in tokens if "MARK" in token.content} == {"code_inline", "fence"}
    assert [token.content for token in tokens if token.type == "code_inline"].count(text) >= 2
    assert not {token.type for token in tokens} & {"link_open", "image", "html_inline"}


def test_the_markdown_of_a_huge_run_fits_a_comment(project):
    project.suite(target=RECORDED, dataset=[BAD])
    results = Results.model_validate(project.run().results)
    (trial,), info, long = results.trials, results.suites[0].info(), "😀`" * 500
    suites = [info.model_copy(update={"id": f"{n}{long}", "path": str(n)}) for n in range(60)]
    results.trials = [
        replace(trial, path=suite.path, case=f"{n}{long}", reason=f"{n}{long}")
        for suite in suites
        for n in range(45)
    ]
    results.suites = summarise_all(suites, results.trials, [], gated=True)
    text = markdown_report(results)
    assert len(text.encode()) < 65_536
    assert text.startswith("## ❌ Evals: Failed\n\n0 of 2700 trials passed")
    assert "| Suite |" in text
    assert "did not fit" in tokens_of(text)[-3].content


@pytest.mark.parametrize("arguments", [[], ["--eval-subtests"]])
def test_junit_is_valid_whatever_the_text_holds(project, arguments):
    if arguments and not hasattr(pytest, "Subtests"):
        pytest.skip("this pytest has no subtests")
    printable = "]]> <a b=\"'> &#0; 😀"
    text = f"{printable} \0\x08\x1b[31m\x85\ufffe\uffff"
    rows = [{"id": f"{name} {text}", "output": text, "expected": text} for name in "abc"]
    rows += [rows[0] | {"id": "s", "skip": text}, rows[0] | {"id": "x", "xfail": text}]
    rows += [{"id": "e", "output": "crash", "expected": "other"}]
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)).encode())
    code = """
        def judge(output, case):
            if case.id == "e":
                raise RuntimeError("\\0\\ud800\\uffff")
            return {"pass": False, "reason": case.expected + "\\ud800"}
    """
    project.write("checks.py", code)
    graders = [
        {"id": printable, "type": "python", "call": "checks:judge", "min_pass_rate": 1},
        {"type": "label", "min_recall": 1},
        {"type": "contains", "value": "absent"},
    ]
    project.suite(id=printable, target=RECORDED, dataset="rows.jsonl", graders=graders)
    run = project.run("--junitxml=junit.xml", *BOTH, *arguments)
    assert len(run.trials) == 6, run.text
    tests = list(ET.parse(project.path / "junit.xml").iter("testcase"))
    assert sum("gate[" in test.get("name") for test in tests) == 2
    assert {"failure", "error", "skipped"} <= {child.tag for test in tests for child in test}


def test_the_command_reports_the_last_run_with_the_trend_up_to_it(project, monkeypatch):
    project.suite(target=RECORDED, dataset=[GOOD])
    project.run()
    (project.path / "results.json").rename(project.path / "first.json")
    project.suite(target=RECORDED, dataset=[GOOD, BAD])
    project.run()
    project.write(".stageflow/runs/0-empty.json", "")
    project.write(".stageflow/runs/1-cut.json", '{"format":1,"suites":[')
    monkeypatch.chdir(project.write("below/file", "").parent)
    assert report() == 0
    (suite,) = embedded(project, "below/stageflow-report.html")["suites"]
    assert [point["rate"]["text"] for point in suite["trend"]] == ["100%", "50%"]
    assert report("../first.json", "--html=../r.html", "--markdown=../r.md") == 0
    assert verdict_of(project) == ("good", "Passed")
    assert len(embedded(project)["suites"][0]["trend"]) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "no run is kept"),
        (["absent.json"], "there is no file absent.json"),
        (["pytest.ini"], "not valid JSON"),
        (["results.json", "--html=results.json"], "would be overwritten"),
        (["results.json", "--html=pytest.ini/r.html"], "could not be written"),
    ],
)
def test_the_command_explains_bad_input(project, capsys, arguments, words):
    project.write("results.json", Results(**EMPTY_RUN).model_dump_json())
    assert report(*arguments) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "model"),
    [("Run", Results), ("Suite", SuiteSummary), ("Trial", TrialResult), ("Grade", Grade)],
)
def test_the_manual_lists_the_fields_of_the_results_file(column, model):
    assert doc("formats").listed(f"{column} field") == set(model.__pydantic_fields__)
