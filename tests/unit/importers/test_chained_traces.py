"""Traces of calls whose earlier messages the provider keeps, by `previous_response_id`."""

import json

import pytest

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.importers.traces import dataset
from pytest_stageflow.importers.traces.cases import EARLIER_CALL_MISSING
from pytest_stageflow.importers.traces.reading import read_traces

CALL = {"type": "function_call", "call_id": "c1", "name": "find_order", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "Friday"}


def said(text):
    return {"type": "message", "role": "assistant", "content": text}


def call(number, trace, given, answer, previous=None):
    request = {"input": given, "previous_response_id": previous}
    response = {"id": f"r{number}", "object": "response", "output": [answer]}
    names = {"id": f"s{number}", "traceId": trace, "type": "GENERATION", "startTime": str(number)}
    return names | {"input": request, "output": response}


def imported(tmp_path, *calls):
    (tmp_path / "t.json").write_text(json.dumps(calls))
    return dataset.convert(read_traces([tmp_path / "t.json"]), Secrets())


@pytest.mark.parametrize("previous", ["r1", None])
def test_a_tools_result_is_joined_to_its_call(tmp_path, previous):
    calls = [call(1, "a", "When?", CALL), call(2, "a", [RESULT], said("On Friday."), previous)]
    (row,) = imported(tmp_path, *calls).rows
    contents = [message["content"] for message in row["output"]]
    assert contents == ["When?", None, "Friday", "On Friday."]


def test_a_later_turn_gets_its_history_from_another_trace(tmp_path):
    calls = [call(1, "a", "Hi.", said("Hello.")), call(2, "b", "Why?", said("Manners."), "r1")]
    _, row = imported(tmp_path, *calls).rows
    assert [message["content"] for message in row["input"]["messages"]] == ["Hi.", "Hello.", "Why?"]


@pytest.mark.parametrize(("given", "previous"), [("Why?", "r0"), ("Why?", "r1"), ([RESULT], None)])
def test_a_turn_whose_history_is_missing_gives_no_case(tmp_path, given, previous):
    found = imported(tmp_path, call(1, "a", given, said("Manners."), previous))
    assert found.left_out == {EARLIER_CALL_MISSING: ["a"]}
