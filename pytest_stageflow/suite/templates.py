"""Sandboxed Jinja templates. Case data is inserted as it is, and never rendered."""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

from pytest_stageflow.core.data import as_text, plain
from pytest_stageflow.core.errors import Location, SuiteError, suggest

_SYNTAX = re.compile(r"\{[{%#]")
_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}|\{\{).)+)\}\}", re.DOTALL)
_JSON_VALUE = re.compile(r'"\s*:\s*\{\{')
_LITERAL_BRACES = "to keep braces as text, put them between {% raw %} and {% endraw %}"


class UndefinedNameError(SuiteError):
    """A template uses `name`, which `holder` does not have."""

    def __init__(self, name: str, holder: Any, where: Location) -> None:
        valid = [key for key in holder if isinstance(key, str)] if isinstance(holder, dict) else []
        otherwise = f"the names here are {', '.join(valid) or 'none'}; {_LITERAL_BRACES}"
        super().__init__(f'"{name}" is not defined', suggest(name, valid, otherwise), where)
        self.name = name
        self.holder = holder


class _UndefinedError(jinja2.UndefinedError):
    def __init__(self, message: str, name: str, holder: Any) -> None:
        super().__init__(message)
        self.name = name
        self.holder = holder


class _Undefined(jinja2.StrictUndefined):
    """Jinja's strict undefined value, whose error says which name was looked up, and in what."""

    def __init__(self, hint: Any = None, obj: Any = missing, name: Any = None, **rest: Any) -> None:
        if name is not None:
            rest.setdefault("exc", partial(_UndefinedError, name=str(name), holder=obj))
        super().__init__(hint, obj, name, **rest)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `input.items` means the user's key, not the dict's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def make_globals(self, d: Any) -> dict[str, Any]:
        # Each render copies them, which is slow from Jinja's own ChainMap.
        return {**self.globals, **(d or {})}


def _defined(value: Any) -> Any:
    """The value, once it is sure that nothing in it is undefined. Raises otherwise."""
    if isinstance(value, jinja2.Undefined):
        str(value)  # raises, unless it comes from an `if` with no `else`
        return ""
    if isinstance(holder := getattr(value, "__self__", None), dict):
        str(_Undefined(obj=holder, name=value.__name__))  # `expected.values` found the method
    if isinstance(value, dict):
        return {key: _defined(item) for key, item in value.items()}
    return [_defined(item) for item in value] if isinstance(value, list | tuple) else value


@cache
def _environment(escape: Callable[[str], str], *, writes_null: bool) -> _Environment:
    def finalize(value: Any) -> str:
        return "" if value is None and not writes_null else escape(as_text(_defined(value)))

    environment = _Environment(undefined=_Undefined, keep_trailing_newline=True, finalize=finalize)
    environment.filters["tojson"] = _to_json  # Jinja's own escapes HTML
    environment.filters["fromjson"] = json.loads
    return environment


def _to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_defined(value), ensure_ascii=False, indent=indent)


class Template:
    """A text that may hold Jinja syntax, compiled once. Any thread may render it.

    `names` are the variables that it uses. Errors point to its line in the user's file.
    `render` passes each value through `escape`.
    """

    def __init__(self, source: str, where: Location, *, escape: Callable[[str], str] = str) -> None:
        self.source = str(source)
        self.where = where
        self.names: set[str] = set()
        self._render: Callable[[dict[str, Any]], str] | None = None
        self._evaluate: Callable[[dict[str, Any]], Any] | None = None
        if _SYNTAX.search(source):
            self._compile(escape)

    def _compile(self, escape: Callable[[str], str]) -> None:
        environment = _environment(escape, writes_null=False)
        try:
            self.names = meta.find_undeclared_variables(environment.parse(self.source))
            # A missing value is blank, as in a table. But JSON needs its null, and a grader that
            # looked for a blank in place of the expected value would pass any reply.
            if "expected" in self.names or _JSON_VALUE.search(self.source):
                environment = _environment(escape, writes_null=True)
            self._render = environment.from_string(self.source).render
            if found := _ONE_EXPRESSION.fullmatch(self.source):
                self._evaluate = environment.compile_expression(found[1].strip("-"), False)
        except jinja2.TemplateSyntaxError as error:
            where = self._line(error.lineno - 1)
            raise SuiteError(f"bad template: {error.message}", _LITERAL_BRACES, where) from None

    def _line(self, offset: int) -> Location:
        return Location(self.where.path, (self.where.line or 1) + offset)

    def render(self, input: Any, **extra: Any) -> str:
        """Fill in a case's input. A mapping's keys are variables too, beside `input`."""
        return str(self._run(self._render, input, extra)) if self._render else self.source

    def value(self, input: Any, **extra: Any) -> Any:
        """As `render`, but a template that is one `{{ expression }}` keeps its type."""
        if self._evaluate is None:
            return self.render(input, **extra)
        return plain(self._run(self._evaluate, input, extra))

    def _run(self, run: Callable[[dict[str, Any]], Any], input: Any, extra: dict[str, Any]) -> Any:
        keys = input if isinstance(input, dict) else {}
        # A table's row finds its keys in any letter case, so each name is looked up as written.
        names = {**keys, **{name: keys[name] for name in self.names if name in keys}}
        try:
            return _defined(run({**names, "input": input, **extra}))
        except _UndefinedError as error:
            holder = {**keys, "input": input, **extra} if error.holder is missing else error.holder
            offset = self.source.count("\n", 0, self._use_of(error.name))
            raise UndefinedNameError(error.name, holder, self._line(offset)) from None
        except Exception as error:
            fix = "check the expression against this case's data"
            raise SuiteError(f"the template failed: {error}", fix, self.where) from None

    def _use_of(self, name: str) -> int:
        found = re.search(rf"\{{[{{%][^}}]*\b{re.escape(name)}\b", self.source)
        return found.end() if found else 0
