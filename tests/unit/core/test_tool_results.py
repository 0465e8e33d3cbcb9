import pytest

from pytest_stageflow.core.output import outcome_of, status_of


@pytest.mark.parametrize(
    "result",
    [
        "Error: payments is down",
        "\nERROR: no such order",
        "ConnectionError: refused",
        "requests.exceptions.HTTPError: 500",
        "TimeoutError('30 s')",
        "Tool error: no such order",
        'Traceback (most recent call last):\n  File "a.py"',
        "Error executing tool refund: down",
        "An error occurred while running the tool. Please try again.",
        '{"error": "down"}',
        '{"order": 7, "error": {"code": 503}}',
        "{'error': 'down', 'retry': True}",
        '{"isError": true, "content": []}',
        '"Error: down"',
        "HTTP Error 503: Service Unavailable",
        "Error code: 401 - bad key",
        "Error fetching the order: timeout",
        'Starting\nTraceback (most recent call last):\n  File "a.py"',
        '[{"type": "text", "text": "Error: down"}]',
        '{"status": "error", "message": "down"}',
    ],
)
def test_a_result_that_reads_as_an_error(result):
    assert status_of(result) == "error"


@pytest.mark.parametrize(
    "result",
    [
        "",
        "Error rate: 0.2%",
        "Terror: a history",
        "The log says Error: disk full",
        '{"error": null, "state": "done"}',
        '{"error": false}',
        '{"log": {"error": "disk full"}}',
        "{'error'",
        "Exception(s) to the policy: none",
        "Error handling: a guide",
        '{"error": "none"}',
        '{"mean": 4, "error": 0.02}',
        '[{"job": 1, "error": "disk full"}, {"job": 2}]',
    ],
)
def test_a_result_that_only_speaks_of_errors(result):
    assert status_of(result) == "ok"


def test_a_call_without_a_result_is_not_said_to_have_run():
    assert outcome_of("ran", "not_run") == "no result"


def test_a_refused_call_keeps_its_reason():
    assert outcome_of("denied", "not_run") == "denied"
