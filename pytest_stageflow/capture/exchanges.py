"""What passes between an interceptor and a trial's capture."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property

from pytest_stageflow.calls.routes import SideCall, UnreadCall, recognise
from pytest_stageflow.calls.secrets import is_credential
from pytest_stageflow.calls.wire import HttpResponse, ModelRequest, ModelResponse, write_error
from pytest_stageflow.core import clock
from pytest_stageflow.core.output import Effect

# These describe one connection, or how a body was sent, and so do not hold for a replay.
_OF_THE_TRANSFER = {
    *("connection", "keep-alive", "transfer-encoding", "trailer", "upgrade"),
    *("content-type", "content-length", "content-encoding"),
}


@dataclass
class HttpRequest:
    """A request as the app made it. `url` is the provider's, and `body` is not compressed.

    An interceptor fills in the fields that have a default before it hands the request to capture.
    """

    method: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes
    where: str = ""  # the user's line that made it, such as `app.py:12`, if that is known
    # Under a variable of `capture.base_urls`: such as `${SHOP_URL}/refunds`, wherever that leads.
    stable_url: str = field(default="", repr=False)
    # Unless it is held, it is sent in every mode: its address is allowed, or is that of a server
    # which the app or a fixture runs in pytest's own process.
    stays_live: bool = False
    untied: str = ""  # if it may be another trial's: why, and what to do about it

    def __post_init__(self) -> None:
        self.headers = {name.lower(): value for name, value in self.headers.items()}

    def header(self, name: str) -> str:
        """Its value, in whichever case the name is written, or else nothing."""
        return self.headers.get(name.lower(), "")

    @cached_property
    def kind(self) -> ModelRequest | UnreadCall | SideCall | None:
        """None if it goes to no model's API."""
        return recognise(self.method, self.url, self.body)

    @cached_property
    def credentials(self) -> dict[str, str]:
        names = [name for name in self.headers if is_credential(name) and "idempotency" not in name]
        return {name: self.headers[name] for name in names}


class PassThrough:
    """A request that the app's own client is to send, and the place to report what came back.

    It holds one of the run's slots until `end`. The interceptor owns it, on any one thread at a
    time. None of its methods blocks or raises.
    """

    def __init__(self, url: str, body: bytes, *, is_edited: bool = False) -> None:
        self.url = url
        self.body = body
        self.is_edited = is_edited  # if so, the app's Content-Length no longer holds
        self.status = 0  # until the headers have come
        self.content_type = ""
        self.headers: tuple[tuple[str, str], ...] = ()
        self.ended: Future[str] = Future()  # its result says what went wrong, if anything did
        self.last_activity = clock.monotonic()
        self._chunks: list[bytes] = []
        self._decode: Callable[[bytes], bytes] = bytes

    def respond(
        self,
        status: int,
        headers: Iterable[tuple[str, str]],
        decode: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """The headers have come. `decode` undoes the Content-Encoding of the joined chunks."""
        pairs = [(str(name).lower(), value) for name, value in headers]
        self.content_type = dict(pairs).get("content-type", "")
        self.headers = tuple(pair for pair in pairs if pair[0] not in _OF_THE_TRANSFER)
        self.status = status
        self._decode = decode
        self.last_activity = clock.monotonic()

    def receive(self, chunk: bytes) -> None:
        """A piece of the body has come. Report it before the app gets it."""
        self._chunks.append(chunk)
        self.last_activity = clock.monotonic()

    def end(self, error: BaseException | str = "") -> None:
        """No more will come, for whatever reason. Only the first call counts."""
        if not isinstance(error, str):
            error = f"{type(error).__name__}: {error}".removesuffix(": ")
        with suppress(InvalidStateError):
            self.ended.set_result(error)

    def end_with(self, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        """The whole response has come at once."""
        self.respond(status, headers)
        self.receive(body)
        self.end()

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """For a block that sends the request or reads its response."""
        try:
            yield
        except BaseException as error:
            self.end(LEFT if isinstance(error, GeneratorExit) else error)
            raise

    def response(self) -> HttpResponse:
        """All that has come so far."""
        body = b"".join(self._chunks)
        # Each client library has errors of its own. A body left as it is will not be readable.
        with suppress(Exception):
            body = self._decode(body)
        return HttpResponse(self.status, self.content_type, body, self.headers)


def headers_of(response: HttpResponse) -> list[tuple[str, str]]:
    """All that an interceptor gives the app with a response."""
    headers = [("Content-Length", str(len(response.body))), *response.headers]
    return [("Content-Type", response.content_type), *headers] if response.content_type else headers


def refusal(problem: str, request: ModelRequest | None = None, status: int = 400) -> HttpResponse:
    """The plugin's own error, in the request's API. No SDK retries a 400."""
    return write_error(request, status, f"pytest-stageflow: {problem}")


ENDED = "the trial has ended"
GAVE_UP = "the app gave up before the call was sent"
LEFT = "the app stopped reading"  # how a call ends if its stream is closed before the end
DROPPED = "pytest-stageflow: the connection dropped"  # what a response with status 0 stands for

# What to do with a request: give the app this response, send the request and report on it, or,
# for None, send it as if there were no capture.
Decision = HttpResponse | PassThrough | None
# How a call ends: with the response to give the app, or None if the app has had the server's.
Answer = HttpResponse | None


# True while a named function runs. A replay does not run it, and so makes none of its requests.
IN_TOOL = ContextVar("stageflow_in_tool", default=False)


@dataclass(eq=False)
class CapturedCall:
    """One request of a trial. The app's thread makes it and waits, and the engine's fills it in.

    Only a call to a model whose API is read has a request and a response. Times are in milliseconds
    since the trial began.
    """

    sent: HttpRequest
    tool: str | None = None  # the suite's name for it
    blocks_a_loop: bool = False
    is_in_tool: bool = field(default_factory=IN_TOOL.get)
    decision: Future[Decision] = field(default_factory=Future)
    turn: int = 1
    asked_ms: float = 0
    request: ModelRequest | None = None  # as it was sent, after any edit
    response: ModelResponse | None = None
    sent_ms: float = 0  # later than `asked_ms` by the wait for a slot; as recorded, if replayed
    latency_ms: float = 0
    is_replayed: bool = False
    effect: Effect | None = None  # a tool's, without what is known only when it has ended
    http_response: HttpResponse | None = None  # a tool's, once it has come

    @property
    def kind(self) -> ModelRequest | UnreadCall | SideCall | None:
        """None for a tool."""
        return None if self.tool else self.sent.kind

    @property
    def api(self) -> str:
        if isinstance(self.kind, ModelRequest):
            return self.kind.api.NAME
        return self.kind.name if self.kind else ""

    @property
    def is_embedding(self) -> bool:
        return self.request is not None and self.request.is_embedding

    def answer(self, decision: Decision) -> bool:
        """False if the app no longer waits for it."""
        try:
            self.decision.set_result(decision)
        except InvalidStateError:
            return False
        return True

    def refuse(self, message: str) -> None:
        """Answer with an error, unless there has been an answer."""
        if not self.decision.done():
            request = self.kind if isinstance(self.kind, ModelRequest) else None
            self.answer(refusal(message, request))
