"""The `retrieval` grader."""

import math

import pytest
from grader_tables import F, P, check

from pytest_stageflow.graders.expected import measure

GRADES = {"a": 3, "b": 1, "c": 2}


@pytest.mark.parametrize(
    ("metric", "k", "value"),
    [
        ("recall", 2, 1 / 3),
        ("recall", None, 2 / 3),
        ("precision", 10, 2 / 10),
        ("precision", None, 2 / 4),
        ("mrr", None, 1 / 2),
        ("mrr", 1, 0),
        ("ndcg", 2, (1 / math.log2(3)) / (3 + 2 / math.log2(3))),
        ("ndcg", None, (1 / math.log2(3) + 3 / math.log2(5)) / (3 + 2 / math.log2(3) + 1 / 2)),
    ],
)
def test_the_metrics_with_a_document_that_is_listed_twice(metric, k, value):
    assert measure(metric, ["x", "b", "b", "a"], GRADES, k) == pytest.approx(value)


def test_the_forms_of_ids_and_relevance(bench):
    grader = {"type": "retrieval"}
    table = [
        (grader, [7, {"id": "8"}], {"expected": ["7", 8.0, 7]}, P),
        (grader, ["a"], {"expected": "a"}, P),
        (grader, ["a"], {"expected": {"a": 2, "b": 0}}, P),
        (grader, ["a"], {"expected": [{"id": "a"}, {"id": "b", "relevance": 2}]}, F),
        (grader | {"pass_at": 0.5}, ["a", "a"], {"expected": ["a", "b"]}, P),
        (grader, [], {"expected": ["a"]}, F),
        (grader | {"negate": True}, ["a"], {"expected": ["a", "b"]}, F),
        (grader | {"negate": True}, [{"url": "a"}], {"expected": ["a"]}, F),
        (grader | {"negate": True, "k": 1}, ["x", "a"], {"expected": ["a"]}, P),
    ]
    check(bench, table)


@pytest.mark.parametrize(
    ("expected", "message"),
    [([], "no relevant"), ({"a": 0}, "no relevant"), ({"ids": ["a"]}, "should be the ids")],
)
def test_a_case_without_relevant_documents_cannot_pass(bench, expected, message):
    dataset = [{"output": ["a"], "expected": expected}]
    bench.suite(target={"kind": "recorded"}, dataset=dataset, graders=[{"type": "retrieval"}])
    assert message in bench.mistake()
