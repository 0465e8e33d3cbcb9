"""Real MCP servers, through the official SDK. Each trial starts its own, so none shares state."""

import asyncio
import atexit
import contextlib
import importlib.util
import os
import re
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from typing import IO, Any

from pytest_stageflow.core.data import as_text, clip
from pytest_stageflow.core.errors import ModelDownError, SuiteError, TrialError
from pytest_stageflow.targets.agent.tools import McpServer, Tool
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.variables import expanded, expanded_header, expanded_setting
from pytest_stageflow.workspace.project import ToolError

# JSON-RPC's codes for an unknown method and for bad arguments: the model's doing, not a fault.
_CALLERS_MISTAKES = (-32601, -32602)
# The SDK gives a server a process group of its own, but does not say which.
_PRINT_PID = ("/bin/sh", "-c", 'echo "stageflow group $$" >&2; exec "$@"', "sh")
# Slower to start, but it passes on a variable such as `my-var`, which a shell would drop.
_PRINT_PID_IN_PYTHON = """
import os, signal, sys
print("stageflow group", os.getpid(), file=sys.stderr, flush=True)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.exit(f"{sys.argv[1]}: {error.strerror}")
"""
_PID_LINE = re.compile(r"\Astageflow group (\d+)\n")


def _end_server(log: IO[str]) -> None:
    """`log` is the server's standard error, which starts with the id of its process group."""
    with contextlib.suppress(OSError, ValueError):
        log.seek(0)
        if found := _PID_LINE.match(log.readline()):
            os.killpg(int(found[1]), signal.SIGKILL)


def require_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        fix = 'install the extra "mcp": pip install ".[mcp]" in a checkout of pytest-stageflow'
        raise SuiteError("MCP servers need the package mcp", fix)


async def connect(name: str, server: McpServer, context: Context) -> list[Tool]:
    """Start or reach a server, and list its tools. The connection ends with the trial."""
    ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
    done = asyncio.Event()
    log = context.cleanups.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
    end_server = atexit.register(partial(_end_server, log))
    context.cleanups.callback(atexit.unregister, end_server)
    # The SDK's cancel scopes must be left in the task that entered them.
    task = asyncio.create_task(_serve(name, server, context, log, ready, done))

    async def stop(ending: type[BaseException] | None, *_: object) -> None:
        if not ready.done():
            task.cancel()
        if ending is asyncio.CancelledError:
            end_server()  # the SDK would give a busy one seconds, and Ctrl-C does not wait
        done.set()
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            end_server()
            raise

    context.cleanups.push_async_exit(stop)
    await asyncio.wait([ready], timeout=context.seconds)
    if not ready.done():
        raise TrialError(f'MCP server "{name}" did not answer in {context.seconds:g} s')
    return ready.result()


async def _serve(
    name: str,
    server: McpServer,
    context: Context,
    log: IO[str],
    ready: asyncio.Future[list[Tool]],
    done: asyncio.Event,
) -> None:
    try:
        async with _client(server, context, log) as client:
            listed = await _listed(client)
            ready.set_result([_tool(name, server, client, each) for each in listed])
            await done.wait()
    except Exception as error:
        if not ready.done():
            log.seek(0)
            said = _PID_LINE.sub("", log.read()).strip().rpartition("\n")[2] or _innermost(error)
            problem = f'MCP server "{name}" did not start: {clip(said, 300)}'
            ready.set_exception(error if isinstance(error, TrialError) else TrialError(problem))


def _innermost(error: BaseException) -> str:
    inner = getattr(error, "exceptions", None)
    return _innermost(inner[0]) if inner else str(error) or type(error).__name__


def _client(server: McpServer, context: Context, log: IO[str]) -> Any:
    import mcp

    secrets = context.client.secrets
    if server.command is None:
        url = expanded_setting(server.url or "", secrets)
        headers = {key: expanded_header(value, secrets) for key, value in server.headers.items()}
        secrets.learn_request(url, headers)
        return mcp.Client(_http_transport(url, headers), read_timeout_seconds=context.seconds)
    words = [expanded(server.command), *(expanded_setting(word, secrets) for word in server.args)]
    environment = {key: expanded_setting(value, secrets) for key, value in server.env.items()}
    secrets.learn_request("", environment)
    if os.name == "posix" and all(map(str.isidentifier, environment)):
        words = [*_PRINT_PID, *words]
    elif os.name == "posix":
        words = [sys.executable, "-I", "-S", "-c", _PRINT_PID_IN_PYTHON, *words]
    folder = (server.where or context.suite.where).path.parent
    start = mcp.StdioServerParameters(command=words[0], args=words[1:], env=environment, cwd=folder)
    return mcp.Client(mcp.stdio_client(start, log), read_timeout_seconds=context.seconds)


@contextlib.asynccontextmanager
async def _http_transport(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client

    for name, value in headers.items():
        # The HTTP library's own error would quote the value, escaped so that it is not hidden.
        if not (value.isascii() and value.strip().isprintable()):
            fix = "take out line breaks, and encode what is not ASCII"
            raise ModelDownError(f'an MCP server\'s header "{name}" cannot be sent\n  fix: {fix}')
    async with (
        create_mcp_http_client({name: value.strip() for name, value in headers.items()}) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


async def _listed(client: Any) -> list[Any]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _tool(name: str, server: McpServer, client: Any, listed: Any) -> Tool:
    return Tool(
        f"{name}.{listed.name}",
        listed.description or "",
        listed.input_schema,
        ask_first=bool({listed.name, "*"} & set(server.ask_first)),
        run=partial(_call, name, client, listed.name),
        needs_real=True,
        hook_name=f"mcp__{name}__{listed.name}",
    )


async def _call(name: str, client: Any, tool: str, args: dict[str, Any], _: Context) -> str:
    try:
        result = await client.call_tool(tool, args)
    except Exception as error:
        if getattr(error, "code", None) in _CALLERS_MISTAKES:
            raise ToolError(_innermost(error)) from None
        raise TrialError(f'MCP server "{name}" failed in {tool}: {_innermost(error)}') from None
    text = "\n".join(_part_text(name, part) for part in result.content)
    if result.is_error:
        raise ToolError(text)
    return text or as_text(result.structured_content)


def _part_text(server: str, part: Any) -> str:
    """One part of a result. A resource is labelled as in Claude Code; media are only named."""
    if part.type == "resource":
        resource = part.resource
        text = getattr(resource, "text", None)
        if text is None:
            text = f"[{resource.mime_type or 'binary'} data]"
        return f"[Resource from {server} at {resource.uri}] {text}"
    if part.type == "resource_link":
        about = f" ({part.description})" if part.description else ""
        return f"[Resource link: {part.name}] {part.uri}{about}"
    return str(getattr(part, "text", f"[{part.type}]"))
