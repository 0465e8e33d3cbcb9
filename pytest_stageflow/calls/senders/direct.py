"""`client: direct`: the OpenAI-compatible API, spoken without litellm.

Its replies share their cache keys with litellm's, so it has to ask and read as litellm does.
`suite/direct.py` refuses the calls for which it could not.
"""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from pytest_stageflow.calls.apis.fields import Data
from pytest_stageflow.calls.apis.parts import json_bytes
from pytest_stageflow.calls.senders import replies
from pytest_stageflow.calls.senders.base import Provider
from pytest_stageflow.calls.senders.direct_requests import body_for, headers_for, url_for
from pytest_stageflow.calls.senders.errors import ReportedError
from pytest_stageflow.calls.senders.mocks import mock_of_aiohttp
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.calls.wire.responses import COST_HEADER
from pytest_stageflow.core.model_list import listed_under
from pytest_stageflow.suite.direct import SERVICES, split_id

if TYPE_CHECKING:
    from pytest_stageflow.calls.senders.connections import Connections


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

    async def _takes_schema(self, name: str) -> bool:
        return bool(listed_under(*split_id(name)).get("supports_response_schema"))

    async def _complete(self, request: Request, body: Data, seconds: float) -> Reply:
        reply, response = await self._post(request, "chat/completions", body)
        replies.prepare_next_turn(reply, request, replies.first_choice(response)["message"])
        return reply

    async def _embed(self, request: Request, seconds: float) -> Reply:
        reply, _ = await self._post(request, "embeddings", {"input": request.embed})
        return reply

    async def _post(self, request: Request, path: str, own: Data) -> tuple[Reply, Data]:
        """The reply, and the response that it was read from."""
        assert self._connections is not None, "`load` comes first"
        url = url_for(request, path)
        headers, body = headers_for(request, url), json_bytes(body_for(request, own))
        received, about = await self._connections.post(url, headers, body)
        response = json.loads(received)
        if not isinstance(response, dict):
            raise ValueError("invalid response: it is not a JSON object")
        if response.get("error"):  # any choices beside it hold only a part of the answer
            raise ReportedError(response["error"])
        tariff = replies.tariff_of(request)
        reply = replies.read_body(request, response, tariff, cost_header=about.get(COST_HEADER))
        provider, _ = split_id(request.model.name)
        if SERVICES[provider].prefixes_model:
            reply.model = f"{provider}/{reply.model}"
        return reply, response
