"""What follows a failed attempt."""

import pytest

from pytest_stageflow.calls.retries import AttemptError, Endpoint, outcome_of


def kinds(error_kind, *, retries, has_answered=False):
    """The outcome of each attempt, up to the one that ends the call."""
    endpoint, found = Endpoint("m", "m", "paid", has_answered), []
    while not found or found[-1] in ("retrying", "rate_limited"):
        error = AttemptError(error_kind, "it failed")
        found.append(outcome_of(error, endpoint, len(found) + 1, retries).kind)
    return found


@pytest.mark.parametrize(
    ("error_kind", "retries", "expected"),
    [
        ("transient", 2, ["retrying", "retrying", "gave_up"]),
        ("transient", 0, ["gave_up"]),
        ("rate_limited", 1, ["rate_limited", "gave_up"]),
        ("rejected", 8, ["failed"]),
        ("down", 8, ["down"]),
        ("unreachable", 8, ["retrying", "retrying", "down"]),
        ("unreachable", 0, ["down"]),
    ],
)
def test_only_transient_errors_use_the_retries(error_kind, retries, expected):
    assert kinds(error_kind, retries=retries) == expected


def test_an_address_that_has_answered_gets_all_its_retries():
    assert kinds("unreachable", retries=4, has_answered=True) == ["retrying"] * 4 + ["gave_up"]


@pytest.mark.parametrize(("asked", "least", "most"), [(7, 7, 7.25), (9999, 300, 300)])
def test_retry_after_is_obeyed_up_to_a_limit(asked, least, most):
    error = AttemptError("rate_limited", "slow down", retry_after=asked)
    assert least <= outcome_of(error, Endpoint("m", "m", "paid"), 1, 8).wait_seconds <= most
