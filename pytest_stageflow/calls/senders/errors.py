"""Sorting a failed call's exception into transient and permanent errors, each with a fix."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable, Mapping

from pytest_stageflow.calls.messages.fields import get
from pytest_stageflow.calls.retries import MAX_WAIT_SECONDS, AttemptError, parse_retry_after
from pytest_stageflow.calls.senders.rate_limits import is_daily, wait_in_body
from pytest_stageflow.calls.store.keys import endpoints, provider_of
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.data import clip

_TRY_LATER = "run again when the provider is back: finished calls are in the cache"

_NO_KEY = re.compile(
    r"api[ _-]?key.{0,60}(must be set|not set|missing|not valid|invalid|required)"
    r"|(missing|invalid|incorrect).{0,30}(api[ _-]?key|credentials)|unable to locate credentials",
    re.I,
)
_NO_QUOTA = re.compile(
    r"insufficient.(quota|credits|balance|funds)|credit balance|billing.hard.limit"
    r"|exceeded your current quota(?!.*(retry in|retrydelay|per.?minute))"
    r"|reached your [\w ]{0,30}usage limits|spend(ing)?.(limit|cap)",
    re.I | re.S,
)
_NO_MODEL = re.compile(
    r"provider not provided|unmapped llm provider|model_not_found|not a valid model"
    r"|(unknown|invalid) model|model.{0,80}(does not exist|not found)",
    re.I,
)
_NO_LISTENER = re.compile(
    r"cannot connect to host|connection refused|connection attempts failed"
    r"|name or service not known|nodename nor servname|missing an 'http",
    re.I,
)
# Exceptions by the names of their classes, since several HTTP clients each have their own.
_UNREACHABLE = {"ConnectionRefusedError", "gaierror", "ClientHttpProxyError"}
_UNTRUSTED = {"SSLCertVerificationError"}
_BAD_URL = {"UnsupportedProtocol", "InvalidURL", "NonHttpUrlClientError"}
_DROPPED = {"ConnectionError", "TransportError", "ClientConnectionError"}
_UNPARSABLE = {"JSONDecodeError", "UnicodeDecodeError"}
_SERVER_STATUS = {"HTTPStatusError"}  # the server sent the status: litellm did not make it up


class HTTPStatusError(Exception):
    """The direct client got a status that is no success. Its text is the response's body."""

    def __init__(self, status: int, body: str, headers: Mapping[str, str]) -> None:
        super().__init__(body)
        self.status_code = status
        self.headers = headers


class ReportedError(Exception):
    """The direct client got HTTP 200 with an error in the body, as OpenRouter sends them."""

    def __init__(self, error: object) -> None:
        super().__init__(json.dumps(error, ensure_ascii=False))
        code = get(error, "code")
        self.status_code = code if isinstance(code, int) else None


def classify(error: Exception, request: Request, redact: Callable[[str], str]) -> AttemptError:
    """What a client's exception means. `redact` takes secrets out of the provider's text."""
    causes = _causes(error)
    for cause in causes:
        if isinstance(cause, AttemptError):  # ours, which litellm may have wrapped
            return cause
    if any(type(cause).__module__ == "pytest_socket" for cause in causes):
        fix = "replay a recording, or let it through with --allow-hosts or --force-enable-socket"
        return AttemptError("down", "pytest-socket blocked the call", fix)
    status = getattr(error, "status_code", None)
    if isinstance(error, asyncio.TimeoutError) or status == 408:
        return AttemptError("transient", "no answer came in time", "raise defaults.timeout_ms")
    said = _provider_message(redact(str(error)))
    # litellm guesses a status from the words of a body that it cannot read.
    if _has(causes, _UNPARSABLE) and not _has(causes, _SERVER_STATUS):
        return AttemptError("transient", f"the call failed: {said}", _TRY_LATER, is_garbled=True)
    # litellm's own text often leaves out the details that the server sent.
    text = f"{error} {_response_text(causes)}"
    if permanent := _permanent(status, text, said, request):
        return permanent
    if type(error).__name__ == "UnsupportedParamsError":
        fix = "remove the parameter, or add drop_params: true to params"
        return AttemptError("down", f"the model does not take a parameter: {said}", fix)
    if status == 429 and "request too large" in said.lower():
        return AttemptError("rejected", f"the request is over the rate limit by itself: {said}")
    return _unreachable(causes, request) or _by_status(status, said, causes)


def _unreachable(causes: list[BaseException], request: Request) -> AttemptError | None:
    local_text = " ".join(str(cause) for cause in causes if not hasattr(cause, "status_code"))
    address = ", ".join(endpoints(request.model)) or "the provider's address"
    if _has(causes, _UNTRUSTED):
        fix = "set SSL_CERT_FILE to a file that holds the certificate of its authority"
        return AttemptError("unreachable", f"the certificate at {address} is not trusted", fix)
    if _has(causes, _UNREACHABLE | _BAD_URL) or _NO_LISTENER.search(local_text):
        fix = "start the server, or correct api_base; check the network and any proxy"
        return AttemptError("unreachable", f"nothing answers at {address}", fix)
    return None


def _by_status(status: object, said: str, causes: list[BaseException]) -> AttemptError:
    wait = _retry_after(causes)
    if wait is None and status == 429:
        wait = wait_in_body(f"{causes[0]} {_response_text(causes)}")
    if wait is not None and wait > MAX_WAIT_SECONDS:
        fix = "run again later: finished calls are in the cache"
        return AttemptError("down", f"the provider asks for a wait of {wait:.0f} s: {said}", fix)
    if status == 429:
        fix = "set rpm on the model, lower --eval-concurrency, or raise defaults.retries"
        return AttemptError("rate_limited", f"rate limited (HTTP 429): {said}", fix, wait)
    is_refusal = isinstance(status, int) and 400 <= status < 500 and status != 409
    has_status = _has(causes, _SERVER_STATUS)
    # litellm reports an error inside a body that came with HTTP 200 as HTTP 422.
    if is_refusal and (status != 422 or has_status):
        return AttemptError("rejected", f"the request was rejected (HTTP {status}): {said}")
    is_garbled = not has_status and (_has(causes, _DROPPED) or "invalid response" in said)
    return AttemptError(
        "transient", f"the call failed: {said}", _TRY_LATER, wait, is_garbled=is_garbled
    )


def _permanent(status: object, text: str, said: str, request: Request) -> AttemptError | None:
    """An error of the account or the model id, which every later call would get too."""
    model = request.model
    sent = str(request.embed or request.messages) if status in (400, 422) else ""

    def says(words: re.Pattern[str]) -> bool:
        """A refusal may quote the prompt, whose words tell nothing of the account."""
        return any(found[0] not in sent for found in words.finditer(text))

    if status == 429 and is_daily(text):
        fix = "run again when it is renewed, or use another model: finished calls are in the cache"
        return AttemptError("down", f"the daily quota is used up: {said}", fix)
    if status == 402 or says(_NO_QUOTA):
        fix = "add credit to the account or raise its spend limit, or use another key or model"
        return AttemptError("down", f"the quota is used up: {said}", fix)
    # Some providers answer 403 to one flagged prompt, which says nothing about the key.
    forbidden = status == 403 and not re.search("flagged|moderation|content|guardrail", text, re.I)
    if status == 401 or forbidden or says(_NO_KEY):
        name = model.api_key_env or f"{provider_of(model).upper()}_API_KEY"
        return AttemptError("down", f"the API key is missing or refused: {said}", f"check {name}")
    if status == 404 or (status == 400 and says(_NO_MODEL)):
        fix = "check the model id (provider/name, such as openai/gpt-4o-mini) and api_base"
        return AttemptError("down", f"there is no such model: {said}", fix)
    return None


def _causes(error: BaseException | None) -> list[BaseException]:
    """The exception and those that led to it. The chain is cut short, as it may be a cycle."""
    causes: list[BaseException] = []
    while error is not None and len(causes) < 12:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


def _has(causes: list[BaseException], class_names: set[str]) -> bool:
    return any(kind.__name__ in class_names for cause in causes for kind in type(cause).__mro__)


def _response_text(causes: list[BaseException]) -> str:
    """The body of the server's error, from the innermost exception that has it."""
    for cause in reversed(causes):
        # httpx raises a RuntimeError for a body that was never read.
        with contextlib.suppress(AttributeError, RuntimeError):
            return str(cause.response.text)  # type: ignore[attr-defined]
    return ""


def _retry_after(causes: list[BaseException]) -> float | None:
    for cause in causes:
        of_response = getattr(getattr(cause, "response", cause), "headers", None)
        for headers in (getattr(cause, "litellm_response_headers", None), of_response):
            # OpenAI and Azure may give milliseconds, which are more exact.
            if headers and (wait := parse_retry_after(headers.get("retry-after-ms"))) is not None:
                return wait / 1000
            if headers and (wait := parse_retry_after(headers.get("retry-after"))) is not None:
                return wait
    return None


def _provider_message(text: str) -> str:
    """The provider's own sentence, without litellm's prefixes and the JSON around it."""
    if found := re.search(r"""["']message["']: ?(["'])((?:\\.|(?!\1).)+)\1""", text):
        text = found[2]
    text = re.sub(r"^(litellm\.\w+: |\w+Error: |\w+Exception( -|:) )+", "", text)
    return clip(" ".join(text.partition("Traceback (most")[0].split()), 240)
