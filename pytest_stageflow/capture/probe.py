"""Watching a replayed trial call by call, and breaking one of its calls on purpose."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from pytest_stageflow.calls.wire import HttpResponse, ModelRequest
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.core.output import Effect, Output


@dataclass(eq=False)
class Step:
    """One call of a model or of a tool, as the app saw it."""

    identity: str  # the same for requests that a replay takes for equal
    sent: HttpRequest
    turn: int
    kind: ModelRequest | Effect
    response: HttpResponse | None = None
    is_broken: bool = False


@dataclass
class Probe:
    """One trial's. Its capture fills it in, on the engine's loop, and the fault sweep reads it."""

    # The call to break: its identity, and which of the requests that have it, counted from 1.
    planned: tuple[str, int] | None = None
    fault: HttpResponse | None = None  # what that call gets
    steps: list[Step] = field(default_factory=list)
    output: Output = field(default_factory=Output)
    turns_answered: int = 0  # an empty answer counts, and an exception does not
    was_cut_off: bool = False  # by a refusal or a time limit, so its own ending is not known

    @property
    def is_backing_off(self) -> bool:
        """Whether the app has made no call since the broken one. Any thread may ask."""
        return bool(self.steps) and self.steps[-1].is_broken

    async def answer(
        self, step: Step, replay: Callable[[], Awaitable[HttpResponse | None]]
    ) -> HttpResponse | None:
        """A broken call never reaches the recording, so a retry gets what was recorded."""
        self.steps.append(step)
        nth = sum(each.identity == step.identity for each in self.steps)
        step.is_broken = (step.identity, nth) == self.planned
        step.response = self.fault if step.is_broken else await replay()
        return step.response

    def end(self, output: Output, turns: int, *, is_refused: bool) -> None:
        """The app has answered so many turns."""
        self.output, self.turns_answered = output, turns
        if is_refused:
            self.cut_off()

    def cut_off(self) -> None:
        """We kept the app from going on as it would have. What it made of that is no answer."""
        self.was_cut_off = True
        if self.steps:
            self.turns_answered = self.steps[-1].turn - 1
