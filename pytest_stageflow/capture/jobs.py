"""A request that is on its way from the app's thread to the engine's loop and back."""

from concurrent.futures import Future, InvalidStateError
from contextvars import ContextVar
from dataclasses import dataclass

from pytest_stageflow.calls.wire import ModelRequest, SideCall, UnreadCall, write_error
from pytest_stageflow.capture.exchanges import Decision, HttpRequest

_REFUSED = 400  # a status that no SDK retries
# True while a named function runs. A replay does not run it, and so makes none of its requests.
IN_TOOL = ContextVar("stageflow_in_tool", default=False)


@dataclass
class Job:
    """The app waits for `decision`, and the trial's capture sets it."""

    sent: HttpRequest
    kind: ModelRequest | UnreadCall | SideCall | None  # None for a tool
    decision: Future[Decision]
    blocks_a_loop: bool
    untied: str
    is_in_tool: bool

    def answer(self, decision: Decision) -> bool:
        """False if the app no longer waits for it."""
        try:
            self.decision.set_result(decision)
        except InvalidStateError:
            return False
        return True

    def refuse(self, message: str) -> None:
        """Answer with an error, unless there has been an answer."""
        if not self.decision.done():
            request = self.kind if isinstance(self.kind, ModelRequest) else None
            self.answer(write_error(request, _REFUSED, f"pytest-stageflow: {message}"))
