"""What becomes of an app's traffic that capture neither records nor replays."""

import json
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Literal

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture import addresses
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.core.errors import TrialError

# A refusal makes the trial an error. The others are warnings, and "unpriced" voids its cost.
Kind = Literal["refusal", "telemetry", "unread", "unpriced"]

_ANY_ZLIB_HEADER = zlib.MAX_WBITS | 32  # gzip or deflate
_reporting: dict[int, "Guard"] = {}  # by id: those whose trial is running


class Guard:
    """Watches one trial, import, fixture or service. Interceptors call it from any thread.

    `options` is None for code that is not under `capture`: only its model calls are refused, with
    `fix` as the advice. What the guard finds reaches a trial through `reporting_to`.
    """

    def __init__(self, options: CaptureOptions | None, *, is_offline: bool, fix: str = "") -> None:
        self.options = options
        self.is_offline = is_offline
        self.why_calls_are_unseen = ""
        self.why_effects_are_unseen = ""
        self._fix = fix
        self._process = os.getpid()
        self._findings: list[tuple[Kind, str]] = []
        self._reported = 0  # how many of them a trial has shown
        self._has_seen_claude_code = False

    @property
    def is_in_a_fork(self) -> bool:
        return os.getpid() != self._process

    def allows(self, host: str, port: int | None) -> bool:
        return self.options is not None and self.options.allows(host, port)

    def screen(self, request: HttpRequest) -> HttpRequest | HttpResponse | None:
        """The request for capture to decide on, a response for the app, or None to let it pass."""
        host, port = addresses.host_and_port(request.url)
        if host and self.allows(host, port):  # a function's call has no host
            is_named = self.options is not None and self.options.names(request)
            if not is_named or request.kind is not None:
                return None
            request.stays_live = True  # the suite or a case may hold it
            return request
        client = request.header("User-Agent")
        self._has_seen_claude_code |= client.startswith("claude-cli")
        if self.options is not None and addresses.is_telemetry(request.method, request.url, client):
            if not self.is_offline:
                return None
            self.note("telemetry", host)
            if "protobuf" in request.header("Content-Type"):
                return HttpResponse(200, "application/x-protobuf", b"")
            return HttpResponse(200, "application/json", b"{}")
        if request.header("Content-Encoding").lower() in ("gzip", "deflate"):
            with suppress(zlib.error):  # the gateway's server has undone it already
                request.body = zlib.decompress(request.body, _ANY_ZLIB_HEADER)
        return request

    def refusal_of(self, host: str, port: int | None, where: str = "", who: str = "the app") -> str:
        """Why a connection that capture cannot read is refused. Empty if it may be opened."""
        if self.allows(host, port):
            return ""
        address, is_model = addresses.written(host, port), addresses.is_model_host(host, port)
        place = addresses.place_of(host, port, where)
        if self.options is None:
            return self.refuse_uncaptured(f"called a model, {place}") if is_model else ""
        if addresses.is_telemetry_host(host, port):
            return self.note("telemetry", host) if self.is_offline else ""
        fix = _fix_for_connection(address, is_model=is_model, is_program=who != "the app")
        if self.is_offline:
            problem = f"{who} tried to connect to {place}, and nothing leaves a replay or a dry run"
            return self.note("refusal", f"{problem}\n  fix: {fix}")
        problem = f"{who} connected to {place}, which capture can neither read nor replay"
        self.note("unpriced" if is_model else "unread", f"{problem}; {fix}")
        if is_model:
            self.why_calls_are_unseen = f"{problem}\n  fix: {fix}"
        else:
            self.why_effects_are_unseen = f"{problem}\n  fix: {fix}"
        return ""

    def refuse_uncaptured(self, deed: str) -> str:
        """For code that is not under `capture`."""
        problem = f"the app {deed}, and without capture that cannot be replayed"
        return self.note("refusal", f"{problem}\n  fix: {self._fix}")

    def note(self, kind: Kind, text: str) -> str:
        """Keep a finding for the trial's result, and give its text back."""
        if self.is_in_a_fork:
            with suppress(OSError):  # a full pipe holds enough of them
                os.write(fork_pipe()[1], json.dumps([id(self), kind, text]).encode() + b"\n")
        self._findings.append((kind, text))
        return text

    @contextmanager
    def reporting_to(self, account: Account) -> Iterator[None]:
        """Raises TrialError if something was refused in the block, or before it with none open."""
        first = self._reported
        _reporting[id(self)] = self
        try:
            yield
        finally:
            refusal = self.report(account, first)
            _reporting.pop(id(self), None)
            if refusal:  # the app's own crash would hide the cause
                account.was_refused = True
                raise TrialError(refusal) from None

    def report(self, account: Account | None, first: int | None = None) -> str:
        """Give the account the new warnings. Returns the first refusal that is new, if any."""
        self._hear_forks()
        findings, reported = list(self._findings), self._reported
        self._reported = len(findings)
        since = findings[reported if first is None else first :]
        refusals = [text for kind, text in since if kind == "refusal"]
        if account is not None:
            _warn(account, findings[reported:])
            if self._has_seen_claude_code:
                # It makes requests of its own, for updates and the like, and does without them.
                # If its agent needed one, the next model call differs from the recorded one.
                for text in refusals:
                    account.warn(text.partition("\n")[0])
                return ""
        return next(iter(refusals), "")

    def _hear_forks(self) -> None:
        """A pool of processes may outlive the trial that began it, and work for this one."""
        if not fork_pipe.cache_info().currsize:
            return
        with suppress(BlockingIOError):
            for line in os.read(fork_pipe()[0], 2**20).splitlines():
                guard, kind, text = json.loads(line)
                _reporting.get(guard, self).note(kind, text)


@cache
def fork_pipe() -> tuple[int, int]:
    """Takes findings from forked processes to pytest's. Call it before a fork."""
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends


def _fix_for_connection(address: str, *, is_model: bool, is_program: bool) -> str:
    allow = f'to leave it live, write capture: {{allow: ["{address}"]}}'
    if is_program:
        return f"name the variable that holds its URL in capture.base_urls; or, {allow}"
    if is_model and "dspy" in sys.modules:
        return f'pass engine="litellm" to dspy.LM; or, {allow}'
    if is_model:
        return f"call the model with httpx, requests, aiohttp or urllib; or, {allow}"
    return allow


def _warn(account: Account, findings: list[tuple[Kind, str]]) -> None:
    for (kind, text), count in Counter(findings).items():
        if kind == "telemetry":
            account.warn(f"telemetry for {text} was dropped (requests: {count})")
        elif kind != "refusal":
            account.warn(text)
        if kind == "unpriced":
            for _ in range(count):
                account.count(None)
