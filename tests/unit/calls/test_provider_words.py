"""Finish reasons, rate limits' bodies and strict schemas."""

import json

import pytest
from provider_shapes import gemini_quota_error

from pytest_stageflow.calls.finish_reasons import BROKE_OFF, is_unknown, meaning_of
from pytest_stageflow.calls.senders.errors import is_daily, wait_in_body
from pytest_stageflow.calls.senders.structured import allows_strict
from pytest_stageflow.matching.schemas import object_schema


@pytest.mark.parametrize(
    ("reason", "meaning"),
    [
        ("STOP", "stop"),
        ("eos", "stop"),
        ("model_length", "length"),
        ("ERROR_TOXIC", "content_filter"),
        ("ERROR", BROKE_OFF),
        ("MALFORMED_FUNCTION_CALL", BROKE_OFF),
        ("aborted", BROKE_OFF),
    ],
)
def test_a_finish_reason(reason, meaning):
    assert meaning_of(reason) == meaning
    assert not is_unknown(meaning)


def test_no_reason_is_not_an_unknown_one():
    assert [is_unknown(meaning_of(reason)) for reason in ("", "preempted")] == [False, True]


@pytest.mark.parametrize(
    ("body", "seconds", "daily"),
    [
        (json.dumps(gemini_quota_error("RequestsPerMinutePerProject", "37s")), 38, False),
        (json.dumps(gemini_quota_error("RequestsPerDayPerProject", "1.5s"), indent=2), 2.5, True),
        (json.dumps(json.dumps(gemini_quota_error("RequestsPerDay", "2s"))), 3, True),
        ("Please try again in 120ms.", 0.12, False),
        ("tokens per day (TPD): Limit 9. Please try again in 1m 2.5s.", 62.5, False),
        ("Tokens per day limit exceeded", None, True),
        ("Try again in a moment.", None, False),
    ],
)
def test_a_rate_limits_body(body, seconds, daily):
    assert (wait_in_body(body), is_daily(body)) == (seconds, daily)


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("part", "is_allowed"),
    [
        ({"type": ["string", "null"]}, True),
        ({"type": "array", "items": object_schema({"default": TEXT})}, True),
        ({"anyOf": [TEXT, {"$ref": "#"}]}, True),
        ({"type": "array"}, False),
        ({"type": "array", "items": {"type": "object"}}, False),
        ({"type": ["object", "null"], "properties": {"a": TEXT}}, False),
        (object_schema({"a": TEXT}) | {"required": []}, False),
        ({"oneOf": [TEXT]}, False),
        (TEXT | {"default": ""}, False),
        ({}, False),
        (True, False),
    ],
)
def test_which_schemas_may_be_strict(part, is_allowed):
    assert allows_strict(object_schema({"part": part})) is is_allowed
