"""The hook on httpx and on httpx2, which have the same interface. Most SDKs use one of them."""

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import DROPPED, LEFT, HttpRequest, PassThrough, headers_of
from pytest_stageflow.capture.in_process.owners import Function, Patches
from pytest_stageflow.capture.in_process.watcher import (
    OF_THE_BODY,
    Watcher,
    current_watcher,
    sending,
)

# These reach no provider. What a mock says must not be recorded, and an app that is served in the
# process makes its own calls further in.
_LOCAL_TRANSPORTS = ("ASGITransport", "WSGITransport", "MockTransport", "_TestClientTransport")


def patches(httpx: Any) -> Patches:
    tee = type("Tee", (_Tee, httpx.SyncByteStream, httpx.AsyncByteStream), {})
    wrap = functools.partial(_on_choice, httpx, tee)
    return [(client, "_transport_for_url", wrap) for client in (httpx.Client, httpx.AsyncClient)]


def _on_choice(httpx: Any, tee: type, choose: Function, client: Any, url: Any) -> Any:
    """Under the client, so that its redirects, cookies and event hooks work on a replay too."""
    transport, watcher = choose(client, url), current_watcher()
    if watcher is None or type(transport).__name__ in _LOCAL_TRANSPORTS:
        return transport
    return _Transport(httpx, tee, transport, watcher)


class _Transport:
    """Stands in front of a client's transport for one request."""

    def __init__(self, httpx: Any, tee: type, transport: Any, watcher: Watcher) -> None:
        self._httpx = httpx
        self._tee = tee
        self._transport = transport
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        decision = self._watcher.decide_blocking(_request(request, request.read()))
        if isinstance(decision, HttpResponse):
            return self._response(decision)
        with sending(decision):
            response = self._transport.handle_request(self._outgoing(request, decision))
        return self._watched(response, decision) if decision else response

    async def handle_async_request(self, request: Any) -> Any:
        decision = await self._watcher.decide(_request(request, await request.aread()))
        if isinstance(decision, HttpResponse):
            return self._response(decision)
        with sending(decision):
            response = await self._transport.handle_async_request(self._outgoing(request, decision))
        return self._watched(response, decision) if decision else response

    def _response(self, given: HttpResponse) -> Any:
        httpx = self._httpx
        if not given.status:
            raise httpx.RemoteProtocolError(DROPPED)
        headers = httpx.Headers(headers_of(given), encoding="utf-8")
        return httpx.Response(given.status, headers=headers, stream=httpx.ByteStream(given.body))

    def _outgoing(self, request: Any, pass_through: PassThrough | None) -> Any:
        if pass_through is None or not pass_through.is_edited:
            return request
        headers = request.headers.copy()
        for name in OF_THE_BODY:
            headers.pop(name, None)
        parts = {"headers": headers, "content": pass_through.body, "extensions": request.extensions}
        return self._httpx.Request(request.method, pass_through.url, **parts)

    def _watched(self, response: Any, pass_through: PassThrough) -> Any:
        headers = response.headers.multi_items()
        if response.is_closed:
            pass_through.end_with(response.status_code, headers, response.content)
            return response
        encoding = response.headers.get("Content-Encoding")

        def decode(raw: bytes) -> bytes:
            named = {"Content-Encoding": encoding}
            return bytes(self._httpx.Response(200, headers=named, content=raw).content)

        pass_through.respond(response.status_code, headers, decode if encoding else bytes)
        response.stream = self._tee(response.stream, pass_through)
        return response


def _request(request: Any, body: bytes) -> HttpRequest:
    return HttpRequest(request.method, str(request.url), dict(request.headers.items()), body)


class _Tee:
    """A response's stream that also reports each chunk. httpx closes it after the last."""

    def __init__(self, stream: Any, pass_through: PassThrough) -> None:
        self._stream = stream
        self._pass_through = pass_through

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        with self._pass_through.ending_on_error():
            for chunk in self._stream:
                self._pass_through.receive(chunk)
                yield chunk
        self._pass_through.end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._pass_through.ending_on_error():
            async for chunk in self._stream:
                self._pass_through.receive(chunk)
                yield chunk
        self._pass_through.end()

    def close(self) -> None:
        self._pass_through.end(LEFT)
        self._stream.close()

    async def aclose(self) -> None:
        self._pass_through.end(LEFT)
        await self._stream.aclose()
