"""What becomes of an app's traffic that capture neither records nor replays."""

import os
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.parse import urlsplit

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.wire import HttpResponse, recognise
from pytest_stageflow.capture import addresses
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.core.errors import TrialError

_ANY_ZLIB_HEADER = zlib.MAX_WBITS | 32  # gzip or deflate


def is_offline(client: Client) -> bool:
    """Whether nothing may leave the trials that use this client."""
    return client.only_replays or client.is_dry


class Guard:
    """Watches one trial, import, fixture or service. Interceptors call it from any thread.

    `options` is None for code that is not under `capture`: only its model calls are refused, with
    `fix` as the advice. What the guard finds reaches a trial through `reporting_to`.
    """

    def __init__(self, options: CaptureOptions | None, *, is_offline: bool, fix: str = "") -> None:
        self.options = options
        self.is_offline = is_offline
        self.refusals: list[str] = []
        self._fix = fix
        self._reported = 0  # how many of the refusals a trial has shown
        self._dropped: list[str] = []  # the host of each piece of telemetry
        self._unread: list[tuple[str, bool]] = []  # warnings, and whether a model may have run

    def allows(self, host: str, port: int | None) -> bool:
        return self.options is not None and self.options.allows(host, port)

    def screen(self, request: HttpRequest) -> HttpRequest | HttpResponse | None:
        """The request for capture to decide on, a response for the app, or None to let it pass."""
        host, port = addresses.host_and_port(request.url)
        if self.allows(host, port):
            return None
        if addresses.is_telemetry(request.method, request.url, request.header("User-Agent")):
            if not self.is_offline:
                return None
            self._dropped.append(host)
            if "protobuf" in request.header("Content-Type"):
                return HttpResponse(200, "application/x-protobuf", b"")
            return HttpResponse(200, "application/json", b"{}")
        if request.header("Content-Encoding").lower() in ("gzip", "deflate"):
            with suppress(zlib.error):  # the gateway's server has undone it already
                request = replace(request, body=zlib.decompress(request.body, _ANY_ZLIB_HEADER))
        return self._with_stable_url(request)

    def _with_stable_url(self, request: HttpRequest) -> HttpRequest:
        for name in self.options.base_urls if self.options else ():
            base = os.environ.get(name, "").rstrip("/")
            if base and not request.stable_url and f"{request.url}/".startswith(f"{base}/"):
                return replace(request, stable_url=f"${{{name}}}{request.url.removeprefix(base)}")
        return request

    def note_unknown_route(self, request: HttpRequest) -> None:
        """For a request that is sent. A provider may bill one that passes for a tool's."""
        may_be_paid = request.method == "POST" and addresses.is_model_route(request.url)
        if may_be_paid and recognise(request.method, request.url, request.body) is None:
            address = addresses.written(*addresses.host_and_port(request.url))
            route = f"POST {address}{urlsplit(request.url).path}"
            self.note_unread(f"the app sent {route}, which capture cannot price", is_model=True)

    def refusal_of(self, host: str, port: int | None, where: str = "", who: str = "the app") -> str:
        """Why a connection that capture cannot read is refused. Empty if it may be opened."""
        if self.allows(host, port):
            return ""
        if addresses.is_telemetry_host(host, port):
            if not self.is_offline:
                return ""
            self._dropped.append(host)
            return "telemetry is dropped on a replay"
        address, is_model = addresses.written(host, port), addresses.is_model_host(host, port)
        if self.options is None:
            return self.refuse_model_call(address, where) if is_model else ""
        at = f" at {where}" if where else ""
        fix = f'to leave it live, write capture: {{allow: ["{address}"]}}'
        if is_model:
            fix = f"call the model through httpx, requests, aiohttp or urllib; or, {fix}"
        if not self.is_offline:
            problem = f"{who} connected to {address}{at}, which capture cannot read or replay"
            self.note_unread(f"{problem}; {fix}", is_model=is_model)
            return ""
        problem = f"{who} tried to connect to {address}{at}, and nothing leaves a replay or dry run"
        return self.refuse(f"{problem}\n  fix: {fix}")

    def refuse_model_call(self, address: str, where: str) -> str:
        """For code that is not under `capture`."""
        at = f" at {where}" if where else ""
        return self.refuse(
            f"the app called the model at {address}{at}, where capture cannot replay the call\n"
            f"  fix: {self._fix}"
        )

    def refuse(self, problem: str) -> str:
        """Make the trial an error, whatever the app makes of the refusal."""
        self.refusals.append(problem)
        return problem

    def note_unread(self, warning: str, *, is_model: bool) -> None:
        self._unread.append((warning, is_model))

    @contextmanager
    def reporting_to(self, account: Account) -> Iterator[None]:
        """Raises TrialError if something was refused in the block, or before it with none open."""
        first = self._reported
        try:
            yield
        finally:
            self._warn(account)
            self._reported = len(self.refusals)
            if self.refusals[first:]:  # the app's own crash would hide the cause
                raise TrialError(self.refusals[first]) from None

    def _warn(self, account: Account) -> None:
        dropped, self._dropped = self._dropped, []
        for host, count in Counter(dropped).items():
            account.warn(f"telemetry for {host} was dropped (requests: {count})")
        while self._unread:
            warning, is_model = self._unread.pop(0)
            account.warn(warning)
            if is_model:
                account.count(None)
