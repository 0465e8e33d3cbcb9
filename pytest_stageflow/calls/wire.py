"""Model calls as HTTP carries them, and the one reader of a response, whichever way it came.

Nothing here sends anything. Bodies are given whole, and after any Content-Encoding has been undone.
"""

import contextlib
import copy
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from pytest_stageflow.calls.apis import gemini, openai_chat
from pytest_stageflow.calls.apis.events import UNNAMED, event_text, read_events
from pytest_stageflow.calls.apis.fields import Data, get, objects_at, text_at
from pytest_stageflow.calls.apis.parts import json_bytes
from pytest_stageflow.calls.apis.protocol import (
    BROKE_OFF,
    Api,
    ChatApi,
    ChatRequest,
    Reading,
    Tool,
    UntranslatableError,
)
from pytest_stageflow.calls.estimates import tokens_in
from pytest_stageflow.calls.messages.reading import read_messages
from pytest_stageflow.calls.messages.transcripts import tool_call_of
from pytest_stageflow.calls.prices import Tariff, Tokens
from pytest_stageflow.calls.types import (
    ChatMessage,
    Reply,
    ToolRequest,
    UnreadableCallError,
    steps_of,
)
from pytest_stageflow.core.data import as_text, clip

# Gemini and Vertex have `/models/NAME:verb`. Azure has `/deployments/NAME/path`.
MODEL_IN_URL = re.compile(
    r"(?:(?<=/models/)|(?<=/tunedModels/)|(?<=/endpoints/))[^/]+?(?=(?::|%3[aA])\w+/?$)"
    r"|(?<=/deployments/)[^/]+(?=/(?:chat/completions|embeddings|responses)/?$)"
)
COST_HEADER = "x-litellm-response-cost"  # a litellm proxy states the cost there
_DONE = "[DONE]"
_LEADING_THOUGHTS = re.compile(r"\A<(think|thinking)>.*?</\1>\s*", re.DOTALL)


@dataclass(frozen=True)
class ModelRequest:
    """A call to an API that is read. `recognise` makes it, and an edit gives a new one.

    `url` is as the app sent it. Gemini's may have the key in its query, so do not store it.
    """

    api: Api
    url: str = field(repr=False)
    body: Data
    chat_api: ChatApi | None = None  # the same as `api`, unless that is for embeddings

    @property
    def is_embedding(self) -> bool:
        return self.chat_api is None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def content(self) -> bytes:
        """The body to send after an edit."""
        return json_bytes(self.body)

    @property
    def model(self) -> str:
        """The model that is asked for. On Azure that is the name of a deployment."""
        named = MODEL_IN_URL.search(urlsplit(self.url).path)
        return unquote(named[0]) if named else text_at(self.body, "model")

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True or "streamGenerateContent" in urlsplit(self.url).path

    @cached_property
    def messages(self) -> list[ChatMessage]:
        """The system prompt and the conversation. Each text to embed is a message of the user's."""
        messages: list[ChatMessage] = []
        for entry in self.api.conversation(self.body):
            # The provider judges the request. An entry that we cannot read must not hide the rest.
            with contextlib.suppress(UnreadableCallError):
                messages += read_messages([entry]) or []
        return messages

    @property
    def tools(self) -> list[Tool]:
        return self.chat_api.tools(self.body) if self.chat_api else []

    def with_texts(self, edit: Callable[[str], str]) -> "ModelRequest":
        """Applies `edit` to the system prompt, messages, tools' results and tools' descriptions.

        Tools' arguments and signed reasoning stay as they are, and so do texts to embed.
        """
        body = copy.deepcopy(self.body)
        if self.chat_api is not None:
            self.chat_api.edit_texts(body, edit)
        return replace(self, body=body)

    def with_model(self, model: str) -> "ModelRequest":
        """The same request to another model of the same API."""
        url, body = urlsplit(self.url), copy.deepcopy(self.body)
        path, is_in_url = MODEL_IN_URL.subn(quote(model, safe="@"), url.path)
        # Gemini repeats the model in the body, and in each request of a batch.
        for holder in (body, *objects_at(body, "requests")):
            if is_in_url and text_at(holder, "model").startswith("models/"):
                holder["model"] = f"models/{model}"
            elif "model" in holder:
                holder["model"] = model
        if not is_in_url:
            body["model"] = model
        return replace(self, url=url._replace(path=path).geturl(), body=body)

    def as_chat(self) -> ChatRequest:
        """The request in OpenAI's chat form, for another API's model. Raises UntranslatableError.

        What only tunes the first provider is left out: caching marks, reasoning and its settings,
        safety settings, `top_k` and metadata.
        """
        if self.chat_api is None:
            raise UntranslatableError("a request for embeddings")
        try:
            return self.chat_api.as_chat(copy.deepcopy(self.body))
        except (KeyError, TypeError, AttributeError) as error:
            raise UntranslatableError(f"a malformed request ({error!r})") from error


@dataclass(frozen=True)
class ModelResponse:
    """What a response holds. One that is not whole has as much as arrived, and must not be stored.

    `reply.tool_calls` are those for the app to run. `messages` has them in order with those
    that the provider ran itself. `reply.cost_usd` is None if the price is not known.
    """

    reply: Reply
    messages: list[ChatMessage] = field(default_factory=list)
    problem: str = ""  # why it is not whole; this may quote the server, and so needs redacting

    @property
    def is_whole(self) -> bool:
        """Whether the server finished. It did for a refusal, and for a reply at the token limit."""
        return not self.problem


@dataclass(frozen=True)
class HttpResponse:
    """`status` 0 stands for a connection that dropped. `body` is not compressed."""

    status: int
    content_type: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()  # the others, such as a redirect's Location

    @property
    def cost_header(self) -> str | None:
        return dict(self.headers).get(COST_HEADER)


def read_response(
    request: ModelRequest,
    status: int,
    body: bytes | Data,
    tariff: Tariff | None = None,
    cost_header: str | None = None,
) -> ModelResponse:
    """Reads and prices all that was received. What is wrong with it is in `problem`, not raised.

    A success may be parsed already. Without a tariff, the prices are those at the request's host.
    """
    if isinstance(body, bytes) and not 200 <= status < 300:
        events, _, _ = _events(body)
        said = _error_in(events) or body[:300].decode(errors="replace")
        return ModelResponse(Reply(cost_usd=0.0), problem=f"HTTP {status}: {said}")
    reading = Reading()
    try:
        reading = _read(request, body)
        messages = read_messages(reading.entries)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        reading.problem, messages = f"the response cannot be read: {error!r}", []
    if messages is None:
        messages = []
        reading.problem = reading.problem or "the response holds an item of an unknown kind"
    reply = Reply(
        text=_encodable(_text(messages, reading) or reading.refusal),
        finish_reason=reading.finish_reason,
        vectors=reading.vectors,
        model=reading.model or request.model or None,
    )
    for step in steps_of(messages):
        if step.result is None and not step.call.is_hosted:
            reply.tool_calls.append(_to_run(step.call, len(reply.tool_calls) + 1))
        else:
            reply.hosted_calls.append(tool_call_of(step))
    if reply.tool_calls and reply.finish_reason in ("stop", None):
        reply.finish_reason = "tool_calls"
    bill = reading.bill
    bill.tokens = _with_estimates(request, reading, reply)
    reply.tokens_in, reply.tokens_out = bill.tokens.input, bill.tokens.output
    with contextlib.suppress(ValueError):
        # A proxy that knows no price says 0, as it does before a stream.
        if 0 < (stated := float(cost_header or 0)) < math.inf:
            bill.stated_usd = stated
    reply.cost_usd = (tariff or Tariff.at(request.url)).cost(bill, reading.model, request.model)
    return ModelResponse(reply, messages, reading.problem)


def write_response(request: ModelRequest, reply: Reply) -> HttpResponse:
    """A reply as the request's API would give it, streamed if the request asks for that.

    Raises UntranslatableError if the API cannot express the reply.
    """
    api = request.chat_api
    if api is None:
        raise UntranslatableError("a reply with embeddings")
    named = reply.model_copy(update={"model": reply.model or request.model})
    response = api.write(named, request.body)
    if not request.streams:
        return HttpResponse(200, "application/json", json_bytes(response))
    events = api.split(response, request.body)
    if api is gemini and parse_qs(urlsplit(request.url).query).get("alt") != ["sse"]:
        return HttpResponse(200, "application/json", json_bytes(events))
    texts = [event_text(json_bytes(each).decode(), each.get("type", UNNAMED)) for each in events]
    if api is openai_chat:
        texts.append(event_text(_DONE))
    return HttpResponse(200, "text/event-stream", "".join(texts).encode())


def write_error(request: ModelRequest | None, status: int, message: str) -> HttpResponse:
    """An error in the shape of the request's API, or else in OpenAI's. No SDK retries a 400."""
    api = request.api if request else openai_chat
    return HttpResponse(status, "application/json", json_bytes(api.error(status, message)))


def _read(request: ModelRequest, body: bytes | Data) -> Reading:
    events, is_stream, ending = _events(body) if isinstance(body, bytes) else ([body], False, "")
    has_ended = True
    if is_stream and request.chat_api is not None:
        response, has_ended = request.chat_api.join(events)
    else:
        response = events[0] if events else {}
    if is_stream and request.api is openai_chat:
        # Servers differ in whether they send [DONE]. Usage, if asked for, follows the last choice.
        wants_usage = get(request.body.get("stream_options"), "include_usage")
        lacks_usage = wants_usage and not response["usage"]
        has_ended = ending == _DONE or (has_ended and not lacks_usage)
    reading = request.api.read(response)
    error = _error_in([*events, response])
    if error:
        reading.problem = f"the server reported an error: {error}"
    elif ending not in ("", _DONE):
        reading.problem = f"the response is cut off, or is not JSON: {clip(ending, 100)!r}"
    elif not has_ended:
        reading.problem = BROKE_OFF
    return reading


def _events(body: bytes) -> tuple[list[Data], bool, str]:
    """The JSON objects in a body, whether they are a stream, and the text that stopped the reading.

    The body itself decides, since some servers ignore `stream` or give a wrong Content-Type.
    """
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        pass
    else:
        values = data if isinstance(data, list) else [data]
        return [value for value in values if isinstance(value, dict)], isinstance(data, list), ""
    events: list[Data] = []
    for event in read_events(body):
        if not event.data.strip():
            continue
        try:
            data = json.loads(event.data)
        except (ValueError, RecursionError):
            return events, True, event.data.strip()
        if event.name == "error" and not get(data, "error"):
            data = {"error": data}
        if isinstance(data, dict):
            events.append(data)
    return events, True, "" if events else body[:200].decode(errors="replace")


def _error_in(events: list[Data]) -> str:
    for event in events:
        error: Any = event.get("error")
        if not error and "error" in (event.get("type"), event.get("object")):
            error = event
        if error:
            return clip(_encodable(text_at(error, "message") or as_text(error)), 500)
    return ""


def _text(messages: list[ChatMessage], reading: Reading) -> str:
    """Without a leading <think> block, or the gap that a server left when it took one out."""
    texts = [message.text for message in messages if message.role == "assistant" and message.text]
    text = "\n".join(texts)
    if any(get(entry, "reasoning_content", "reasoning") for entry in reading.entries):
        return text.lstrip()
    return _LEADING_THOUGHTS.sub("", text)


def _to_run(call: ToolRequest, number: int) -> ToolRequest:
    arguments = "" if call.arguments == "null" else _encodable(call.arguments)
    return ToolRequest.of(_encodable(call.name), arguments, call.id or f"call_{number}")


def _with_estimates(request: ModelRequest, reading: Reading, reply: Reply) -> Tokens:
    """Fills in the counts that the server left out, so that no call is counted as free."""
    tokens = reading.bill.tokens
    if not tokens.input:
        asked = [request.api.conversation(request.body), request.body.get("tools") or []]
        tokens = replace(tokens, input=tokens_in(asked))
    # A stream that broke off may have only the count that it began with.
    if not tokens.output or reading.problem:
        said = reply.text + "".join(call.name + call.arguments for call in reply.tool_calls)
        said += "".join(text_at(entry, "reasoning_content") for entry in reading.entries)
        tokens = replace(tokens, output=max(tokens.output, tokens_in(said)))
    return tokens


def _encodable(text: str) -> str:
    """Joins the halves of a surrogate pair that came in two events, and replaces a lone half."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
