"""What is the same for a call through litellm and a direct one."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders.errors import classify
from pytest_stageflow.calls.senders.structured import OutputMode, output_modes
from pytest_stageflow.calls.store.keys import endpoints, provider_of
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core import clock
from pytest_stageflow.suite.spec import ModelSpec

# These answer HTTP 400 to reasoning in the history. By provider, with its domain.
_TAKE_NO_REASONING = {"groq": ".groq.com", "cerebras": ".cerebras.ai"}


class Sender(ABC):
    """Makes single attempts at calls. The client owns it, and uses it on the engine's loop only."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        # By `_schema_use`, less those that were refused.
        self._modes: dict[str, list[OutputMode]] = {}

    @abstractmethod
    async def load(self) -> None:
        """Get ready for calls. It is awaited before each, and must be quick after the first."""

    @abstractmethod
    async def close(self) -> None:
        """Close connections, and undo what `load` changed."""

    @abstractmethod
    def mock_in_use(self, request: Request) -> str | None:
        """Whatever would answer in the model's place, in words for a warning."""

    @abstractmethod
    async def _takes_schema(self, name: str) -> bool:
        """Whether litellm's list says that the model has structured output."""

    @abstractmethod
    async def _send(self, request: Request, body: dict[str, Any], seconds: float) -> Reply:
        """`body` has the texts to embed, or the messages, the tools and the way to ask for JSON."""

    async def call(self, request: Request, seconds: float) -> Reply:
        """One attempt, after `load`. Raises AttemptError if it fails or times out."""
        started = clock.monotonic()
        # A local model's time goes to its download and its queue, and max_tokens bounds the rest.
        timeout = None if request.model.is_local else seconds
        try:
            reply = await asyncio.wait_for(self._ask(request, seconds), timeout)
        except Exception as error:
            raise classify(error, request, self._redact) from None
        if len(reply.vectors) != len(request.embed or ()):
            problem = "the reply holds the wrong number of embeddings"
            raise AttemptError("transient", problem, cost_usd=reply.cost_usd or 0.0)
        reply.latency_ms = round((clock.monotonic() - started) * 1000)
        return reply

    async def _ask(self, request: Request, seconds: float) -> Reply:
        """Ask in the most binding way that the server takes, and remember which that was."""
        if request.embed is not None:
            return await self._send(request, {"input": request.embed}, seconds)
        if request.schema is None:
            return await self._send(request, _chat_body(request), seconds)
        use = _schema_use(request)
        if use not in self._modes:
            self._modes.setdefault(use, await output_modes(request, self._takes_schema))
        modes = self._modes[use]
        while True:
            body = modes[0].applied(_chat_body(request), request)
            try:
                reply = await self._send(request, body, seconds)
            except Exception as error:
                if not modes[0].may_have_caused(error):
                    raise
                modes = modes[1:]
            else:
                # Only an answer shows that the mode was at fault, and not this one prompt.
                self._modes[use] = min(modes, self._modes[use], key=len)
                return reply


def _chat_body(request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": request.messages}
    if request.tools:
        body["tools"] = request.tools
    reasoning = {"reasoning_content", "reasoning"}
    has_reasoning = any(reasoning & message.keys() for message in request.messages)
    if has_reasoning and _takes_no_reasoning(request.model):
        body["messages"] = [
            {name: value for name, value in message.items() if name not in reasoning}
            for message in request.messages
        ]
    return body


def _takes_no_reasoning(model: ModelSpec) -> bool:
    domains = tuple(_TAKE_NO_REASONING.values())
    is_their_host = any(
        (urlsplit(url).hostname or "").endswith(domains) for url in endpoints(model)
    )
    return is_their_host or provider_of(model) in _TAKE_NO_REASONING


def _schema_use(request: Request) -> str:
    """Identifies a model with a schema: a provider may take one schema and refuse another."""
    model, has_own_format = request.model, "response_format" in request.all_params
    return json.dumps(
        [model.name, endpoints(model), request.schema, bool(request.tools), has_own_format]
    )
