"""The HTML report's overview, grid and rules, and what holds on every page."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from apps import app, point_apps_at
from harness import REPOSITORY, cases

from pytest_stageflow.reports.html.page import html_report
from pytest_stageflow.results.calibration import Calibration
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.summaries import summarise_all

pytestmark = pytest.mark.slow

MARKUP = '</script><!--<script><img src=x onerror="document.title=1"> {0} &amp;'
SCRIPTED = {"kind": "prompt", "model": "scripted/script.yaml", "prompt": "{{ input }}"}
RULE_PAGE = "rule?suite=runbook-interview&id=hand-off-an-outage"
TRIAL_PAGE = "trial?suite=guide-depth&case=plus-price&repeat=2"


@pytest.fixture(scope="module")
def examples(tab, tmp_path_factory):
    """The report of the examples, replayed from their recordings."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(REPOSITORY / "examples/evals", folder / "evals")
    (folder / "pytest.ini").write_text("[pytest]\n")
    plugins = ["-p", "xdist.plugin", "-p", "pytest_stageflow.plugin"]
    command = [sys.executable, "-m", "pytest", *plugins, "--eval-cache=only", "--eval-html=r.html"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return folder / "r.html"


def test_the_verdict_comes_first_and_then_a_card_a_suite(report, examples):
    report.open(examples)
    assert report.text().startswith("✓ Passed")
    card = report.text(".card:has-text('ticket-triage')")
    for figure in (
        "71%",
        "95% interval",
        "Score 0.71",
        "pass^2 67%",
        "Cost $0.00",
        "20.9 s",
    ):
        assert figure in card
    assert report.texts(".matrix tbody tr")[0] == "account 5 3 0 1.00 0.62 0.77"


def test_the_grid_filters_and_its_address_keeps_the_filters(report, examples):
    report.open(examples, "trials")
    page = report.page
    page.get_by_label("Suite").select_option("guide-depth")
    assert page.locator(".grid .cell").count() == 30
    page.get_by_label("Outcome").select_option("flaky")
    page.get_by_label("Tag").select_option("how-to")
    assert report.texts(".name a") == ["export-steps"]
    page.get_by_label("Tag").select_option("")
    page.get_by_label("Outcome").select_option("failed")
    page.get_by_label("Grader").select_option("brief")
    page.reload()
    assert report.text("[role=status]").startswith("4 trials in")
    for row in page.locator(".grid > li").all():
        passed, squares = row.locator(".cell.good").count(), row.locator(".cell").count()
        assert row.locator(".value").inner_text() == f"{passed}/{squares}"
    report.go("trials")
    page.get_by_role("searchbox").fill("HOLDS 200 notes.")  # in a reply, and nowhere in the grid
    assert "free-limit" in report.texts(".name a")
    page.get_by_label("Look in").select_option("replies")
    for search, is_found in (("200 holds", True), ('"200 holds"', False), ("“holds 200”", True)):
        page.get_by_role("searchbox").fill(search)
        assert ("free-limit" in report.texts(".name a")) == is_found, search
    page.get_by_label("Look in").select_option("inputs")
    assert "No trial matches" in report.text()


def test_the_keyboard_reaches_a_trial_and_comes_back_to_it(report, examples):
    report.open(examples, "trials")
    press = report.page.keyboard.press
    fields = report.page.locator(".filters .field").count()
    for key in ("/", *["Tab"] * fields, "ArrowDown", "ArrowRight"):
        press(key)
    report.after(lambda: press("Enter"))
    assert report.page.url.endswith(TRIAL_PAGE)
    assert "says-the-point ✕ Failed" in report.text(".grades")
    assert 'missing "6"' in report.text(".grades")
    report.after(report.page.go_back)
    assert report.page.locator(":focus").get_attribute("aria-label") == "plus-price, run 2: Failed"


def test_a_rule_has_a_page_with_its_cases_and_each_run(report, examples):
    report.open(examples, "rules")
    assert len(report.texts(".rules > li")) == 3 + 11  # help-desk's and runbook-interview's
    report.follow("hand-off-an-outage")
    head = report.text("header.rule")
    for words in (
        "Must do",
        "As written by a model",
        "Kept in 1 of 4",
        "Lightly tested",
        "5 times",
    ):
        assert words in head
    assert report.texts(".thread h2") == ["Easy", "Medium", "Hard", "Near miss"]
    medium = ".thread > li:nth-child(2)"
    assert "What the test expected, as a model wrote it" in report.text(medium)
    assert "it went to a person in 1, and stayed with the agent in 4." in report.text(medium)
    report.page.locator(medium).get_by_label("run 5: Kept").click()
    assert '"handoff": true' in report.text(f"{medium} .steps")
    for steps_shown in (1, 2):
        report.page.locator(f"{medium} .replay").click()
        assert report.page.locator(f"{medium} .steps > li:visible").count() == steps_shown


def test_every_page_fits_a_phone_and_both_themes_work(report, examples):
    report.page.set_viewport_size({"width": 340, "height": 700})
    report.open(examples)
    for place in ("trials", "compare", "trend", "rules", RULE_PAGE, TRIAL_PAGE, "overview"):
        report.go(place)
        assert "Not in this report" not in report.text("h1")
        assert report.page.evaluate("document.documentElement.scrollWidth") == 340, place
    background = "getComputedStyle(document.body).backgroundColor"
    light = report.page.evaluate(background)
    report.page.emulate_media(color_scheme="dark")
    assert report.page.evaluate(background) != light
    report.page.get_by_label("Switch between light and dark").click()
    report.page.reload()
    assert report.page.evaluate(background) == light
    report.page.get_by_label("Switch between light and dark").click()
    report.go("trial?suite=gone")
    assert report.text("h1") == "Not in this report"


def test_a_failure_group_leads_to_its_trials(project, report, run_and_open):
    answers = [f"No order {n}." for n in range(3)] + [f"{MARKUP} {n}" for n in range(2)]
    dataset = [{"id": f"c{n}", "output": text} for n, text in enumerate(answers)]
    project.suite(target={"kind": "recorded"}, dataset=dataset)
    run_and_open()
    report.follow('3 cases failed contains: answers like "No order #."')
    assert report.text("[role=status]") == "3 trials in 3 cases"
    report.page.get_by_label("Failure group").select_option(index=2)
    assert report.text("[role=status]") == "2 trials in 2 cases"


def test_a_mutated_rule_leads_to_the_runs_without_it(project, report, run_and_open):
    project.write("script.yaml", [{"when": {"system": "Ask"}, "say": "question"}, {"say": "no"}])
    project.suite(
        target=SCRIPTED | {"system": "Be kind. Ask first."},
        rules=[{"id": "ask", "text": "Ask first."}],
        dataset=cases(1, rules=["ask"]),
    )
    run_and_open("--eval-mutate", place="rule?suite=demo&id=ask")
    assert "Mutation caught" in report.text("header.rule")
    report.page.locator(".runs div:has(> dt:text-is('Rule deleted')) .cell").click()
    assert report.text(".viewer .steps").endswith("Assistant no")
    report.follow("Open this trial")
    assert report.text(".command pre") == "pytest demo.eval.yaml --eval-mutate"


def test_users_text_stays_text_on_every_page(project, report, run_and_open):
    name = f"it's $(x) #?&%20 {MARKUP}"
    project.write("script.yaml", [{"say": f"{MARKUP}\x1b[31m\u202e"}])
    case = {"id": name, "title": MARKUP, "input": MARKUP, "tags": [MARKUP], "rules": ["r"]}
    project.suite(
        description=MARKUP,
        target=SCRIPTED | {"system": "{% raw %}" + MARKUP + "{% endraw %}"},
        rules=[{"id": "r", "text": MARKUP}],
        dataset=[case | {"expected": MARKUP}],
        graders=[{"id": MARKUP, "type": "label"}],
    )
    run = run_and_open()
    assert run.trials, run.text
    for step in ("Rules", "r", "Trials", "Overview", name):
        report.follow(step)
        assert MARKUP in report.text()
        assert report.page.locator("img, main script").count() == 0
    report.page.reload()
    assert report.text("h1") == name
    assert report.text(".steps").endswith(r"\u001b[31m\u202e")
    command = report.page.locator(".command pre").text_content()
    assert project.run(*shlex.split(command)[1:]).trial["case"] == name


def test_the_policy_refuses_any_other_script_or_request(report, examples, server):
    report.open(examples)
    attempt = "url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')"
    assert report.page.evaluate(attempt, server.url) == "refused"
    with pytest.raises(Exception, match="TrustedHTML"):
        report.page.evaluate("() => { document.body.innerHTML = '<b>' }")
    assert any("Content Security Policy" in complaint for complaint in report.complaints)
    report.complaints.clear()


def test_a_run_with_no_trials_has_every_page(report, run_and_open):
    run_and_open()
    assert report.text(".verdict.warn h1") == "Nothing checked"
    for name in ("Trials", "Compare", "Trend", "Rules", "Label"):
        report.follow(name)
        assert report.texts(".empty")


def test_a_large_run_is_shown_in_parts_with_its_corrected_rate(project, report):
    project.suite(target={"kind": "recorded"}, dataset=cases(1, output="question"))
    results = Results.model_validate_json(json.dumps(project.run().results))
    (trial,), info = results.trials, results.suites[0].info()
    counts = {"true_positives": 18, "false_negatives": 2, "true_negatives": 17}
    judge = Calibration(fingerprint="", judge="", false_positives=3, **counts)
    info.calibrations = {"contains": judge}
    results.trials = [replace(trial, case=f"c{n}", input=n) for n in range(250)]
    results.suites = summarise_all([info], results.trials, [], gated=True)
    report.open(project.write("r.html", html_report(results).encode()))
    assert "Corrected for the judge's errors: 100%" in report.text(".graders")
    report.follow("Trials")
    for rows in (200, 250):
        report.page.locator(".more:visible").click()
        assert report.page.locator(".grid > li").count() == rows
    report.after(report.page.locator(".grid .cell").last.click)
    assert report.text(".steps").startswith("Input 249")
    report.after(report.page.go_back)
    assert report.page.locator(":focus").get_attribute("aria-label") == "c249, run 1: Passed"
    assert 0 < report.page.locator(":focus").bounding_box()["y"] < 800


def test_a_weak_grader_is_named_first_and_what_got_through_is_not_green(
    project, report, run_and_open
):
    dataset = [{"id": f"c{n}", "input": f"q{n}", "output": f"Answer {n}."} for n in range(60)]
    grader = {"id": "anything", "type": "regex", "pattern": "."}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
    run_and_open("--eval-check-graders")
    assert report.page.locator(".remarks").get_by_text("anything").bounding_box()["y"] < 400
    report.follow("c0")
    assert report.text(".page-head .badge.bad") == "✕ Got through"
    assert report.page.locator(".grades .badge.good").count() == 0


def test_search_finds_model_calls_and_letters_in_either_form(
    project, report, server, monkeypatch, run_and_open
):
    point_apps_at(server.url, monkeypatch)
    app(project, 'def answer(input):\n    return ask(input, system="At the cafe\\u0301.")')
    run_and_open(place="trials?search=caf%C3%A9")
    assert report.text("[role=status]") == "1 trial in 1 case"


def test_the_xfailed_filter_finds_as_many_as_are_counted(project, report, run_and_open):
    dataset = [
        {"id": "known", "output": "no", "xfail": "a known miss"},
        {"id": "mended", "output": "yes", "xfail": "a known miss"},
        *({"id": f"miss{n}", "output": "no"} for n in range(2)),
        *({"id": f"hit{n}", "output": "yes"} for n in range(3)),
    ]
    graders = [{"type": "contains", "value": "yes"}]
    defaults = {"min_pass_rate": 0.5, "repeats": 1}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=graders, defaults=defaults)
    run_and_open()
    assert "3 xfailed" in report.text()
    report.go("trials?outcome=xfailed")
    assert report.text("[role=status]") == "3 trials in 3 cases"


def test_a_collection_error_has_its_line_and_fix(project, report, run_and_open):
    project.suite(graders=[{"type": "contians"}])
    run_and_open()
    assert "demo.eval.yaml:" in report.text(".remarks")
    assert 'fix: did you mean "contains"' in report.text(".remarks")
