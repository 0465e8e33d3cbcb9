import pytest

from pytest_stageflow.calls.apis.events import SentEvent, event_text, read_events


@pytest.mark.parametrize(
    "event", [SentEvent('{"a": 1}'), SentEvent("one\ntwo", "note"), SentEvent("é\u2028", "ping")]
)
def test_an_event_reads_as_it_was_written(event):
    assert read_events(2 * event_text(*event).encode()) == [event, event]
