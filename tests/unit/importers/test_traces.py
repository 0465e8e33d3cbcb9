"""Traces into cases. `tests/samples/traces/` holds spans that the tracing packages wrote."""

import base64
import csv
import gzip
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.importers.traces import cases, dataset
from pytest_stageflow.importers.traces.reading import read_traces

SAMPLES = Path(__file__).parents[2] / "samples" / "traces"
QUESTION = {"role": "user", "content": "When does order 7 ship?"}
FUNCTION = {"name": "find_order", "arguments": '{"number": 7}'}
CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"id": "call_1_0", "type": "function", "function": FUNCTION}],
}
RESULT = {"role": "tool", "tool_call_id": "call_1_0", "content": "ships Friday"}
ANSWER = {"role": "assistant", "content": "On Friday."}
SYSTEM = {"role": "system", "content": "Be brief."}


def imported(*paths):
    return dataset.convert(read_traces([*paths]), Secrets())


def assert_is_the_order(row):
    assert row["input"] == {"system": "Be brief.", "messages": [QUESTION]}
    assert row["output"] == [QUESTION, CALL, RESULT, ANSWER]


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def span(name, attributes, parent="", trace="ab" * 16, **more):
    """Spans start in the order of their names."""
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}
    pairs = [{"key": key, "value": {"stringValue": text}} for key, text in texts.items()]
    ids = {"traceId": trace, "spanId": name, "parentSpanId": parent}
    return {**ids, "startTimeUnixNano": str(ord(name[0])), "attributes": pairs, **more}


def chat(name, sent, *received, **more):
    messages = {"gen_ai.input.messages": sent, "gen_ai.output.messages": received}
    return span(name, {"gen_ai.operation.name": "chat", **messages}, **more)


def tool(name, called, call_id="", **more):
    names = {"gen_ai.tool.name": called, "gen_ai.tool.call.id": call_id}
    return span(name, {"gen_ai.operation.name": "execute_tool", **names}, **more)


@pytest.fixture
def of(tmp_path):
    def of(*spans):
        document = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
        (tmp_path / "t.json").write_text(json.dumps(document, indent=1))
        return imported(tmp_path / "t.json")

    return of


@pytest.mark.parametrize(
    "name",
    ["otel-spans", "otel-events", "otel-older", "openinference", "pydantic-ai", "langfuse-sdk"],
)
def test_each_package_gives_the_same_case(name):
    (row,) = imported(SAMPLES / f"{name}.jsonl").rows
    assert_is_the_order(row)
    assert row["metadata"] == {"model": "gpt-4o-mini"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("otel", cases.NO_CONTENT),
        ("pydantic-ai", cases.NO_CONTENT),
        ("openinference", cases.HIDDEN),
    ],
)
def test_a_trace_without_content_gives_its_reason(name, reason):
    found = imported(SAMPLES / f"{name}-no-content.jsonl")
    assert (found.rows, list(found.left_out)) == ([], [reason])


def test_logs_may_be_in_another_file_and_spans_may_come_twice(tmp_path):
    lines = (SAMPLES / "otel-older.jsonl").read_text().splitlines(keepends=True)
    spans = "".join(line for line in lines if "resourceSpans" in line)
    (tmp_path / "spans.json.gz").write_bytes(gzip.compress(spans.encode() * 2))
    (tmp_path / "logs.json").write_text("".join(line for line in lines if "resourceLogs" in line))
    (row,) = imported(tmp_path / "spans.json.gz", tmp_path / "logs.json").rows
    assert_is_the_order(row)


OLDER = {
    "numbered": {
        "gen_ai.prompt.0.role": "system",
        "gen_ai.prompt.0.content": "Be brief.",
        "gen_ai.prompt.1.role": "user",
        "gen_ai.prompt.1.content": [{"type": "text", "text": QUESTION["content"]}],
        "gen_ai.prompt.2.role": "assistant",
        "gen_ai.prompt.2.tool_calls.0.id": "call_1_0",
        "gen_ai.prompt.2.tool_calls.0.name": "find_order",
        "gen_ai.prompt.2.tool_calls.0.arguments": {"number": 7},
        **{f"gen_ai.prompt.10.{key}": value for key, value in RESULT.items()},
        "gen_ai.completion.0.content": "On Friday.",
    },
    "whole": {"gen_ai.prompt": [SYSTEM, QUESTION, CALL, RESULT], "gen_ai.completion": [ANSWER]},
    "listed": {
        "gen_ai.operation.name": "chat",
        "events": [
            *(
                {"event.name": f"gen_ai.{each['role']}.message", "id": "call_1_0", **each}
                for each in (SYSTEM, QUESTION, CALL, RESULT)
            ),
            {"event.name": "gen_ai.choice", "message": ANSWER},
        ],
    },
}


@pytest.mark.parametrize("name", OLDER)
def test_older_conventions(of, name):
    (row,) = of(span("a", OLDER[name])).rows
    assert_is_the_order(row)


def observations(trace_key, start_key, encode):
    sent = [SYSTEM, QUESTION, CALL, RESULT]
    return [
        {"id": name, trace_key: "t1", "type": kind, start_key: f"2025-03-01 10:00:0{second}"}
        | {"name": "find_order", "input": encode(given), "output": encode(output)}
        for name, kind, second, given, output in [
            ("c", "GENERATION", 3, sent, ANSWER),
            ("b", "TOOL", 2, {"number": 7}, "ships Friday"),
            ("a", "GENERATION", 1, sent[:2], CALL),
        ]
    ]


API_ROWS = observations("traceId", "startTime", lambda value: value)
BLOB_ROWS = observations("trace_id", "start_time", json.dumps)
TRACE = {"id": "t1", "timestamp": "2025-03-01T10:00:00Z", "input": "x", "output": "On Friday."}
LANGFUSE = {
    "download": json.dumps({"trace": TRACE, "observations": API_ROWS}),
    "trace": json.dumps({**TRACE, "observations": API_ROWS}),
    "page": json.dumps({"data": API_ROWS, "meta": {}}),
    "table": json.dumps(API_ROWS),
    "blob": "\n".join(map(json.dumps, BLOB_ROWS)),
}


@pytest.mark.parametrize("name", [*LANGFUSE, "csv", "parquet"])
def test_langfuse_exports(tmp_path, name):
    path = tmp_path / f"export.{name}"
    if name == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(BLOB_ROWS), path)
    elif name == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([BLOB_ROWS[0], *(row.values() for row in BLOB_ROWS)])
    else:
        path.write_text(LANGFUSE[name])
    (row,) = imported(path).rows
    assert_is_the_order(row)


def test_a_trace_with_no_observations_gives_its_own_input_and_output(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([TRACE]))
    assert imported(tmp_path / "t.json").rows[0]["output"] == [user("x"), ANSWER]


def test_no_call_of_the_trace_is_lost_and_a_tools_model_does_not_answer(of):
    failed = {"status": {"code": 2}}
    (row,) = of(
        chat("a", [user("Route this")], CALL),
        tool("b", "find_order", "call_1_0", **failed),
        chat("c", [QUESTION], ANSWER),
        tool("d", "delete_order"),
        chat("e", [user("Sure?")], said("Yes"), parent="d"),
    ).rows
    output = read_answer(row["output"])
    calls = [(call.name, call.status) for call in output.tool_calls]
    assert calls == [("find_order", "error"), ("delete_order", "ok")]
    assert output.final_reply == "On Friday."


def test_calls_of_an_earlier_trace_are_history_and_not_output(of):
    sent = [QUESTION, CALL, RESULT, ANSWER, user("Thanks")]
    (row,) = of(chat("b", sent, said("Bye"))).rows
    assert (row["input"]["messages"], row["output"]) == (sent, [user("Thanks"), said("Bye")])
    (row,) = of(chat("a", [QUESTION], CALL), chat("b", sent, said("Bye"))).rows
    assert row["output"] == [*sent, said("Bye")]


def test_the_apps_own_answer_wins(of):
    calls = chat("b", [QUESTION], ANSWER, parent="a"), chat("c", [user("Title?")], said("T"))
    (row,) = of(span("a", {"output.value": "On Friday."}), *calls).rows
    assert row["output"] == [QUESTION, ANSWER]
    (row,) = of(span("a", {"output.value": "Blocked."}), calls[0]).rows
    assert row["output"] == [QUESTION, said("Blocked.")]


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (chat("b", [QUESTION], status={"code": "STATUS_CODE_ERROR"}), cases.FAILED),
        (chat("b", [QUESTION]), cases.NO_ANSWER),
        (chat("b", [SYSTEM], ANSWER), cases.NO_QUESTION),
        (chat("b", '[{"role": "us', ANSWER), cases.CUT_SHORT),
        (span("b", OLDER["numbered"], droppedAttributesCount=3), cases.CUT_SHORT),
        (chat("b", [QUESTION], {**CALL, "tool_calls": [{"id": "1"}]}), cases.UNREADABLE),
    ],
)
def test_an_earlier_call_does_not_stand_in_for_a_broken_last_one(of, last, reason):
    assert list(of(chat("a", [QUESTION], CALL), last).left_out) == [reason]


def test_a_lost_attachment_is_tagged(of):
    parts = [{"type": "text", "content": "What is this?"}, {"type": "uri", "uri": "a.png"}]
    found = of(chat("a", [{"role": "user", "parts": parts}], ANSWER))
    assert "1 case lost an image" in dataset.describe(found)


def test_duplicates_differ_only_in_ids_and_every_trace_is_counted(of):
    again = json.loads(json.dumps(CALL).replace("call_1_0", "other"))
    found = of(
        chat("a", [QUESTION], CALL, trace=base64.b64encode(b"\1" * 16).decode()),
        chat("b", [QUESTION], again, trace="2"),
        chat("c", [QUESTION], ANSWER, trace="3"),
        span("d", {"http.route": "/health"}, trace="4"),
    )
    assert [row["id"] for row in found.rows] == ["01" * 16, "3"]
    assert dataset.describe(found).startswith("4 traces gave 2 cases.\n  1 left out: the same")


def test_a_sample_depends_on_its_seed_alone(of):
    spans = [chat("a", [user(f"Q{n}")], ANSWER, trace=str(n)) for n in range(40)]

    def sampled(spans, seed):
        found = of(*spans)
        dataset.sample(found, 5, seed)
        return {row["id"] for row in found.rows}

    assert len(sampled(spans, 0)) == 5
    assert sampled(spans, 0) == sampled(spans[::-1], 0) != sampled(spans, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"resourceSpans": []}\n{"resourceSp', "not valid JSON"),
        ('{"question": "Why?"}', "not a trace"),
        ('{"resourceLogs": []}', "no spans"),
    ],
)
def test_what_is_no_file_of_traces_is_named(tmp_path, text, cause):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(SuiteError, match=cause):
        read_traces([tmp_path / "t.json"])
