"""The HTML report, in a real browser. The browser lasts for this module and no longer."""

import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from apps import app, point_apps_at
from browser import Report, chromium
from harness import OPENAI, REPOSITORY, cases, desk

from pytest_stageflow.core.output import Effect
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
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("home")) as browser:
        yield Report(browser.new_page())


@pytest.fixture
def report(tab):
    tab.page.set_viewport_size({"width": 1200, "height": 800})
    tab.page.emulate_media(color_scheme="light")
    tab.complaints.clear()
    tab.requests.clear()
    yield tab
    assert tab.complaints == []
    assert [url for url in tab.requests if not url.partition("#")[0].endswith("/r.html")] == []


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


def run_and_open(project, report, *arguments, place=""):
    run = project.run("--eval-html=r.html", *arguments)
    report.open(project.path / "r.html", place)
    return run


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


def test_a_regression_says_what_changed_and_leads_to_its_extra_trials(project, report):
    project.write("script.yaml", [{"say": "question"}])
    project.suite(target=SCRIPTED, dataset=cases(2), defaults={"repeats": 3})
    project.run("--eval-save-baseline")
    project.write("script.yaml", [{"when": {"user": "1"}, "say": "no"}, {"say": "question"}])
    project.run("-k", "c0")
    project.run("--eval-model=scripted/./script.yaml")
    run = run_and_open(project, report)
    assert report.text(".verdict.bad h1") == "Regressed"
    assert "changed since the baseline: script.yaml" in report.text(".verdict")
    report.follow("Trend")
    assert report.page.get_by_role("img", name="Pass rate by run: 100%, 50%").is_visible()
    partial, other_model = report.page.locator("circle.apart title").all_text_contents()
    assert partial.endswith("Does not compare: 1 of 2 cases")
    assert other_model.endswith("Does not compare: on scripted/./script.yaml")
    report.follow("Compare")
    assert report.text(".plot .bad .value").startswith("-50 (")
    assert report.text("tbody tr").startswith("c1 3/3 0/3 ✕ Regressed")
    assert report.page.locator("td .cell").count() == len(run.results["extra_trials"]) > 0
    report.follow("c1, run 4: Failed")
    assert "It counts in no score" in report.text()
    assert project.run(*shlex.split(report.text(".command pre"))[1:]).results["extra_trials"]


def test_a_failure_group_leads_to_its_trials(project, report):
    answers = [f"No order {n}." for n in range(3)] + [f"{MARKUP} {n}" for n in range(2)]
    dataset = [{"id": f"c{n}", "output": text} for n, text in enumerate(answers)]
    project.suite(target={"kind": "recorded"}, dataset=dataset)
    run_and_open(project, report)
    report.follow('3 cases failed contains: answers like "No order #."')
    assert report.text("[role=status]") == "3 trials in 3 cases"
    report.page.get_by_label("Failure group").select_option(index=2)
    assert report.text("[role=status]") == "2 trials in 2 cases"


def test_was_and_now_marks_the_words_and_the_edit(project, report, server):
    desk(project, count=2)
    server.answer = lambda call: "A fine question."
    project.run("--eval-save-baseline")
    project.write("desk.md", "Be curt.")
    server.answer = lambda call: "A fine <b>mess</b>."
    run_and_open(project, report)
    assert (report.texts(".diff del"), report.texts(".diff ins")) == (["helpful"], ["curt"])
    assert report.texts(".sides del") == ["question"] * 2
    assert report.texts(".sides ins") == ["<b>mess</b>"] * 2


def test_variants_stand_side_by_side(project, report):
    project.write("script.yaml", [{"say": "question"}])
    project.write("other.yaml", [{"say": "no"}])
    variants = {"old": {}, "new": {"model": "scripted/other.yaml"}}
    project.suite(target=SCRIPTED, dataset=cases(8), variants=variants)
    run_and_open(project, report, place="compare")
    assert "new is worse than old: -100 points" in report.text()
    assert [row[:12] for row in report.texts("tbody tr")[:2]] == ["old 8/8 100%", "new 0/8 0% 0"]
    dot, zero = (report.page.locator(f".plot .bad .{n}").bounding_box() for n in ("dot", "mark"))
    assert dot["x"] < zero["x"]
    project.write("other.yaml", [{"when": {"user": "3"}, "say": "no"}, {"say": "a question"}])
    run_and_open(project, report, place="compare")
    report.follow("Where they disagree")
    assert (report.texts("h2"), report.texts(".sides p.text")) == (["c3"], ["question", "no"])
    report.page.get_by_label("Show").select_option("answers")
    assert report.text("[role=status]") == "8 of 8 cases"


def test_the_cheapest_model_and_the_rates_by_tag_are_plotted(project, report, server):
    dataset = cases(40, tags=["easy"])
    dataset[0] |= {"input": "no", "tags": ["hard"]}
    project.suite(dataset=dataset)
    compare = ("--eval-model=openai/gpt-4o", "--eval-compare=openai/gpt-4o-mini")
    run_and_open(project, report, *compare)
    assert "Cheapest within 10 points: openai/gpt-4o-mini" in report.text(".comparison")
    dear, cheap = (each.bounding_box() for each in report.page.locator(".chart circle").all())
    assert (cheap["x"] < dear["x"], cheap["y"]) == (True, dear["y"])
    assert report.texts(".tags .value")[:2] == ["0% (0-95%)", "100% (89-100%)"]


def test_a_mutated_rule_leads_to_the_runs_without_it(project, report):
    project.write("script.yaml", [{"when": {"system": "Ask"}, "say": "question"}, {"say": "no"}])
    project.suite(
        target=SCRIPTED | {"system": "Be kind. Ask first."},
        rules=[{"id": "ask", "text": "Ask first."}],
        dataset=cases(1, rules=["ask"]),
    )
    run_and_open(project, report, "--eval-mutate", place="rule?suite=demo&id=ask")
    assert "Mutation caught" in report.text("header.rule")
    report.page.locator(".runs div:has(> dt:text-is('Rule deleted')) .cell").click()
    assert report.text(".viewer .steps").endswith("Assistant no")
    report.follow("Open this trial")
    assert report.text(".command pre") == "pytest demo.eval.yaml --eval-mutate"


def test_an_agents_run_shows_calls_files_and_code(project, report):
    project.play(builtin=["Write"], target={"workspace": {"files": {"a.py": "x = 0\n"}}})
    call = {"tool": "Write", "args": {"file_path": "a.py", "content": "x = 1\n"}}
    reply = "The question is in `a.py`:\n\n````html\n<b>bold</b>\n```\n````\nDone."
    project.write(
        "script.yaml", [{"when": {"result": ""}, "say": reply}, {"say": "Wait.", "call": call}]
    )
    run_and_open(project, report, place="trial?suite=demo&case=c0&repeat=1")
    assert report.texts(".speaker") == ["User", "Assistant", "Tool 1", "Assistant"]
    assert report.text(".call").startswith("Tool 1 Write Ran file_path a.py content x = 1")
    assert report.texts(".steps > li:last-child code") == ["a.py", "<b>bold</b> ```"]
    assert report.texts(".diff > div") == ["1 − x = 0", "1 + x = 1"]  # noqa: RUF001


def test_an_apps_model_calls_stand_on_a_timeline(project, report, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = lambda call: time.sleep(0.02) or f"On {call.last}"
    app(project, "def answer(input):\n    return ask(ask(input))")
    run_and_open(project, report, place="trial?suite=demo&case=c0&repeat=1")
    first, second = (bar.bounding_box() for bar in report.page.locator(".track span").all())
    assert first["x"] + first["width"] <= second["x"] + 8  # times are rounded to milliseconds
    report.page.get_by_text("2. gpt-4o-mini").click()
    report.page.locator(".timeline .steps").wait_for()
    shown = report.text(".timeline")
    assert "1 message as in the call before User On question 0 Reply On On question 0" in shown


def test_users_text_stays_text_on_every_page(project, report):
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
    run = run_and_open(project, report)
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


def test_a_run_with_no_trials_has_every_page(project, report):
    run_and_open(project, report)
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


def test_marks_download_as_labels_that_show_the_judge_what_it_saw(project, report, server):
    replies = ["=1+1", "+x;=2", '-1, "so"\r\n@a', "\t=שלום ", "007"]
    dataset = [{"id": f"={n}", "input": f"@{n}", "output": text} for n, text in enumerate(replies)]
    call = {"id": "1", "function": {"name": "find", "arguments": '{"n": 12345678901234567891}'}}
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    dataset.append({"id": "chat", "output": [*chat, {"role": "assistant", "content": "=Done"}]})
    grader = {"id": "kind", "type": "rubric", "rubric": "Kind.", "judge": OPENAI}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
    server.says("", judge={"pass": True})
    run_and_open(project, report, place="label")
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


def test_disputed_grades_come_first_and_stay_out_of_the_sample(project, report):
    verdicts = [{"when": {"user": "rude"}, "say": '{"pass": false}'}, {"say": '{"pass": true}'}]
    project.write("judge.yaml", verdicts)
    dataset = [*cases(30, outputs=["kind"]), {"id": "flaky", "outputs": ["kind", "rude"]}]
    grader = {"type": "rubric", "rubric": "Kind.", "judge": "scripted/judge.yaml"}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
    run_and_open(project, report, place="label")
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


def test_marks_outlive_the_report_being_written_again(project, report):
    judged_suite(project)
    run_and_open(project, report, place="label")
    report.page.keyboard.press("r")
    report.page.keyboard.press("w")
    run_and_open(project, report, place="label")
    assert "Random sample 1 pass, 1 fail" in report.text()


def test_a_double_click_marks_one_grade(project, report):
    judged_suite(project)
    run_and_open(project, report, place="label")
    report.page.get_by_role("button", name="Right").dblclick()
    assert "2 of 3" in report.text()


def test_a_weak_grader_is_named_first_and_what_got_through_is_not_green(project, report):
    dataset = [{"id": f"c{n}", "input": f"q{n}", "output": f"Answer {n}."} for n in range(60)]
    grader = {"id": "anything", "type": "regex", "pattern": "."}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
    run_and_open(project, report, "--eval-check-graders")
    assert report.page.locator(".remarks").get_by_text("anything").bounding_box()["y"] < 400
    report.follow("c0")
    assert report.text(".page-head .badge.bad") == "✕ Got through"
    assert report.page.locator(".grades .badge.good").count() == 0


def test_search_finds_model_calls_and_letters_in_either_form(project, report, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    app(project, 'def answer(input):\n    return ask(input, system="At the cafe\\u0301.")')
    run_and_open(project, report, place="trials?search=caf%C3%A9")
    assert report.text("[role=status]") == "1 trial in 1 case"


def test_the_xfailed_filter_finds_as_many_as_are_counted(project, report):
    dataset = [
        {"id": "known", "output": "no", "xfail": "a known miss"},
        {"id": "mended", "output": "yes", "xfail": "a known miss"},
        *({"id": f"miss{n}", "output": "no"} for n in range(2)),
        *({"id": f"hit{n}", "output": "yes"} for n in range(3)),
    ]
    graders = [{"type": "contains", "value": "yes"}]
    defaults = {"min_pass_rate": 0.5, "repeats": 1}
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=graders, defaults=defaults)
    run_and_open(project, report)
    assert "3 xfailed" in report.text()
    report.go("trials?outcome=xfailed")
    assert report.text("[role=status]") == "3 trials in 3 cases"


def test_a_collection_error_has_its_line_and_fix(project, report):
    project.suite(graders=[{"type": "contians"}])
    run_and_open(project, report)
    assert "demo.eval.yaml:" in report.text(".remarks")
    assert 'fix: did you mean "contains"' in report.text(".remarks")


def test_equal_points_stand_side_by_side(project, report, server):
    variants = {name: {"model": OPENAI} for name in "abc"}
    desk(project, count=2, variants=variants)
    run_and_open(project, report, "--eval-margin=0.1")
    lefts = sorted(each.bounding_box()["x"] for each in report.page.locator(".chart circle").all())
    assert len(lefts) == 3
    assert min(lefts[1] - lefts[0], lefts[2] - lefts[1]) >= 16


def test_effects_stand_between_the_model_calls(project, report, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    app(project, "def answer(input):\n    ask('first')\n    return ask(input)")
    results = Results.model_validate(project.run().results)
    output = results.trials[0].output
    for call, start in zip(output["model_calls"], (0, 60), strict=True):
        call.update(started_ms=start, latency_ms=20)
    refund = Effect(name="POST /refunds", args={"cents": 1250}, started_ms=25, latency_ms=30)
    output["effects"] = [refund.model_copy(update={"replayed": True}).model_dump()]
    report.open(project.write("r.html", html_report(results)), "trial?suite=demo&case=c0&repeat=1")
    assert report.texts(".timeline .model")[1].startswith("2. POST /refunds")
    report.page.locator(".timeline summary").nth(1).click()
    assert "replayed" in report.text(".timeline .facts")


def test_a_broken_run_stands_beside_the_clean_one(project, server, report, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    run_and_open(app(project), report, "--eval-fault=1:length")
    assert report.texts(".steps-taken li") == [
        "gpt-4o-mini → question 0 (stop)",
        "gpt-4o-mini → quest (length)",
    ]
