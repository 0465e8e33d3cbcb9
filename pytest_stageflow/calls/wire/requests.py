"""A request to a model: reading it, and editing it on its way out."""

import contextlib
import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import quote, unquote, urlsplit

from pytest_stageflow.calls.apis.fields import Data, objects_at, text_at
from pytest_stageflow.calls.apis.parts import json_bytes
from pytest_stageflow.calls.apis.protocol import (
    Api,
    ChatApi,
    ChatRequest,
    Tool,
    UntranslatableError,
)
from pytest_stageflow.calls.messages.reading import read_messages
from pytest_stageflow.calls.types import ChatMessage, UnreadableCallError

# Gemini and Vertex have `/models/NAME:verb`. Azure has `/deployments/NAME/path`.
MODEL_IN_URL = re.compile(
    r"(?:(?<=/models/)|(?<=/tunedModels/)|(?<=/endpoints/))[^/]+?(?=(?::|%3[aA])\w+/?$)"
    r"|(?<=/deployments/)[^/]+(?=/(?:chat/completions|embeddings|responses)/?$)"
)


@dataclass(frozen=True)
class ModelRequest:
    """A call to an API that is read. `recognise` makes it, and an edit gives a new one.

    `url` is as the app sent it. Gemini's may have the key in its query, so do not store it.
    """

    api: Api
    url: str = field(repr=False)
    body: Data
    chat_api: ChatApi | None = None  # the same as `api`, unless that is for embeddings

    @property
    def is_embedding(self) -> bool:
        return self.chat_api is None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def content(self) -> bytes:
        """The body to send after an edit."""
        return json_bytes(self.body)

    @property
    def model(self) -> str:
        """The model that is asked for. On Azure that is the name of a deployment."""
        named = MODEL_IN_URL.search(urlsplit(self.url).path)
        return unquote(named[0]) if named else text_at(self.body, "model")

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True or "streamGenerateContent" in urlsplit(self.url).path

    @cached_property
    def messages(self) -> list[ChatMessage]:
        """The system prompt and the conversation. Each text to embed is a message of the user's."""
        messages: list[ChatMessage] = []
        for entry in self.api.conversation(self.body):
            # The provider judges the request. An entry that we cannot read must not hide the rest.
            with contextlib.suppress(UnreadableCallError):
                messages += read_messages([entry]) or []
        return messages

    @property
    def tools(self) -> list[Tool]:
        return self.chat_api.tools(self.body) if self.chat_api else []

    def with_texts(self, edit: Callable[[str], str]) -> "ModelRequest":
        """Applies `edit` to the system prompt, messages, tools' results and tools' descriptions.

        Tools' arguments and signed reasoning stay as they are, and so do texts to embed.
        """
        body = copy.deepcopy(self.body)
        if self.chat_api is not None:
            self.chat_api.edit_texts(body, edit)
        return replace(self, body=body)

    def with_model(self, model: str) -> "ModelRequest":
        """The same request to another model of the same API."""
        url, body = urlsplit(self.url), copy.deepcopy(self.body)
        path, is_in_url = MODEL_IN_URL.subn(quote(model, safe="@"), url.path)
        # Gemini repeats the model in the body, and in each request of a batch.
        for holder in (body, *objects_at(body, "requests")):
            if is_in_url and text_at(holder, "model").startswith("models/"):
                holder["model"] = f"models/{model}"
            elif "model" in holder:
                holder["model"] = model
        if not is_in_url:
            body["model"] = model
        return replace(self, url=url._replace(path=path).geturl(), body=body)

    def as_chat(self) -> ChatRequest:
        """The request in OpenAI's chat form, for another API's model. Raises UntranslatableError.

        What only tunes the first provider is left out: caching marks, reasoning and its settings,
        safety settings, `top_k` and metadata.
        """
        if self.chat_api is None:
            raise UntranslatableError("a request for embeddings")
        try:
            return self.chat_api.as_chat(copy.deepcopy(self.body))
        except (KeyError, TypeError, AttributeError) as error:
            raise UntranslatableError(f"a malformed request ({error!r})") from error
