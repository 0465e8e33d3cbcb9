"""The gateway's server: it hands each request to capture, and forwards those that are let out."""

import asyncio
import secrets
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.addresses import LOOPBACK, host_and_port
from pytest_stageflow.capture.exchanges import (
    Decision,
    HttpRequest,
    PassThrough,
    headers_of,
    refusal,
)
from pytest_stageflow.capture.gateway.keys import has_foreign_key
from pytest_stageflow.capture.gateway.proxy import Proxy
from pytest_stageflow.capture.gateway.upstreams import (
    ToolUpstream,
    cloud_upstreams,
    gateway_variables,
    upstreams_in,
)
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.core.threads import IN_ENGINE

MOST_MEGABYTES = 256
_AUTHORITY_VARIABLES = (
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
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
    is turned away before it gets there. If the guard is offline, only allowed addresses are
    reached, and a service's `own_port`.
    """

    def __init__(
        self,
        decide: Callable[[HttpRequest], Awaitable[Decision]],
        note_gap: Callable[[str], None],
        environment: Mapping[str, str],
        guard: Guard,
        own_port: int | None = None,
    ) -> None:
        self.variables: dict[str, str] = {}  # for the program, once the server listens
        self._decide = decide
        self._note_gap = note_gap
        self._environment = environment
        self._guard = guard
        self._own_port = own_port
        self._refusing_proxy = Proxy(guard, "the program")
        self._tools: dict[int, ToolUpstream] = {}  # by the port that leads to each
        self._upstreams = upstreams_in(environment) | (
            cloud_upstreams() if guard.is_offline else {}
        )
        self._token = secrets.token_hex(16)
        self._proxies: dict[URL, str | None] = {}
        self._handlers: set[asyncio.Task[object]] = set()

    async def __aenter__(self) -> "Gateway":
        names = self._guard.options.base_urls if self._guard.options else []
        is_live = not self._guard.is_offline
        tools = [ToolUpstream.named(name, self._environment, is_live=is_live) for name in names]
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        port = await self._listen()
        self._tools = {await self._listen(): tool for tool in tools}
        # The program's own client decides on timeouts, cookies and retries.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Content-Type"),
        )
        address = f"http://127.0.0.1:{port}/{self._token}"
        self.variables = gateway_variables(address, self._upstreams.values(), self._environment)
        self.variables |= {tool.variable: tool.address_at(at) for at, tool in self._tools.items()}
        if not is_live:
            own_ports = filter(None, [port, *self._tools, self._own_port])
            self.variables |= self._refusing_proxy.variables(own_ports)
        return self

    async def __aexit__(self, *_: object) -> None:
        for handler in self._handlers:
            handler.cancel()
        self._refusing_proxy.close()
        try:
            await self._runner.cleanup()
        finally:
            await self._session.close()

    async def _listen(self) -> int:
        site = web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024)
        await site.start()
        return int(self._runner.addresses[-1][1])

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        IN_ENGINE.set(True)  # or the hooks in this process might see the call a second time
        handler = asyncio.current_task()
        assert handler is not None
        self._handlers.add(handler)
        try:
            if tool := self._tools.get(_port_of(request)):
                target = request.raw_path
                return await self._answer(request, tool.origin + target, tool.stable_url(target))
            return await self._answer_for_provider(request)
        finally:
            self._handlers.discard(handler)

    async def _answer_for_provider(self, request: web.BaseRequest) -> web.StreamResponse:
        token, _, rest = request.raw_path.removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return web.Response(status=404)
        route = rest.partition("/")[0].partition("?")[0]
        upstream = self._upstreams.get(route)
        url = upstream.url_for(rest.removeprefix(route)) if upstream else None
        if upstream is None or url is None:
            why = "its path leads out of the provider's base URL"
            return self._turn_away(403, f'{why}; have the app send a path without ".."')
        goes_to_provider = not (self._guard.is_offline or upstream.is_chosen)
        if goes_to_provider and has_foreign_key(url, request.headers):
            why = f"its key does not look like one for {upstream.base.hostname}"
            fix = f"export the {upstream.variable} that the app is to use, even if it is that host"
            return self._turn_away(403, f"{why}; {fix}")
        if request.method not in ("HEAD", "OPTIONS"):
            return await self._answer(request, url)
        # A client warms up its connection, which is no part of what the app does.
        if self._guard.is_offline:
            return web.Response()
        return await self._forward(request, PassThrough(url, b""))

    async def _answer(
        self, request: web.BaseRequest, url: str, stable_url: str = ""
    ) -> web.StreamResponse:
        body = await self._body(request)
        if not isinstance(body, bytes):
            return body
        sent = HttpRequest(request.method, url, dict(request.headers), body, stable_url=stable_url)
        screened = self._guard.screen(sent)
        if screened is None:
            return await self._forward(request, PassThrough(url, body))
        decision = await self._decide(screened) if isinstance(screened, HttpRequest) else screened
        if isinstance(decision, HttpResponse):
            if not decision.status and request.transport is not None:
                request.transport.close()
            headers = self._leading_here(CIMultiDict(headers_of(decision)), request)
            return web.Response(status=decision.status or 502, body=decision.body, headers=headers)
        if self._guard.is_offline and not self._guard.allows(*host_and_port(url)):
            problem = f"{request.method} {URL(url).path} is not recorded, and cannot replay"
            return self._turn_away(400, problem)
        pass_through = decision or PassThrough(url, body)
        with pass_through.ending_on_error():  # above all, the cancellation if the program hangs up
            return await self._forward(request, pass_through)

    async def _body(self, request: web.BaseRequest) -> bytes | web.Response:
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return self._turn_away(426, "capture does not carry WebSockets; have the app use HTTP")
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            return await request.clone(client_max_size=MOST_MEGABYTES * 10**6).read()
        except web.HTTPRequestEntityTooLarge:
            why = f"its body has more than {MOST_MEGABYTES} MB"
            return self._turn_away(413, f"{why}; have the app send less")
        except web.RequestPayloadError:
            why = "its body is not encoded as its headers say"
            return self._turn_away(400, f"{why}; correct the app's Content-Encoding")

    def _leading_here(
        self, headers: CIMultiDict[str], request: web.BaseRequest
    ) -> CIMultiDict[str]:
        """A tool's redirect within its own server must not take the program around the gateway."""
        tool, location = self._tools.get(_port_of(request)), headers.get("Location", "")
        if tool is not None and location.startswith(f"{tool.origin}/"):
            headers["Location"] = location.removeprefix(tool.origin)
        return headers

    def _turn_away(self, status: int, why: str) -> web.Response:
        problem = f"the gateway refused a request, since {why}"
        self._note_gap(problem)
        return _error(status, problem)

    async def _forward(
        self, request: web.BaseRequest, pass_through: PassThrough
    ) -> web.StreamResponse:
        url, headers = URL(pass_through.url, encoded=True), _passed_on(request.headers)
        authorities = [self._environment.get(name, "") for name in _AUTHORITY_VARIABLES]
        if url.user:  # as in other clients, the URL's user takes the header's place
            headers.popall("Authorization", None)
        try:
            upstream = await self._session.request(
                request.method,
                url,
                headers=headers,
                data=pass_through.body or None,
                allow_redirects=False,
                proxy=self._proxy_for(url.origin()),
                ssl=_ssl_context(*authorities) if url.scheme == "https" else True,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Other errors quote the URL, which may hold a key.
            cause = error.strerror if isinstance(error, OSError) else None
            return _failed(pass_through, f"{url.origin()}: {cause or type(error).__name__}")
        async with upstream:
            if upstream.status in _REDIRECTS and _port_of(request) not in self._tools:
                # The program would follow it around the gateway, and take its key along.
                problem = f"{url.origin()} redirects elsewhere; make that address the base URL"
                return _failed(pass_through, problem)
            headers = self._leading_here(_passed_on(upstream.headers), request)
            return await _relay(request, upstream, headers, pass_through)

    def _proxy_for(self, origin: URL) -> str | None:
        """The user's proxy. aiohttp's `trust_env` would also add passwords from ~/.netrc."""
        if origin not in self._proxies:
            proxies, host = urllib.request.getproxies(), origin.host or ""
            proxy = proxies.get(origin.scheme) or proxies.get("all")
            if not proxy or host in LOOPBACK or urllib.request.proxy_bypass(origin.authority):
                self._proxies[origin] = None
            else:
                self._proxies[origin] = proxy if "://" in proxy else f"http://{proxy}"
        return self._proxies[origin]


async def _relay(
    request: web.BaseRequest,
    upstream: aiohttp.ClientResponse,
    headers: CIMultiDict[str],
    pass_through: PassThrough,
) -> web.StreamResponse:
    """Pass the response on as it comes."""
    if upstream.content.is_eof() and not upstream.content.exception():
        # It is all here, and one write is quicker than three.
        body = await upstream.read()
        pass_through.end_with(upstream.status, headers.items(), body)
        return web.Response(status=upstream.status, headers=headers, body=body)
    pass_through.respond(upstream.status, headers.items())
    response = web.StreamResponse(status=upstream.status, headers=headers)
    try:
        await response.prepare(request)
        async for chunk in upstream.content.iter_any():
            pass_through.receive(chunk)
            await response.write(chunk)
    except (aiohttp.ClientError, OSError) as error:
        pass_through.end(error)
        # An orderly end of the response would make half a reply look whole.
        if request.transport is not None:
            request.transport.close()
    pass_through.end()
    return response


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in headers.items() if pair[0].lower() not in _NOT_PASSED_ON)


def _failed(pass_through: PassThrough, problem: str) -> web.Response:
    pass_through.end(problem)
    return _error(502, problem)


def _error(status: int, problem: str) -> web.Response:
    error = refusal(problem, status=status)
    return web.Response(status=status, body=error.body, headers=CIMultiDict(headers_of(error)))


def _port_of(request: web.BaseRequest) -> int:
    return int(request.get_extra_info("sockname", ("", 0))[1])


@cache
def _ssl_context(*files: str) -> ssl.SSLContext:
    """Trusts what the app's client may: certifi's authorities, the system's, and these files'."""
    import httpx

    context = httpx.create_ssl_context()
    context.load_default_certs()
    for file in filter(None, files):
        with suppress(OSError):  # Node.js, too, goes on without a file that it cannot read
            context.load_verify_locations(file)
    return context
