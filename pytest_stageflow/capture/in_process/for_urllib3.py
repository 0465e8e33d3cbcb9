"""The hook on urllib3, through which requests and botocore send."""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import HttpRequest, Passage
from pytest_stageflow.capture.in_process.owners import Function, left_alone, watcher_of


def patches(urllib3: Any) -> list[tuple[type, str, Callable[[Function], Function]]]:
    return [(urllib3.HTTPConnectionPool, "urlopen", functools.partial(_wrap_urlopen, urllib3))]


def _wrap_urlopen(urllib3: Any, urlopen: Function) -> Function:
    @functools.wraps(urlopen)
    def wrapper(
        pool: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *args: Any,
        **options: Any,
    ) -> Any:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        # A request through a proxy has the whole URL already.
        origin = f"{pool.scheme}://{host}:{pool.port or 443}" if url.startswith("/") else ""
        watcher = watcher_of(method, origin + url)
        if watcher is None:
            return urlopen(pool, method, url, body, headers, *args, **options)
        if body is not None:
            body = whole_body(body)
        named = {_text(name): _text(value) for name, value in (headers or pool.headers).items()}
        decision = watcher.decide_blocking(HttpRequest(method, origin + url, named, body or b""))
        is_preloaded = options.get("preload_content", True)
        if isinstance(decision, HttpResponse):
            return urllib3.HTTPResponse(
                io.BytesIO(decision.body),
                {"Content-Type": decision.content_type, "Content-Length": str(len(decision.body))},
                decision.status,
                preload_content=is_preloaded,
            )
        if decision is None:
            return urlopen(pool, method, url, body, headers, *args, **options)
        if decision.is_edited:
            url, body = decision.url.removeprefix(origin), decision.body
            headers = {name: named[name] for name in named if name.lower() != "content-length"}
        try:
            with left_alone():  # urlopen calls itself to retry
                response = urlopen(pool, method, url, body, headers, *args, **options)
        except BaseException as error:
            decision.end(error)
            raise
        decision.respond(response.status, response.headers.get("Content-Type", ""))
        if decision.is_read and not is_preloaded:
            _watch(response, decision)
            return response
        if decision.is_read:
            decision.receive(response.data)
        decision.end()
        return response

    return wrapper


def whole_body(body: Any) -> bytes:
    """A request's body, which may be given as text, bytes, a file or an iterable of pieces."""
    if hasattr(body, "read"):
        body = body.read()
    pieces = [body] if isinstance(body, str | bytes | bytearray | memoryview) else body
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _watch(response: Any, passage: Passage) -> None:
    """Report what the app reads. Every other way of reading goes through one of these methods."""
    for name in ("read", "read1"):
        if hasattr(response, name):
            setattr(response, name, _reading(getattr(response, name), response, passage))
    response.read_chunked = _iterating(response.read_chunked, passage, reports=True)
    response.stream = _iterating(response.stream, passage, reports=False)


def _reading(read: Function, response: Any, passage: Passage) -> Function:
    def wrapper(amt: int | None = None, *args: Any, **named: Any) -> Any:
        try:
            data = read(amt, *args, **named)
        except BaseException as error:
            passage.end(error)
            raise
        passage.receive(data or b"")
        if amt != 0 and (not data or (amt is None and response.closed)):
            passage.end()
        return data

    return wrapper


def _iterating(chunks: Function, passage: Passage, *, reports: bool) -> Function:
    def wrapper(*args: Any, **named: Any) -> Iterator[bytes]:
        try:
            for chunk in chunks(*args, **named):
                if reports:
                    passage.receive(chunk)
                yield chunk
        finally:
            passage.end()

    return wrapper
