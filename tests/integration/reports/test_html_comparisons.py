"""A suite beside its baseline, and its variants beside each other, in the HTML report."""

import shlex

import pytest
from harness import OPENAI, cases, desk

pytestmark = pytest.mark.slow

SCRIPTED = {"kind": "prompt", "model": "scripted/script.yaml", "prompt": "{{ input }}"}


def test_a_regression_says_what_changed_and_leads_to_its_extra_trials(
    project, report, run_and_open
):
    project.write("script.yaml", [{"say": "question"}])
    project.suite(target=SCRIPTED, dataset=cases(2), defaults={"repeats": 3})
    project.run("--eval-save-baseline")
    project.write("script.yaml", [{"when": {"user": "1"}, "say": "no"}, {"say": "question"}])
    project.run("-k", "c0")
    project.run("--eval-model=scripted/./script.yaml")
    run = run_and_open()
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


def test_was_and_now_marks_the_words_and_the_edit(project, report, server, run_and_open):
    desk(project, count=2)
    server.answer = lambda call: "A fine question."
    project.run("--eval-save-baseline")
    project.write("desk.md", "Be curt.")
    server.answer = lambda call: "A fine <b>mess</b>."
    run_and_open()
    assert (report.texts(".diff del"), report.texts(".diff ins")) == (["helpful"], ["curt"])
    assert report.texts(".sides del") == ["question"] * 2
    assert report.texts(".sides ins") == ["<b>mess</b>"] * 2


def test_variants_stand_side_by_side(project, report, run_and_open):
    project.write("script.yaml", [{"say": "question"}])
    project.write("other.yaml", [{"say": "no"}])
    variants = {"old": {}, "new": {"model": "scripted/other.yaml"}}
    project.suite(target=SCRIPTED, dataset=cases(8), variants=variants)
    run_and_open(place="compare")
    assert "new is worse than old: -100 points" in report.text()
    assert [row[:12] for row in report.texts("tbody tr")[:2]] == ["old 8/8 100%", "new 0/8 0% 0"]
    dot, zero = (report.page.locator(f".plot .bad .{n}").bounding_box() for n in ("dot", "mark"))
    assert dot["x"] < zero["x"]
    project.write("other.yaml", [{"when": {"user": "3"}, "say": "no"}, {"say": "a question"}])
    run_and_open(place="compare")
    report.follow("Where they disagree")
    assert (report.texts("h2"), report.texts(".sides p.text")) == (["c3"], ["question", "no"])
    report.page.get_by_label("Show").select_option("answers")
    assert report.text("[role=status]") == "8 of 8 cases"


def test_the_cheapest_model_and_the_rates_by_tag_are_plotted(project, report, server, run_and_open):
    dataset = cases(40, tags=["easy"])
    dataset[0] |= {"input": "no", "tags": ["hard"]}
    project.suite(dataset=dataset)
    compare = ("--eval-model=openai/gpt-4o", "--eval-compare=openai/gpt-4o-mini")
    run_and_open(*compare)
    assert "Cheapest within 10 points: openai/gpt-4o-mini" in report.text(".comparison")
    dear, cheap = (each.bounding_box() for each in report.page.locator(".chart circle").all())
    assert (cheap["x"] < dear["x"], cheap["y"]) == (True, dear["y"])
    assert report.texts(".tags .value")[:2] == ["0% (0-95%)", "100% (89-100%)"]


def test_equal_points_stand_side_by_side(project, report, server, run_and_open):
    variants = {name: {"model": OPENAI} for name in "abc"}
    desk(project, count=2, variants=variants)
    run_and_open("--eval-margin=0.1")
    lefts = sorted(each.bounding_box()["x"] for each in report.page.locator(".chart circle").all())
    assert len(lefts) == 3
    assert min(lefts[1] - lefts[0], lefts[2] - lefts[1]) >= 16
