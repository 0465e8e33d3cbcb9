"""The verdict of a whole pytest run, as it is printed and stored."""

RECORDED = {"kind": "recorded"}
GOOD, BAD = {"id": "good", "output": "question"}, {"id": "bad", "output": "no"}


def test_a_printed_reply_is_no_command_either(project):
    project.write("app.py", "def answer(input):\n print(input)\n return input")
    target = {"kind": "python", "call": "app.py:answer"}
    project.suite(target=target, dataset=[{"input": "a\n::error::x"}], defaults={"concurrency": 1})
    run = project.run()
    assert run.text.count(":\\:error::x") == 3
    assert "::error" not in run.text


def test_a_misspelt_tag_fails_the_run(project):
    dataset = [GOOD | {"tags": ["safety"]}, GOOD | {"id": "b", "tags": ["saftey"]}]
    graders = [{"type": "contains", "value": "q", "when": when} for when in ([], ["safety"])]
    project.suite(target=RECORDED, dataset=dataset, graders=graders)
    run = project.run("--eval-markdown=r.md")
    assert (run.status, run.results["verdict"]["id"]) == (1, "could_not_check")
    assert "saftey" in (project.path / "r.md").read_text("utf-8")


def test_an_amber_verdict_fails_only_a_strict_run(project):
    project.suite(target=RECORDED, dataset=[GOOD | {"xfail": "known"}])
    assert project.run().status == 0
    assert project.run("--eval-strict").status == 1
    project.write("pytest.ini", "[pytest]\nstageflow_strict = true")
    run = project.run()
    assert (run.status, run.results["verdict"]["level"]) == (1, "warn")


def test_a_passing_suite_takes_two_lines_and_the_verdict_comes_last(project):
    project.suite(target=RECORDED, dataset=[GOOD, BAD], defaults={"min_pass_rate": 0.5})
    lines = project.run("-k", "good").text.partition("= stageflow =")[2].splitlines()[1:-1]
    assert lines == [
        "demo  1/1 passed  100% (95% interval 5-100%)  1 of 2 cases",
        "  gate passed: min_pass_rate 1.00, needs 0.50 (1 of 1 passed; 1 of 2 cases)",
        "  no baseline",
        "",
        "1 of 1 trial passed  cost $0.00  0 of 0 calls replayed",
        "Verdict: Passed",
        "Next: stageflow-eval report",
    ]
    assert "pass@1" in project.run("-v").text


def test_a_regressed_trial_is_no_harmless_xfail(project):
    project.suite(target=RECORDED, dataset=[GOOD | {"output": None, "outputs": ["question"] * 9}])
    project.run("--eval-save-baseline")
    project.suite(target=RECORDED, dataset=[GOOD | {"output": None, "outputs": ["no"] * 9}])
    run = project.run("-rx", "--eval-cache=only")
    assert "good[r1] - REGRESSED" in run.words
    assert "9 trials that pytest shows as xfailed made a gate fail" in run.words
    assert "Next: pytest demo.eval.yaml --eval-cache=only -v --xfail-tb" in run.text


def test_a_miss_that_a_test_expects_leaves_the_run_green(project):
    code = """
        import pytest

        def test_the_grader_catches_it(stageflow):
            with pytest.raises(AssertionError):
                stageflow.check("no", {"type": "contains", "value": "yes"})
    """
    project.write("test_app.py", code)
    run = project.run()
    assert (run.status, run.results["verdict"]["level"]) == (0, "pass")


def test_the_last_run_is_the_one_that_could_not_start(project):
    project.suite(target=RECORDED, dataset=[GOOD])
    project.run()
    project.suite(target={"kind": "pyhton"})
    assert project.pytester.runpytest_inprocess().ret == 2
    project.command("report", "--markdown=r.md")
    text = (project.path / "r.md").read_text("utf-8")
    assert text.startswith("## ❌ Evals: Stopped early")
    assert "could not be collected: demo.eval.yaml" in text
