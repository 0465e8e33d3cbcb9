"""Calls through litellm, which runs in a process of its own wherever that changes no result.

There it takes neither pytest's time nor its interpreter lock, and xdist's workers share it.

A reply is read from the body that the server sent. litellm's own translation drops refusals, finish
reasons and the tools that the server ran. So it is read only for the APIs that we do not know, and
for what litellm needs back in the next request.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic_core import core_schema

from pytest_stageflow.calls.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_stageflow.calls.apis.fields import Data, get, objects_at, text_at
from pytest_stageflow.calls.apis.protocol import Api
from pytest_stageflow.calls.finish_reasons import meaning_of
from pytest_stageflow.calls.prices import Tariff
from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders import replies
from pytest_stageflow.calls.senders.api_keys import given_key
from pytest_stageflow.calls.senders.base import Sender
from pytest_stageflow.calls.senders.litellm_calls import LiteLLM
from pytest_stageflow.calls.senders.litellm_process import LiteLLMProcess
from pytest_stageflow.calls.senders.mocks import is_network_changed, mock_in_use
from pytest_stageflow.calls.store.keys import provider_of
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core.model_list import listed


def read_reply(response: Data, body: Data, request: Request) -> Reply:
    """`response` is litellm's. `body` is the server's, or empty if litellm did not show it.

    Raises AttemptError if the server did not finish the reply.
    """
    tariff, api = _tariff(request), _api_of(body)
    translated = openai_chat.first_choice(response)
    if api is None:
        _restore_ending(translated, body, response, request)
    sent = body if api else response
    reply = replies.read_body(request, sent, tariff, api or openai_chat, response["proxy_cost"])
    names = (reply.model or "", replies.model_name(request))
    if reply.cost_usd is None and not (reply.hosted_calls or any(map(tariff.lists, names))):
        # litellm also knows a deployment's `base_model`. It gives 0 where it knows no price.
        reply.cost_usd = response["response_cost"] or None
    reply.model = response.get("model") or reply.model
    if request.embed is not None:
        return reply
    message = translated.get("message") or {}
    if api is not None:
        _take_calls(reply, request, message)
    if api is openai_chat:
        message = openai_chat.first_choice(body)["message"]
    replies.prepare_next_turn(reply, request, message)
    # Without the body, an empty reply may be a refusal that litellm dropped.
    reply.is_silent &= bool(body)
    return reply


def _api_of(body: Data) -> Api | None:
    if get(openai_chat.first_choice(body), "message"):
        return openai_chat
    if body.get("object") == "response":
        return openai_responses
    if body.get("type") == "message":
        return anthropic
    return gemini if get(body, "candidates", "prompt_feedback") else None


def _tariff(request: Request) -> Tariff:
    """Prices that the user's own code gave to litellm count as the user's."""
    tariff = replies.tariff_of(request)
    known = getattr(sys.modules.get("litellm"), "model_cost", {})
    for name in (request.model.name, replies.model_name(request)):
        rate = get(known.get(name), "input_cost_per_token")
        if rate and listed(name) and rate != listed(name).get("input_cost_per_token"):
            own = {key: value for key, value in known[name].items() if "_cost" in key and value}
            return replace(tariff, own_rates={**own, **tariff.own_rates})
    return tariff


def _restore_ending(choice: Data, body: Data, response: Data, request: Request) -> None:
    """litellm calls a finish reason that it does not know "stop"."""
    given = text_at(body, "stop_reason", "done_reason", "finish_reason")
    given = given or text_at(choice.get("provider_specific_fields"), "native_finish_reason")
    tokens_out = get(response.get("usage"), "completion_tokens") or 0
    if body.get("done") is False:  # Ollama cut off a model that repeats itself
        choice["error"] = {"message": "done: false"}
    elif choice.get("finish_reason") not in ("length", "content_filter"):
        if given and meaning_of(given) != "stop":
            choice["finish_reason"] = given
        elif not body and request.token_limit and tokens_out >= request.token_limit:
            choice["finish_reason"] = "length"  # for `ollama/` ids, litellm always says "stop"


def _take_calls(reply: Reply, request: Request, message: Data) -> None:
    """litellm puts signatures into calls' ids, renames tools, and asks for JSON through a tool."""
    hosted = {call.id for call in reply.hosted_calls if call.id}
    calls = [call for call in objects_at(message, "tool_calls") if call.get("id") not in hosted]
    if not (calls or reply.tool_calls):
        return
    choice = {"message": {**message, "tool_calls": calls}}
    theirs = replies.read_body(request, {"choices": [choice]}, Tariff("unpriced"))
    if len(theirs.tool_calls) != len(reply.tool_calls):
        if theirs.text == reply.text:
            return  # litellm dropped a kind of call that it does not know
        reply.text = theirs.text
    reply.tool_calls = theirs.tool_calls
    if reply.finish_reason in ("stop", "tool_calls"):
        reply.finish_reason = "tool_calls" if reply.tool_calls else "stop"


def must_stay_in_process() -> bool:
    """Whether another process would miss what the user has set up in this one."""
    return os.name != "posix" or "litellm" in sys.modules or is_network_changed()


class LiteLLMSender(Sender):
    """Sends requests through litellm. Those with the same `run_secret` share its process."""

    def __init__(self, redact: Callable[[str], str], run_secret: str = "") -> None:
        super().__init__(redact)
        self._secret = run_secret or os.urandom(16).hex()
        self._in_process = LiteLLM()
        self._process: LiteLLMProcess | None = None
        self._can_start_process = True
        self._has_loaded = False
        self._patches = contextlib.ExitStack()
        self._in_turn = asyncio.Lock()

    def _litellm(self) -> LiteLLM | LiteLLMProcess:
        """Chosen for each call, since a fixture may import litellm or limit the network."""
        if self._can_start_process and not must_stay_in_process():
            try:
                if self._process is None or not self._process.is_open:
                    self._process = LiteLLMProcess(self._secret)
                return self._process
            except OSError:  # such as a temporary folder whose path is too long for a socket
                self._can_start_process = False
        _allow_frozen_dates(self._patches)
        return self._in_process

    async def load(self) -> None:
        # A trial that comes just as litellm has loaded would overtake those that waited for it.
        async with self._in_turn:
            if not self._has_loaded:
                with contextlib.suppress(AttemptError):  # `call` raises it, where it is retried
                    await self._litellm().load()
                self._has_loaded = True

    async def call(self, request: Request, seconds: float) -> Reply:
        # The process may have died since `load`. Its start is no part of a call's time.
        await self._litellm().load()
        return await super().call(request, seconds)

    async def close(self) -> None:
        self._patches.close()
        if self._process is not None:
            await self._process.close()
        await self._in_process.close()

    def mock_in_use(self, request: Request) -> str | None:
        return mock_in_use(request.all_params)

    async def _run(self, method: str, *arguments: Any) -> Any:
        litellm = self._litellm()
        if litellm is self._in_process:
            # A deep copy: litellm changes what it is given, and messages are in later cache keys.
            arguments = json.loads(json.dumps(arguments))
        return await litellm.run(method, *arguments)

    async def _takes_schema(self, name: str) -> bool:
        return bool(await self._run("takes_schema", name))

    async def _send(self, request: Request, body: dict[str, Any], seconds: float) -> Reply:
        arguments = _arguments(request, seconds) | body
        if request.embed is not None:
            return read_reply(await self._run("embed", arguments), {}, request)
        is_openais_api = provider_of(request.model) in ("openai", "azure")
        response, sent = await self._run("complete", arguments, is_openais_api)
        return read_reply(response, sent, request)


def _arguments(request: Request, seconds: float) -> dict[str, Any]:
    model = request.model
    # Retries are ours alone: only we know the run's limits.
    ours = {"model": model.name, "num_retries": 0, "max_retries": 0, "timeout": seconds}
    arguments = {**request.all_params, **ours}
    if model.is_local:
        arguments["model"] = f"local/{model.local_folder or model.name.removeprefix('local/')}"
    if model.api_base:
        arguments["api_base"] = model.api_base
    if key := given_key(request):
        arguments["api_key"] = key
    return arguments


def _allow_frozen_dates(patches: contextlib.ExitStack) -> None:
    """Have pydantic read freezegun's classes as the real ones, until `patches` is closed.

    freezegun swaps `datetime` and `date` for classes that pydantic refuses as a field's type.
    litellm and the SDKs define models with such fields on import, and on their first calls.
    """
    hook = "__get_pydantic_core_schema__"
    schemas = {"FakeDatetime": core_schema.datetime_schema, "FakeDate": core_schema.date_schema}
    for name, schema in schemas.items():
        fake: Any = getattr(sys.modules.get("freezegun.api"), name, None)
        if fake is not None and hook not in vars(fake):
            setattr(fake, hook, staticmethod(lambda _type, _handler, make=schema: make()))
            patches.callback(delattr, fake, hook)
