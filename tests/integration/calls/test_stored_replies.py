"""What may be stored as a model's reply, under which key, and when it may be graded again."""

import functools
import json
import shutil
from unittest import mock

import pytest
from harness import OPENAI

from pytest_stageflow.calls.senders.mocks import mock_in_use

SECRET = "shop-made-up-81c2f07d"


def test_a_recorded_leak_is_an_error_where_the_secret_is_unknown(project, server, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    server.says(f"It is {SECRET}.")
    project.suite(graders=[{"type": "regex", "pattern": "shop-made", "negate": True}])
    assert project.run("--eval-record").trial["outcome"] == "failed"
    monkeypatch.delenv("SHOP_KEY")
    run = project.run("--eval-cache=only", "--eval-on-miss=skip")
    assert (run.status, run.trial["outcome"]) == (1, "error")
    assert "held the secret SHOP_KEY" in run.words


def test_only_a_reply_from_before_key_versions_stands_for_any_stop_token(project):
    project.suite()
    project.run("--eval-record")
    shutil.rmtree(project.path / ".stageflow")
    project.suite(defaults={"model": {"name": OPENAI, "params": {"stop_token": "<|end|>"}}})
    assert project.run("--eval-cache=only").trial["outcome"] == "error"
    entry = json.loads((project.path / "demo.recording.jsonl").read_text())
    del entry["reply"]["key_version"]
    project.write("demo.recording.jsonl", json.dumps(entry))
    run = project.run("--eval-cache=only")
    assert run.trial["outcome"] == "passed"
    assert "does not say which stop_token it had" in run.trial["warnings"][0]


def wrapped(real):
    return functools.wraps(real)(lambda **given: real(**given, mock_response="good"))


@pytest.mark.parametrize(
    "patch",
    [
        lambda _: mock.patch("litellm.acompletion"),
        lambda _: mock.patch("litellm.aembedding", autospec=True),
        lambda _: mock.patch("litellm.main.completion"),
        lambda _: mock.patch("litellm.network_mock", new=True, create=True),
        lambda _: mock.patch("openai.resources.chat.completions.AsyncCompletions.create"),
        lambda _: mock.patch("httpx.AsyncClient.send"),
        lambda real: mock.patch("litellm.acompletion", wrapped(real)),
        lambda real: mock.patch("litellm.acompletion", functools.partial(real, mock_response="a")),
    ],
)
def test_a_patch_is_noticed(patch):
    import litellm

    with patch(litellm.acompletion):
        assert mock_in_use({})
    assert mock_in_use({}) is None


def test_a_mocked_reply_is_not_stored_and_leaves_the_recording_alone(project, monkeypatch):
    project.suite()
    project.run("--eval-record", "--eval-cache=off")
    before = (project.path / "demo.recording.jsonl").read_text()
    import litellm

    monkeypatch.setattr(litellm, "acompletion", wrapped(litellm.acompletion))
    run = project.run("--eval-record", "--eval-cache=refresh")
    assert run.output["final_reply"] == "good"
    assert "litellm.acompletion is patched, so no model answered" in run.words
    assert (project.path / "demo.recording.jsonl").read_text() == before
    assert not list(project.path.glob(".stageflow/cache/*/*.json"))


@pytest.mark.parametrize("mode", ["on", "refresh", "off"])
def test_a_merge_conflict_is_refused_before_anything_is_paid_for(project, server, mode):
    project.suite()
    project.write("demo.recording.jsonl", "<<<<<<< HEAD\n=======\n>>>>>>> theirs\n")
    run = project.run("--eval-record", f"--eval-cache={mode}")
    assert (run.status, server.calls) == (2, [])
    assert "merge conflict" in run.words


def test_a_mocked_tool_call_that_an_older_release_recorded_is_warned_of(project):
    calls = [{"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}]
    project.suite()
    project.run("--eval-record")
    # The patch finds the reply under the mocked request's key, as if an older release stored it.
    project.suite(defaults={"model": {"name": OPENAI, "params": {"mock_tool_calls": calls}}})
    entry = json.loads((project.path / "demo.recording.jsonl").read_text())
    with mock.patch("pytest_stageflow.calls.prompt_call.cache_key", return_value=entry["key"]):
        run = project.run("--eval-cache=only")
    assert run.trial["calls"]["replayed"] == 1
    assert "mock_tool_calls is set, so no model answered" in run.words
