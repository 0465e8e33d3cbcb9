"""Which traffic is a model call, and the edges of editing and translating one."""

import json

import pytest

from pytest_stageflow.calls import routes
from pytest_stageflow.calls.apis.protocol import UntranslatableError
from pytest_stageflow.calls.routes import SideCall, UnreadCall

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}
VERTEX = "/v1/projects/p/locations/l/publishers"


def recognise(path, body, method="POST"):
    return routes.recognise(method, f"http://127.0.0.1:9{path}", json.dumps(body).encode())


@pytest.mark.parametrize(
    ("path", "body", "api", "model"),
    [
        ("/api/v1/chat/completions/", CHAT, "OpenAI chat", "m"),
        ("/openai/deployments/d/chat/completions?api-version=1", CHAT, "OpenAI chat", "d"),
        ("/v1beta/openai/chat/completions", CHAT, "OpenAI chat", "m"),
        ("/openai/responses", {"model": "m", "input": "Hi"}, "OpenAI Responses", "m"),
        ("/openai/deployments/d/embeddings", {"input": ["Hi"]}, "OpenAI embeddings", "d"),
        ("/v1/messages?beta=true", CHAT, "Anthropic messages", "m"),
        (
            f"{VERTEX}/anthropic/models/c@1:streamRawPredict",
            {"messages": CHAT["messages"]},
            "Anthropic messages",
            "c@1",
        ),
        (f"{VERTEX}/google/models/g:generateContent", CONTENTS, "Gemini", "g"),
        ("/v1beta/models/g%3AstreamGenerateContent?key=secret", CONTENTS, "Gemini", "g"),
        (
            "/v1/models/e:embedContent",
            {"content": CONTENTS["contents"][0]},
            "Gemini embeddings",
            "e",
        ),
    ],
)
def test_a_model_call_is_read_behind_any_prefix(path, body, api, model):
    request = recognise(path, body)
    assert (request.api.NAME, request.model) == (api, model)
    assert [message.text for message in request.messages] == ["Hi"]
    assert request.with_model("other").model == "other"
    assert "secret" not in repr(request)


@pytest.mark.parametrize(
    ("method", "path", "body", "kind"),
    [
        ("POST", "/v1/messages", {"to": "+15550100", "text": "Hi"}, type(None)),
        ("POST", "/v1/messages", {"messages": CHAT["messages"]}, type(None)),
        ("POST", "/surveys/1/responses", {"input": "yes"}, type(None)),
        ("POST", "/api/chat", {"message": "Hi"}, type(None)),
        ("POST", "/v1/batches", {"orders": []}, type(None)),
        ("GET", "/v1/chat/completions", None, type(None)),
        ("POST", "/v1/chat/completions", "garbled", UnreadCall),
        ("POST", "/model/anthropic.claude-v2%3A1/converse-stream", {}, UnreadCall),
        ("POST", "/api/chat", CHAT, UnreadCall),
        ("POST", "/v2/chat", CHAT, UnreadCall),
        ("POST", "/v1/completions", {"model": "m", "prompt": "Hi"}, UnreadCall),
        ("POST", "/v1/audio/transcriptions", None, UnreadCall),
        ("POST", "/v1/messages/batches", {"requests": []}, UnreadCall),
        ("POST", "/v1/responses", {"model": "m", "input": "", "background": True}, UnreadCall),
        ("GET", "/v1/responses/resp_1", None, UnreadCall),
        ("POST", f"{VERTEX}/google/models/e:predict", {"instances": []}, UnreadCall),
        ("POST", "/v1/messages/count_tokens", CHAT, SideCall),
        ("POST", f"{VERTEX}/anthropic/models/count-tokens:rawPredict", CHAT, SideCall),
        ("POST", "/v1beta/models/g:countTokens", CONTENTS, SideCall),
        ("GET", "/v1/models", None, SideCall),
    ],
)
def test_other_traffic_is_named_or_left_alone(method, path, body, kind):
    assert type(recognise(path, body, method)) is kind


def test_a_block_that_an_edit_empties_is_left_out():
    system = [{"type": "text", "text": "Rule"}, {"type": "text", "text": "Other"}]
    request = recognise("/v1/messages", {**CHAT, "system": system})
    edited = request.with_texts(lambda text: text.replace("Rule", ""))
    assert edited.body["system"] == system[1:]


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/chat/completions", {**CHAT, "n": 2}, "several choices"),
        ("/responses", {"model": "m", "previous_response_id": "r"}, "previous_response_id"),
        ("/responses", {"model": "m", "input": [{"type": "item_reference"}]}, "item_reference"),
        ("/messages", {**CHAT, "tools": [{"type": "web_1", "name": "web_search"}]}, "web_search"),
        (
            "/models/g:generateContent",
            {**CONTENTS, "tools": [{"googleSearch": {}}]},
            "googleSearch",
        ),
        ("/models/g:generateContent", {**CONTENTS, "cachedContent": "c"}, "cached_content"),
    ],
)
def test_what_cannot_cross_apis_is_named(path, body, named):
    with pytest.raises(UntranslatableError, match=named):
        recognise(path, body).as_chat()
