"""The hook on httpx and on httpx2, which have the same interface. Most SDKs use one of them."""

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import HttpRequest, Passage
from pytest_stageflow.capture.in_process.owners import Function, Watcher, left_alone, watcher_of

# These reach no provider. What a mock says must not be recorded, and an app that is served in the
# process makes its own calls further in.
_LOCAL_TRANSPORTS = ("ASGITransport", "WSGITransport", "MockTransport", "_TestClientTransport")


def patches(httpx: Any) -> list[tuple[type, str, Callable[[Function], Function]]]:
    tee = type("Tee", (_Tee, httpx.SyncByteStream, httpx.AsyncByteStream), {})
    return [
        (httpx.Client, "send", functools.partial(_wrap_send, httpx, tee)),
        (httpx.AsyncClient, "send", functools.partial(_wrap_async_send, httpx, tee)),
    ]


def _wrap_send(httpx: Any, tee: type, send: Function) -> Function:
    @functools.wraps(send)
    def wrapper(client: Any, request: Any, **options: Any) -> Any:
        watcher = _watcher(client, request)
        if watcher is None:
            return send(client, request, **options)
        decision = watcher.decide_blocking(_request(request, request.read()))
        if isinstance(decision, HttpResponse):
            return _response(httpx, request, decision)
        if decision is None:
            return send(client, request, **options)
        try:
            with left_alone():
                response = send(client, _outgoing(httpx, request, decision), **options)
        except BaseException as error:
            decision.end(error)
            raise
        return _watched(httpx, tee, response, decision)

    return wrapper


def _wrap_async_send(httpx: Any, tee: type, send: Function) -> Function:
    @functools.wraps(send)
    async def wrapper(client: Any, request: Any, **options: Any) -> Any:
        watcher = _watcher(client, request)
        if watcher is None:
            return await send(client, request, **options)
        decision = await watcher.decide(_request(request, await request.aread()))
        if isinstance(decision, HttpResponse):
            return _response(httpx, request, decision)
        if decision is None:
            return await send(client, request, **options)
        try:
            with left_alone():
                response = await send(client, _outgoing(httpx, request, decision), **options)
        except BaseException as error:
            decision.end(error)
            raise
        return _watched(httpx, tee, response, decision)

    return wrapper


def _watcher(client: Any, request: Any) -> Watcher | None:
    if type(getattr(client, "_transport", None)).__name__ in _LOCAL_TRANSPORTS:
        return None
    return watcher_of(request.method, str(request.url))


def _request(request: Any, body: bytes) -> HttpRequest:
    return HttpRequest(request.method, str(request.url), dict(request.headers.items()), body)


def _response(httpx: Any, request: Any, given: HttpResponse) -> Any:
    headers = {"Content-Type": given.content_type, "Content-Length": str(len(given.body))}
    stream = httpx.ByteStream(given.body)
    response = httpx.Response(given.status, headers=headers, stream=stream, request=request)
    response.read()
    # The body can be read again, also by an app that asks for the raw bytes.
    response.is_stream_consumed = response.is_closed = False
    response.elapsed = timedelta()
    return response


def _outgoing(httpx: Any, request: Any, passage: Passage) -> Any:
    if not passage.is_edited:
        return request
    headers = request.headers.copy()
    headers.pop("Content-Length", None)
    headers.pop("Transfer-Encoding", None)
    parts = {"headers": headers, "content": passage.body, "extensions": request.extensions}
    return httpx.Request(request.method, passage.url, **parts)


def _watched(httpx: Any, tee: type, response: Any, passage: Passage) -> Any:
    content_type = response.headers.get("Content-Type", "")
    if response.is_closed or not passage.is_read:
        passage.respond(response.status_code, content_type)
        if passage.is_read:
            passage.receive(response.content)
        passage.end()
        return response
    encoding = {"Content-Encoding": response.headers.get("Content-Encoding", "identity")}

    def decode(raw: bytes) -> bytes:
        return bytes(httpx.Response(200, headers=encoding, content=raw).content)

    passage.respond(response.status_code, content_type, decode)
    response.stream = tee(response.stream, passage)
    return response


class _Tee:
    """A response's stream that also reports each chunk. httpx closes it after the last."""

    def __init__(self, stream: Any, passage: Passage) -> None:
        self._stream = stream
        self._passage = passage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._passage.receive(chunk)
                yield chunk
        finally:
            self._passage.end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._passage.receive(chunk)
                yield chunk
        finally:
            self._passage.end()

    def close(self) -> None:
        self._passage.end()
        self._stream.close()

    async def aclose(self) -> None:
        self._passage.end()
        await self._stream.aclose()
