"""The hook on the standard library's `urllib.request`."""

import gzip
import http.client
import io
from types import SimpleNamespace
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import DROPPED, HttpRequest, Passage, headers_of
from pytest_stageflow.capture.in_process.for_urllib3 import whole_body
from pytest_stageflow.capture.in_process.owners import Function, Patches
from pytest_stageflow.capture.in_process.watcher import current_watcher, sending


def patches(module: Any) -> Patches:
    return [(module.AbstractHTTPHandler, "do_open", _on_open)]


def _on_open(
    do_open: Function, /, handler: Any, connection: Any, request: Any, **options: Any
) -> Any:
    method, url = request.get_method(), request.full_url
    watcher = current_watcher()
    if watcher is None:
        return do_open(handler, connection, request, **options)
    if request.data is not None and not isinstance(request.data, bytes):
        request.data = whole_body(request.data)
    sent = HttpRequest(method, url, dict(request.header_items()), request.data or b"")
    decision = watcher.decide_blocking(sent)
    if isinstance(decision, HttpResponse):
        return _given(url, decision)
    if decision is not None and decision.is_edited:
        request.data = decision.body  # which drops the Content-Length
        request.remove_header("Content-encoding")
        if decision.url != url:
            request.full_url = decision.url
    with sending(decision):
        response = do_open(handler, connection, request, **options)
    if decision is None:
        return response
    is_packed = response.headers.get("Content-Encoding") == "gzip"
    decode = gzip.decompress if is_packed else bytes
    decision.respond(response.status, response.headers.items(), decode)
    watched = _response(url, response.status, io.BufferedReader(_Tee(response, decision)))
    watched.headers = response.headers
    return watched


def _given(url: str, given: HttpResponse) -> Any:
    if not given.status:
        raise http.client.RemoteDisconnected(DROPPED)
    response = _response(url, given.status, io.BytesIO(given.body))
    for name, value in headers_of(given):
        response.headers[name] = value
    return response


def _response(url: str, status: int, body: Any) -> Any:
    """A response of urllib's own class. It has no length, so it lasts until its body ends."""
    reason = http.client.responses.get(status, "")
    head = f"HTTP/1.1 {status} {reason}\r\n\r\n".encode()
    socket: Any = SimpleNamespace(makefile=lambda _: io.BytesIO(head))
    response: Any = http.client.HTTPResponse(socket)
    response.begin()
    response.fp, response.url, response.msg = body, url, reason
    return response


class _Tee(io.RawIOBase):
    """A response's body as a file, which also reports each piece."""

    def __init__(self, response: Any, passage: Passage) -> None:
        self._response = response
        self._passage = passage

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._response.read1(len(buffer))
        self._passage.receive(data)
        if not data or self._response.length == 0:  # the app need not read on to find the end
            self._passage.end()
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._passage.end()
        self._response.close()
        super().close()
