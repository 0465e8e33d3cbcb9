"""The hook on aiohttp: a client middleware, which is added to each request of the app's."""

import asyncio
import functools
import inspect
from http.client import responses
from types import SimpleNamespace
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import DROPPED, HttpRequest, PassThrough, headers_of
from pytest_stageflow.capture.in_process.owners import Function, Patches
from pytest_stageflow.capture.in_process.watcher import current_watcher, sending

_NO_LIMIT = 2**30  # the whole body is kept anyway
_copying: set[asyncio.Task[None]] = set()  # a loop keeps only weak references to its tasks


def patches(aiohttp: Any) -> Patches:
    return [(aiohttp.ClientSession, "_request", functools.partial(_on_request, aiohttp))]


async def _on_request(
    aiohttp: Any, request: Function, /, session: Any, method: str, str_or_url: Any, **options: Any
) -> Any:
    watcher = current_watcher()
    if watcher is not None:
        own = options.get("middlewares")
        own = session._middlewares if own is None else own
        options["middlewares"] = (*(own or ()), functools.partial(_see, aiohttp, watcher))
    return await request(session, method, str_or_url, **options)


async def _see(aiohttp: Any, watcher: Any, request: Any, send: Function) -> Any:
    body = request.body if isinstance(request.body, bytes) else await request.body.as_bytes()
    sent = HttpRequest(request.method, str(request.url), dict(request.headers), body)
    decision = await watcher.decide(sent)
    if isinstance(decision, HttpResponse):
        return _response(aiohttp, request, decision)
    with sending(decision):
        if decision is not None and decision.is_edited:
            request.headers.popall("Content-Encoding", None)
            request.url = type(request.url)(decision.url, encoded=True)
            await request.update_body(decision.body)
        response = await send(request)
    if decision is None:
        return response
    decision.respond(response.status, response.headers.items())
    source, response.content = response.content, _reader(aiohttp)
    task = asyncio.ensure_future(_copy(source, response.content, decision))
    _copying.add(task)
    task.add_done_callback(_copying.discard)
    return response


async def _copy(source: Any, reader: Any, pass_through: PassThrough) -> None:
    try:
        async for chunk in source.iter_any():
            pass_through.receive(chunk)
            reader.feed_data(chunk)
        pass_through.end()
        reader.feed_eof()
    except Exception as error:
        pass_through.end(error)
        reader.set_exception(error)
    finally:
        pass_through.end()


def _reader(aiohttp: Any) -> Any:
    """A response's body that has no connection behind it."""

    def nothing(*_: Any, **__: Any) -> None:
        pass

    connection = SimpleNamespace(
        connected=True, _reading_paused=False, pause_reading=nothing, resume_reading=nothing
    )
    return aiohttp.StreamReader(connection, _NO_LIMIT, loop=asyncio.get_running_loop())


def _response(aiohttp: Any, request: Any, given: HttpResponse) -> Any:
    """aiohttp has no public way to make a response."""
    if not given.status:
        raise aiohttp.ServerDisconnectedError(DROPPED)
    parts = {
        "writer": None,
        "continue100": None,
        "timer": None,
        "request_info": request.request_info,
        "traces": [],
        "loop": asyncio.get_running_loop(),
        "session": request.session,
    }
    if "stream_writer" in inspect.signature(aiohttp.ClientResponse).parameters:
        parts["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.url, **parts)
    response.status, response.reason = given.status, responses.get(given.status, "")
    response.version = aiohttp.HttpVersion11
    headers = type(request.headers)(headers_of(given))
    response._headers = type(request.request_info.headers)(headers)
    response._raw_headers = tuple((name.encode(), text.encode()) for name, text in headers.items())
    response._raw_cookie_headers = tuple(headers.getall("Set-Cookie", ()))
    response.content = _reader(aiohttp)
    response.content.feed_data(given.body)
    response.content.feed_eof()
    return response
