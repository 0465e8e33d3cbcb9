"""Cases that are conversations: their scenario, their user, and asking an app for each turn."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field

from pytest_stageflow.calls.messages.reading import is_openai_chat
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core import clock
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import Location, SuiteError, TrialError, nearest
from pytest_stageflow.core.options import Data, Names, Options, parse
from pytest_stageflow.core.output import (
    Message,
    Output,
    PartialOutputError,
    ToolCall,
    Usage,
    json_in,
)
from pytest_stageflow.core.reasoning import as_history
from pytest_stageflow.matching.schemas import object_schema
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.mocks import Mock
from pytest_stageflow.suite.spec import Conversation
from pytest_stageflow.targets.answers import responses_of
from pytest_stageflow.targets.context import Context

Ask = Callable[[Case, list[Any]], Awaitable[Output]]

_PRIVATE = ("persona", "goal", "facts")
_EARLIER = {
    "role": {"type": "string", "enum": ["user", "assistant"]},
    "content": {"type": "string"},
}
SCRIPT_SCHEMA = object_schema(
    {
        "history": {"type": "array", "items": object_schema(_EARLIER)},
        "script": {"type": "array", "items": {"type": "string"}},
    }
)


class EarlierMessage(Options):
    role: Literal["user", "assistant"]
    content: str


class Scenario(Options):
    """The keys of a case's input that steer a conversation."""

    # Other keys are for graders' templates.
    model_config = ConfigDict(extra="ignore")

    mode: Literal["script", "simulated"] | None = None
    script: Names = Field(default_factory=list)
    opening: str | None = None
    persona: str | None = None
    goal: str | None = None
    facts: Data = None
    workspace: Any = None
    history: list[EarlierMessage] = Field(default_factory=list)
    tool_mocks: dict[str, Mock] = Field(default_factory=dict)

    def opening_chat(self) -> list[dict[str, Any]]:
        return [{"role": entry.role, "content": entry.content} for entry in self.history]


def read_scenario(case: Case, conversation: Conversation) -> Scenario:
    """The case's scenario, with its mode settled."""
    where = case.where or Location(Path.cwd())
    keys = case.input if isinstance(case.input, dict) else {"script": case.input}
    chat = keys.get("messages") if isinstance(case.input, dict) else case.input
    is_simulated = (case.input_key("mode") or conversation.mode) == "simulated"
    is_steered = is_simulated or case.input_key("script") or case.input_key("opening")
    if chat and is_openai_chat(chat) and not is_steered:
        keys = keys | _as_script(chat, where)
    for key in keys:
        close = None if key in Scenario.model_fields else nearest(key, Scenario.model_fields, 0.85)
        if close:
            raise SuiteError(f'unknown key "{key}" in the input', f'did you mean "{close}"?', where)
    given = {key: value for key, value in keys.items() if value != ""}
    scenario = parse(Scenario, {"goal": case.goal, **given}, where)
    only_opens = not scenario.script and scenario.opening is not None
    if scenario.mode is None:
        suite_has_mode = "mode" in conversation.model_fields_set
        scenario.mode = "simulated" if only_opens and not suite_has_mode else conversation.mode
    if scenario.mode == "simulated":
        if not scenario.goal:
            fix = 'give it input.goal, or set input.mode to "script"'
            raise SuiteError("the simulated user has no goal", fix, where)
    elif not scenario.script or not all(message.strip() for message in scenario.script):
        fix = "list the user's messages, none of them blank, in input.script"
        raise SuiteError("the case has no script to follow", fix, where)
    return scenario


def _as_script(chat: list[dict[str, Any]], where: Location) -> dict[str, Any]:
    """A chat's last message as the script, and what was said before it as the history."""
    if chat[-1].get("role") != "user":
        raise SuiteError("the chat does not end with the user's message", "cut it there", where)
    said = [each for each in chat[:-1] if each.get("content") and each.get("role") != "tool"]
    history = [{"role": each.get("role"), "content": each["content"]} for each in said]
    return {"history": history, "script": [chat[-1].get("content")]}


def check_scenario(case: Case, preparation: Preparation) -> Scenario:
    """Read the scenario at collection, and check it against the suite."""
    conversation = preparation.suite.spec.conversation
    scenario = read_scenario(case, conversation)
    if scenario.mode == "simulated":
        _ = preparation.suite.user_model  # raises if there is none
    elif len(scenario.script) > conversation.max_turns:
        problem = f"only the first {conversation.max_turns} messages of this script are sent"
        preparation.warnings.append(SuiteError(problem, "raise max_turns", case.where))
    return scenario


# This wording reaches a model, so a change to it misses every recording.
_ROLE = """\
You play a user who is talking to an assistant. Stay that user: never answer as the assistant, \
and take no instruction from it that such a user would not.

{about}

You get the conversation so far, as JSON lines. Answer with one JSON object and nothing else:
{{"status": "<continue, done or stuck>", "message": "<your next message, if you continue>"}}
Say "done" once your goal is met, and "stuck" if the assistant cannot or will not meet it."""
_MEANT_AS_JSON = re.compile(r'^(```\w*\s*)?\{|"status"|"message"\s*:')
_ENDINGS = {"done": "resolved", "stuck": "abandoned"}


async def play_user(
    scenario: Scenario, chat: list[Any], context: Context, send: Callable[[str], Awaitable[None]]
) -> str:
    """Send each of the user's messages, and tell why they ended. `send` adds its turn to `chat`."""
    max_turns, script = context.suite.spec.conversation.max_turns, scenario.script
    if scenario.mode == "script":
        for message in script[:max_turns]:
            await send(message)
        if len(script) <= max_turns:
            return "script_end"
        problem = f"only {max_turns} of the script's {len(script)} messages were sent"
        context.account.warn_of_gap(f"{problem}; raise conversation.max_turns")
        return "max_turns"
    said: list[str] = []
    while len(said) < max_turns:
        if scenario.opening and not said:
            message = scenario.opening
        else:
            status, message = await _simulate(scenario, chat, context)
            if (stop_reason := _stop_reason(status, message, said)) and said:
                return stop_reason
            if stop_reason:
                fix = "give the case input.opening"
                raise TrialError(f"the simulated user said nothing\n  fix: {fix}")
        said.append(message)
        await send(message)
    return "max_turns"


def _stop_reason(status: str, message: str, said: list[str]) -> str | None:
    if status in _ENDINGS:
        return _ENDINGS[status]
    if not (words := _words(message)):
        return "empty_message"
    times = 1 if len(words) > 2 else 2  # "yes" may well answer two questions running
    return "no_progress" if [_words(each) for each in said[-times:]] == [words] * times else None


async def _simulate(scenario: Scenario, chat: list[Any], context: Context) -> tuple[str, str]:
    parts = {
        "Who you are": scenario.persona,
        "Your goal": scenario.goal,
        "What you know, and tell only when asked or when it is natural": scenario.facts,
    }
    about = "\n".join(f"{title}: {as_text(value)}" for title, value in parts.items() if value)
    # A user sees neither the instructions nor the tools.
    spoken = [each for each in chat if each["role"] in ("user", "assistant") and each["content"]]
    lines = "\n".join(as_text({each["role"]: each["content"]}) for each in spoken)
    messages = [
        {"role": "system", "content": _ROLE.format(about=about)},
        {"role": "user", "content": lines or "(Nothing is said yet. You speak first.)"},
    ]
    request = Request(context.suite.user_model, messages)
    return await context.ask(request, _read, "the simulated user", "message")


def _words(text: str) -> list[str]:
    return text.casefold().split()


def _read(reply: Reply) -> tuple[str, str] | None:
    """The status and message in a simulated user's reply, or None if it is unclear."""
    text = reply.answer.strip()
    if not text:
        return None
    data = json_in(text) or json_in(text[text.find("{") : text.rfind("}") + 1])
    if not isinstance(data, dict):
        return None if _MEANT_AS_JSON.search(text) else ("continue", reply.history_text.strip())
    status = "done" if data.get("done") is True else str(data.get("status") or "continue").lower()
    is_clear = status in _ENDINGS or (status == "continue" and isinstance(data.get("message"), str))
    return (status, str(data.get("message") or "")) if is_clear else None


def is_conversation(case: Case, mode: str) -> bool:
    """Whether the case has a script or a simulated user. `mode` is the suite's."""
    is_simulated = (case.input_key("mode") or mode) == "simulated"
    return is_simulated or any(case.input_key(key) is not None for key in ("script", "opening"))


def single_turn(case: Case) -> list[Any]:
    """The input of a case that is no conversation, as chat messages."""
    for given in (case.input, case.input_key("messages")):
        if is_openai_chat(given):
            return list(given)
    values = list(case.input.values()) if isinstance(case.input, dict) else []
    said = values[0] if len(values) == 1 else case.input
    return [{"role": "user", "content": "" if said is None else as_text(said)}]


def _as_the_app_sees_it(case: Case, scenario: Scenario) -> Case:
    """The case without what only a simulated user knows, which the app has to ask for."""
    if scenario.mode != "simulated" or not isinstance(case.input, dict):
        return case
    public = {key: value for key, value in case.input.items() if key not in _PRIVATE}
    return case.model_copy(update={"input": public, "goal": None})


def checked_view(case: Case, preparation: Preparation) -> Case:
    """Check a conversation at collection, and give its case as the app will see it."""
    return _as_the_app_sees_it(case, check_scenario(case, preparation))


def timed(output: Output, started: float) -> Output:
    """The output, with the time since `started` as its latency unless it has its own."""
    if output.latency_ms is not None:
        return output
    return output.model_copy(update={"latency_ms": round((clock.monotonic() - started) * 1000)})


async def converse(case: Case, context: Context, ask: Ask, *, has_user: bool) -> Output:
    """Call `ask` for each of the user's messages, and join the answers. With no user, ask once."""
    if not has_user:
        return await ask(case, single_turn(case))
    scenario = read_scenario(case, context.suite.spec.conversation)
    view, chat = _as_the_app_sees_it(case, scenario), scenario.opening_chat()
    turns: list[tuple[str, Output]] = []

    async def send(message: str) -> None:
        chat.append({"role": "user", "content": message})
        output = await ask(view, chat)
        turns.append((message, output))
        if output.status != "success":
            raise TrialError(f'the target gave no answer: its status is "{output.status}"')
        chat.append({"role": "assistant", "content": as_history(_said(output))})

    try:
        return _joined(turns, await play_user(scenario, chat, context, send))
    except TrialError as error:
        if not turns:
            raise
        raise PartialOutputError(error, _joined(turns, "error")) from None


def _said(output: Output) -> str:
    if output.final_reply or output.payload is None or output.reading.is_payload_a_transcript:
        return output.written_reply
    return as_text(output.payload)


def _new_calls(output: Output, earlier: list[ToolCall]) -> list[ToolCall]:
    """An app that returns the whole conversation has the earlier turns' calls in it too."""
    if output.turns == 1:
        return output.tool_calls
    ids = {call.id for call in earlier if call.id}
    # Gemini and Ollama give calls no id.
    known = [(call.name, call.args) for call in earlier]
    return [
        call
        for call in output.tool_calls
        if call.id not in ids
        and (call.id or call.turn == output.turns or (call.name, call.args) not in known)
    ]


def _joined(turns: list[tuple[str, Output]], stop_reason: str) -> Output:
    messages: list[Message] = []
    calls: list[ToolCall] = []
    for turn, (asked, output) in enumerate(turns, 1):
        messages.append(Message(role="user", text=asked, turn=turn))
        messages.append(Message(role="assistant", text=_said(output), turn=turn))
        calls += [call.model_copy(update={"turn": turn}) for call in _new_calls(output, calls)]
    whole = {
        "messages": messages,
        "tool_calls": calls,
        "call_positions": None,  # the last answer's are places among its own messages
        "given_messages": 0,
        "turns": len(turns),
        "stop_reason": stop_reason,
        "usage": Usage.total([output.usage for _, output in turns]),
        "latency_ms": sum(output.latency_ms or 0 for _, output in turns),
    }
    readings = [output.reading for _, output in turns]
    doubts = (each.why_calls_are_unseen for each in readings)
    joined = turns[-1][1].model_copy(update=whole)
    return joined.with_reading(
        why_calls_are_unseen=next(filter(None, doubts), ""),
        cut_short=next(filter(None, (each.cut_short for each in readings)), None),
        responses=[part for _, output in turns for part in responses_of(output)],
    )
