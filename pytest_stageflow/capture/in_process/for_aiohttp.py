"""The hook on aiohttp: a client middleware, which is added to each request of the app's."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from http.client import responses
from types import SimpleNamespace
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import HttpRequest, Passage
from pytest_stageflow.capture.in_process.owners import Function, watcher_of

_NO_LIMIT = 2**30  # the whole body is kept anyway
_copying: set[asyncio.Task[None]] = set()  # a loop keeps only weak references to its tasks


def patches(aiohttp: Any) -> list[tuple[type, str, Callable[[Function], Function]]]:
    return [(aiohttp.ClientSession, "_request", functools.partial(_wrap_request, aiohttp))]


def _wrap_request(aiohttp: Any, request: Function) -> Function:
    @functools.wraps(request)
    async def wrapper(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        watcher = None
        if isinstance(str_or_url, str) or hasattr(str_or_url, "host"):
            watcher = watcher_of(method, str(session._build_url(str_or_url)))
        if watcher is not None:
            own = options.get("middlewares")
            own = session._middlewares if own is None else own
            options["middlewares"] = (*(own or ()), functools.partial(_see, aiohttp, watcher))
        return await request(session, method, str_or_url, **options)

    return wrapper


async def _see(aiohttp: Any, watcher: Any, request: Any, send: Function) -> Any:
    body = request.body if isinstance(request.body, bytes) else await request.body.as_bytes()
    sent = HttpRequest(request.method, str(request.url), dict(request.headers), body)
    decision = await watcher.decide(sent)
    if decision is None:
        return await send(request)
    if isinstance(decision, HttpResponse):
        return _response(aiohttp, request, decision)
    try:
        if decision.is_edited:
            request.url = type(request.url)(decision.url, encoded=True)
            await request.update_body(decision.body)
        response = await send(request)
    except BaseException as error:
        decision.end(error)
        raise
    decision.respond(response.status, response.headers.get("Content-Type", ""))
    if not decision.is_read:
        decision.end()
        return response
    source, response.content = response.content, _reader(aiohttp)
    task = asyncio.ensure_future(_copy(source, response.content, decision))
    _copying.add(task)
    task.add_done_callback(_copying.discard)
    return response


async def _copy(source: Any, reader: Any, passage: Passage) -> None:
    try:
        async for chunk in source.iter_any():
            passage.receive(chunk)
            reader.feed_data(chunk)
        passage.end()
        reader.feed_eof()
    except Exception as error:
        passage.end(error)
        reader.set_exception(error)
    finally:
        passage.end()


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
    headers = type(request.headers)({"Content-Type": given.content_type})
    response._headers = type(request.request_info.headers)(headers)
    response._raw_headers = ((b"Content-Type", given.content_type.encode()),)
    response.content = _reader(aiohttp)
    response.content.feed_data(given.body)
    response.content.feed_eof()
    return response
