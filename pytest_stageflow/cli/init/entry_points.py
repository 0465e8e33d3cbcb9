"""Trying what `--app` names, in a process of its own from which nothing leaves the machine.

`examine` starts that process, which runs this file as a program.
"""

import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pytest_stageflow.core.errors import Location, SuiteError, suggest

_SECONDS = 60
_WAYS_OUT = (
    *("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo"),
    *("socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"),
    *("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn"),
)
# By the package that an object's class comes from: what it is, and a function that runs it.
_WRAPPERS = {
    "langgraph": (
        "a LangGraph graph",
        'async def answer_case(messages):\n    state = await APP.ainvoke({"messages": messages})\n'
        '    return state["messages"]',
    ),
    "langchain_core": (
        "a LangChain runnable",
        "async def answer_case(input):\n    return await APP.ainvoke(input)",
    ),
    "pydantic_ai": (
        "a pydantic-ai agent",
        "async def answer_case(input):\n"
        "    return (await APP.run(input)).output  # with deps=..., if it has any",
    ),
    "agents": (
        "an agent of the OpenAI Agents SDK",
        "async def answer_case(input):\n    from agents import Runner\n\n"
        "    return (await Runner.run(APP, input)).final_output",
    ),
    "dspy": (
        "a DSPy module",
        "def answer_case(input):\n"
        "    return APP(question=input).answer  # with the field names of its signature",
    ),
    "smolagents": (
        "a smolagents agent",
        "def answer_case(input):\n"
        "    return str(APP.run(input))  # make the agent in here: trials run at the same time",
    ),
}
_USUAL_METHODS = ("query", "run", "invoke", "chat", "ask", "answer")
_SERVER_SIGNATURES = (["scope", "receive", "send"], ["environ", "start_response"])


@dataclass
class EntryPoint:
    """What was found. A `problem` with no `fix` means that the app could not be tried."""

    parameters: list[str] | None = None  # those that have no default
    problem: str = ""
    fix: str = ""


def examine(module: str, name: str) -> EntryPoint:
    """Import the app with made-up keys and no network. Nothing in it is called."""
    from pytest_stageflow.calls.secrets import holds_credential
    from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY, USUAL_KEYS
    from pytest_stageflow.workspace.sandbox import find_sandbox

    keys = [key for key, value in os.environ.items() if holds_credential(key, value)]
    environment = os.environ | dict.fromkeys([*USUAL_KEYS, *keys], PLACEHOLDER_KEY)
    command = [sys.executable, "-m", __name__, module, name]
    if bubblewrap := find_sandbox():  # it also stops native code, which raises no audit event
        command[:0] = [bubblewrap, "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    with tempfile.TemporaryDirectory(prefix="stageflow-") as scratch:
        file = Path(scratch, "found.json")  # the app may print what it likes
        try:
            subprocess.run(
                [*command, str(file)],
                env=environment,
                input=b"",
                capture_output=True,
                timeout=_SECONDS,
                check=False,
            )
            return EntryPoint(**json.loads(file.read_bytes()))
        except (subprocess.TimeoutExpired, FileNotFoundError):
            return EntryPoint(problem=f"the import of {module} did not finish")


def _describe(module: str, name: str) -> EntryPoint:
    from pytest_stageflow.suite.fields import load_module

    try:
        found: Any = load_module(module, Location(Path.cwd() / "suite"))
    except SuiteError as error:
        # Later lines may quote the app's settings, with keys from its own .env.
        return EntryPoint(problem=error.problem.partition("\n")[0])
    for part in name.split("."):
        if not hasattr(found, part):
            fix = suggest(part, _functions_of(found), "name a function that answers a question")
            return EntryPoint(problem=f'{module} has no "{part}"', fix=fix)
        found = getattr(found, part)
    if inspect.ismodule(found):
        fix = f"name a function of it, as in --app {found.__name__}:FUNCTION"
        if functions := _functions_of(found):
            fix += f". It has {', '.join(functions[:10])}"
        return EntryPoint(problem=f"{name} is a module", fix=fix)
    if wrapper := _wrapper_for(found, name):
        kind, code = wrapper
        fix = f"add this to {module}, and give --app {module}:answer_case\n\n{code}\n"
        return EntryPoint(problem=f"{name} is {kind}, and a suite calls a function", fix=fix)
    required = [
        each.name
        for each in inspect.signature(found).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if required in _SERVER_SIGNATURES:
        fix = "give --serve the command that starts it on $PORT, and --route its path"
        return EntryPoint(problem=f"{name} is a web app", fix=fix)
    if not inspect.signature(found).parameters:
        fix = "name a function that takes a question, or give --command a program that reads one"
        return EntryPoint(problem=f"{name} has no parameter, so no case can reach it", fix=fix)
    return EntryPoint(required)


def _functions_of(module: Any) -> list[str]:
    members = inspect.getmembers(module, inspect.isroutine)
    return [name for name, _ in members if not name.startswith("_")]


def _wrapper_for(found: Any, name: str) -> tuple[str, str] | None:
    """What the object is, and the function to write for it. None if it can be called as it is."""
    if inspect.isroutine(found):
        return None
    is_class = inspect.isclass(found)
    app = f"{name}()" if is_class else name
    ancestors = (found if is_class else type(found)).__mro__
    packages = {each.__module__.partition(".")[0] for each in ancestors}
    for package, (kind, code) in _WRAPPERS.items():
        # Users call packages of their own "agents" too.
        if package in packages and (package != "agents" or hasattr(found, "handoffs")):
            is_builder = package == "langgraph" and hasattr(found, "compile")
            if getattr(found, "context_schema", None):  # without one, its nodes get no defaults
                code = code.replace("messages})", "messages}, context={})")
            return kind, code.replace("APP", f"{app}.compile()" if is_builder else app)
    if callable(found) and not is_class:
        return None
    method = next((each for each in _USUAL_METHODS if hasattr(found, each)), "METHOD")
    code = f"def answer_case(input):\n    return {app}.{method}(input)"
    if inspect.iscoroutinefunction(getattr(found, method, None)):
        code = "async " + code.replace("return", "return await")
    return "a class" if is_class else f"an object of the class {type(found).__name__}", code


def _refuse_ways_out(event: str, _: Any) -> None:
    if event in _WAYS_OUT:
        raise PermissionError("init lets an app reach no network and start no program")


if __name__ == "__main__":
    _module, _name, _file = sys.argv[1:]
    sys.addaudithook(_refuse_ways_out)
    _sleep = time.sleep  # a library that is refused at import may back off for minutes
    time.sleep = lambda seconds: _sleep(min(float(seconds), 0.01))
    Path(_file).write_text(json.dumps(asdict(_describe(_module, _name))), encoding="utf-8")
    os._exit(0)  # the app's threads and exit handlers are not waited for
