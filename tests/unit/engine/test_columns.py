"""Answers stay away from the target, and a first case is not taken for the header."""

import pytest

WHOLE = {"kind": "python", "call": "app.py:whole"}
APP = """
def whole(input): return repr(input)
def named(question, answer): return f"{question} {answer}"
def picks(input): return input["answer"]
def greets(input): return "Hello, {city}".format(**input)
def by_sku(sku): return sku
def right(output, case): return case.input["ideal"] in output.final_reply
"""


def run(bench, column, grader, target=WHOLE):
    bench.write("app.py", APP)
    bench.suite(target=target, dataset=[{"question": "Where?", column: "Lima"}], graders=[grader])
    return bench.run()


@pytest.mark.parametrize(
    ("column", "grader"),
    [
        ("answer", {"type": "contains", "value": "{{ answer }}"}),
        ("Gold", {"type": "contains", "value": "{{ input.Gold | lower }}"}),
        ("Right answer", {"type": "contains", "value": "{{ input['Right answer'] }}"}),
        ("capital", {"type": "contains", "value": "{{ capital }}"}),
        ("capital", {"type": "distance", "value": "{{ input.capital }}", "max_edits": 0}),
        ("capital", {"type": "label", "expected": "input.capital"}),
        ("label", {"type": "python", "expr": "case.input.label in output.final_reply"}),
        ("ideal", {"type": "python", "call": "app.py:right"}),
        ("expected_output", {"type": "regex", "pattern": "Lima"}),
    ],
)
def test_the_answer_does_not_reach_the_target(bench, column, grader):
    assert run(bench, column, grader).output["final_reply"] == "{'question': 'Where?'}"


@pytest.mark.parametrize(
    ("column", "value", "call"),
    [
        ("answer", "{{ answer }}", "named"),
        ("city", "{{ city }}", "greets"),
        ("capital", "{{ question }}", "whole"),
        ("answer", "Lima", "whole"),
    ],
)
def test_other_input_does(bench, column, value, call):
    grader, target = {"type": "contains", "value": value}, WHOLE | {"call": f"app.py:{call}"}
    assert run(bench, column, grader, target).trial["outcome"] == "passed"


def test_an_app_that_misses_the_key_is_told_why(bench):
    grader = {"type": "contains", "value": "{{ answer }}"}
    (warning,) = run(bench, "answer", grader, WHOLE | {"call": "app.py:picks"}).trial["warnings"]
    assert 'does not get "answer"' in warning


@pytest.mark.parametrize(
    "table", ["Where is Lima?,Peru\nAnd Quito?,Ecuador\n", "apple,red\npear,green\n", "hi\nbye\n"]
)
def test_a_table_with_no_header_is_refused(bench, table):
    bench.write("d.csv", table)
    bench.suite(dataset="d.csv")
    assert "header: [NAME, ...]" in bench.mistake()


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("question,region", {}),
        ("sku,region", {"graders": [{"type": "contains", "value": "{{ region }}"}]}),
        ("sku,region", {"target": WHOLE | {"call": "app.py:by_sku"}}),
        ("sku,region", {"dataset": {"path": "d.csv", "columns": {"sku": "sku"}}}),
        ("Who?,2024", {"graders": [{"type": "contains", "value": "{{ input['2024'] }}"}]}),
    ],
)
def test_a_header_that_the_suite_uses_is_one(bench, header, keys):
    bench.write("app.py", APP)
    bench.write("d.csv", f"{header}\nA1,north\n")
    bench.suite(**{"dataset": "d.csv", **keys})
    assert bench.plan().preparation.warnings == []
