"""What a run changes in an app's requests: a rule that is mutated, and the model that answers.

Another model is asked at the app's own provider if it is there, and else as the plugin's own call.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pytest_stageflow.calls.apis.fields import content_text, get
from pytest_stageflow.calls.apis.protocol import ChatRequest, UntranslatableError
from pytest_stageflow.calls.call import RECORD, Miss
from pytest_stageflow.calls.prices import provider_at
from pytest_stageflow.calls.prompt_call import PromptCall
from pytest_stageflow.calls.store.keys import cache_key, endpoints, key_as_written, provider_of
from pytest_stageflow.calls.types import ChatMessage, Piece, Reply, Request, Result, ToolRequest
from pytest_stageflow.calls.wire import (
    HttpResponse,
    ModelRequest,
    ModelResponse,
    read_response,
    write_response,
)
from pytest_stageflow.capture.app_calls import MOST_DRY_CALLS, NO_DRY_ANSWER
from pytest_stageflow.capture.exchanges import CapturedCall
from pytest_stageflow.capture.replay.lookup import address_of
from pytest_stageflow.capture.replay.misses import IGNORE
from pytest_stageflow.capture.replay.stored import texts_in
from pytest_stageflow.capture.state import TrialState
from pytest_stageflow.core.app_use import AppUse
from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import ToolCall, json_in
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.rules import is_quoted
from pytest_stageflow.suite.spec import ModelSpec

_LOCAL_PARAMS = ("max_tokens", "temperature", "top_p")
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}


def name_in_place(model: ModelSpec, request: ModelRequest) -> str | None:
    """The name to ask the app's own provider for, if that is where the model is."""
    if model.api_base or model.api_key_env or model.params or model.rpm:
        return None
    maker = _maker_of(request)
    provider, _, name = model.name.partition("/")
    if not name:
        provider = "gemini" if model.name.startswith("gemini") else provider_of(model)
        return model.name if provider == maker else None
    # Vertex and Azure keep each maker's models at a path of its own.
    if provider_at(request.host) == provider and provider not in ("vertex_ai", "azure_ai"):
        return name
    is_same_server = address_of(request.url) in map(address_of, endpoints(model))
    return name if provider == maker and is_same_server else None


def _maker_of(request: ModelRequest) -> str:
    """litellm's name for the provider whose API the request is in."""
    return request.api.NAME.split()[0].lower()


class OtherProvider:
    """Answers an app's requests as the plugin's own calls, with their cache, retries and limits.

    It lasts for one trial, on the engine's loop. It never sees the app's headers, and so its key.
    """

    def __init__(self, model: ModelSpec) -> None:
        self.model = model
        self._replies: dict[str, Reply] = {}  # by the ids of the tool calls that they made

    async def answer(
        self, sent: ModelRequest, shown: CapturedCall, trial: TrialState
    ) -> HttpResponse:
        """Raises TrialError if the call fails, or if the two APIs have no way to express it."""
        try:
            chat = sent.as_chat()
            call = _ReplacedCall(self._request(chat), trial)
            reply = await trial.client.ask_model(call)
            wants_json = get(chat.params.get("response_format"), "type") not in (None, "text")
            text = _bare_json(reply.answer) if wants_json else reply.answer
            reply = reply.model_copy(update={"text": text, "model": reply.model or self.model.name})
            response = write_response(sent, reply)
        except UntranslatableError as error:
            fix = "try a model of the app's provider, or leave this one out of capture.models"
            problem = f"{self.model.name} cannot replace {sent.model}: {error}"
            raise TrialError(f"{problem}\n  fix: {fix}") from None
        self._replies |= {each.id: reply for each in reply.tool_calls}
        # It is shown as a call to the model that really answered.
        shown.request = sent.with_model(self.model.name)
        shown.response = _as_answered(read_response(shown.request, 200, response.body), reply)
        shown.is_replayed = call.is_replayed
        shown.latency_ms = reply.latency_ms
        shown.sent_ms = max(shown.asked_ms, trial.now_ms() - reply.latency_ms)
        trial.calls.append(shown)
        return response

    def _request(self, chat: ChatRequest) -> Request:
        model = self.model
        overridden = set(model.params)
        if overridden & _TOKEN_LIMITS:
            overridden |= _TOKEN_LIMITS
        params = {name: value for name, value in chat.params.items() if name not in overridden}
        schema = get(get(params.get("response_format"), "json_schema"), "schema")
        if schema is not None:  # the client knows the ways in which each model takes one
            del params["response_format"]
        if model.is_local:
            params = {name: params[name] for name in _LOCAL_PARAMS if name in params}
        elif params:
            # The app chose them for its own model, and another provider may lack a seed, say.
            params["drop_params"] = True
        return Request(model, list(map(self._message, chat.messages)), params, chat.tools, schema)

    def _message(self, message: dict[str, Any]) -> dict[str, Any]:
        """In the plain form that every model takes, with what the model wants back."""
        if message["role"] == "developer":
            message["role"] = "system"
        content = message.get("content")
        if isinstance(content, list) and all(get(part, "type") == "text" for part in content):
            message["content"] = "\n\n".join(map(content_text, ([part] for part in content)))
        # The app's API has no place for signed reasoning, without which a tool loop is refused.
        for call in message.get("tool_calls") or ():
            if reply := self._replies.get(call.get("id")):
                message |= reply.carry
                call |= next(each.carry for each in reply.tool_calls if each.id == call["id"])
        return {name: value for name, value in message.items() if value or name == "content"}


class _ReplacedCall(PromptCall):
    """It is matched as the app's calls are: `ignore` holds, and asking twice gives two samples."""

    def __init__(self, request: Request, trial: TrialState) -> None:
        super().__init__(request, trial.account, trial.client.senders)
        self.is_replayed = False
        self._aliases = trial.aliases
        parts = {"messages": request.messages, "tools": request.tools}
        self._keys: list[str] = []
        # Older entries are found by a request with its secrets.
        hidden = trial.client.secrets.hide(parts)
        for form in [parts] if hidden == parts else [hidden, parts]:
            kept = trial.as_matched(form)
            # A pattern may blank the very text in which two cases differ.
            case = kept != parts and repr(trial.case_input)
            matched, repeat = replace(request, **kept), self.account.repeat
            for key in dict.fromkeys([cache_key(matched, repeat), key_as_written(matched, repeat)]):
                trial.replaced[key] += 1
                self._keys.append(digest([key, trial.replaced[key], case]))
        self.key = self._keys[0]

    def stored_keys(self) -> Iterator[str]:
        return iter(self._keys)

    async def replay(self, key: str, entry: dict[str, Any]) -> Reply:
        self.is_replayed = True
        stored = HttpResponse(200, "application/json", json.dumps(entry).encode())
        return Reply.model_validate_json(self._aliases.resolved(stored).body)

    def explain_miss(self) -> Miss:
        problem = "the app's call is in neither the recording nor the cache"
        return Miss(f"{self.request.model.name}: {problem}", f"{RECORD}; or, {IGNORE}")

    def _entry(self, reply: Reply) -> dict[str, Any]:
        return self._aliases.in_request(super()._entry(reply))


def _as_answered(read: ModelResponse, reply: Reply) -> ModelResponse:
    """The app's API has no place for the price, nor for the tools that the provider ran itself."""
    facts = reply.model_dump(include={"tokens_in", "tokens_out", "cost_usd", "model"})
    messages = [*map(_message_of, reply.hosted_calls), *read.messages]
    return replace(read, reply=read.reply.model_copy(update=facts), messages=messages)


def _message_of(hosted: ToolCall) -> ChatMessage:
    pieces: list[Piece] = [ToolRequest.of(hosted.name, hosted.args, hosted.id, is_hosted=True)]
    if hosted.status != "not_run":
        is_error = hosted.status == "error"
        pieces.append(Result(hosted.result_summary or "", hosted.id, hosted.name, is_error))
    return ChatMessage.of("assistant", pieces)


def _bare_json(text: str) -> str:
    """A model that was asked for JSON in words may fence it, which the app's own never does."""
    data = json_in(text) if "```" in text else None
    return text if data is None else json.dumps(data, ensure_ascii=False)


_EMPTIED = "."  # stands for a text that was nothing but the rule, since APIs refuse a blank one


class Steering:
    """Changes one trial's requests as its plan says, and notes in `use` what that reached.

    It lives on the engine's loop. `models` are the app's models that the plan's may replace: all,
    if there are none. `undo` takes back the edits that blame suspects.
    """

    def __init__(
        self,
        case_input: Any,
        preparation: Preparation,
        models: Sequence[str],
        undo: Callable[[ModelRequest], ModelRequest] | None,
    ) -> None:
        self.use = AppUse()
        self._input = case_input
        self._unseen = list(preparation.suite.rules)
        self._mutation = preparation.mutation
        self._other = OtherProvider(preparation.model) if preparation.model else None
        self._models = models
        self._undo = undo

    def edit(self, request: ModelRequest) -> ModelRequest:
        """The request with a mutant's rule changed."""
        if not self._unseen and self._mutation is None:
            return request
        return request.with_texts(self._edit_text)

    async def steer(
        self, request: ModelRequest, shown: CapturedCall, trial: TrialState
    ) -> ModelRequest | HttpResponse:
        """The request for the app's own provider, or the answer of another."""
        request = self.edit(self._undo(request) if self._undo else request)
        if self._other is None or request.is_embedding or not self._may_replace(request.model):
            return request
        if trial.client.is_dry and len(trial.calls) >= MOST_DRY_CALLS:
            raise TrialError(NO_DRY_ANSWER)
        self.use.is_model_replaced = True
        if name := name_in_place(self._other.model, request):
            return request.with_model(name)
        with trial.slots.counted_as_waiting():  # that call has a timeout of its own
            return await self._other.answer(request, shown, trial)

    def _may_replace(self, model: str) -> bool:
        """A name may be written with or without its provider."""
        names = {name.rpartition("/")[2] for name in self._models}
        return not names or model.rpartition("/")[2] in names

    def _edit_text(self, text: str) -> str:
        for rule in list(self._unseen):
            if any(is_quoted(rule.text, own) for own in self._parts(rule.text, text)[::2]):
                self._unseen.remove(rule)
                self.use.rules.append(rule.id)
        if self._mutation is None or not is_quoted(self._mutation.quote, text):
            return text
        parts = self._parts(self._mutation.quote, text)
        parts[::2] = [self._mutation.applied_to(own) for own in parts[::2]]
        edited = "".join(parts)
        self.use.is_rule_mutated |= edited != text
        return edited if edited.strip() else _EMPTIED

    def _parts(self, quote: str, text: str) -> list[str]:
        """The app's own words and the case's, in turn. A case may quote a rule, and keeps that."""
        quoting = [each for each in texts_in(self._input) if is_quoted(quote, each)]
        if not quoting:
            return [text]
        return re.split(f"({'|'.join(map(re.escape, quoting))})", text)
