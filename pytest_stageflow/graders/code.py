"""Graders that are the user's code: `code` (JavaScript) and `python`."""

import ast
import inspect
import json
import math
import re
import textwrap
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import AnyCaseDict, show
from pytest_stageflow.core.errors import SuiteError, TrialError, nearest, suggest
from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.core.options import Data
from pytest_stageflow.core.output import Output
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.graders.base import BuiltinGrader, Finding
from pytest_stageflow.graders.checks import is_number
from pytest_stageflow.graders.javascript import evaluate
from pytest_stageflow.suite.fields import Function, LongText, PromptText
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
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


_GIVEN = ("output", "case")
_FUNCTION = 'new Function("output", "testCase", "context", body)'
_RUN = f"JSON.stringify({_FUNCTION}(...JSON.parse(given))) ?? 'null'"


def _is_score(value: Any) -> bool:
    return is_number(value) and 0 <= value <= 1


def _native(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value  # NumPy's scalars


def finding_from(result: Any, context: Context) -> Finding:
    """Read what a user's grader returned: a bool, a score, or a dict."""
    result = _native(result)
    if isinstance(result, bool):
        return Finding(result, "" if result else "returned false")
    if _is_score(result):
        threshold = context.suite.spec.defaults.pass_threshold
        return Finding(result + EPSILON >= threshold, f"scored {result:.3g}", float(result))
    if isinstance(result, dict) and isinstance(passed := _native(result.get("pass")), bool):
        score = _native(result.get("score"))
        if score is None or _is_score(score):
            return Finding(passed, str(result.get("reason") or ""), score)
    fix = "return true or false, a number from 0 to 1, or {pass, score, reason}"
    raise TrialError(f"the grader returned {'nothing' if result is None else show(result)}: {fix}")


class JavaScriptGrader(TakesAssertion):
    """The body of a JavaScript function of output, testCase and context."""

    language = "javascript"

    code: LongText = ""

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if self.prepare_assertion("code"):
            return
        if "code" not in self.model_fields_set:
            raise SuiteError('"code" is missing', "add it")
        try:
            evaluate(f"void {_FUNCTION}", self.code)
        except TrialError as error:
            raise SuiteError(f"bad JavaScript: {error}", "write the body of a function") from None

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        if self.promptfoo is not None:
            return await self._assertion(output, case, context)
        about = {"evalId": context.suite.id, "runId": context.run_id, "repeat": context.repeat}
        given = json.dumps([output.data(), case.data(), about])
        result = await in_thread(partial(evaluate, _RUN, self.code, given))
        return finding_from(json.loads(result), context)


class PythonGrader(TakesAssertion):
    """A Python function of output, case and fixtures, or an expression of the first two."""

    language = "python"

    call: Function | None = None
    expr: str | None = None

    _function: Callable[..., Any] = PrivateAttr()
    _parameters: list[str] = PrivateAttr(default_factory=list)  # those that it is given
    _if_none: bool | None = PrivateAttr(None)

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if self.prepare_assertion("call", "expr"):
            return
        if self.call is not None and self.expr is None:
            self._function = self.call
            self._if_none = _only_asserts(self.call) or None
        elif self.expr is not None and self.call is None:
            self._function = _expression(self.expr)
        else:
            raise SuiteError('the grader needs "call" or "expr"', "give one of them")
        self._parameters = _parameters_of(self._function, preparation.suite.settings.has_fixture)

    def runs_user_code(self) -> bool:
        return True

    def fixture_names(self) -> list[str]:
        return [name for name in self._parameters if name not in _GIVEN]

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        if self.promptfoo is not None:
            return await self._assertion(output, case, context)
        fixtures = context.surroundings.fixtures
        for name in self.fixture_names():
            if name not in fixtures:
                problem = f'the grader takes "{name}", and only a suite\'s trials have fixtures'
                raise TrialError(f"{problem}\n  fix: give the parameter a default")

        def call(output: Output, case: Case) -> Any:
            given = {**fixtures, "output": output, "case": case}
            return self._function(**{name: given[name] for name in self._parameters})

        finding = await ask_user_code(call, output, case, context, self._if_none)
        if self.expr and finding.reason == "returned false":
            return Finding(False, f"is false: {self.expr.strip()}")
        return finding


def _expression(source: str) -> Callable[[Output, Case], Any]:
    try:
        code = compile(f"({source}\n)", "<expr>", "eval")
    except (SyntaxError, ValueError) as error:
        fix = 'write one expression, or use "call"'
        raise SuiteError(f"bad Python: {getattr(error, 'msg', error)}", fix) from None
    modules = {"json": json, "math": math, "re": re}
    return lambda output, case: eval(code, {**modules, "output": output, "case": case})


def _parameters_of(
    function: Callable[..., Any], has_fixture: Callable[[str], bool] | None
) -> list[str]:
    """`output`, `case` and those with no default, which are fixtures. Only pytest can tell one."""
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        is_open = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name not in _GIVEN and (parameter.default is not parameter.empty or is_open):
            continue
        is_known = has_fixture(name) if has_fixture else not nearest(name, _GIVEN, 0.8)
        if name not in _GIVEN and not is_known:
            fix = suggest(name, _GIVEN, "it can take output, case and fixtures")
            raise SuiteError(f'a grader function cannot take "{name}"', fix)
        names.append(name)
    return names


def _only_asserts(function: Callable[..., Any]) -> bool:
    """Whether the function asserts and never returns. It then passes by ending, as a test does."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return False
    returns = any(isinstance(node, ast.Return | ast.Yield) for node in nodes)
    return __debug__ and not returns and any(isinstance(node, ast.Assert) for node in nodes)


async def ask_user_code(
    function: Callable[[Output, Case], Any],
    output: Output,
    case: Case,
    context: Context,
    if_none: bool | None = None,
) -> Finding:
    """Call a user's grader on copies of the data. `if_none` stands in if it returns nothing."""
    # Copies keep one grader's changes from reaching the next, or another repeat.
    output = output.model_copy(deep=True, update={"payload": _with_attributes(output.payload)})
    names = ("input", "expected", "metadata", "tags", "output", "outputs")
    case = case.model_copy(update={name: _with_attributes(vars(case)[name]) for name in names})
    try:
        result = await context.run_user_code(function, output, case)
        return finding_from(if_none if result is None else result, context)
    except AssertionError as error:
        line = traceback.extract_tb(error.__traceback__)[-1].line
        return Finding(False, str(error) or line or "an assert failed")


class _Method(partial[Any]):
    """A dict's method that is false, as the missing key of its name would be."""

    def __bool__(self) -> bool:
        return False


class _Attributes(dict[str, Any]):
    """A dict whose keys can be read as attributes, as in `output.payload.city`."""

    def __getattribute__(self, name: str) -> Any:
        """`payload.items` is the user's key, not the method, which would always be true."""
        found = super().__getattribute__(name)
        if name not in ("items", "keys", "values"):
            return found
        if not dict.__contains__(self, name):
            return _Method(found)
        if isinstance(value := dict.__getitem__(self, name), bool | None):
            return value
        # It can still be called, since json and copy look for the method.
        return type(name, (type(value),), {"__call__": lambda _: found()})(value)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f'there is no key "{name}"')
        return self[name]


class _AnyCaseAttributes(AnyCaseDict, _Attributes):
    pass


def _with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        kind = _AnyCaseAttributes if isinstance(value, AnyCaseDict) else _Attributes
        return kind({key: _with_attributes(item) for key, item in value.items()})
    return [_with_attributes(item) for item in value] if isinstance(value, list) else value
