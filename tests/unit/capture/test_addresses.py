"""`capture.allow`, telemetry, and the keys of a replay."""

import os

import pytest

from pytest_stageflow.capture.addresses import checked_entry, is_among, is_telemetry
from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY, placeholder_keys


@pytest.mark.parametrize(
    ("entry", "host", "port", "fits"),
    [
        ("db.test:5432", "DB.test", 5432, True),
        ("db.test:5432", "db.test", 5433, False),
        ("db.test", "db.test", 5433, True),
        ("db.test", "other-db.test", 5432, False),
        ("*.shop.test", "api.shop.test", 443, True),
        ("localhost:80", "::1", 80, True),
        ("[::1]:*", "127.0.0.1", 80, True),
        ("/run/db.sock", "/run/db.sock", None, True),
        ("/run/db.sock", "db.test", 80, False),
    ],
)
def test_what_an_entry_allows(entry, host, port, fits):
    assert is_among([checked_entry(entry)], host, port) == fits


@pytest.mark.parametrize("entry", ["http://db.test", "db.test/orders", "db.test:port", ""])
def test_an_entry_that_is_no_address(entry):
    with pytest.raises(ValueError, match="write a host"):
        checked_entry(entry)


@pytest.mark.parametrize(
    ("request_line", "client", "is_export"),
    [
        ("POST http://h.test/v1/traces/ingest", "python-httpx", True),
        ("POST http://h.test/v1/logs", "OTel-OTLP-Exporter-Python/1", True),
        ("POST http://h.test/v1/logs", "python-httpx", False),
        ("POST http://h.test/runs/multipart", "langsmith-py/0.4", True),
        ("POST http://h.test/runs", "python-requests", False),
        ("GET http://h.test/api/public/v2/prompts/clerk", "langfuse", False),
    ],
)
def test_only_an_exporters_request_is_telemetry(request_line, client, is_export):
    assert is_telemetry(*request_line.split(), client) == is_export


def test_a_providers_key_is_withheld_and_then_given_back(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "made-up")
    with placeholder_keys([], withholds=True):
        assert os.environ["GROQ_API_KEY"] == PLACEHOLDER_KEY
    assert os.environ["GROQ_API_KEY"] == "made-up"


def test_a_key_that_a_fixture_set_for_a_while_is_given_back_too(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "made-up")
    fixture = pytest.MonkeyPatch()
    with placeholder_keys([], withholds=True):
        fixture.setenv("GROQ_API_KEY", "the fixture's")
    with placeholder_keys([], withholds=True):
        fixture.undo()
    assert os.environ["GROQ_API_KEY"] == "made-up"
