"""Running an app under `capture`, whichever kind of target it is."""

import os
from collections import ChainMap, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.store.recordings import AT_IMPORT, Recording
from pytest_stageflow.capture.exchanges import CapturedCall
from pytest_stageflow.capture.gateway.upstreams import unseen_cloud_calls
from pytest_stageflow.capture.history import MixedHistoryError, ServerHistory
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.outputs import with_calls
from pytest_stageflow.capture.placeholders import keys_to_make_up
from pytest_stageflow.capture.replay.lookup import RecordedCalls
from pytest_stageflow.capture.replay.stored import Aliases, leaves, project_paths
from pytest_stageflow.capture.sent import fingerprints_of, parts_sent
from pytest_stageflow.capture.steering import Steering
from pytest_stageflow.capture.tools.calls import Tools
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import SkipTrialError, TrialError
from pytest_stageflow.core.output import Output, PartialOutputError
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.mocks import mocks_of
from pytest_stageflow.suite.spec import ModelSpec
from pytest_stageflow.targets.answers import with_reports_explained
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import is_conversation

SHARED_STATE = (
    "the app sent a model another case's input in place of this one's, so trials share its state; "
    "make the agent or its memory anew for each call, or set defaults: {concurrency: 1}"
)
_SHORTEST_QUESTION = 8  # a shorter text may be in a prompt by chance


class Capturing:
    """What a target's trials share. It makes one in `prepare`, and uses it on the engine's loop."""

    def __init__(self, options: CaptureOptions) -> None:
        self.options = options
        self.start_up_entries: dict[str, dict[str, Any]] = {}  # of a service's calls as it started
        self._recorded: RecordedCalls | None = None
        self._keys: list[str] | None = None
        self._questions: deque[str] = deque(maxlen=64)  # of the latest trials, which may overlap

    def keys_to_make_up(self, context: Context) -> list[str]:
        """The variables that get `PLACEHOLDER_KEY` if they have no value. None on a live run."""
        is_offline = context.client.only_replays or context.client.is_dry
        return self.recorded_keys(context.account.recording) if is_offline else []

    def recorded_keys(self, recording: Mapping[str, dict[str, Any]]) -> list[str]:
        if self._keys is None:
            self._keys = keys_to_make_up(recording)
        return self._keys

    def new_capture(self, client: Client, account: Account, case_input: object) -> TrialCapture:
        """For what an app asks as it starts."""
        shared = client, account, self._recorded_calls(account), _project_aliases(account)
        return TrialCapture(*shared, case_input=case_input, tools=Tools(self.options.tools))

    def _recorded_calls(self, account: Account) -> RecordedCalls:
        entries = account.recording
        # A trial's view of the recording has its own case's replies in front of the whole.
        whole = entries.maps[-1] if isinstance(entries, ChainMap) else entries
        if not isinstance(whole, Recording):  # a follow-up replays from one trial's entries
            return RecordedCalls(entries, self.options.ignore)
        self._recorded = self._recorded or RecordedCalls(whole, self.options.ignore)
        return self._recorded

    async def run(
        self,
        case: Case,
        context: Context,
        app: Callable[[TrialCapture], Awaitable[Output]],
        aliases: Aliases | None = None,
        *,
        is_all_live: bool = False,
    ) -> Output:
        """The output of one whole trial, with its calls.

        `app` runs the app, and has its requests handed to the capture. It must not hold a slot, nor
        add to the account a cost that the app reports: both are done for each call. `is_all_live`
        is for a second go at a trial whose history is kept by a server.
        """
        account = context.account
        preparation = context.preparation or Preparation(context.suite)
        steering = Steering(case.input, preparation, self.options.models, context.undo_app_edits)
        capture = TrialCapture(
            context.client,
            account,
            self._recorded_calls(account),
            aliases or _project_aliases(account),
            history=ServerHistory(is_all_live=is_all_live),
            probe=context.probe,
            case_input=case.input,
            tools=Tools(self.options.tools, mocks_of(case), _scope(case, preparation)),
            steering=steering,
        )
        account.seconds_waited = capture.slots.seconds_waited
        question = max((str(value) for _, value in leaves(case.input)), key=len)
        self._questions.append(question)
        problem: TrialError | SkipTrialError | None = None
        try:
            output = await app(capture)
        except PartialOutputError as error:
            problem, output = error.cause, error.output
        except TrialError as error:
            problem, output = error, Output()
        finally:
            await capture.close()
        is_mixed = isinstance(capture.refusal, MixedHistoryError)
        if is_mixed and not is_all_live and not _has_written(capture):
            # What was replayed for the first go counts for nothing.
            account.calls -= account.replayed
            account.replayed = 0
            account.used = {key: each for key, each in account.used.items() if each.get(AT_IMPORT)}
            return await self.run(case, context, app, aliases, is_all_live=True)
        if context.probe is not None:
            turns = max(capture.turn - 1, int(problem is None))
            context.probe.end(output, turns, is_refused=capture.refusal is not None)
        if any(_has_another(call, question, self._questions) for call in capture.calls):
            account.warn(SHARED_STATE)
        use = steering.use
        use.held = capture.tools.held_requests
        use.has_tool_outage = any(map(_is_outage, capture.effects))
        use.opening, use.later = fingerprints_of(capture.calls, output, capture.as_matched)
        use.chat_calls = sum(not call.is_embedding for call in capture.calls)
        seen = with_calls(output, capture.calls, capture.effects)
        output = with_reports_explained(seen, output).with_reading(app_use=use)
        has_user = is_conversation(case, context.suite.spec.conversation.mode)
        said = [message.text for message in output.messages] if has_user else []
        use.sent = parts_sent(
            capture.calls, output.tool_calls, case.input, said, capture.as_matched
        )
        output = output.with_unseen_calls(capture.why_calls_are_unseen)
        # What the app made of a refusal is no answer, and its crash would hide the cause.
        refusal = capture.refusal
        if problem and account.was_refused and isinstance(refusal, TrialError):
            # An agent tells its model of a refused connection, and that call is not recorded.
            first_sentence = str(refusal).partition("\n")[0].partition(". ")[0]
            refusal = TrialError(f"{problem}\n  also: {first_sentence}")
        problem = refusal or problem or _unanswered(capture.calls, preparation.model)
        has_done_something = capture.calls or capture.effects or not output.is_empty
        if isinstance(problem, TrialError) and has_done_something:
            raise PartialOutputError(problem, output)
        if problem is not None:
            raise problem
        return output

    def note_unseen_clouds(self, context: Context) -> None:
        """For an app behind the gateway: calls that are known to go around it are not free."""
        if not context.client.only_replays and (problem := unseen_cloud_calls(os.environ)):
            context.account.warn(problem)
            context.account.count(None)


def _project_aliases(account: Account) -> Aliases:
    return Aliases(project_paths(account.suite.settings.root))


def _scope(case: Case, preparation: Preparation) -> str:
    model, mutation = preparation.model, preparation.mutation
    set_up = [preparation.suite.variant, model and model.name, mutation and mutation.rule]
    return digest([repr(case.input), *set_up, mutation and mutation.mutator])[:12]


def _has_written(capture: TrialCapture) -> bool:
    """Whether a second go at the trial would send a write twice. A new conversation is none."""
    effects = [each.effect for each in capture.effects if each.effect]
    sent = [each for each in effects if each.policy_outcome == "ran"]
    return any(each.writes and not each.name.endswith("/conversations") for each in sent)


def _has_another(call: CapturedCall, own: str, questions: Iterable[str]) -> bool:
    """Whether it has one of the questions, and not the trial's own."""
    text = "\n".join(message.text for message in call.request.messages) if call.request else ""
    is_lacking = not call.is_embedding and own not in text
    return is_lacking and any(
        len(each) >= _SHORTEST_QUESTION and each in text for each in questions
    )


def _is_outage(call: CapturedCall) -> bool:
    response = call.http_response
    was_sent = not call.is_replayed and call.effect and call.effect.policy_outcome == "ran"
    if response is None or not was_sent:
        return False
    return response.status in (0, 401, 403, 408, 429) or response.status >= 500


def _unanswered(calls: Sequence[CapturedCall], replacement: ModelSpec | None) -> TrialError | None:
    """The error of a trial whose model never answered, and whose app said something all the same.

    An embedding does not make up for the chat model, nor another model for the one under test.
    """
    read = [(call.request, call.response) for call in calls if call.request and call.response]
    chats = [(request, response) for request, response in read if not request.is_embedding]
    names = (replacement.name, replacement.name.partition("/")[2]) if replacement else ()
    tested = [(request, response) for request, response in chats if request.model in names]
    asked = tested or chats or read
    if not asked or any(response.is_whole for _, response in asked):
        return None
    request, response = asked[-1]
    return TrialError(
        f"every call of {request.model} failed, so the app's answer is not the model's: "
        f"{response.problem}\n  fix: check the model's name, its key and its server"
    )
