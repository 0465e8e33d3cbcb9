"""The ways in which a real server could have failed a call, each as the response that it gives."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_stageflow.calls.apis import anthropic, gemini
from pytest_stageflow.calls.apis.events import event_text, read_events
from pytest_stageflow.calls.apis.fields import get
from pytest_stageflow.calls.apis.protocol import UntranslatableError
from pytest_stageflow.calls.types import Reply, ToolRequest
from pytest_stageflow.calls.wire import (
    HttpResponse,
    ModelRequest,
    read_response,
    write_error,
    write_response,
)
from pytest_stageflow.capture.app_calls import without_back_off
from pytest_stageflow.capture.probe import Step

DROPPED = HttpResponse(0, "", b"")
LOST = "lost_response"
_SAID = "pytest-stageflow broke this call on purpose"
# Where each API's stream has a piece of the text, or of a tool's arguments.
_PIECES = ("content", "text", "delta", "arguments", "partial_json")


class Fault(NamedTuple):
    """`whole` and `cut` are the text or the arguments, as they were and as the app gets them."""

    name: str
    response: HttpResponse
    whole: str | None = None
    cut: str | None = None
    tool: ToolRequest | None = None  # the call whose arguments are cut


def faults_for(step: Step) -> list[Fault]:
    """None for a call that failed in the clean run too."""
    if isinstance(step.kind, ModelRequest):
        return list(_model_faults(step.kind, step.response)) if step.response else []
    if step.response is not None and not 200 <= step.response.status < 400:
        return []
    error = HttpResponse(500, "application/json", json.dumps({"error": _SAID}).encode())
    return [Fault("tool_error", without_back_off(error)), Fault(LOST, DROPPED)]


def _model_faults(request: ModelRequest, response: HttpResponse) -> Iterator[Fault]:
    read = read_response(request, response.status, response.body)
    if not read.is_whole:
        return
    yield Fault("429", without_back_off(write_error(request, 429, _SAID)))
    yield Fault("500", without_back_off(write_error(request, 500, _SAID)))
    yield Fault("dropped", DROPPED)
    if request.is_embedding:
        return
    reply = read.reply
    try:
        yield from _cut_calls(request, reply) if reply.tool_calls else _cut_texts(request, reply)
    except UntranslatableError:  # the model's own arguments were no JSON
        return
    if _may_be_empty(request):
        empty = reply.model_copy(update={"text": "", "tool_calls": [], "finish_reason": "stop"})
        yield Fault("empty", write_response(request, empty), reply.answer, "")


def _cut_texts(request: ModelRequest, reply: Reply) -> Iterator[Fault]:
    whole = reply.answer
    cut = whole[: len(whole) // 2].rstrip()
    if not cut:
        return
    short = reply.model_copy(update={"text": cut, "finish_reason": "length"})
    yield Fault("length", write_response(request, short), whole, cut)
    if request.streams:
        plain = reply.model_copy(update={"text": whole})
        yield from _ended_early("stream_cut", write_response(request, plain), whole, cut)


def _cut_calls(request: ModelRequest, reply: Reply) -> Iterator[Fault]:
    """Gemini sends a call whole or not at all. Anthropic cuts one only in a stream."""
    *others, last = reply.tool_calls
    if request.api is gemini or not isinstance(last.args, dict) or not last.args:
        return
    whole = json.dumps(last.args, ensure_ascii=False)
    cut = _inside_last_value(whole)
    if request.api is not anthropic:
        calls = [*others, ToolRequest.of(last.name, cut, last.id)]
        short = reply.model_copy(update={"tool_calls": calls, "finish_reason": "length"})
        yield Fault("length", write_response(request, short), whole, cut, last)
    if request.streams:
        calls = [*others, ToolRequest.of(last.name, whole, last.id)]
        response = write_response(request, reply.model_copy(update={"tool_calls": calls}))
        for fault in _ended_early("arguments_cut", response, whole, cut):
            yield fault._replace(tool=last)


def _inside_last_value(arguments: str) -> str:
    """Up to the middle of the last number or word that has one, where a repair looks right."""
    values = list(re.finditer(r'\w{2,}(?![^"]*":)', arguments))
    if not values:
        return arguments[:-1]
    return arguments[: (values[-1].start() + values[-1].end()) // 2]


def _ended_early(name: str, response: HttpResponse, whole: str, cut: str) -> Iterator[Fault]:
    """The stream up to the event that has `whole`, with only `cut` in it. It ends with no error."""
    texts = []
    for event in read_events(response.body):
        data = json.loads(event.data)
        if _shorten(data, whole, cut):
            for candidate in data.get("candidates", ()):
                del candidate["finishReason"]  # Gemini's one event is also its last
            texts.append(event_text(json.dumps(data), event.name))
            yield Fault(name, replace(response, body="".join(texts).encode()), whole, cut)
            return
        texts.append(event_text(event.data, event.name))


def _shorten(data: Any, whole: str, cut: str) -> bool:
    """Put `cut` in place of `whole` in an event. False if the event does not have it."""
    if isinstance(data, list):
        return any(_shorten(item, whole, cut) for item in data)
    if not isinstance(data, dict):
        return False
    for key in _PIECES:
        if data.get(key) == whole:
            data[key] = cut
            return True
    return any(_shorten(value, whole, cut) for value in data.values())


def _may_be_empty(request: ModelRequest) -> bool:
    """A server that is made to call a tool, or to follow a schema, cannot end with nothing."""
    try:
        params = request.as_chat().params
    except UntranslatableError:
        params = request.body
    is_forced = params.get("tool_choice") not in (None, "auto", "none")
    return not is_forced and get(params.get("response_format"), "type") != "json_schema"
