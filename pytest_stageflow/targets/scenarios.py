"""A case's input, read as a conversation."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from pytest_stageflow.suite.cases import Case
from pytest_stageflow.suite.data import as_text
from pytest_stageflow.suite.errors import Location, SuiteError, nearest
from pytest_stageflow.suite.fields import Data, Names
from pytest_stageflow.suite.options import Options, parse
from pytest_stageflow.suite.spec import Conversation


class Mock(Options):
    result: Data = None
    error: str | None = None

    @model_validator(mode="after")
    def _has_one(self) -> "Mock":
        if len(self.model_fields_set) != 1:
            raise ValueError('a mock has either "result" or "error"')
        return self

    @property
    def text(self) -> str:
        return as_text(self.result) if self.error is None else f"Error: {self.error}"


class EarlierMessage(Options):
    role: Literal["user", "assistant"]
    content: str


class Scenario(Options):
    # Other keys are for graders' templates.
    model_config = ConfigDict(extra="ignore")

    mode: Literal["script", "simulated"] | None = None
    script: Names = Field(default_factory=list)
    history: list[EarlierMessage] = Field(default_factory=list)
    tool_mocks: dict[str, Mock] = Field(default_factory=dict)

    def opening_chat(self) -> list[dict[str, Any]]:
        return [{"role": entry.role, "content": entry.content} for entry in self.history]


def read_scenario(case: Case, conversation: Conversation) -> Scenario:
    where = case.where or Location(Path.cwd())
    keys = case.input if isinstance(case.input, dict) else {"script": case.input}
    for key in keys:
        if key not in Scenario.model_fields and (
            close := nearest(key, Scenario.model_fields, 0.85)
        ):
            raise SuiteError(f'unknown key "{key}" in the input', f'did you mean "{close}"?', where)
    scenario = parse(Scenario, {key: value for key, value in keys.items() if value != ""}, where)
    if (scenario.mode or conversation.mode) == "simulated":
        fix = 'set mode to "script", and list the user\'s messages in input.script'
        raise SuiteError("simulated users are not supported", fix, where)
    if not scenario.script or not all(message.strip() for message in scenario.script):
        fix = "list the user's messages, none of them blank, in input.script"
        raise SuiteError("the case has no script to follow", fix, where)
    return scenario


def user_turns(scenario: Scenario, conversation: Conversation) -> tuple[list[str], str]:
    """The messages that will be sent, and why the conversation then ends."""
    is_cut = len(scenario.script) > conversation.max_turns
    return scenario.script[: conversation.max_turns], "max_turns" if is_cut else "script_end"
