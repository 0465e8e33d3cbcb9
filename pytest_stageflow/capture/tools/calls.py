"""A tool's request as a kind of `Call`. It is live, unless it is held or the run only replays."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_stageflow.calls.call import Miss, Sent
from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.addresses import host_and_port, is_model_route, written
from pytest_stageflow.capture.app_calls import NO_DRY_ANSWER, AppCall, without_back_off
from pytest_stageflow.capture.exchanges import Answer, CapturedCall, HttpRequest
from pytest_stageflow.capture.options import FUNCTION_CALL, ToolOptions
from pytest_stageflow.capture.replay.lookup import address_of
from pytest_stageflow.capture.tools.values import JSON, NOT_DATA, response_for_mock
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import Effect
from pytest_stageflow.suite.mocks import Mock

HTTP = "HTTP"
FUNCTION = "function"
_READING_METHODS = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class ToolRequest:
    """`name` is what it is called unless the suite names it. `fields` are matched and stored."""

    api: str
    address: str
    name: str
    args: Any
    fields: dict[str, Any]
    writes: bool


def read_tool_request(sent: HttpRequest) -> ToolRequest:
    if sent.method == FUNCTION_CALL:
        name, args = sent.url.rpartition(":")[2], json.loads(sent.body)
        fields = {"function": name, "args": _sorted(args)}
        return ToolRequest(FUNCTION, "", name, args, fields, writes=True)
    method, url = sent.method.upper(), urlsplit(sent.url)
    address, path = address_of(sent.url), url.path or "/"
    if sent.stable_url:
        address, _, path = sent.stable_url.partition("?")[0].partition("}")
        address += "}"
    query = _form(url.query)
    fields = {"method": method, "path": path}
    if query:
        fields["query"] = _sorted(query)
    args = query
    if sent.body:
        args = _body(sent)
        fields["body"] = _sorted(args)
    name = f"{method} {url.path or '/'}"
    is_sign_in = isinstance(args, dict) and "grant_type" in args  # it asks for an OAuth token
    writes = method not in _READING_METHODS and not is_sign_in
    return ToolRequest(HTTP, address, name, args, fields, writes)


def _body(sent: HttpRequest) -> Any:
    content_type, body = sent.header("content-type"), sent.body
    if boundary := re.search(r'boundary="?([^";]+)', content_type):
        body = body.replace(boundary[1].encode(), b"boundary")  # it is drawn anew each time
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    try:
        data = json.loads(text)
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # as a file must hold it
    except (ValueError, RecursionError):
        return _form(text) if "x-www-form-urlencoded" in content_type else text
    return data


def _form(text: str) -> dict[str, Any]:
    pairs = parse_qs(text, keep_blank_values=True).items()
    return {name: values[0] if len(values) == 1 else values for name, values in pairs}


def _sorted(data: Any) -> Any:
    """A service, unlike a model, does not care in which order an object's keys come."""
    return json.loads(json.dumps(data, sort_keys=True))


@dataclass(frozen=True)
class Tools:
    """The tools that a suite names, and what one trial's case mocks them with.

    `scope` stands for the case and the set-up. A service gives each trial its own ids, which that
    trial's later requests repeat, so each has its own recorded responses.
    """

    named: Mapping[str, ToolOptions] = field(default_factory=dict)
    mocks: Mapping[str, Mock] = field(default_factory=dict)
    scope: str = "set-up"

    def name_of(self, sent: HttpRequest) -> str | None:
        """A held tool comes first, so that a wider pattern above it cannot let its request out."""
        names = [name for name, tool in self.named.items() if tool.matches(sent)]
        return min(names, key=lambda name: self.mock_of(name) is None, default=None)

    def mock_of(self, name: str | None) -> Mock | None:
        return None if name is None else self.mocks.get(name) or self.named[name].mock

    def effect_of(self, call: CapturedCall, request: ToolRequest) -> Effect:
        """The request as the output shows it, before it has a response."""
        name = call.tool
        read_only = self.named[name].read_only if name else None
        return Effect(
            name=name or request.name,
            turn=call.turn,
            args=request.args,
            policy_outcome="ran" if self.mock_of(name) is None else "mocked",
            method=request.fields.get("method", ""),
            host=address_of(call.sent.url) if request.address else "",
            writes=request.writes if read_only is None else not read_only,
        )

    @property
    def held_requests(self) -> list[str]:
        return [name for name, tool in self.named.items() if tool.request and self.mock_of(name)]


def mock_response(mock: Mock, sent: HttpRequest) -> HttpResponse:
    if mock.error is not None:
        return HttpResponse(500, JSON, json.dumps({"error": mock.error}).encode())
    if sent.method == FUNCTION_CALL:
        return response_for_mock(mock.result)
    if isinstance(mock.result, str):
        return HttpResponse(200, "text/plain; charset=utf-8", mock.result.encode())
    return HttpResponse(200, JSON, json.dumps(mock.result).encode())


def may_be_billed(sent: HttpRequest) -> bool:
    """A provider may bill a request that passes for a tool's."""
    return sent.kind is None and sent.method == "POST" and is_model_route(sent.url)


class ToolCall(AppCall):
    """Whatever came back is stored, an error too, and only in the recording."""

    is_cached = False

    def is_shared(self) -> bool:
        return self._shown.effect is not None and not self._shown.effect.writes

    def stored_keys(self) -> Iterable[str]:
        client = self._trial.client
        return super().stored_keys() if client.only_replays or client.is_dry else ()

    async def replay(self, key: str, entry: dict[str, Any]) -> Answer:
        if entry.get("content_type") == NOT_DATA:
            function = entry["request"]["function"]
            problem = f"{function} returned a {entry['text']}, which a recording cannot hold"
            fix = "have it return plain data, dataclasses or pydantic models, or name its caller"
            raise TrialError(f"{problem}\n  fix: {fix}")
        response = self._shown.http_response = await super().replay(key, entry)
        return without_back_off(response) if response and response.status >= 400 else response

    async def estimate(self) -> Sent[Answer]:
        """An empty object, so that an app which ignores the response goes on to its model calls."""
        return Sent(HttpResponse(200, JSON, b"{}"))

    async def send(self) -> Sent[Answer]:
        self._is_answered = True  # a retry is another request, with its own response
        sent = self._shown.sent
        if may_be_billed(sent):
            route = f"POST {written(*host_and_port(sent.url))}{urlsplit(sent.url).path}"
            self.account.warn(f"the app sent {route}, which capture cannot price")
            self.account.count(None)
        response, error = await self._let_out()
        entry = self._exact_entry(response, error)
        if "cancelled" not in entry:
            self._shown.http_response = replace(response, status=entry["status"])
        return Sent(None, entry=entry)


class UnreadModelCall(ToolCall):
    """A call to a model whose API is not read. It is recorded as a tool is, and has no price."""

    runs_model = True

    async def replay(self, key: str, entry: dict[str, Any]) -> Answer:
        self._trial.calls.append(self._shown)
        return await super().replay(key, entry)

    def explain_miss(self) -> Miss:
        problem, fix = super().explain_miss()
        return Miss(f"{self._shown.api}: {problem}", fix)

    async def estimate(self) -> Sent[Answer]:
        self.account.count(None)
        raise TrialError(NO_DRY_ANSWER)

    async def send(self) -> Sent[Answer]:
        sent = await super().send()
        self._trial.calls.append(self._shown)
        return Sent(None, cost_usd=None, entry=sent.entry)
