"""The hook on the functions that `capture.tools` names. A call goes to capture as a request.

The function's code is swapped, and not its name. So the hook holds under every name that the
function was imported as, and inside any decorator. It stays, and does nothing outside an app.
A file that is imported once its functions are named has each hooked as it is defined.
"""

import ast
import gc
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import IN_TOOL, HttpRequest, PassThrough
from pytest_stageflow.capture.in_process.owners import (
    Function,
    Patches,
    responsible_apps,
    users_line,
)
from pytest_stageflow.capture.in_process.watcher import Watcher
from pytest_stageflow.capture.options import FUNCTION_CALL, ToolOptions
from pytest_stageflow.capture.tools import values
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.readers.files import is_file
from pytest_stageflow.suite.fields import load_module

_HOOK = "the hook goes here"
_DECORATOR = f"__import__({__name__!r}, fromlist=['']).hook_if_named"
_ITS_CALLER = "name a plain or async function that it calls, or that calls it"

_names_by_file: dict[Path, set[str]] = {}
_originals: set[FunctionType] = set()  # they look like the functions that they were copied from


def hook_function(reference: str, where: Location) -> str:
    """Hook the function that `file.py:name` means, and give the URL of its requests."""
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name:
        fix = 'write "module:function" or "file.py:function"'
        raise SuiteError(f'"{reference}" does not name a function', fix, where)
    module = load_module(module_name, where)
    # A decorator may have left an object of its own under the name, with the function inside.
    file = Path(getattr(module, "__file__", None) or "").resolve()
    functions = _defined_in(file, name) or _imported_by(module, name)
    if not functions:
        others = vars(module).keys() - {name}  # it may be another function's second name
        fix = suggest(name, others, "name the file in which it is defined with def")
        raise SuiteError(f'{module_name} defines no Python function "{name}"', fix, where)
    first = functions[0]
    if _is_generator(first):
        raise SuiteError(f'"{reference}" is a generator', _ITS_CALLER, where)
    if "<locals>" in name:
        raise SuiteError(f'"{reference}" is made anew by each call around it', _ITS_CALLER, where)
    named = getattr(module, name, None)
    if inspect.isfunction(named) and hasattr(named, "registry"):  # of `functools.singledispatch`
        raise SuiteError(f'"{reference}" hands its calls to other functions', _ITS_CALLER, where)
    return _hook(functions, Path(first.__code__.co_filename).resolve(), first.__qualname__)


def hold_before_import(tools: Iterable[ToolOptions], suite_file: Path) -> None:
    """The app may call a held function as it is imported. `hook_function` reports any mistake."""
    for tool in tools:
        if tool.function is None or tool.mock is None:
            continue
        module, _, name = tool.function.rpartition(":")
        stem = module.removesuffix(".py") if module.endswith(".py") else module.replace(".", "/")
        folder = (tool.where.path if tool.where else suite_file).parent
        bases = [folder, *map(Path, sys.path), *folder.parents]
        files = (base / (stem + end) for base in bases for end in (".py", "/__init__.py"))
        if file := next((each.resolve() for each in files if is_file(each)), None):
            tool.bind(_hook(_defined_in(file, name), file, name))


def forget_files() -> None:
    """A later run in this process names its own functions."""
    _names_by_file.clear()


def patches(machinery: Any) -> Patches:
    return [(machinery.SourceFileLoader, "get_code", _on_get_code)]


def _on_get_code(get_code: Function, loader: Any, /, *args: Any, **named: Any) -> Any:
    """For a file's first import, a reload, and an import under another name."""
    names = _names_by_file.get(Path(loader.path).resolve()) if _names_by_file else None
    if not names:
        return get_code(loader, *args, **named)
    tree = ast.parse(loader.get_data(loader.path), loader.path)
    last_names = {name.rpartition(".")[2] for name in names}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in last_names:
            innermost = ast.parse(_DECORATOR, mode="eval").body
            node.decorator_list.append(ast.increment_lineno(innermost, node.lineno - 1))
    return compile(tree, loader.path, "exec", dont_inherit=True)


def hook_if_named(function: FunctionType) -> FunctionType:
    """The decorator that `_on_get_code` adds."""
    file = Path(function.__code__.co_filename).resolve()
    if function.__qualname__ in _names_by_file.get(file, ()):
        _hook([function], file, function.__qualname__)
    return function


def _hook(functions: list[FunctionType], file: Path, name: str) -> str:
    """Hook these, and those that the file defines from now on. Gives the URL of their requests."""
    _names_by_file.setdefault(file, set()).add(name)
    url = f"{file}:{name}"
    for function in functions:
        is_hooked = any(isinstance(each, _Hook) for each in function.__code__.co_consts)
        if not (is_hooked or function in _originals or _is_generator(function)):
            function.__code__ = _code_calling(_Hook(function, url), function)
    return url


def _is_generator(function: FunctionType) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _defined_in(file: Path, name: str) -> list[FunctionType]:
    last = name.rpartition(".")[2]
    return [
        each
        for each in gc.get_objects()
        if type(each) is FunctionType
        and each.__code__.co_name == last
        and each.__qualname__ == name
        and Path(each.__globals__.get("__file__") or "").resolve() == file
    ]


def _imported_by(module: Any, name: str) -> list[FunctionType]:
    imported = inspect.unwrap(getattr(module, name, object))
    return [imported] if type(imported) is FunctionType and imported.__name__ == name else []


def _code_calling(hook: "_Hook", function: FunctionType) -> CodeType:
    """Code with the function's own parameters, which frameworks read to describe a tool."""
    old = function.__code__
    arguments = ", ".join(f"{name!r}: {name}" for name in hook.signature.parameters)
    is_async = inspect.iscoroutinefunction(function)
    call = f"await {_HOOK!r}.call_async" if is_async else f"{_HOOK!r}.call"
    # The new code must use as many variables of an outer function as the old.
    outer = ", ".join(old.co_freevars)
    source = f"""
def outer({outer}):
    {"async " if is_async else ""}def tool{hook.signature}:
        return {call}({{{arguments}}})
        [{outer}]
"""
    (outer_code,) = _codes_in(compile(source, old.co_filename, "exec"))
    (new,) = _codes_in(outer_code)
    constants = tuple(hook if each == _HOOK else each for each in new.co_consts)
    return new.replace(co_consts=constants, co_name=old.co_name, co_firstlineno=old.co_firstlineno)


def _codes_in(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


class _Hook:
    """Takes each call of one function. `_original` does what the function did."""

    def __init__(self, function: FunctionType, url: str) -> None:
        parts = function.__code__, function.__globals__, function.__name__
        self._original = FunctionType(*parts, closure=function.__closure__)
        _originals.add(self._original)
        self._function = function  # for its annotations, which may name what is not yet defined
        self.signature = inspect.signature(self._original)  # with no defaults and no annotations
        self._url = url

    def call(self, arguments: dict[str, Any]) -> Any:
        watcher = _watcher()
        decision = watcher.decide_blocking(self._request(arguments)) if watcher else None
        if isinstance(decision, HttpResponse):
            return values.result_of(decision, self._function)
        with self._running(decision) as results:
            results.append(self._call_original(arguments))
        return results[0]

    async def call_async(self, arguments: dict[str, Any]) -> Any:
        watcher = _watcher()
        decision = await watcher.decide(self._request(arguments)) if watcher else None
        if isinstance(decision, HttpResponse):
            return values.result_of(decision, self._function)
        with self._running(decision) as results:
            results.append(await self._call_original(arguments))
        return results[0]

    def _request(self, arguments: dict[str, Any]) -> HttpRequest:
        body = values.arguments_as_json(arguments, self.signature)
        return HttpRequest(FUNCTION_CALL, self._url, {}, body, where=users_line())

    def _call_original(self, arguments: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(self.signature, arguments)
        return self._original(*bound.args, **bound.kwargs)

    @contextmanager
    def _running(self, pass_through: PassThrough | None) -> Iterator[list[Any]]:
        """The block puts the result in the list, and capture is told how the call ended."""
        results: list[Any] = []
        if pass_through is None:
            yield results
            return
        token = IN_TOOL.set(True)
        try:
            yield results
            _report(pass_through, values.response_for(results[0], self._function))
        except Exception as error:
            _report(pass_through, values.response_for_error(error))
            raise
        except BaseException as error:
            pass_through.end(error)
            raise
        finally:
            IN_TOOL.reset(token)


def _watcher() -> Watcher | None:
    apps = [app for app in responsible_apps() if app.capture is not None]
    if apps and apps[0].guard.is_in_a_fork:
        raise RuntimeError("pytest-stageflow: a named tool cannot be called in a forked process")
    return Watcher(apps) if apps else None


def _report(pass_through: PassThrough, response: HttpResponse) -> None:
    headers = [("content-type", response.content_type), *response.headers]
    pass_through.end_with(response.status, headers, response.body)
