"""A function's call as a request, and its result as a response that gives the same value back."""

import ast
import datetime
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import Any, get_type_hints
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from pytest_stageflow.calls.wire import HttpResponse

JSON = "application/json"
NOT_DATA = "text/x-python-object"  # the result cannot be built again from what is stored
_LITERAL = "text/x-python"
_TYPE = "python-type"  # a header: the class of the result, of its items, or of the exception
_ANNOTATED = "as annotated"
_ITEMS = "list of "
# What a database's rows hold besides literals, by the name that `repr` writes.
_VALUE_TYPES: dict[str, Callable[..., Any]] = {
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime,
    "datetime.time": datetime.time,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "Decimal": Decimal,
    "UUID": UUID,
}
# Frameworks hand a tool the state of the run under these names.
_CONTEXTS = ("self", "cls", "ctx", "context", "run_context", "wrapper", "config", "runtime")


def arguments_as_json(arguments: Mapping[str, Any]) -> bytes:
    """Those that are data. A connection or a framework's context differs in each run."""
    kept = {}
    for name, value in arguments.items():
        if name in _CONTEXTS and not isinstance(value, str | int | float):
            continue
        if isinstance(value, Iterator):
            continue  # to read a generator, a file or a cursor would leave the function none of it
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)  # the order of a set differs in each process
        with suppress(ValueError):
            kept[name] = to_jsonable_python(value, fallback=_refuse, inf_nan_mode="strings")
    return json.dumps(kept).encode()


def _refuse(value: Any) -> None:
    raise ValueError(f"a {type(value).__name__} is not data")


def response_for(result: Any, function: Callable[..., Any]) -> HttpResponse:
    """The plainest form from which `result_of` gives an equal value of the same types."""
    forms: list[Callable[[], HttpResponse]] = [
        lambda: HttpResponse(200, JSON, json.dumps(result, allow_nan=False).encode()),
        lambda: HttpResponse(200, _LITERAL, repr(result).encode()),
        lambda: _typed(result, _name_of(type(result)), function),
        lambda: _typed(result, _ITEMS + _name_of(type(result[0])), function),
        lambda: _typed(result, _ANNOTATED, function),
    ]
    if isinstance(result, Iterator):
        forms = []  # to read it would leave the app none of it
    for form in forms:
        with suppress(Exception):  # the value is the user's, and each form has errors of its own
            response = form()
            if repr(result_of(response, function)) == repr(result):
                return response
    return HttpResponse(200, NOT_DATA, type(result).__name__.encode())


def response_for_error(error: Exception) -> HttpResponse:
    body = json.dumps({"error": str(error.args[0]) if len(error.args) == 1 else str(error)})
    return HttpResponse(500, JSON, body.encode(), ((_TYPE, _name_of(type(error))),))


def response_for_mock(result: Any) -> HttpResponse:
    """A held function's result, which is given the type that the function says it returns."""
    return HttpResponse(200, JSON, json.dumps(result).encode(), ((_TYPE, _ANNOTATED),))


def result_of(response: HttpResponse, function: Callable[..., Any]) -> Any:
    """What the function returns for this response. For an error, it raises."""
    kind = dict(response.headers).get(_TYPE, "")
    if response.status != 200:
        raise _exception(response, kind)
    if response.content_type == _LITERAL:
        return ast.literal_eval(_WithValues().visit(ast.parse(response.body, mode="eval")))
    data = json.loads(response.body)
    if kind:
        # A held result that does not fit the annotation is still what the suite asks for.
        with suppress(Exception):
            return TypeAdapter(_type_named(kind, function)).validate_python(data)
    return data


class _WithValues(ast.NodeTransformer):
    """Builds the dates, amounts and ids in a `repr`, so that the rest can be read as a literal."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        kind = _VALUE_TYPES.get(ast.unparse(node.func))
        if kind is None:
            return node
        args = [ast.literal_eval(self.visit(each)) for each in node.args]
        named = {str(each.arg): ast.literal_eval(self.visit(each.value)) for each in node.keywords}
        return ast.Constant(kind(*args, **named))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        utc: Any = datetime.timezone.utc
        return ast.Constant(utc) if ast.unparse(node) == repr(utc) else node


def _typed(result: Any, kind: str, function: Callable[..., Any]) -> HttpResponse:
    body = TypeAdapter(_type_named(kind, function)).dump_json(result, by_alias=True, warnings=False)
    return HttpResponse(200, JSON, body, ((_TYPE, kind),))


def _exception(response: HttpResponse, kind: str) -> Exception:
    if not response.status:
        return ConnectionError("pytest-stageflow: the connection dropped")
    error = json.loads(response.body)["error"]
    message = error["message"] if isinstance(error, dict) else error
    with suppress(Exception):  # the class may be gone
        found = _class_named(kind)
        if issubclass(found, Exception):
            raised = found.__new__(found)
            with suppress(Exception):  # it may want other arguments, or add words to the message
                raised = found(message)
            raised.args = (message,)
            return raised
    return RuntimeError(message)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _type_named(name: str, function: Callable[..., Any]) -> Any:
    if name == _ANNOTATED:
        return get_type_hints(function)["return"]
    if name.startswith(_ITEMS):
        return list[_class_named(name.removeprefix(_ITEMS))]  # type: ignore[misc]
    return _class_named(name)


def _class_named(name: str) -> type:
    """Only among the modules that the app has loaded, so that a recording imports nothing."""
    module, _, path = name.partition(":")
    found: Any = reduce(getattr, path.split("."), sys.modules[module])
    if not isinstance(found, type):
        raise TypeError(f"{name} is no class")
    return found
