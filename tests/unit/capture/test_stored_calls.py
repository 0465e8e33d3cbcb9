"""What is stored of a captured call gives the same data back, and is short."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_stageflow.calls.store.recordings import Entry, read_recording, write_recording
from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.replay.stored import packed, unpacked
from pytest_stageflow.core.errors import SuiteError

KEYS = st.sampled_from(["a", "b", "a/b", "0", "~1", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=3,
)


def stream(events, name=""):
    lines = (f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n" for event in events)
    return HttpResponse(200, "text/event-stream", ("".join(lines) + "data: [DONE]\n\n").encode())


@given(st.lists(VALUES, max_size=6), st.sampled_from(["", "event: delta\n"]))
def test_a_stream_comes_back_as_it_was(events, name):
    response = stream(events, name)
    assert unpacked(json.loads(json.dumps(packed(response)))) == response


def test_a_list_and_an_object_with_the_same_paths_are_told_apart():
    response = stream([{"a": [1]}, {"a": {"0": 1}}])
    assert unpacked(packed(response)) == response


def test_a_stream_is_stored_as_little_more_than_its_text():
    chunk = {"id": "chatcmpl-1234567890", "object": "chat.completion.chunk", "model": "gpt-4o-mini"}
    response = stream({**chunk, "choices": [{"delta": {"content": f" w{n}"}}]} for n in range(200))
    assert len(json.dumps(packed(response))) < len(response.body) / 10


@pytest.mark.parametrize("body", [b'{"a": NaN}', b'{"a": "\\ud83d"}', b"not json", b"{}"])
def test_what_no_file_could_hold_as_data_is_kept_as_text(body):
    response = HttpResponse(200, "application/json", body)
    assert "text" in packed(response)
    assert unpacked(packed(response)) == response


def entry(case, **reply):
    messages = [{"role": "system", "content": "Be calm. " * 40}, {"role": "user", "content": case}]
    reply = {"api": "chat", "request": {"messages": messages}, "response": {"id": 1}} | reply
    return Entry(case=case, repeat=1, key=case, reply=reply)


def test_a_recording_has_a_long_prompt_once_in_any_order_of_lines(tmp_path):
    path, entries = tmp_path / "r.jsonl", [entry("a"), entry("b")]
    write_recording(path, [entries])
    lines = path.read_text().splitlines()
    assert ["Be calm" in line for line in lines] == [True, False]
    path.write_text("\n".join(reversed(lines)))
    assert [each.reply for each in read_recording(path)[::-1]] == [each.reply for each in entries]


def conversation(steps):
    said = [{"role": "user", "content": f"Step {n}."} for n in range(2 * steps)]
    return [entry(f"k{n}", request={"messages": said[: 2 * n + 1]}) for n in range(steps)]


def test_a_recording_grows_with_a_conversation_and_not_with_its_square(tmp_path):
    path, sizes = tmp_path / "r.jsonl", []
    for steps in (20, 200):
        write_recording(path, [conversation(steps)])
        assert [e.reply for e in read_recording(path)] == [e.reply for e in conversation(steps)]
        sizes.append(path.stat().st_size)
    assert sizes[1] < 11 * sizes[0]


def test_a_recording_is_read_whatever_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_stageflow.core.limits.FILE_BYTES", 10)
    write_recording(tmp_path / "r.jsonl", [[entry("a")]])
    assert len(read_recording(tmp_path / "r.jsonl")) == 1


def test_vectors_are_kept_as_text():
    body = json.dumps({"data": [{"embedding": [0.125] * 300}]}, indent=2).encode()
    stored = packed(HttpResponse(200, "application/json", body))
    assert "response" not in stored
    assert json.loads(unpacked(stored).body) == json.loads(body)


@pytest.mark.parametrize(
    "damage", [{"response": None}, {"request": []}, {"events": [{"data": 1, "with": {"": [1]}}]}]
)
def test_a_damaged_call_is_refused_with_its_line(tmp_path, damage):
    path = tmp_path / "r.jsonl"
    path.write_text(json.dumps(entry("a", **damage).model_dump() | {"format": 2}))
    with pytest.raises(SuiteError, match=r"r\.jsonl:1: the recording is damaged"):
        read_recording(path)
