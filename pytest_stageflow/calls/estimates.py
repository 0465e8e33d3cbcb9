"""A client for dry runs: it replays what is stored, and prices the rest without sending it."""

import json
import re

from pytest_stageflow.calls.pipeline import Call, Client
from pytest_stageflow.calls.types import Reply, Request

REPLY_TOKENS = 300
_CHARACTERS_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1500
_ATTACHMENT = re.compile(r"data:[\w/]+;base64,[\w+/=]+")


def stand_in(mark: str, tokens: int = REPLY_TOKENS) -> str:
    """Text in place of an answer that was not asked for."""
    return mark.ljust(tokens * _CHARACTERS_PER_TOKEN, ".")


class DryClient(Client):
    """Where a real client would call a model, this one counts a price and returns filler text."""

    is_dry = True

    async def _fetch(self, call: Call) -> Reply:
        request = call.request
        tokens_out = min(request.token_limit or REPLY_TOKENS, REPLY_TOKENS)
        tokens = (_tokens_in(request), 0 if request.embed else tokens_out)
        cost = await self._provider_for(call).price(request.model, *tokens)
        call.account.count(cost)
        return Reply(text=stand_in(call.key[:12], tokens_out), cost_usd=cost)


def _tokens_in(request: Request) -> int:
    parts = [request.messages, request.tools, request.schema, request.embed]
    text, attachments = _ATTACHMENT.subn("", json.dumps(parts, ensure_ascii=False))
    return len(text) // _CHARACTERS_PER_TOKEN + attachments * _ATTACHMENT_TOKENS
