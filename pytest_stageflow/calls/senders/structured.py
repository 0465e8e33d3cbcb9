"""The ways to ask a model for JSON that fits a schema, from the most binding to the least.

Which way is used is no part of a cache key, so a reply that was asked for in one replays for all.
"""

import copy
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pytest_stageflow.calls.senders.failures import ClientError, plain_error
from pytest_stageflow.calls.store.keys import endpoints, provider_of
from pytest_stageflow.calls.types import Request

# Servers that enforce a schema for any model, though litellm's list has none of their models.
_MODEL_RUNNERS = ("ollama", "ollama_chat", "hosted_vllm", "llamafile", "lm_studio")
# With an address of the user's, these ids may stand for any server and any model.
_OPEN_PROTOCOLS = ("openai", "custom_openai", "openai_like", "litellm_proxy", "azure")
_STRICT_KEYWORDS = {
    *("type", "enum", "const", "anyOf", "$ref", "$defs", "definitions"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("pattern", "format", "title", "description", "$schema"),
}


@dataclass(frozen=True)
class OutputMode:
    """One way to ask a model for an answer that fits a schema."""

    is_sent: bool = False  # as `response_format`, which litellm turns into Ollama's `format`
    is_strict: bool = False
    is_in_prompt: bool = False

    def applied(self, arguments: dict[str, Any], request: Request) -> dict[str, Any]:
        """The body of a chat request, with the request's schema added in this way."""
        added: dict[str, Any] = {}
        if self.is_sent:
            named = {"name": "answer", "schema": copy.deepcopy(request.schema)}
            strictness = {"strict": True} if self.is_strict else {}
            added["response_format"] = {"type": "json_schema", "json_schema": named | strictness}
        if self.is_in_prompt and request.schema is not None and not request.schema_in_prompt:
            added["messages"] = _with_instruction(arguments["messages"], request.schema)
        return arguments | added

    def may_have_caused(self, error: Exception) -> bool:
        """Whether the server might accept the request if it were asked in the next way."""
        error = plain_error(error)
        if not self.is_sent or not isinstance(error, ClientError):
            return False
        if any(word in error.text.lower() for word in ("schema", "_format", "strict", "grammar")):
            return error.status in (400, 422, 500, 501)
        # A server that we know nothing of may refuse the parameter in any words.
        return self.is_in_prompt and error.status in (400, 422)


async def output_modes(
    request: Request, is_listed: Callable[[str], Awaitable[bool]]
) -> list[OutputMode]:
    """The ways to try in turn. `is_listed` says whether litellm knows that a model takes one."""
    schema, model = request.schema, request.model
    in_prompt_only = OutputMode(is_in_prompt=True)
    if schema is None or model.is_local or "response_format" in request.all_params:
        return [in_prompt_only]
    # With tools on offer, some providers would be forced to answer before calling any.
    if schema.get("type") != "object" or request.tools:
        return [in_prompt_only]
    provider = provider_of(model)
    is_known = provider not in _MODEL_RUNNERS and await is_listed(model.name)
    is_users_server = provider in _OPEN_PROTOCOLS and bool(endpoints(model))
    if not (is_known or is_users_server or provider in _MODEL_RUNNERS):
        return [in_prompt_only]
    # A user's server may ignore the parameter, or enforce it without showing it to the model.
    loose = OutputMode(is_sent=True, is_in_prompt=not is_known)
    strict = OutputMode(is_sent=True, is_strict=True, is_in_prompt=not is_known)
    return [strict, loose, in_prompt_only] if allows_strict(schema) else [loose, in_prompt_only]


def allows_strict(schema: Any) -> bool:
    """Whether OpenAI's strict mode takes the schema as it is. It is never rewritten to fit.

    Every object must require all its properties and forbid others, and some keywords are barred.
    """
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    types = schema.get("type", [])
    properties = schema.get("properties", {})
    if "object" in types:
        is_closed = schema.get("additionalProperties") is False
        if not is_closed or set(schema.get("required", [])) != set(properties):
            return False
    inner = [*properties.values(), *schema.get("anyOf", [])]
    inner += [*schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()]
    if "array" in types:
        inner.append(schema.get("items"))
    return all(map(allows_strict, inner))


def schema_instruction(schema: dict[str, Any]) -> str:
    """Asks in the prompt for JSON, where the provider has no structured output."""
    text = json.dumps(schema, ensure_ascii=False)
    return f"Answer with JSON alone. It must be valid under this JSON Schema:\n{text}"


def _with_instruction(messages: list[Any], schema: dict[str, Any]) -> list[Any]:
    first, instruction = messages[0], schema_instruction(schema)
    if first["role"] == "system" and isinstance(first["content"], str):
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]
