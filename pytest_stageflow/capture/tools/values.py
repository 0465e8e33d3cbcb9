"""A function's call as a request, and its result as a response that gives the same value back."""

import ast
import datetime
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from functools import reduce
from inspect import Signature
from typing import Any, get_type_hints
from uuid import UUID

from pydantic import BaseModel, TypeAdapter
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
_OF_AN_OS_ERROR = ("errno", "strerror", "filename")  # they are not in its `vars`


def arguments_as_json(arguments: Mapping[str, Any], signature: Signature) -> bytes:
    """Those that are data. A connection or a framework's context differs in each run."""
    kept = _data_among(arguments)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            kept[name] = _data_among(arguments[name])
        elif parameter.kind is parameter.VAR_POSITIONAL:
            kept[name] = list(_data_among(dict(enumerate(arguments[name]))).values())
    return json.dumps(kept).encode()


def _data_among(arguments: Mapping[Any, Any]) -> dict[Any, Any]:
    kept = {}
    for name, value in arguments.items():
        if name in _CONTEXTS and not isinstance(value, str | int | float):
            continue
        with suppress(ValueError, RecursionError):
            steady = _steady(value)
            kept[name] = to_jsonable_python(steady, fallback=_refuse, inf_nan_mode="strings")
    return kept


def _steady(value: Any) -> Any:
    """With its sets sorted, since their order differs in each process.

    Raises ValueError if it holds a generator, a file or a cursor, which reading would use up.
    """
    if isinstance(value, Iterator):
        _refuse(value)
    if isinstance(value, set | frozenset):
        return sorted(map(_steady, value), key=repr)
    if isinstance(value, list | tuple):
        items = map(_steady, value)
        return list(items) if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: _steady(each) for key, each in value.items()}
    if is_dataclass(value):
        named = {each.name: getattr(value, each.name, None) for each in fields(value)}
    elif isinstance(value, BaseModel):
        named = vars(value)
    else:
        return value
    steady = _steady(named)
    return value if steady == named else steady  # one with no set is written by its own rules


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
    for form in forms:
        with suppress(Exception):  # the value is the user's, and each form has errors of its own
            response = form()
            rebuilt, written = repr(result_of(response, function)), repr(result)
            if rebuilt == written or sorted(rebuilt) == sorted(written):  # a set has no order
                return response
    return HttpResponse(200, NOT_DATA, type(result).__name__.encode())


def response_for_error(error: Exception) -> HttpResponse:
    """With its plain attributes, such as a code, by which the app may choose what to do."""
    message = str(error.args[0]) if len(error.args) == 1 else str(error)
    given = {name: value for name in _OF_AN_OS_ERROR if (value := getattr(error, name, None))}
    kept = {name: value for name, value in (given | vars(error)).items() if _is_plain(value)}
    if error.args != (message,) and all(map(_is_plain, error.args)):
        kept["args"] = error.args
    body = json.dumps({"error": message, "attributes": kept} if kept else {"error": message})
    return HttpResponse(500, JSON, body.encode(), ((_TYPE, _name_of(type(error))),))


def _is_plain(value: Any) -> bool:
    return value is None or type(value) in (str, int, bool)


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
    _steady(result)  # or the app would be left an iterator that has been read
    body = TypeAdapter(_type_named(kind, function)).dump_json(result, by_alias=True, warnings=False)
    return HttpResponse(200, JSON, body, ((_TYPE, kind),))


def _exception(response: HttpResponse, kind: str) -> Exception:
    if not response.status:
        return ConnectionError("pytest-stageflow: the connection dropped")
    stored = json.loads(response.body)
    error = stored["error"]
    message = error["message"] if isinstance(error, dict) else error
    with suppress(Exception):  # the class may be gone
        found = _class_named(kind)
        if issubclass(found, Exception):
            raised = found.__new__(found)
            with suppress(Exception):  # it may want other arguments, or add words to the message
                raised = found(message)
            for name, value in {"args": [message], **stored.get("attributes", {})}.items():
                setattr(raised, name, value)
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
