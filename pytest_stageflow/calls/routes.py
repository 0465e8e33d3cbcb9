"""Telling model calls from other traffic: by method and path on any host, and then by body."""

import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from pytest_stageflow.calls.apis import (
    anthropic,
    gemini,
    gemini_embeddings,
    openai_chat,
    openai_embeddings,
    openai_responses,
)
from pytest_stageflow.calls.apis.fields import Data
from pytest_stageflow.calls.apis.protocol import Api, ChatApi
from pytest_stageflow.calls.wire import MODEL_IN_URL, ModelRequest


@dataclass(frozen=True)
class UnreadCall:
    """A call to a model API that is known, but not read. It may cost money."""

    name: str


@dataclass(frozen=True)
class SideCall:
    """A call to a model API that runs no model and is free, such as counting tokens."""

    name: str


@dataclass(frozen=True)
class _Route:
    """`pattern` fits "METHOD /path". `keys` are fields of which the body must have one."""

    pattern: str
    call: UnreadCall | SideCall
    keys: tuple[str, ...] = ()


_CHAT: dict[str, ChatApi] = {
    r"/chat/completions": openai_chat,
    r"/responses": openai_responses,
    r"/messages|/publishers/anthropic/models/(?!count-tokens)[^/]+:(streamR|r)awPredict": anthropic,
    r":(streamG|g)enerateContent": gemini,
}
_EMBEDDING: dict[str, Api] = {
    r"/embeddings": openai_embeddings,
    r":(embedContent|batchEmbedContents)": gemini_embeddings,
}
_MODEL = ("model",)
# Where the path is one that any service might have, and there is no body to check, it needs a
# provider's own prefix.
_VERSION = r"(/v1(beta|alpha)?\d?(/openai)?|/openai)"
_BEDROCK = r"/model/.+/(converse(-stream)?|invoke(-with-(response|bidirectional)-stream)?)"
_OTHERS = (
    _Route(r"POST .*/messages/count_tokens", SideCall("token count"), _MODEL),
    _Route(r"POST .*/responses/input_tokens", SideCall("token count")),
    _Route(r"POST .*(:(count|compute)Tokens|/count-tokens:rawPredict)", SideCall("token count")),
    _Route(r"POST .*/model/.+/count-tokens", SideCall("token count")),
    _Route(r"POST .*/v1/moderations", SideCall("moderation"), ("input",)),
    _Route(rf"GET .*{_VERSION}(/publishers/\w+)?/models(/[^/]+)?", SideCall("model list")),
    _Route(rf"POST .*{_BEDROCK}", UnreadCall("Amazon Bedrock")),
    _Route(
        r"POST /agents/.+/sessions/.+/text|POST /retrieveAndGenerate\w*",
        UnreadCall("Amazon Bedrock"),
    ),
    _Route(r"POST .*/endpoints/[^/]+/invocations(-response-stream)?", UnreadCall("SageMaker")),
    _Route(r"POST .*/api/(chat|generate|embed|embeddings)", UnreadCall("Ollama's own API"), _MODEL),
    _Route(r"POST .*/v[12]/(chat|generate|embed)", UnreadCall("Cohere"), _MODEL),
    _Route(r"POST .*/rerank", UnreadCall("reranking"), _MODEL),
    _Route(r"POST .*/(completions|v1/complete)", UnreadCall("legacy completions"), ("prompt",)),
    _Route(r"POST .*/images/generations", UnreadCall("image generation"), ("prompt",)),
    _Route(
        rf"POST .*({_VERSION}|/deployments/[^/]+)/images/(edits|variations)",
        UnreadCall("image generation"),
    ),
    _Route(r"POST .*/audio/(speech|transcriptions|translations)", UnreadCall("audio")),
    _Route(r"POST .*/v1/videos", UnreadCall("video generation"), ("prompt",)),
    _Route(r"POST .*/batches", UnreadCall("batches"), ("input_file_id",)),
    _Route(r"POST .*/messages/batches", UnreadCall("batches"), ("requests",)),
    _Route(
        r"POST .*(:batchGenerateContent|:asyncBatchEmbedContent|/batchPredictionJobs)",
        UnreadCall("batches"),
    ),
    _Route(r"POST .*/responses/compact", UnreadCall("Responses compaction"), _MODEL),
    _Route(r"GET .*/responses/resp_[^/]+", UnreadCall("retrieval of a stored Response")),
    _Route(r"POST .*/threads(/thread_[^/]+)?/runs", UnreadCall("Assistants"), ("assistant_id",)),
    _Route(r"POST .*/runs/run_[^/]+/submit_tool_outputs", UnreadCall("Assistants")),
    _Route(r"(GET|POST) .*/(v1|openai)/realtime(/calls)?", UnreadCall("the Realtime API")),
    _Route(r"POST .*/v1\w*/.*interactions", UnreadCall("Gemini Interactions"), ("model", "agent")),
    _Route(r"POST .*/cachedContents", UnreadCall("Gemini's context cache"), _MODEL),
    _Route(
        r"POST .*/(models|endpoints)/[^/]+:(predict(LongRunning)?|(streamR|r)awPredict)",
        UnreadCall("Google's prediction API"),
    ),
)
_ANY_ROUTE = re.compile(
    "|".join(
        [f"POST .*({ending})" for ending in (*_CHAT, *_EMBEDDING)]
        + [route.pattern for route in _OTHERS]
    )
)


def may_be_model_call(method: str, url: str) -> bool:
    """False if `recognise` gives None whatever the body, which then need not be read."""
    return _ANY_ROUTE.fullmatch(_request_line(method, url)) is not None


def recognise(method: str, url: str, body: bytes) -> ModelRequest | UnreadCall | SideCall | None:
    """What kind of call to a model API this is, or None for any other traffic."""
    if not may_be_model_call(method, url):
        return None
    line, data = _request_line(method, url), _json_object(body)
    is_only_for_models = line.endswith(("/chat/completions", "enerateContent"))
    # A server with a single model needs no name. A stored prompt brings its own.
    if is_only_for_models or "model" in data or "prompt" in data or MODEL_IN_URL.search(line):
        for ending, api in (_CHAT | _EMBEDDING).items():
            if re.fullmatch(f"POST .*({ending})", line) and api.is_request(data):
                if api is openai_responses and data.get("background"):
                    return UnreadCall("Responses in background mode")
                return ModelRequest(api, url, data, _CHAT.get(ending))
    for route in _OTHERS:
        if re.fullmatch(route.pattern, line) and (not route.keys or data.keys() & route.keys):
            return route.call
    # No other service has these paths, so a body that is compressed, say, is still a call.
    return UnreadCall("a model call whose body could not be read") if is_only_for_models else None


def _request_line(method: str, url: str) -> str:
    path = re.sub("%3[aA]", ":", urlsplit(url).path).rstrip("/")
    return f"{method.upper()} {path}"


def _json_object(body: bytes) -> Data:
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}
