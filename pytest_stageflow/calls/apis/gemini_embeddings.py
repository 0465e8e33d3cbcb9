"""Gemini's embedContent and batchEmbedContents."""

from typing import Any

from pytest_stageflow.calls.apis import gemini
from pytest_stageflow.calls.apis.fields import Data, count_at, get, objects_at
from pytest_stageflow.calls.apis.protocol import Reading
from pytest_stageflow.calls.prices import Bill, Tokens

NAME = "Gemini embeddings"

error = gemini.error


def is_request(body: Data) -> bool:
    return "content" in body or "requests" in body


def conversation(body: Data) -> list[Any]:
    requests = objects_at(body, "requests") or [body]
    return [{"role": "user", "parts": objects_at(one.get("content"), "parts")} for one in requests]


def read(response: Data) -> Reading:
    rows = objects_at(response, "embeddings", "embedding")
    return Reading(
        vectors=[[float(number) for number in row["values"]] for row in rows],
        bill=Bill(Tokens(count_at(get(response, "usage_metadata"), "prompt_token_count"))),
        problem="" if rows else "the reply holds no embeddings",
    )
