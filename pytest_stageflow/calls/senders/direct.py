"""`client: direct`: the OpenAI-compatible API, spoken without litellm.

Its replies share their cache keys with litellm's, so it has to ask and read as litellm does.
`suite/direct.py` refuses the calls for which it could not.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pytest_stageflow.calls.apis.fields import Data, count_at
from pytest_stageflow.calls.apis.openai_chat import first_choice
from pytest_stageflow.calls.apis.parts import json_bytes, without_nulls
from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders import replies
from pytest_stageflow.calls.senders.api_keys import STAND_IN_KEY, given_key, missing_key
from pytest_stageflow.calls.senders.base import Sender
from pytest_stageflow.calls.senders.failures import ClientError
from pytest_stageflow.calls.senders.mocks import mock_of_aiohttp
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.calls.wire import COST_HEADER
from pytest_stageflow.core.model_list import listed_under
from pytest_stageflow.suite.direct import BODY_PARAMS, SERVICES, gpt_version, split_id


def _set_in_code(name: str) -> str | None:
    """A setting of litellm's, if the user's code imported it. Its `api_base` is in cache keys."""
    value = getattr(sys.modules.get("litellm"), name, None)
    return value if isinstance(value, str) else None


def _url(request: Request, path: str) -> str:
    """Raises AttemptError if the server has no address."""
    model, params = request.model, request.all_params
    provider = split_id(model.name)[0]
    service = SERVICES[provider]
    choices = [params.get("base_url"), model.api_base, params.get("api_base")]
    if provider == "openai":
        choices.append(_set_in_code("api_base"))
    choices += [*map(os.environ.get, service.address_variables), service.address]
    if not any(choices):
        fix = f"set api_base on the model, or export {service.address_variables[0]}"
        raise AttemptError("down", "the server has no address", fix)
    address = urlsplit(str(next(filter(None, choices))))
    return address._replace(path=f"{address.path.rstrip('/')}/{path}").geturl()


def _key(request: Request, url: str) -> str:
    provider = split_id(request.model.name)[0]
    service = SERVICES[provider]
    key = given_key(request)
    if provider == "openai":
        key = key or _set_in_code("api_key") or _set_in_code("openai_key")
    key = key or os.environ.get(service.key_variable)
    if not key and service.address and url.startswith(service.address):
        raise missing_key(service.key_variable)
    return str(key or STAND_IN_KEY).strip()


def _headers(request: Request, url: str) -> dict[str, str]:
    """Raises AttemptError if the key is missing."""
    params = request.all_params
    headers = {"content-type": "application/json", "accept": "application/json"}
    if not urlsplit(url).username:  # or else aiohttp sends the URL's user and password
        headers["authorization"] = f"Bearer {_key(request, url)}"
    if split_id(request.model.name)[0] == "openai":
        variables = map(os.environ.get, ("OPENAI_ORGANIZATION", "OPENAI_ORG_ID"))
        if organization := next(filter(None, [params.get("organization"), *variables]), None):
            headers["openai-organization"] = organization
        if project := os.environ.get("OPENAI_PROJECT_ID"):
            headers["openai-project"] = project
    extra = params.get("extra_headers") or {}
    return headers | {name.lower(): str(value) for name, value in extra.items()}


def _body(request: Request, own: Data) -> Data:
    """`own` has the messages and tools, or the texts to embed. It is not changed."""
    provider, model = split_id(request.model.name)
    params = without_nulls(request.all_params)
    body = {name: value for name, value in params.items() if name in BODY_PARAMS} | own
    if "messages" in body:
        body["messages"] = [without_nulls(message) for message in body["messages"]]
        if provider == "openai":
            _adapt_to_reasoning_model(body, model)
        elif provider == "openrouter":
            body["usage"] = {"include": True}  # asks for the cost
        elif provider == "hosted_vllm" and "tools" in body:
            body["tools"] = _loosened(body["tools"])
    return {"model": model, **body, **params.get("extra_body", {})}


def _adapt_to_reasoning_model(body: Data, model: str) -> None:
    """OpenAI's reasoning models refuse `max_tokens`, and some are listed with no system role."""
    is_o_series = bool(re.match(r"o\d", model) and listed_under("openai", model))
    is_new_gpt = gpt_version(model) >= (5, 0) and not model.startswith("gpt-5-chat")
    if "max_tokens" in body and (is_o_series or is_new_gpt or model == "chat-latest"):
        body["max_completion_tokens"] = body.pop("max_tokens")
    if is_o_series and not listed_under("openai", model).get("supports_system_messages"):
        for message in body["messages"]:
            if message["role"] == "system":
                message["role"] = "user"


def _loosened(tools: Any) -> Any:
    """Without `strict` and `additionalProperties: false`, which some versions of vLLM refuse."""
    if isinstance(tools, list):
        return [_loosened(each) for each in tools]
    if not isinstance(tools, dict):
        return tools
    return {
        key: _loosened(value)
        for key, value in tools.items()
        if not (key == "strict" and isinstance(value, bool))
        and not (key == "additionalProperties" and value is False)
    }


if TYPE_CHECKING:
    from pytest_stageflow.calls.senders.connections import Connections


class DirectSender(Sender):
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

    async def _takes_schema(self, name: str) -> bool:
        return bool(listed_under(*split_id(name)).get("supports_response_schema"))

    async def _send(self, request: Request, body: Data, seconds: float) -> Reply:
        assert self._connections is not None, "`load` comes first"
        url = _url(request, "chat/completions" if request.embed is None else "embeddings")
        headers, content = _headers(request, url), json_bytes(_body(request, body))
        received, about = await self._connections.post(url, headers, content)
        response = json.loads(received)
        if not isinstance(response, dict):
            raise ValueError("invalid response: it is not a JSON object")
        # OpenRouter sends errors with HTTP 200. Any choices beside one are only a part.
        if error := response.get("error"):
            raise ClientError(
                json.dumps(error, ensure_ascii=False), count_at(error, "code") or None
            )
        tariff = replies.tariff_of(request)
        reply = replies.read_body(request, response, tariff, cost_header=about.get(COST_HEADER))
        provider, _ = split_id(request.model.name)
        if SERVICES[provider].prefixes_model:
            reply.model = f"{provider}/{reply.model}"
        if request.embed is None:
            replies.prepare_next_turn(reply, request, first_choice(response)["message"])
        return reply
