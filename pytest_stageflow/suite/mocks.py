"""What a tool gives in place of running."""

from pathlib import Path

from pydantic import Field, model_validator

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import Location
from pytest_stageflow.core.options import Data, Options, parse


class Mock(Options):
    """What a mocked tool gives: a result or an error."""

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


class _CaseMocks(Options):
    tool_mocks: dict[str, Mock] = Field(default_factory=dict)


def mocks_of(case: Case) -> dict[str, Mock]:
    """The `tool_mocks` of a case's input, by the tool's name."""
    given = case.input_key("tool_mocks")
    if not given:
        return {}
    return parse(_CaseMocks, {"tool_mocks": given}, case.where or Location(Path.cwd())).tool_mocks
