"""Token counts that no server gave, and the filler that a dry run answers with."""

import math
import re
from typing import Any

from pytest_stageflow.core.data import as_text

REPLY_TOKENS = 300
_BYTES_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1500
_ATTACHMENT = re.compile(r"data:[\w/]+;base64,[\w+/=]+|[A-Za-z0-9+/_-]{1000,}")


def stand_in(mark: str, tokens: int = REPLY_TOKENS) -> str:
    """Text in place of an answer that was not asked for."""
    return mark.ljust(tokens * _BYTES_PER_TOKEN, ".")


def tokens_in(data: Any) -> int:
    """A guess at the tokens in a text, or in JSON data."""
    text, attachments = _ATTACHMENT.subn("", as_text(data))
    size = len(text.encode(errors="replace"))
    return math.ceil(size / _BYTES_PER_TOKEN) + attachments * _ATTACHMENT_TOKENS
