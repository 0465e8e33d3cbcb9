"""What a dry run takes a call to use, and the filler that it answers with."""

import json
import re

from pytest_stageflow.calls.types import Request

REPLY_TOKENS = 300
_CHARACTERS_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1500
_ATTACHMENT = re.compile(r"data:[\w/]+;base64,[\w+/=]+")


def stand_in(mark: str, tokens: int = REPLY_TOKENS) -> str:
    """Text in place of an answer that was not asked for."""
    return mark.ljust(tokens * _CHARACTERS_PER_TOKEN, ".")


def tokens_of(request: Request) -> tuple[int, int]:
    """The tokens in and out."""
    parts = [request.messages, request.tools, request.schema, request.embed]
    text, attachments = _ATTACHMENT.subn("", json.dumps(parts, ensure_ascii=False))
    tokens_in = len(text) // _CHARACTERS_PER_TOKEN + attachments * _ATTACHMENT_TOKENS
    if request.embed:
        return tokens_in, 0
    return tokens_in, min(request.token_limit or REPLY_TOKENS, REPLY_TOKENS)
