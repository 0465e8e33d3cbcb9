"""Requests to the user's service, under the run's limits."""

import ssl
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from urllib.parse import unquote_plus, urlsplit

import httpx

from pytest_stageflow.calls.call import SlotWait
from pytest_stageflow.calls.retries import AttemptError, Endpoint, parse_retry_after
from pytest_stageflow.calls.secrets import public_url
from pytest_stageflow.core import clock
from pytest_stageflow.core.data import as_text, clip
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.scheduling.leases import Slot
from pytest_stageflow.scheduling.protocol import Outcome
from pytest_stageflow.targets.answers import Received
from pytest_stageflow.targets.context import Context

# Retry only where the service did not act on the request: a turn must not be taken twice.
_RETRIED = {429: "rate_limited", 503: "transient"}
_PERMANENT = {401: "check the headers", 403: "check the headers", 405: "check the method"}
# Making an SSL context takes tens of milliseconds, and each trial has a client of its own.
_ssl_context = cache(httpx.create_ssl_context)


@dataclass(frozen=True)
class Exchange:
    """A response that holds a whole answer."""

    response: httpx.Response
    received: Received
    seconds: float


class Service:
    """An HTTP client on the engine's loop. Each trial has one, so cookies last one conversation.

    `read` takes a response's text and its content type. No proxy is used if it `is_local`.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[str, str], Received],
        context: Context,
        *,
        tls: ssl.SSLContext | None = None,
        is_local: bool = False,
        is_captured: bool = False,
    ) -> None:
        self._name = unquote_plus(public_url(name))
        self._read = read
        self._context = context
        self._client = httpx.AsyncClient(
            timeout=None, verify=tls or _ssl_context(), trust_env=not is_local
        )
        context.cleanups.push_async_callback(self._client.aclose)
        self._is_local = is_local
        self._is_captured = is_captured

    async def send(self, method: str, url: str, headers: dict[str, str], body: Any) -> Exchange:
        # A new one each time: an unreachable service gets few tries, even if it answered before.
        endpoint = Endpoint(self._name, self._name, "unknown")
        if self._is_local:  # all such URLs look alike, and one that was down may be started anew
            endpoint.identity += f" {urlsplit(url).port}"
        attempt = partial(self._attempt, partial(self._built, method, url, headers, body))
        client, account = self._context.client, self._context.account

        def wait_for_slot() -> SlotWait:
            if self._is_captured:  # the calls that the request causes need the slots
                return nullcontext(Slot())
            return client.slot(account, endpoint.identity, billing=endpoint.billing)

        return await client.send(attempt, account, endpoint, wait_for_slot)

    async def _attempt(self, build: Callable[[], httpx.Request], slot: Slot) -> Exchange:
        started = clock.monotonic()
        response = await self._response(build)
        seconds = clock.monotonic() - started
        if not response.is_success:
            raise self._status_error(response)
        received = self._received(response)
        slot.outcome = Outcome("answered")
        return Exchange(response, received, seconds)

    def _received(self, response: httpx.Response) -> Received:
        content_type = response.headers.get("content-type", "")
        try:
            return self._read(response.text, content_type)
        except TrialError as error:
            message = str(error)
        # The message quotes the response in part, and a secret that is cut in two cannot be hidden.
        try:
            self._read(self._context.client.secrets.hide(response.text), content_type)
        except TrialError as error:
            message = str(error)
        problem, _, fix = message.partition("\n  fix: ")
        raise AttemptError("rejected", problem, fix)

    async def _response(self, build: Callable[[], httpx.Request]) -> httpx.Response:
        late = AttemptError("rejected", "no answer came in time", "raise defaults.timeout_ms")
        try:
            return await self._context.in_time(self._client.send(build()), late)
        except (httpx.ConnectError, httpx.UnsupportedProtocol, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                problem = f"its certificate is not trusted: {error}"
                raise AttemptError("down", problem, "name its authority in tls.ca") from None
            fix = "start the service, or correct url"
            raise AttemptError("unreachable", "nothing answers there", fix) from None
        except UnicodeEncodeError:
            raise AttemptError("rejected", "a header or the body cannot be encoded") from None
        except httpx.HTTPError as error:
            problem = f"the request failed: {error or type(error).__name__}"
            raise AttemptError("rejected", problem) from None

    def _status_error(self, response: httpx.Response) -> AttemptError:
        status = response.status_code
        said = " ".join(self._context.client.secrets.hide(response.text).split())
        problem = f"HTTP {status}: {clip(said, 240)}".removesuffix(": ")
        if self._context.probe is not None:  # in a fault sweep, our retry would pass for the app's
            return AttemptError("rejected", problem)
        if status in _PERMANENT:
            return AttemptError("down", problem, _PERMANENT[status])
        kind: Any = _RETRIED.get(status, "rejected")
        fix = "give the URL that it redirects to" if response.is_redirect else ""
        return AttemptError(
            kind, problem, fix, parse_retry_after(response.headers.get("retry-after"))
        )

    def _built(
        self, method: str, address: str, headers: dict[str, str], body: Any
    ) -> httpx.Request:
        build = partial(self._client.build_request, method, headers=headers)
        url = httpx.URL(address)
        if method == "GET":
            query = body if isinstance(body, dict) else {"input": body}
            if query:
                url = url.copy_merge_params({key: as_text(value) for key, value in query.items()})
            return build(url)
        if isinstance(body, str):
            return build(url, content=body)
        return build(url, json=body)
