"""`kind: http`: the user's own service. Its answers are never cached, but its calls can be."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote

from pydantic import BeforeValidator, Field, PrivateAttr, WithJsonSchema, model_validator

from pytest_stageflow.calls.apis.fields import content_text
from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core import clock
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import place, plain
from pytest_stageflow.core.errors import Location, ModelDownError, SuiteError, TrialError
from pytest_stageflow.core.options import Options
from pytest_stageflow.core.output import Output
from pytest_stageflow.readers.files import is_file
from pytest_stageflow.suite.fields import AnyPath, Folder, read_template, reader
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.suite.templates import Template
from pytest_stageflow.targets.answers import Received, taken_from
from pytest_stageflow.targets.apps import AppTarget
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.command.programs import Words
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import (
    checked_view,
    converse,
    is_conversation,
    single_turn,
    timed,
)
from pytest_stageflow.targets.http.certificates import SIGNATURE, TIMESTAMP, Signature, Tls
from pytest_stageflow.targets.http.responses import read_response
from pytest_stageflow.targets.http.serving import PORT, Launch, Served, serving
from pytest_stageflow.targets.values import ValueOutput
from pytest_stageflow.targets.variables import expanded, expanded_header, expanded_setting

if TYPE_CHECKING:
    import httpx

SESSION_ID = re.compile(r"\{\{\s*session_id\s*\}\}")
_TEMPLATE = re.compile(r"\{[{%]")
_PAST_THE_HOST = re.compile(r"(https?://|\$\{)[^/?#]+[/?]")


class Url:
    """The `url` key. Values are percent-encoded, and none can stand where the host is named."""

    def __init__(self, source: str, where: Location) -> None:
        if not source.startswith(("http://", "https://", "${")):
            raise SuiteError("the URL has no scheme", "start it with http:// or https://", where)
        found = _TEMPLATE.search(source)
        self._start = source[: found.start()] if found else source
        self._rest = Template(source[len(self._start) :], where, escape=partial(quote, safe=""))
        self.names = self._rest.names
        self._check_host(self._start)

    def _check_host(self, start: str) -> None:
        if self._rest.source and not _PAST_THE_HOST.match(start):
            fix = 'put a "/" or "?" before it, and take the host from ${NAME} if it varies'
            raise SuiteError("a template cannot be part of the URL's host", fix, self._rest.where)

    def learn_secrets(self, headers: dict[str, str], secrets: Secrets) -> None:
        """Note the credentials in the URL as it is written. A case's data is none."""
        expanded_setting(self._start + self._rest.source, secrets)
        fixed = re.sub(r"\{\{.*?\}\}|\{%.*?%\}", "", self._start + self._rest.source)
        secrets.learn_request(expanded(fixed), headers)

    def rest(self, input: Any, names: dict[str, Any]) -> str:
        """The part from the first template on. Raises SuiteError if the case does not fit it."""
        text = self._rest.render(input, **names)
        if self._rest.source and "?" not in self._start:
            path = self._start.rpartition("/")[2] + text.partition("?")[0]
            if {".", ".."} & set(path.split("/")):
                problem = 'a value of "." or ".." would lead to another path'
                raise SuiteError(problem, "send it in the query or the body", self._rest.where)
        return text

    def filled(self, input: Any, names: dict[str, Any]) -> str:
        start = expanded(self._start)
        self._check_host(start)
        # A `${NAME}` in a case's data has been escaped by now, so it is not expanded.
        return start + expanded(self.rest(input, names))


class SessionSource(Options):
    """The `session` key: where in a response the id is."""

    body: AnyPath | None = None
    header: str | None = None
    cookie: str | None = None

    @model_validator(mode="after")
    def _has_one(self) -> "SessionSource":
        if [self.body, self.header, self.cookie].count(None) != 2:
            raise ValueError('it has one of "body", "header" and "cookie"')
        return self

    def id_in(self, response: "httpx.Response", parts: list[Any]) -> Any:
        """The id, or None. `parts` is the response's JSON, or that of each event."""
        if self.body is not None:
            found = [self.body.find(part) for part in parts]
        elif self.header is not None:
            found = [response.headers.get(self.header)]
        else:
            found = [each.value for each in response.cookies.jar if each.name == self.cookie]
        return next((value for value in reversed(found) if value not in (None, "")), None)

    def missing(self) -> TrialError:
        place = self.body or self.header or self.cookie
        problem = f'the service gave no session id at "{place}", so the conversation cannot go on'
        return TrialError(f"{problem}\n  fix: correct session")


def with_session_id(headers: dict[str, str], session_id: Any) -> dict[str, str]:
    """The headers with the id filled in. Until there is one, those that use it are left out."""
    if session_id is None:
        return {name: value for name, value in headers.items() if not SESSION_ID.search(value)}
    return {
        name: SESSION_ID.sub(lambda _: str(session_id), value) for name, value in headers.items()
    }


_Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
_SERVED_URL = re.compile(r"https?://(127\.0\.0\.1|localhost|\[::1\]):\$\{PORT\}")


@dataclass
class _Visit:
    """What one trial's requests share. It lives within that trial's `run`."""

    has_user: bool
    conversation_id: str
    session_id: Any = None
    turns: int = 0


def _templates(value: Any, where: Location) -> Any:
    """The body as written, with each string or `{file: …}` in it read as a template."""
    if isinstance(value, str) or (isinstance(value, dict) and list(value) == ["file"]):
        return read_template(value, getattr(value, "where", where))
    if isinstance(value, dict):
        return {key: _templates(item, where) for key, item in value.items()}
    return [_templates(item, where) for item in value] if isinstance(value, list) else plain(value)


def _filled(body: Any, fill: Callable[[Template], Any]) -> Any:
    """A copy of the body with `fill` applied to each template."""
    if isinstance(body, dict):
        return {key: _filled(item, fill) for key, item in body.items()}
    if isinstance(body, list):
        return [_filled(item, fill) for item in body]
    return fill(body) if isinstance(body, Template) else body


def _without_session_id(body: Any) -> Any:
    """The body of a first request, less each key whose whole value is the session id."""
    if not isinstance(body, dict):
        return body
    return {
        key: _without_session_id(item)
        for key, item in body.items()
        if not (isinstance(item, Template) and SESSION_ID.fullmatch(item.source))
    }


def _names(body: Any) -> set[str]:
    """The variables that the body's templates use."""
    names: set[str] = set()
    _filled(body, lambda template: names.update(template.names))
    return names


def _check_headers(headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if not f"{name}{value}".isascii():
            fix = "encode it as the service expects, such as with percent signs"
            raise SuiteError(f'the header "{name}" is not ASCII', fix)


class HttpTarget(AppTarget):
    """Sends each case, or each turn of a conversation, to a URL."""

    url: str
    method: Annotated[_Method, BeforeValidator(lambda given: str(given).upper())] = "POST"
    headers: dict[str, str] = Field(default_factory=dict)
    body: Annotated[Any, reader(_templates), WithJsonSchema({})] = None
    reply_path: AnyPath | None = None
    data_as_text: bool = False
    stream_end: str | None = None
    session: SessionSource | None = None
    tls: Tls | None = None
    signature: Signature | None = None
    serve: Words | None = None
    serve_in: Folder | None = None
    start_timeout_ms: Annotated[float, Field(gt=0)] = 60_000

    _url: Url = PrivateAttr()
    _names: set[str] = PrivateAttr()  # the variables that the URL and the body use
    _headers: dict[str, str] = PrivateAttr()
    _launch: Launch | None = PrivateAttr(None)
    _capturing: Capturing | None = PrivateAttr(None)

    def prepare(self, preparation: Preparation) -> None:
        suite = preparation.suite
        self._url = Url(self.url, place(suite.spec.target, "url", suite.place_of("target")))
        self._names = _names(self.body) | self._url.names
        self._headers = dict(self.headers)
        self._prepare_serving(preparation)
        if self.signature and not any(map(SIGNATURE.search, self.headers.values())):
            fix = "use {{ signature }} in a header"
            raise SuiteError("the signature is never sent", fix, self.signature.where)
        for value in self.headers.values():
            if self.signature:
                value = SIGNATURE.sub("", TIMESTAMP.sub("", value))
            if "{{" in (SESSION_ID.sub("", value) if self.session else value):
                fix = "put the case's data in url or body; {{ session_id }} needs the key session"
                raise SuiteError("the headers are not templates", fix)
        _check_headers(self.headers)
        is_sent = "session_id" in self._names or any(map(SESSION_ID.search, self.headers.values()))
        if self.session is None or is_sent:
            return
        if self.session.body is not None:
            fix = "use {{ session_id }} in url, headers or body"
            raise SuiteError("the session id is never sent back", fix, self.session.where)
        if self.session.header is not None:
            self._headers[self.session.header] = "{{ session_id }}"

    def _prepare_serving(self, preparation: Preparation) -> None:
        suite = preparation.suite
        if self.serve is None:
            if self.serve_in is not None:
                raise SuiteError('"serve_in" needs "serve"', "add it, or remove this", self.where)
            if self.capture is not None:
                problem = '"capture" needs "serve": the calls of a running service cannot be seen'
                fix = 'let the plugin start it, as in serve: [python, app.py, "${PORT}"]'
                raise SuiteError(problem, fix, place(suite.spec.target, "capture", suite.where))
            return
        address = _SERVED_URL.match(self.url)
        if address is None:
            problem = 'with "serve", the URL must lead to the port that the service is given'
            fix = "start it with http://127.0.0.1:${PORT}"
            raise SuiteError(problem, fix, place(suite.spec.target, "url", suite.where))
        folder = self.serve_in or (self.where or suite.where).path.parent
        named = (folder / word for word in self.serve if not Path(word).is_absolute())
        preparation.files.update(filter(is_file, named))
        if self.capture is not None:
            self._capturing = Capturing(self.capture)
        host, seconds = address[1].strip("[]"), self.start_timeout_ms / 1000
        is_captured = self.capture is not None
        self._launch = Launch(suite.path, tuple(self.serve), folder, host, seconds, is_captured)

    def _has_user(self, case: Case, suite: Suite) -> bool:
        takes_turns = self.body is None or bool({"message", "messages"} & self._names)
        return takes_turns and is_conversation(case, suite.spec.conversation.mode)

    def check(self, case: Case, preparation: Preparation) -> None:
        visit = _Visit(self._has_user(case, preparation.suite), "")
        mode = case.input_key("mode") or preparation.suite.spec.conversation.mode
        has_goal = case.input_key("goal") or case.goal  # an `opening` with none may be plain data
        if visit.has_user:
            case = checked_view(case, preparation)
        elif mode == "simulated" or (case.input_key("opening") and has_goal):
            fix = "use {{ message }} or {{ messages }} in body"
            raise SuiteError("the case has a simulated user, but body takes no turns", fix)
        names = self._variables(case, single_turn(case), visit)
        self._url.rest(case.input, names)
        self._body(case, names, visit)

    def _variables(self, case: Case, chat: list[Any], visit: _Visit) -> dict[str, Any]:
        """What templates have besides the case's input."""
        turn = {"messages": chat, "message": content_text(chat[-1].get("content"))}
        # Outside a conversation, the case's own keys of these names win.
        names = {key: turn[key] for key in turn if visit.has_user or not case.input_key(key)}
        if not case.input_key("conversation_id"):
            names["conversation_id"] = visit.conversation_id
        if self.session is not None:
            names["session_id"] = "" if visit.session_id is None else visit.session_id
        return names

    def _body(self, case: Case, names: dict[str, Any], visit: _Visit) -> Any:
        if self.body is None:
            if self.method == "GET" and self._url.names:
                return {}  # the URL holds all that is to be sent
            return {"messages": names["messages"]} if visit.has_user else case.input
        body = _without_session_id(self.body) if names.get("session_id") == "" else self.body
        return _filled(body, lambda template: template.value(case.input, **names))

    async def run(self, case: Case, context: Context) -> Output:
        if self._launch is None:
            return await self._visit(case, context)
        async with serving(self._launch, self._capturing, context) as served:
            if self._capturing is None:
                return await self._visit(case, context, served)

            async def app(capture: TrialCapture) -> Output:
                async with served.router.trial(capture, context.account) as traceparent:
                    return await self._visit(case, context, served, capture, traceparent)

            return await self._capturing.run(case, context, app)

    async def _visit(
        self,
        case: Case,
        context: Context,
        served: Served | None = None,
        capture: TrialCapture | None = None,
        traceparent: str = "",
    ) -> Output:
        # httpx is slow to import.
        from pytest_stageflow.targets.http.services import Service

        port = str(served.port) if served else PORT
        address = Url(self.url.replace(PORT, port), context.suite.where) if served else self._url
        headers = self._expanded_headers(address, port, context.client.secrets)
        if traceparent:
            headers = {name: headers[name] for name in headers if name.lower() != "traceparent"}
            headers["traceparent"] = traceparent
        read = partial(read_response, path=self.reply_path, end=self.stream_end)
        tls = self.tls.context if self.tls else None
        service = Service(
            self.url, read, context, tls=tls, is_local=bool(served), is_captured=bool(capture)
        )
        visit = _Visit(self._has_user(case, context.suite), uuid.uuid4().hex)

        async def ask(case: Case, chat: list[Any]) -> Output:
            if self.session is not None and visit.turns and visit.session_id is None:
                raise self.session.missing()
            names = self._variables(case, chat, visit)
            url, body = address.filled(case.input, names), self._body(case, names, visit)
            sent = with_session_id(headers, visit.session_id)
            if self.signature is not None:
                sent = self.signature.signed(sent, context.client.secrets)
            try:
                exchange = await service.send(self.method, url, sent, body)
            except TrialError as error:
                raise (await served.explain(error) if served else error) from None
            visit.turns += 1
            if capture is not None:
                capture.end_turn()
            if self.session is not None:
                given = self.session.id_in(exchange.response, exchange.received.parts)
                visit.session_id = visit.session_id if given is None else given
            output = self._output(exchange.received, context)
            return timed(output, clock.monotonic() - exchange.seconds)

        return await converse(case, context, ask, has_user=visit.has_user)

    def _expanded_headers(self, address: Url, port: str, secrets: Secrets) -> dict[str, str]:
        headers = {
            name: expanded_header(value.replace(PORT, port), secrets)
            for name, value in self._headers.items()
        }
        address.learn_secrets(with_session_id(headers, None), secrets)
        try:
            _check_headers(headers)  # again, now that variables are expanded
        except SuiteError as mistake:
            raise ModelDownError(str(mistake)) from None
        return headers

    def _output(self, received: Received, context: Context) -> Output:
        is_data = self.data_as_text and not isinstance(received.answer, str | None)
        output = ValueOutput.of(received.answer) if is_data else read_answer(received.answer)
        if output.is_empty:
            raise TrialError("the service gave no answer")
        return taken_from(output, received.parts, context, is_captured=self.is_captured())
