"""What a module in `apis/` provides, and the values that it deals in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from pytest_stageflow.calls.apis.fields import Data
from pytest_stageflow.calls.prices import Bill
from pytest_stageflow.calls.types import Reply

Edit = Callable[[str], str]  # takes a text of the prompt, and gives the text to send

BROKE_OFF = "the stream broke off before the reply was finished"


class UntranslatableError(ValueError):
    """A request or a reply holds something that another API has no place for."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} cannot be carried over to another API")


@dataclass(frozen=True)
class Tool:
    """A tool on offer. One that the provider defines, such as web search, has no `parameters`."""

    name: str
    description: str = ""
    parameters: Data | None = None


@dataclass(frozen=True)
class ChatRequest:
    """A request in OpenAI's chat form, which litellm takes for any model.

    `params` has `tool_choice`, `response_format` and the sampling parameters, where they were set.
    """

    messages: list[Data]
    tools: list[Data]
    params: Data


@dataclass
class Reading:
    """What an API's module finds in a whole response."""

    entries: list[Any] = field(default_factory=list)  # for `messages.reading.read_messages`
    vectors: list[list[float]] = field(default_factory=list)
    finish_reason: str | None = None  # in OpenAI's words
    refusal: str = ""
    model: str = ""
    bill: Bill = field(default_factory=Bill)
    problem: str = ""


class Api(Protocol):
    """Reads one API. Where a response has several choices, the first is read."""

    NAME: str

    def is_request(self, body: Data) -> bool:
        """Whether the body has this API's shape, and not that of another service at its path."""

    def conversation(self, body: Data) -> list[Any]:
        """The system prompt and the messages, as entries for `read_messages`."""

    def read(self, response: Data) -> Reading:
        """Reads a whole response."""

    def error(self, status: int, message: str) -> Data:
        """The body of an error response."""


class ChatApi(Api, Protocol):
    """An API that generates text. Its requests can be edited, and answered by another API."""

    def tools(self, body: Data) -> list[Tool]:
        """The tools on offer."""

    def edit_texts(self, body: Data, edit: Edit) -> None:
        """Passes each text of the prompt through `edit`, in place."""

    def join(self, events: list[Data]) -> tuple[Data, bool]:
        """The response that a stream's events add up to, and whether they say that it ended."""

    def as_chat(self, body: Data) -> ChatRequest:
        """Raises UntranslatableError rather than leave out what the model would have seen."""

    def write(self, reply: Reply, body: Data) -> Data:
        """The response that gives this reply to the request with this body."""

    def split(self, response: Data, body: Data) -> list[Data]:
        """The events that stream a response which `write` made."""
