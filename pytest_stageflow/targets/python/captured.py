"""A function under `capture`, whose calls are seen by hooks in this process."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.owners import App, running_app
from pytest_stageflow.capture.in_process.watcher import check_calling_threads
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.placeholders import placeholder_keys
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import SkipTrialError, TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.targets.apps import ADD_CAPTURE
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import Ask


class CapturedFunction:
    """A `python` target owns it. pytest's thread fills it in, and the engine's loop uses it."""

    def __init__(self, options: CaptureOptions) -> None:
        self.setups: list[Account] = []  # calls at import or by fixtures that no trial counts yet
        self.setup_refusal: TrialError | SkipTrialError | None = None
        self.has_fixtures = False  # known only in a dry run
        self.capturing = Capturing(options)

    async def run(
        self, case: Case, context: Context, ask: Ask, run: Callable[[Ask], Awaitable[Output]]
    ) -> Output:
        """Let `run` hold the trial. Only the calls that are made inside `ask` are the app's."""
        while self.setups:
            context.account.take_over(self.setups.pop(0))
        if self.setup_refusal is not None:
            raise type(self.setup_refusal)(str(self.setup_refusal))

        client, account = context.client, context.account
        guard = Guard(self.capturing.options, is_offline=client.only_replays or client.is_dry)
        hooks.watch_for_filler(account)

        async def run_app(capture: TrialCapture) -> Output:
            app = App(guard, lambda: capture)

            async def ask_app(view: Case, chat: list[object]) -> Output:
                keys = self.capturing.keys_to_make_up(context)
                # A live run may replay one trial while others need the real keys.
                withholds = client.is_dry or context.suite.settings.only_replays
                with placeholder_keys(keys, withholds=withholds), running_app(app):
                    output = await ask(view, chat)
                capture.end_turn()
                if output.is_empty:
                    raise TrialError("the function gave no answer")
                return output

            with guard.reporting_to(account), closing(app):
                output = await run(ask_app)
            await check_calling_threads(app)
            output = output.with_reading(why_effects_are_unseen=guard.why_effects_are_unseen)
            return output.with_unseen_calls(guard.why_calls_are_unseen)

        return await self.capturing.run(case, context, run_app)


@contextmanager
def refusing_model_calls(account: Account) -> Iterator[None]:
    """For a function that is not under `capture`, in a run that only replays."""
    app = App(Guard(None, is_offline=True, fix=f"{ADD_CAPTURE}, and run once with --eval-record"))
    no_keys = placeholder_keys([], withholds=True)
    with app.guard.reporting_to(account), closing(app), no_keys, running_app(app):
        yield
