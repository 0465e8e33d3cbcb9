"""OpenAI's embeddings."""

import base64
import struct
from typing import Any

from pytest_stageflow.calls.apis import openai_chat
from pytest_stageflow.calls.apis.fields import Data, count_at, objects_at, text_at
from pytest_stageflow.calls.apis.protocol import Reading
from pytest_stageflow.calls.prices import Bill, Tokens
from pytest_stageflow.core.data import as_text

NAME = "OpenAI embeddings"

error = openai_chat.error


def is_request(body: Data) -> bool:
    return isinstance(body.get("input"), str | list)


def conversation(body: Data) -> list[Any]:
    """An input is a text, or a list of token ids."""
    inputs = body["input"]
    if isinstance(inputs, str) or all(isinstance(item, int) for item in inputs):
        inputs = [inputs]
    return [{"role": "user", "content": as_text(item)} for item in inputs]


def read(response: Data) -> Reading:
    rows = sorted(objects_at(response, "data"), key=lambda row: count_at(row, "index"))
    tokens = Tokens(input=count_at(response.get("usage"), "prompt_tokens", "total_tokens"))
    return Reading(
        vectors=[_vector(row["embedding"]) for row in rows],
        model=text_at(response, "model"),
        bill=Bill(tokens, stated_usd=openai_chat.stated_cost(response.get("usage"))),
        problem="" if rows else "the reply holds no embeddings",
    )


def _vector(embedding: Any) -> list[float]:
    """The SDKs ask for base64 of little-endian 32-bit floats, unless the app says otherwise."""
    if not isinstance(embedding, str):
        return [float(number) for number in embedding]
    packed = base64.b64decode(embedding)
    if len(packed) % 4:
        raise ValueError("an embedding is not a whole number of floats")
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))
