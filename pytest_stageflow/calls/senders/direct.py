"""`client: direct`: the OpenAI-compatible API, spoken without litellm.

Its replies share their cache keys with litellm's, so it has to ask and read as litellm does.
`suite/direct.py` refuses the calls for which it could not.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from pytest_stageflow.calls.apis import openai_chat, openai_embeddings
from pytest_stageflow.calls.apis.parts import json_bytes, objects_at
from pytest_stageflow.calls.apis.protocol import Reading
from pytest_stageflow.calls.messages.fields import Data, content_text, get, text_at
from pytest_stageflow.calls.prices import Tokens, cost_at
from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders import replies
from pytest_stageflow.calls.senders.base import Provider
from pytest_stageflow.calls.senders.direct_requests import body_for, headers_for, url_for
from pytest_stageflow.calls.senders.errors import ReportedError
from pytest_stageflow.calls.senders.mocks import mock_of_aiohttp
from pytest_stageflow.calls.types import Reply, Request, ToolRequest
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.model_list import listed_under
from pytest_stageflow.suite.direct import SERVICES, split_id
from pytest_stageflow.suite.spec import ModelSpec

if TYPE_CHECKING:
    from pytest_stageflow.calls.senders.connections import Connections

_LEADING_THOUGHTS = re.compile(r"\A<(think|thinking)>.*?</\1>", re.DOTALL)


class DirectProvider(Provider):
    """Sends requests with aiohttp."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__(redact)
        self._connections: Connections | None = None

    async def load(self) -> None:
        if self._connections is None:
            from pytest_stageflow.calls.senders.connections import Connections

            self._connections = Connections()

    async def close(self) -> None:
        if self._connections is not None:
            await self._connections.close()

    def mock_in_use(self, request: Request) -> str | None:
        return mock_of_aiohttp()

    async def _list_price(self, model: ModelSpec, tokens_in: int, tokens_out: int) -> float | None:
        return cost_at(*split_id(model.name), Tokens(tokens_in, tokens_out), own_rates=model.params)

    async def _takes_schema(self, name: str) -> bool:
        return bool(listed_under(*split_id(name)).get("supports_response_schema"))

    async def _complete(self, request: Request, body: Data, seconds: float) -> Reply:
        response, headers = await self._post(request, "chat/completions", body)
        reading = openai_chat.read(response)
        reply = _priced(reading, request, _billed(response, headers, request.model))
        if reading.problem:
            raise AttemptError("transient", reading.problem, cost_usd=reply.cost_usd or 0.0)
        (message,) = reading.entries
        reply.text = replies.encodable(_text(message) or reading.refusal)
        reply.tool_calls = _tool_calls(message)
        reply.finish_reason = reading.finish_reason or "stop"
        if reply.tool_calls and reply.finish_reason == "stop":
            reply.finish_reason = "tool_calls"
        if replies.needs_state(reply, request):
            reply.carry = replies.reasoning_state(message)
        reply.is_silent = replies.is_silent(reply, request)
        return reply

    async def _embed(self, request: Request, seconds: float) -> Reply:
        response, headers = await self._post(request, "embeddings", {"input": request.embed})
        reading = openai_embeddings.read(response)
        return _priced(reading, request, _billed(response, headers, request.model))

    async def _post(self, request: Request, path: str, own: Data) -> tuple[Data, Mapping[str, str]]:
        assert self._connections is not None, "`load` comes first"
        url = url_for(request, path)
        headers, body = headers_for(request, url), json_bytes(body_for(request, own))
        received, about = await self._connections.post(url, headers, body)
        response = json.loads(received)
        if not isinstance(response, dict):
            raise ValueError("invalid response: it is not a JSON object")
        if response.get("error"):  # any choices beside it hold only a part of the answer
            raise ReportedError(response["error"])
        return response, about


def _billed(response: Data, headers: Mapping[str, str], model: ModelSpec) -> float | None:
    """The cost that OpenRouter or a litellm proxy states."""
    stated = headers.get("x-litellm-response-cost")
    if split_id(model.name)[0] == "openrouter":
        stated = get(response.get("usage"), "cost")
    try:
        return float(stated or 0) or None
    except ValueError:
        return None


def _priced(reading: Reading, request: Request, billed: float | None) -> Reply:
    """A reply with what answered, and what that cost."""
    provider, model = split_id(request.model.name)
    tokens, params = reading.tokens, request.all_params
    cost = replies.given_cost(params, tokens.input, tokens.output)
    if cost is None:
        cost = billed
    for name in (reading.model, model):
        if cost is None:
            cost = cost_at(provider, name, tokens, reading.service_tier, own_rates=params)
    if not cost and replies.given_rates(params) != [0, 0]:
        cost = None  # the server counted no tokens
    answered = reading.model or model
    return Reply(
        vectors=reading.vectors,
        model=f"{provider}/{answered}" if SERVICES[provider].prefixes_model else answered,
        tokens_in=tokens.input,
        tokens_out=tokens.output,
        cost_usd=cost,
    )


def _text(message: Data) -> str:
    """Without a leading <think> block, which litellm lifts out too."""
    text = content_text(message["content"])
    if get(message, "reasoning_content", "reasoning"):
        return text.lstrip()
    answer = _LEADING_THOUGHTS.sub("", text)
    return text if answer == text else answer.lstrip()


def _tool_calls(message: Data) -> list[ToolRequest]:
    return [
        ToolRequest(
            id=text_at(call, "id") or f"call_{number}",
            name=replies.encodable(text_at(call.get("function"), "name")),
            arguments=replies.encodable(_arguments(call)),
            carry=replies.call_state(call),
        )
        for number, call in enumerate(objects_at(message, "tool_calls"), 1)
    ]


def _arguments(call: Data) -> str:
    """Some servers give an object in place of JSON text."""
    arguments = get(call.get("function"), "arguments")
    return "" if arguments is None else as_text(arguments)
