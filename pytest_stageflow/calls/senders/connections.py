"""HTTP for the direct client, with the proxy and certificate settings of the environment.

This file imports aiohttp, so it is itself imported on the first cache miss.
"""

import os
import ssl
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders.failures import ClientError, wait_in_headers


class Connections:
    """A pool of connections. The direct sender owns it, on the engine's loop."""

    def __init__(self) -> None:
        # The broker limits the calls in flight, and the sender their time.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # aiohttp's own `trust_env` would look this up for each request, on a thread.
        self._proxy_for = cache(_proxy_for)

    async def close(self) -> None:
        await self._session.close()

    async def post(
        self, url: str, headers: Mapping[str, str], body: bytes
    ) -> tuple[bytes, Mapping[str, str]]:
        """The body and headers of a successful response. Raises ClientError for any other."""
        proxy = self._proxy_for(url)
        tls = self._tls if url.lower().startswith("https:") else True
        sent = self._session.post(url, headers=headers, data=body, proxy=proxy, ssl=tls)
        async with sent as response:
            received = await response.read()
        if not 200 <= response.status < 300:
            text = received.decode(errors="replace") or response.reason or ""
            wait = wait_in_headers(response.headers)
            raise ClientError(text, response.status, ["HTTPStatusError"], retry_after=wait)
        return received, response.headers

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """`SSL_VERIFY` and `SSL_CERTIFICATE` are litellm's variables, and the others OpenSSL's."""
        verify = os.environ.get("SSL_VERIFY", "")
        try:
            bundle = verify if Path(verify).is_file() else os.environ.get("SSL_CERT_FILE")
            context = ssl.create_default_context(cafile=bundle or None)
            if not bundle:  # some Pythons find none of the system's
                context.load_verify_locations(certifi.where())
            if own_certificate := os.environ.get("SSL_CERTIFICATE"):
                context.load_cert_chain(own_certificate)
        except OSError as error:
            fix = "check SSL_CERT_FILE, SSL_VERIFY and SSL_CERTIFICATE"
            raise AttemptError("down", f"a certificate cannot be read: {error}", fix) from None
        if verify.lower() == "false":
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def _proxy_for(url: str) -> str | None:
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    if proxy.startswith("socks"):
        fix = "use an HTTP proxy, or client: litellm"
        raise AttemptError("down", "the direct client cannot use a SOCKS proxy", fix)
    return proxy if "://" in proxy else f"http://{proxy}"
