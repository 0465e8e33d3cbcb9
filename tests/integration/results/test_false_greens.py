"""Ways in which a run could pass without having checked what it claims."""

import pytest
from harness import OPENAI
from loopback import Fail, Say

RECORDED = {"kind": "recorded"}


@pytest.mark.parametrize(
    "reply",
    [
        '{"reason": "a "b" c", "checks": [{"pass": true}], "pass": false}',
        '{"pass": false, "reason": "x", "pass": true}',
        'I cannot grade this. Format: {"pass": true}',
        '{"pass": ""}',
    ],
)
def test_a_muddled_judge_is_an_error(project, server, reply):
    server.says(None, judge=reply)
    assert project.grade({"type": "rubric", "rubric": "Good."}, "Hi")["outcome"] == "error"


def test_a_reply_that_broke_off_is_asked_for_again(project, server, quick_retries):
    project.suite()
    server.answer = lambda call: Say("quest", finish="error") if call.number == 1 else call.last
    assert (project.run().outcomes, len(server.calls)) == ({"passed": 1}, 2)


DIFFERS = {"path": "payload.n", "op": "not_equals", "value": "{{ expected.n }}"}


@pytest.mark.parametrize(
    "grader",
    [
        {"type": "field", "checks": [DIFFERS]},
        {"type": "field", "checks": [DIFFERS | {"op": "equals"}], "negate": True},
        {"type": "reference", "path": "payload", "negate": True},
    ],
)
def test_a_tables_text_does_not_pass_for_a_different_number(project, grader):
    project.write("t.csv", 'id,output:json,expected.n\nsame,{"n":3},3\nother,{"n":4},3\n')
    project.suite(target=RECORDED, dataset="t.csv", graders=[grader])
    run = project.run()
    assert [trial["outcome"] for trial in run.trials] == ["error", "passed"]
    assert "NAME:json" in run.words
    assert project.grade(grader, {"n": 3}, expected={"n": "3"})["outcome"] == "passed"


def test_stray_tags_are_pointed_out(project):
    rows = [{"q": "question", "id": tag, "tags": [tag]} for tag in ("safe", "Safe")]
    project.suite(dataset=rows, graders=[{"type": "regex", "pattern": "q", "when": ["safe", "x"]}])
    words = project.run().words
    assert 'passes over the cases tagged "Safe"' in words
    assert 'no case has the tag "x"' in words


@pytest.mark.parametrize("reply", ['{"a": "\\ud83d"}', "[" * 300 + "]" * 300])
def test_json_that_no_report_could_hold_is_graded_as_text(project, server, reply):
    project.suite()
    server.says(reply)
    run = project.run()
    assert (run.trial["outcome"], run.output["payload"]) == ("failed", None)


def test_a_key_in_any_header_is_hidden(project, server):
    params = {"extra_headers": {"X-Gateway": "Bearer made-up-0123456789"}}
    project.suite(defaults={"model": {"name": OPENAI, "params": params}})
    server.answer = lambda call: Fail(400, call.headers["x-gateway"])
    run = project.run()
    assert "[redacted X-Gateway]" in run.words
    assert "made-up-0123456789" not in run.text + str(run.results)


def test_an_xfail_mark_does_not_excuse_a_check_that_could_not_be_made(project):
    test = """
        import pytest
        @pytest.mark.xfail
        def test_it(stageflow):
            stageflow.check("a", {"type": "rubric", "rubric": "Good."})
    """
    project.write("test_it.py", test)
    assert project.run().status == 1
