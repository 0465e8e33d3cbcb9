"""The one message type that every API's shape is converted to."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_stageflow.core.data import show

Role = Literal["system", "user", "assistant", "tool"]


class UnreadableCallError(ValueError):
    """Something is marked as a tool call, but does not say which tool was called."""

    def __init__(self, call: Any) -> None:
        super().__init__(f"a tool call names no tool: {show(call, 200)}")


@dataclass(frozen=True)
class Call:
    """A request to run a tool. Arguments that are not valid JSON stay as the model's text."""

    name: str
    args: Any
    id: str = ""


@dataclass(frozen=True)
class Result:
    """What a tool gave back. APIs without call ids name the tool, or rely on the order."""

    text: str
    call_id: str = ""
    name: str = ""
    is_error: bool = False


# What one part of a message's content holds. A string is text that was said.
Piece = str | Call | Result


@dataclass
class ChatMessage:
    """One message of a conversation. `text` leaves out parts that are marked as reasoning."""

    role: Role
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @classmethod
    def of(cls, role: Role, pieces: list[Piece], separator: str = "\n") -> "ChatMessage":
        """Sorts the pieces. Tool results that are sent in the user's name start no new turn."""
        texts = [piece for piece in pieces if isinstance(piece, str)]
        calls = [piece for piece in pieces if isinstance(piece, Call)]
        results = [piece for piece in pieces if isinstance(piece, Result)]
        if role == "user" and results and not texts:
            role = "tool"
        return cls(role, separator.join(texts), calls, results)


@dataclass
class Step:
    """A call, the user's turn in which it was made, and its result if the messages hold one."""

    call: Call
    turn: int
    result: Result | None = None


def steps_of(messages: list[ChatMessage]) -> list[Step]:
    """Every call in order. A result answers the earliest open call that it fits."""
    steps: list[Step] = []
    unanswered: list[Step] = []
    turn = 0
    for message in messages:
        if message.role == "user":
            turn += 1
        made = [Step(call, max(turn, 1)) for call in message.calls]
        steps += made
        unanswered += made
        for result in message.results:
            for index, step in enumerate(unanswered):
                if _answers(result, step.call):
                    unanswered.pop(index).result = result
                    break
    return steps


def _answers(result: Result, call: Call) -> bool:
    if result.call_id and call.id:
        return result.call_id == call.id
    if result.name:
        return result.name == call.name
    return not call.id
