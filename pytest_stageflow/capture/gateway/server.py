"""The gateway's server: it hands each request to capture, and forwards those that are let out."""

import asyncio
import secrets
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Mapping
from functools import cache

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from pytest_stageflow.calls.wire import HttpResponse, write_error
from pytest_stageflow.capture.exchanges import Decision, HttpRequest, Passage, headers_of
from pytest_stageflow.capture.gateway.environment import gateway_variables
from pytest_stageflow.capture.gateway.keys import has_foreign_key
from pytest_stageflow.capture.gateway.upstreams import cloud_upstreams, upstreams_in
from pytest_stageflow.core.threads import IN_ENGINE

MOST_MEGABYTES = 256
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_REDIRECTS = (301, 302, 303, 307, 308)
# These describe one connection, or a body's encoding, and the gateway makes both anew.
_NOT_PASSED_ON = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection", "host", "alt-svc"),
    *("accept-encoding", "content-encoding", "content-length"),
}


class Gateway:
    """A server on a loopback port of its own, under a path that cannot be guessed.

    A command's trial owns one, and so does a service. It lives on the engine's loop, from
    `async with` on. `decide` is as `TrialCapture.decide`, and `note_gap` hears of each request that
    is turned away before it gets there. Unless `may_forward`, nothing is sent to any provider.
    """

    def __init__(
        self,
        decide: Callable[[HttpRequest], Awaitable[Decision]],
        note_gap: Callable[[str], None],
        environment: Mapping[str, str],
        *,
        may_forward: bool,
    ) -> None:
        self.variables: dict[str, str] = {}  # for the program, once the server listens
        self._decide = decide
        self._note_gap = note_gap
        self._environment = environment
        self._may_forward = may_forward
        self._upstreams = upstreams_in(environment) | ({} if may_forward else cloud_upstreams())
        self._token = secrets.token_hex(16)
        self._proxies: dict[URL, str | None] = {}
        self._handlers: set[asyncio.Task[object]] = set()

    async def __aenter__(self) -> "Gateway":
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        # The program's own client decides on timeouts, cookies and retries.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Content-Type"),
        )
        address = f"http://127.0.0.1:{self._runner.addresses[0][1]}/{self._token}"
        self.variables = gateway_variables(address, self._upstreams.values(), self._environment)
        return self

    async def __aexit__(self, *_: object) -> None:
        for handler in self._handlers:
            handler.cancel()
        try:
            await self._runner.cleanup()
        finally:
            await self._session.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        IN_ENGINE.set(True)  # or the hooks in this process might see the call a second time
        token, _, rest = request.raw_path.removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return web.Response(status=404)
        handler = asyncio.current_task()
        assert handler is not None
        self._handlers.add(handler)
        try:
            return await self._answer(request, rest)
        finally:
            self._handlers.discard(handler)

    async def _answer(self, request: web.BaseRequest, rest: str) -> web.StreamResponse:
        route = rest.partition("/")[0].partition("?")[0]
        upstream = self._upstreams.get(route)
        url = upstream.url_for(rest.removeprefix(route)) if upstream else None
        if upstream is None or url is None:
            return self._turn_away(403, "its path leads out of the provider's base URL")
        if self._may_forward and not upstream.is_chosen and has_foreign_key(url, request.headers):
            why = f"its key does not look like one for {upstream.base.hostname}"
            fix = f"export the {upstream.variable} that the app is to use, even if it is that host"
            return self._turn_away(403, f"{why}; {fix}")
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return self._turn_away(426, "capture does not carry WebSockets; have the app use HTTP")
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            body = await request.clone(client_max_size=MOST_MEGABYTES * 10**6).read()
        except web.HTTPRequestEntityTooLarge:
            return self._turn_away(413, f"its body has more than {MOST_MEGABYTES} MB")
        except web.RequestPayloadError:
            return self._turn_away(400, "its body is not encoded as its headers say")
        decision = await self._decide(HttpRequest(request.method, url, dict(request.headers), body))
        if isinstance(decision, HttpResponse):
            if not decision.status and request.transport is not None:
                request.transport.close()
            return _response(decision)
        if not self._may_forward:
            return self._keep_in(request.method, url)
        passage = decision or Passage(url, body, is_edited=False, is_read=False)
        try:
            return await self._forward(request, passage)
        except BaseException as error:  # above all, the cancellation when the program hangs up
            passage.end(error)
            raise

    def _turn_away(self, status: int, why: str) -> web.Response:
        problem = f"the gateway refused a request, since {why}"
        self._note_gap(problem)
        return _error(status, problem)

    def _keep_in(self, method: str, url: str) -> web.Response:
        """A request that is no model call, and so is not recorded, in a run that only replays."""
        if method in ("HEAD", "OPTIONS"):  # a client that warms up its connection
            return web.Response()
        return self._turn_away(400, f"{method} {URL(url).path} is not recorded, and cannot replay")

    async def _forward(self, request: web.BaseRequest, passage: Passage) -> web.StreamResponse:
        url, headers = URL(passage.url, encoded=True), _passed_on(request.headers)
        if url.user:  # as in other clients, the URL's user takes the header's place
            headers.popall("Authorization", None)
        try:
            upstream = await self._session.request(
                request.method,
                url,
                headers=headers,
                data=passage.body or None,
                allow_redirects=False,
                proxy=self._proxy_for(url.origin()),
                ssl=_ssl_context() if url.scheme == "https" else True,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Other errors quote the URL, which may hold a key.
            cause = error.strerror if isinstance(error, OSError) else None
            return _failed(passage, f"{url.origin()}: {cause or type(error).__name__}")
        async with upstream:
            if upstream.status in _REDIRECTS:
                # The program would follow it around the gateway, and take its key along.
                problem = f"{url.origin()} redirects elsewhere; make that address the base URL"
                return _failed(passage, problem)
            return await _relay(request, upstream, passage)

    def _proxy_for(self, origin: URL) -> str | None:
        """The user's proxy. aiohttp's `trust_env` would also add passwords from ~/.netrc."""
        if origin not in self._proxies:
            proxies, host = urllib.request.getproxies(), origin.host or ""
            proxy = proxies.get(origin.scheme) or proxies.get("all")
            if not proxy or host in _LOOPBACK or urllib.request.proxy_bypass(origin.authority):
                self._proxies[origin] = None
            else:
                self._proxies[origin] = proxy if "://" in proxy else f"http://{proxy}"
        return self._proxies[origin]


async def _relay(
    request: web.BaseRequest, upstream: aiohttp.ClientResponse, passage: Passage
) -> web.StreamResponse:
    """Pass the response on as it comes."""
    passage.respond(upstream.status, upstream.headers.items())
    headers = _passed_on(upstream.headers)
    if upstream.content.is_eof() and not upstream.content.exception():
        # It is all here, and one write is quicker than three.
        body = await upstream.read()
        passage.receive(body)
        passage.end()
        return web.Response(status=upstream.status, headers=headers, body=body)
    response = web.StreamResponse(status=upstream.status, headers=headers)
    try:
        await response.prepare(request)
        async for chunk in upstream.content.iter_any():
            if passage.is_read:
                passage.receive(chunk)
            await response.write(chunk)
    except (aiohttp.ClientError, OSError) as error:
        passage.end(error)
        # An orderly end of the response would make half a reply look whole.
        if request.transport is not None:
            request.transport.close()
    passage.end()
    return response


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in headers.items() if pair[0].lower() not in _NOT_PASSED_ON)


def _failed(passage: Passage, problem: str) -> web.Response:
    passage.end(problem)
    return _error(502, problem)


def _error(status: int, problem: str) -> web.Response:
    return _response(write_error(None, status, f"pytest-stageflow: {problem}"))


def _response(given: HttpResponse) -> web.Response:
    headers = CIMultiDict(headers_of(given))
    return web.Response(status=given.status or 502, body=given.body, headers=headers)


@cache
def _ssl_context() -> ssl.SSLContext:
    """The certificates that the SDKs trust: certifi's, or those that SSL_CERT_FILE names."""
    import httpx

    return httpx.create_ssl_context()
