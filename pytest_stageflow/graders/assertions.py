"""The `promptfoo` key of the `code` and `python` graders: an assertion with promptfoo's rules."""

from collections.abc import Awaitable, Callable
from typing import ClassVar, Literal

from pydantic import PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import Data
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import BuiltinGrader, Finding
from pytest_stageflow.suite.fields import PromptText
from pytest_stageflow.targets.context import Context

Assertion = Callable[[Output, Case, Context], Awaitable[Finding]]


class TakesAssertion(BuiltinGrader):
    """The base of graders whose code may be an assertion that was written for promptfoo."""

    language: ClassVar[Literal["javascript", "python"]]

    promptfoo: PromptText | None = None
    pass_at: float | None = None
    config: Data = None

    _assertion: Assertion = PrivateAttr()

    def adopt_assertion(self, assertion: Assertion) -> None:
        """Take what runs the code in `promptfoo`. The engine has promptfoo's runtime make it."""
        self._assertion = assertion

    def prepare_assertion(self, *other_keys: str) -> bool:
        """Whether the grader has an assertion, which stands in place of `other_keys`."""
        if self.promptfoo is None:
            if unused := {"pass_at", "config"} & self.model_fields_set:
                raise SuiteError(f'"{min(unused)}" goes only with "promptfoo"', "remove it")
            return False
        if others := set(other_keys) & self.model_fields_set:
            raise SuiteError(f'"promptfoo" and "{min(others)}" are both given', "keep one of them")
        return True

    def negates_itself(self) -> bool:
        return self.promptfoo is not None  # a score stays as it is
