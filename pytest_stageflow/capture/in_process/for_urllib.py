"""The hooks on `urllib.request`, and on urllib3, through which requests and botocore send."""

import functools
import gzip
import http.client
import io
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.addresses import written
from pytest_stageflow.capture.exchanges import DROPPED, HttpRequest, PassThrough, headers_of
from pytest_stageflow.capture.in_process.owners import Function, Patches
from pytest_stageflow.capture.in_process.waits import current_probe
from pytest_stageflow.capture.in_process.watcher import OF_THE_BODY, current_watcher, sending


def urllib3_patches(urllib3: Any) -> Patches:
    return [(urllib3.HTTPConnectionPool, "urlopen", functools.partial(_on_urlopen, urllib3))]


def _on_urlopen(
    urllib3: Any,
    urlopen: Function,
    /,
    pool: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    watcher = current_watcher()
    if watcher is None:
        return urlopen(pool, method, url, body, headers, *args, **options)
    address = written(pool.host, pool.port or pool.ConnectionCls.default_port)
    address = address.removesuffix(f":{pool.ConnectionCls.default_port}")
    # A request through a proxy has the whole URL already.
    origin = f"{pool.scheme}://{address}" if url.startswith("/") else ""
    if body is not None:
        body = whole_body(body)
    named = {_text(name): _text(value) for name, value in (headers or pool.headers).items()}
    sent = HttpRequest(method, origin + url, named, body or b"")
    decision = watcher.decide_blocking(sent)
    if (probe := current_probe()) and probe.fault and decision is probe.fault:
        retries = urllib3.Retry.from_int(options.get("retries"), default=pool.retries)
        if _would_retry(urllib3, retries, method, probe.fault.status):
            decision = watcher.decide_blocking(sent)
    is_preloaded = options.get("preload_content", True)
    if isinstance(decision, HttpResponse):
        return _urllib3_response(urllib3, decision, is_preloaded=is_preloaded)
    if decision is not None and decision.is_edited:
        url, body = decision.url.removeprefix(origin), decision.body
        headers = {name: named[name] for name in named if name.lower() not in OF_THE_BODY}
    with sending(decision):
        response = urlopen(pool, method, url, body, headers, *args, **options)
    if decision is None:
        return response
    if is_preloaded:
        decision.end_with(response.status, response.headers.items(), response.data)
    else:
        decision.respond(response.status, response.headers.items())
        _watch(response, decision)
    return response


def _would_retry(urllib3: Any, retries: Any, method: str, status: int) -> bool:
    """urllib3 retries below the hook, and so never meets a call that the sweep has broken."""
    try:
        if not status:
            retries.increment(method, error=urllib3.exceptions.ProtocolError(DROPPED))
            return True
        retries.increment(method, response=urllib3.HTTPResponse(status=status))
    except urllib3.exceptions.HTTPError:
        return False
    return bool(retries.is_retry(method, status))


def _urllib3_response(urllib3: Any, given: HttpResponse, *, is_preloaded: bool) -> Any:
    if not given.status:
        raise urllib3.exceptions.ProtocolError(DROPPED, http.client.RemoteDisconnected(DROPPED))
    message = http.client.HTTPMessage()  # requests looks for cookies in the underlying response
    for name, value in headers_of(given):
        message[name] = value
    return urllib3.HTTPResponse(
        io.BytesIO(given.body),
        headers_of(given),
        given.status,
        reason=http.client.responses.get(given.status, ""),
        preload_content=is_preloaded,
        original_response=SimpleNamespace(msg=message, isclosed=lambda: True, close=lambda: None),
    )


def whole_body(body: Any) -> bytes:
    """A request's body, which may be given as text, bytes, a file or an iterable of pieces."""
    if hasattr(body, "read"):
        body = body.read()
    pieces = [body] if isinstance(body, str | bytes | bytearray | memoryview) else body
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _watch(response: Any, pass_through: PassThrough) -> None:
    """Report what the app reads. Every other way of reading goes through one of these methods."""
    for name in ("read", "read1"):
        if hasattr(response, name):
            setattr(response, name, _reading(getattr(response, name), response, pass_through))
    response.read_chunked = _iterating(response.read_chunked, pass_through, reports=True)
    response.stream = _iterating(response.stream, pass_through, reports=False)


def _reading(read: Function, response: Any, pass_through: PassThrough) -> Function:
    def wrapper(amt: int | None = None, *args: Any, **named: Any) -> Any:
        with pass_through.ending_on_error():
            data = read(amt, *args, **named)
        pass_through.receive(data or b"")
        if amt != 0 and (not data or (amt is None and response.closed)):
            pass_through.end()
        return data

    return wrapper


def _iterating(chunks: Function, pass_through: PassThrough, *, reports: bool) -> Function:
    def wrapper(*args: Any, **named: Any) -> Iterator[bytes]:
        try:
            for chunk in chunks(*args, **named):
                if reports:
                    pass_through.receive(chunk)
                yield chunk
        finally:
            pass_through.end()

    return wrapper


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

    def __init__(self, response: Any, pass_through: PassThrough) -> None:
        self._response = response
        self._pass_through = pass_through

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._response.read1(len(buffer))
        self._pass_through.receive(data)
        if not data or self._response.length == 0:  # the app need not read on to find the end
            self._pass_through.end()
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._pass_through.end()
        self._response.close()
        super().close()
