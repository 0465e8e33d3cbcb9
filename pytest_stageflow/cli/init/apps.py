"""A first suite for the user's function, program or service."""

import ast
import os
import re
import shlex
from pathlib import Path
from typing import Any

from pytest_stageflow.cli.common import whole_path
from pytest_stageflow.cli.init.entry_points import examine
from pytest_stageflow.cli.init.templates import filled, inline
from pytest_stageflow.core.errors import Location, SuiteError, path_from, suggest
from pytest_stageflow.readers.files import read_text, warn

_QUESTION = "Please say hello."
_VARIABLE = re.compile(r"(?:\$env:|\$)(\w+)|%(\w+)%")  # as sh, PowerShell and cmd write one
_NEEDS_SHELL = re.compile(r"[;&|<>*~`]|\$\(|\$\{\w+[^\w}]|^\s*(\w+=|exec )")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def for_function(reference: str, folder: Path) -> str:
    module, _, name = reference.rpartition(":")
    if not module or not name:
        program = f"python {reference}" if reference.endswith(".py") else f"python -m {reference}"
        fix = f"write --app FILE.py:FUNCTION, or --command '{program}' if it reads standard input"
        raise SuiteError(f'"{reference}" does not name a function', fix)
    if module.endswith(".py"):
        path = whole_path(module)
        if not path.is_file():
            raise SuiteError(f"there is no file {module}", "give its path from this folder")
        reference = f"{path_from(folder, path)}:{name}"
    else:
        path = Path.cwd() / f"{module.replace('.', '/')}.py"
    found = examine(module, name)
    if found.fix:
        raise SuiteError(found.problem, found.fix)
    parameters = found.parameters
    if parameters is None:
        parameters = _required_parameters(path, name) if path.is_file() else []
        fix = "the suite is written all the same, and its first run has your keys and network"
        warn(f"the app could not be tried: {found.problem}", fix, Location(path))
    keys = [each for each in parameters if each not in ("input", "case", "messages")]
    return _suite(
        [
            "kind: python",
            f"call: {inline(reference)} # its parameters are filled from a case's input",
            "# reply_path: answer # where the text is, if it returns a dict or an object",
        ],
        dict.fromkeys(keys, _QUESTION) or _QUESTION,
    )


def _required_parameters(path: Path, name: str) -> list[str]:
    """Read from the source, for an app that cannot be imported with no key and no network."""
    try:
        tree = ast.parse(read_text(path))
    except SyntaxError as error:
        raise SuiteError(error.msg, "correct it first", Location(path, error.lineno)) from None
    functions = {node.name: node for node in tree.body if isinstance(node, _Function)}
    if name not in functions:
        if _may_define(tree, name.partition(".")[0]):
            return []
        fix = suggest(name, functions, "name a function that takes a question and answers it")
        raise SuiteError(f'{path.name} has no "{name}"', fix)
    given = functions[name].args
    positional = [*given.posonlyargs, *given.args]
    required = positional[: len(positional) - len(given.defaults)]
    named = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    required += [each for each, default in named if default is None]
    return [each.arg for each in required]


def _may_define(tree: ast.Module, name: str) -> bool:
    """Whether the name could come from an assignment, an import, a class or a nested block."""
    fields = ("id", "name", "asname")
    return any(
        getattr(node, field, "") in (name, "*") for node in ast.walk(tree) for field in fields
    )


def for_command(line: str, folder: Path) -> str:
    words = _words(line, "--command")
    for index, word in enumerate(words):
        # A first word with no slash is looked for on the PATH.
        is_path = (index > 0 or Path(word).name != word) and os.path.isfile(word)  # noqa: PTH113
        if is_path and not Path(word).is_absolute():
            path = path_from(folder, whole_path(word))
            words[index] = path if path.startswith("../") else f"./{path}"
    return _suite(
        [
            "kind: command",
            "# It starts in an empty folder, reads a case's input, and prints the answer.",
            f"run: {inline(words)}",
        ],
        _QUESTION,
    )


def for_service(line: str, route: str, folder: Path) -> str:
    words = _words(line, "--serve")
    if words[-1] in ("--port", "-p", "--port="):
        fix = "put the command in single quotes, so that your shell leaves $PORT alone"
        raise SuiteError(f"--serve names no port: {line}", fix)
    if _NEEDS_SHELL.search(line):
        words = ["cmd", "/c", line] if os.name == "nt" else ["sh", "-c", line]
    else:
        words = [
            _VARIABLE.sub(lambda found: f"${{{found[1] or found[2]}}}", word) for word in words
        ]
    url = "http://127.0.0.1:${PORT}/" + route.removeprefix("/")
    return _suite(
        [
            "kind: http",
            "# The service must listen on $PORT. It is started and stopped for you.",
            f"serve: {inline(words)}",
            f"serve_in: {inline(path_from(folder, Path.cwd()))}",
            f"url: {inline(url)}",
            'body: {message: "{{ input }}"} # what your service takes',
            "# reply_path: answer # where the text is, if it responds with JSON",
        ],
        _QUESTION,
    )


def _words(line: str, flag: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt" or not re.search(r"""\\[ "']""", line):
        lexer.escape = ""  # the backslashes are those of a path on Windows
    try:
        words = list(lexer)
    except ValueError as error:
        raise SuiteError(f"{flag} cannot be read: {error}", "check its quotes") from None
    if not words:
        raise SuiteError(f"{flag} is empty", f"write {flag} 'PROGRAM ...'")
    return words


def _suite(target: list[str], given: Any) -> str:
    return filled("app.yaml", target="\n  ".join(target), input=inline(given))
