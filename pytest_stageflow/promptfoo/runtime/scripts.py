"""A user's code as promptfoo takes it: an expression, a function's body, or `file://PATH:NAME`."""

import ast
import dataclasses
import inspect
import json
import math
import re
import shutil
import tempfile
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import Location, SuiteError, TrialError
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.graders.javascript import ThrownError, evaluate
from pytest_stageflow.readers.files import require_file
from pytest_stageflow.suite.fields import beside, describe_crash, load_callable
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.processes import run_program, users_environment

_NODE_SCRIPT = Path(__file__).with_name("call.mjs")


async def _call_in_node(call: dict[str, Any], folder: Path, seconds: float) -> Any:
    """Make the call that `call.mjs` describes, and return its result."""
    node = shutil.which("node")
    if node is None:
        raise TrialError("this JavaScript needs Node.js\n  fix: put node on the PATH")
    # The result goes through a file, since the user's code may print what it likes.
    with tempfile.TemporaryDirectory(prefix="stageflow-") as scratch:
        file = Path(scratch, "result.json")
        ended = await run_program(
            [node, str(_NODE_SCRIPT), str(file)],
            folder=folder,
            environment=users_environment(),
            seconds=seconds,
            stdin=json.dumps(call),
        )
        if ended.code is None:
            raise TrialError(f"no answer came in {seconds:g} s\n  fix: raise defaults.timeout_ms")
        if not file.exists():
            raise TrialError(f"the JavaScript gave no result: {clip(ended.stderr.strip(), 500)}")
        answer = json.loads(file.read_text(encoding="utf-8"))
    if "unloadable" in answer:
        raise TrialError(f"the JavaScript cannot be loaded: {answer['unloadable']}")
    if "thrown" in answer:
        raise ThrownError(answer["thrown"])
    return answer.get("result")


Language = Literal["javascript", "python"]

_FILE = re.compile(r"(?:file://)?(.+\.(?:py|[cm]?[jt]s))(?::([\w.]+))?")
# What Node.js has and QuickJS lacks. Inside a `try`, the lack would change a verdict unseen.
_NEEDS_NODE = re.compile(
    r"(?<![\w.])(process\.|import\(|Buffer\b|URL(SearchParams)?[(.]|Intl\.|Text(En|De)coder|"
    r"crypto\.|Promise\b|async\b|(fetch|atob|btoa|structuredClone|setTimeout)\()|\.toLocale"
)
_PARAMETERS = ("output", "context")
_FUNCTION = 'new Function("output", "context", body)'
_DECLARATIONS_THEN_VALUE = re.compile(
    r"""((?:const|let|var)\s(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|[^"'`])*;)(.+)"""
)


def script_file(reference: str) -> tuple[str, str | None] | None:
    """The path and the function's name, if the text names a file of code."""
    found = _FILE.fullmatch(reference)
    return (found[1], found[2]) if found else None


def function_body(code: str) -> str:
    """JavaScript on one line gives its last expression. On several, it needs a `return`."""
    code = code.rstrip()
    if "\n" in code:
        return code
    code = code.strip().rstrip("; ")
    if found := _DECLARATIONS_THEN_VALUE.fullmatch(code):
        code, last = found.groups()
        return f"{code} return {last.strip().removeprefix('return ')}"
    return code if re.match(r"return\b", code) else f"return {code}"


class Script:
    """Code that is checked at collection, and run in trials. It holds no state of a call.

    A file is not loaded before its first call, so what it imports is not needed to collect.
    """

    def __init__(self, source: str, language: Language, function: str = "") -> None:
        """`language` is that of inline code, and `function` the one to call in a Python file."""
        self.where: Location = getattr(source, "where", Location(Path.cwd() / "<python>"))
        self.path: Path | None = None
        self._name: str | None = None
        if source.startswith("file://"):
            named = script_file(source)
            if named is None:
                raise SuiteError(f"{source} is not a file of code", "name a .py or a .js file")
            self.path, self._name = require_file(beside(named[0], self.where)), named[1]
            language = "python" if self.path.suffix == ".py" else "javascript"
            if language == "python":
                self._name = self._name or function
        elif language == "python":
            self._function = _python_function(source)
        else:
            self._body = _checked(function_body(source))
        self.language = language

    async def call(self, context: Context, *args: Any, options: Any = None) -> Any:
        """The result as plain data. Raises ThrownError if the code itself fails."""
        given = json.dumps(args)
        if self.language == "python":
            return await context.run_user_code(self._in_python, json.loads(given))
        if self.path is not None:
            call = {"file": str(self.path), "name": self._name, "options": options, "args": args}
        elif _NEEDS_NODE.search(self._body):
            call = {"body": self._body, "parameters": _PARAMETERS, "args": args}
        else:
            script = f"JSON.stringify({_FUNCTION}(...JSON.parse(given))) ?? 'null'"
            return json.loads(await in_thread(partial(evaluate, script, self._body, given)))
        return await _call_in_node(call, self.where.path.parent, context.seconds)

    def _in_python(self, args: list[Any]) -> Any:
        if self.path is None:
            function = self._function
        else:
            try:
                function = load_callable(f"{self.path}:{self._name}", self.where)
            except SuiteError as error:
                raise TrialError(str(error)) from None
        if inspect.iscoroutinefunction(function):
            return _awaited(function(*args))
        try:
            return _as_data(function(*args))
        except Exception as error:
            raise _failure(error) from None


async def _awaited(call: Any) -> Any:
    try:
        return _as_data(await call)
    except Exception as error:
        raise _failure(error) from None


def _failure(error: Exception) -> TrialError:
    # A package that is not installed says nothing about the output.
    kind = TrialError if isinstance(error, ImportError) else ThrownError
    return kind(describe_crash(error))


def _as_data(result: Any) -> Any:
    return json.loads(json.dumps(result, default=_object_as_data))


def _object_as_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    for method in ("model_dump", "tolist"):  # pydantic's and NumPy's
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not JSON data")


def _checked(body: str) -> str:
    try:
        evaluate(f"void {_FUNCTION}", body)
    except TrialError as error:
        fix = "write an expression, or several lines with a return"
        raise SuiteError(f"bad JavaScript: {error}", fix) from None
    return body


def _python_function(source: str) -> Callable[..., Any]:
    body = textwrap.dedent(source) if "\n" in source else f"return {source.strip()}"
    try:
        # Put together as a tree, since indenting the text would change its multi-line strings.
        module: Any = ast.parse("def main(output, context): pass")
        module.body[0].body = ast.parse(body).body
        code = compile(module, "<assertion>", "exec")
    except (SyntaxError, ValueError) as error:
        fix = "write an expression, or several lines with a return"
        raise SuiteError(f"bad Python: {getattr(error, 'msg', error)}", fix) from None
    names: dict[str, Any] = {"json": json, "math": math}
    exec(code, names)  # only defines the function
    return names["main"]  # type: ignore[no-any-return]
