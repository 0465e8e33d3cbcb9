"""A function under `capture`, whose calls are seen by hooks in this process."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.gateway.children import ChildCalls
from pytest_stageflow.capture.guard import Guard, is_offline
from pytest_stageflow.capture.in_process.owners import App, running_app
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.placeholders import placeholder_keys
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import SkipTrialError, TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversation.exchanges import Ask


class CapturedFunction:
    """A `python` target owns it. pytest's thread fills it in, and the engine's loop uses it."""

    def __init__(self, options: CaptureOptions) -> None:
        self.setups: list[Account] = []  # calls at import or by fixtures that no trial counts yet
        self.setup_refusal: TrialError | SkipTrialError | None = None
        self.has_fixtures = False  # known only in a dry run
        self._capturing = Capturing(options)

    async def run(
        self, case: Case, context: Context, ask: Ask, run: Callable[[Ask], Awaitable[Output]]
    ) -> Output:
        """Let `run` hold the trial. Only the calls that are made inside `ask` are the app's."""
        while self.setups:
            context.account.take_over(self.setups.pop(0))
        if self.setup_refusal is not None:
            raise type(self.setup_refusal)(str(self.setup_refusal))

        async def app(capture: TrialCapture) -> Output:
            guard = Guard(self._capturing.options, is_offline=is_offline(context.client))
            own = App(guard, lambda: capture, is_dry=context.client.is_dry)

            async def ask_app(view: Case, chat: list[object]) -> Output:
                keys = self._capturing.keys_to_make_up(context)
                with placeholder_keys(keys), running_app(own):
                    output = await ask(view, chat)
                if output.is_empty:
                    raise TrialError("the function gave no answer")
                capture.turn += 1
                return output

            async with aclosing(ChildCalls(capture, context.account)) as children:
                own.children = children if guard.is_offline else None
                try:
                    with guard.reporting_to(context.account):
                        return await run(ask_app)
                finally:
                    own.has_ended = True

        return await self._capturing.run(case, context, app)
