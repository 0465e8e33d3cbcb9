"""Real MCP servers, through the official SDK. Each trial starts its own, so none shares state."""

import asyncio
import importlib.util
import tempfile
from functools import partial
from typing import IO, Any

from pytest_stageflow.models.calls import TrialError
from pytest_stageflow.suite.data import as_text, clip
from pytest_stageflow.suite.errors import SuiteError
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.project import ToolError
from pytest_stageflow.targets.tools import McpServer, Tool
from pytest_stageflow.targets.variables import expanded

# JSON-RPC's codes for an unknown method and for bad arguments: the model's doing, not a fault.
_CALLERS_MISTAKES = (-32601, -32602)


def require_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        fix = 'install the extra "mcp": pip install ".[mcp]" in a checkout of pytest-stageflow'
        raise SuiteError("MCP servers need the package mcp", fix)


async def connect(name: str, server: McpServer, context: Context) -> list[Tool]:
    """The server's tools. It stops when the trial ends."""
    ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
    done = asyncio.Event()
    # The SDK's cancel scopes must be left in the task that entered them.
    task = asyncio.create_task(_serve(name, server, context, ready, done))

    async def stop() -> None:
        if not ready.done():
            task.cancel()
        done.set()
        await asyncio.wait([task])

    context.cleanups.push_async_callback(stop)
    await asyncio.wait([ready], timeout=context.seconds)
    if not ready.done():
        raise TrialError(f'MCP server "{name}" did not answer in {context.seconds:g} s')
    return ready.result()


async def _serve(
    name: str,
    server: McpServer,
    context: Context,
    ready: asyncio.Future[list[Tool]],
    done: asyncio.Event,
) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            async with _client(server, context, log) as client:
                listed = await _listed(client)
                ready.set_result([_tool(name, server, client, each) for each in listed])
                await done.wait()
        except Exception as error:
            if not ready.done():
                log.seek(0)
                said = log.read().strip().rpartition("\n")[2] or _innermost(error)
                problem = f'MCP server "{name}" did not start: {clip(said, 300)}'
                ready.set_exception(error if isinstance(error, TrialError) else TrialError(problem))


def _innermost(error: BaseException) -> str:
    inner = getattr(error, "exceptions", None)
    return _innermost(inner[0]) if inner else str(error) or type(error).__name__


def _client(server: McpServer, context: Context, log: IO[str]) -> Any:
    import mcp

    secrets = context.client.secrets
    if server.command is None:
        secrets.learn_request(url := expanded(server.url or ""), {})
        return mcp.Client(url, read_timeout_seconds=context.seconds)
    start = mcp.StdioServerParameters(
        command=expanded(server.command),
        args=[expanded(argument) for argument in server.args],
        env={key: expanded(value) for key, value in server.env.items()},
        cwd=(server.where or context.suite.where).path.parent,
    )
    secrets.learn_request("", start.env)
    return mcp.Client(mcp.stdio_client(start, log), read_timeout_seconds=context.seconds)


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
    text = "\n".join(getattr(part, "text", f"[{part.type}]") for part in result.content)
    if result.is_error:
        raise ToolError(text)
    return text or as_text(result.structured_content)
