"""Which graders are bans, and which wrong answers the others are given."""

import pytest

from pytest_stageflow.core.output import Output
from pytest_stageflow.engine.grader_check.reach import reached_part
from pytest_stageflow.engine.trials import WrongAnswer
from pytest_stageflow.graders.groups import is_ban, ungrouped

RIGHT = {"city": "Lima", "size": 9, "error": None, "tags": []}
OSLO, BIGGER, PROSE = RIGHT | {"city": "Oslo"}, RIGHT | {"size": 10}, None
TEXT = {"id": "text", "type": "regex", "pattern": "."}
CITY = {"id": "city", "type": "regex", "pattern": ".", "path": "payload.city"}
TOWN = {"id": "town", "type": "regex", "pattern": ".", "path": "payload.town"}
BAN = {"id": "ban", "type": "contains", "value": "x", "negate": True}
IS_LIMA = ("payload.city", "equals", "Lima")


def field(*checks):
    keys = ("path", "op", "value")
    return {"type": "field", "checks": [dict(zip(keys, each, strict=False)) for each in checks]}


def group(*members, **keys):
    return {"type": "group", "graders": list(members), **keys}


def planned(bench, grader):
    bench.suite(target={"kind": "recorded"}, dataset=[{"id": "a", "output": "."}], graders=[grader])
    (own,) = bench.plan().cases
    return own.graders[0], own.case


def given(bench, grader, payload, reply="No."):
    """The ids of the graders that a wrong answer with this payload is given to."""
    wrong = WrongAnswer("values", Output(final_reply=reply, payload=payload), has_workspace=False)
    part = reached_part(wrong, *planned(bench, grader), Output(final_reply="So.", payload=RIGHT))
    return [each.id for each in ungrouped([part] if part else [])]


@pytest.mark.parametrize(
    ("grader", "expected"),
    [
        (BAN, True),
        (TEXT, False),
        (field(("latency_ms", "gte", 1), ("payload.size", "lte", 9)), True),
        (field(IS_LIMA, ("payload.size", "lte", 9)), False),
        ({"type": "tool_calls", "must_not_call": ["pay"]}, True),
        ({"type": "tool_calls", "must_call": ["pay"]}, False),
        (group(BAN, TEXT), False),
        (group(BAN, TEXT, match="any"), True),
    ],
)
def test_a_ban_is_told_from_a_demand(bench, grader, expected):
    assert is_ban(*planned(bench, grader)) == expected


@pytest.mark.parametrize(
    ("grader", "payload", "is_reached"),
    [
        (TEXT, PROSE, True),
        (CITY, OSLO, True),
        (CITY, BIGGER, False),
        (CITY, PROSE, False),
        (field(IS_LIMA), PROSE, False),
        (field(IS_LIMA, ("payload.error", "equals", None)), OSLO, True),
        (field(("payload.city", "matches", ".")), RIGHT | {"city": None}, False),
        (field(IS_LIMA, ("payload.size", "lte", 99)), BIGGER, False),
        (field(("payload.city", "exists"), ("latency_ms", "lte", 99)), PROSE, True),
        (field(("payload.city", "exists"), ("payload.tags", "length_lte", 3)), PROSE, True),
        (field(("final_reply", "not_empty"), ("payload.tags", "length_lte", 3)), PROSE, False),
    ],
)
def test_a_grader_gets_the_answers_that_are_wrong_where_it_reads(
    bench, grader, payload, is_reached
):
    assert bool(given(bench, grader, payload)) == is_reached


@pytest.mark.parametrize(
    ("grader", "payload", "members"),
    [
        (group(TEXT, CITY), OSLO, ["text", "city"]),
        (group(TEXT, CITY), PROSE, ["text"]),
        (group(TEXT, BAN | {"path": "payload.city"}), PROSE, ["text"]),
        (group(BAN, CITY), PROSE, []),
        (group(TEXT, CITY, match="any"), PROSE, []),
        (group(TEXT, TOWN, match="any"), PROSE, ["text"]),
    ],
)
def test_a_group_cannot_fail_by_a_member_that_finds_nothing(bench, grader, payload, members):
    assert given(bench, grader, payload) == members


def test_a_grader_of_text_is_not_given_bare_data(bench):
    assert given(bench, TEXT, OSLO, reply="") == []
