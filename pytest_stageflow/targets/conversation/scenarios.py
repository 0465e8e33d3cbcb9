"""A case's input, read as a conversation."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field

from pytest_stageflow.calls.messages.reading import is_openai_chat
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import Location, SuiteError, nearest
from pytest_stageflow.core.options import Data, Names, Options, parse
from pytest_stageflow.matching.schemas import object_schema
from pytest_stageflow.suite.mocks import Mock
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.suite.spec import Conversation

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
