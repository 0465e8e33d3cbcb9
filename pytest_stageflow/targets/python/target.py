"""`kind: python`: the user's own function."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core import clock
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.options import Data
from pytest_stageflow.core.output import Output, as_reported
from pytest_stageflow.scheduling.protocol import Outcome
from pytest_stageflow.suite.fields import AnyPath, Function
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.targets.answers import Received, outline, path_advice, taken_from
from pytest_stageflow.targets.apps import AppTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import checked_view, converse, is_conversation, timed
from pytest_stageflow.targets.python.calling import to_the_end
from pytest_stageflow.targets.python.parameters import Parameters

if TYPE_CHECKING:
    from pytest_stageflow.targets.python.captured import CapturedFunction


class PythonTarget(AppTarget):
    """Calls a function, with its parameters filled from the case, `args` and fixtures."""

    call: Function
    args: dict[str, Data] = Field(default_factory=dict)
    reply_path: AnyPath | None = None

    _parameters: Parameters = PrivateAttr()
    _captured: "CapturedFunction | None" = PrivateAttr(None)

    def prepare(self, preparation: Preparation) -> None:
        self._parameters = Parameters(self.call, self.args, preparation)
        if self.capture is not None:
            from pytest_stageflow.targets.python.captured import CapturedFunction

            self._captured = CapturedFunction(self.capture)

    @property
    def captured(self) -> "CapturedFunction | None":
        return self._captured

    def check(self, case: Case, preparation: Preparation) -> None:
        if self._has_user(case, preparation.suite):
            case = checked_view(case, preparation)
        self._parameters.check(case)

    def fixture_names(self) -> list[str]:
        return self._parameters.fixtures

    def has_dry_run(self) -> bool:
        # A dry run sets up no fixtures, and one of them may be what makes the app safe to run.
        return self._captured is not None and not self._captured.has_fixtures

    def _has_user(self, case: Case, suite: Suite) -> bool:
        mode = suite.spec.conversation.mode
        return "messages" in self._parameters.case_data and is_conversation(case, mode)

    async def run(self, case: Case, context: Context) -> Output:
        hold = partial(converse, case, context, has_user=self._has_user(case, context.suite))
        if self._captured is not None:
            return await self._captured.run(case, context, partial(self._ask, context), hold)
        return await hold(partial(self._ask_in_slot, context))

    async def _ask_in_slot(self, context: Context, case: Case, chat: list[Any]) -> Output:
        """Where its calls are not seen, the function counts as one call."""
        async with context.client.slot(context.account, billing="unknown") as slot:
            with self._guard(context):
                output = await self._ask(context, case, chat)
            slot.outcome = Outcome("answered", output.usage.cost_usd or 0.0)
        context.account.cost_usd += slot.outcome.cost_usd
        if output.is_empty:
            raise TrialError("the function gave no answer")
        return output

    def _guard(self, context: Context) -> AbstractContextManager[None]:
        if not context.suite.settings.only_replays:
            return nullcontext()
        from pytest_stageflow.targets.python.captured import refusing_model_calls

        return refusing_model_calls(context.account)

    async def _ask(self, context: Context, case: Case, chat: list[Any]) -> Output:
        args, named = self._parameters.arguments(case, chat, context.surroundings.fixtures)
        call = to_the_end(partial(self.call, *args, **named), self.reply_path, context)
        started = clock.monotonic()
        return timed(self._read(await context.run_user_code(call), context), started)

    def _read(self, returned: Received, context: Context) -> Output:
        try:
            output = read_answer(as_reported(returned.answer))
        except TrialError as error:
            if "fix:" in str(error):
                raise
            advice = path_advice(returned.parts, "correct" if self.reply_path else "set")
            raise TrialError(f"{error}\n  fix: {advice}") from None
        if self.reply_path is not None:
            responses = outline(returned.parts)
            output = taken_from(output, responses, context, is_captured=self.is_captured())
        return output
