"""Sorting a failed call's exception into transient and permanent errors, each with a fix."""

import re
from collections.abc import Callable

from pytest_stageflow.calls.retries import MAX_WAIT_SECONDS, AttemptError
from pytest_stageflow.calls.senders.api_keys import has_own_address
from pytest_stageflow.calls.senders.failures import ClientError, plain_error
from pytest_stageflow.calls.store.keys import endpoints, provider_of
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.data import clip

_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
_WAIT_IN_WORDS = re.compile(r"(?:try again|retry) in ((?:\d+(?:\.\d+)?(?:ms|h|m|s) ?)+)", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DAILY_QUOTA_ID = re.compile(r"quotaId\W+[\w-]*PerDay")
_DAILY_IN_WORDS = re.compile(r"per[ _-]day", re.I)


def wait_in_body(body: str) -> float | None:
    """The seconds that Gemini's `retryDelay` asks for, or words such as "try again in 1m2.5s"."""
    if found := _RETRY_DELAY.search(body):
        # Gemini rounds down to whole seconds, so a call made right on time is refused again.
        return float(found[1]) + 1
    if found := _WAIT_IN_WORDS.search(body):
        parts = re.findall(r"([\d.]+)([a-z]+)", found[1].lower())
        return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    return None


def is_daily(body: str) -> bool:
    """Whether a quota is used up that lasts for the rest of the day."""
    # Gemini names a wait of under a minute even then.
    if _DAILY_QUOTA_ID.search(body):
        return True
    # Groq's and OpenAI's daily limits refill all the time, and the wait that they name is true.
    return bool(_DAILY_IN_WORDS.search(body)) and wait_in_body(body) is None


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
# Exceptions, by the names of their classes.
_BLOCKED = {"SocketBlockedError", "SocketConnectBlockedError"}
_UNREACHABLE = {"ConnectionRefusedError", "gaierror", "ClientHttpProxyError"}
_UNTRUSTED = {"SSLCertVerificationError"}
_BAD_URL = {"UnsupportedProtocol", "InvalidURL", "NonHttpUrlClientError"}
_DROPPED = {"ConnectionError", "TransportError", "ClientConnectionError"}
_UNPARSABLE = {"JSONDecodeError", "UnicodeDecodeError"}
_SERVER_STATUS = {"HTTPStatusError"}  # the server sent the status: litellm did not make it up


def classify(raised: Exception, request: Request, redact: Callable[[str], str]) -> AttemptError:
    """What a client's exception means. `redact` takes secrets out of the provider's text."""
    error = plain_error(raised)
    if isinstance(error, AttemptError):
        return error
    if error.has(_BLOCKED):
        fix = "replay a recording, or let it through with --allow-hosts or --force-enable-socket"
        return AttemptError("down", "pytest-socket blocked the call", fix)
    status = error.status
    if status == 408:
        return AttemptError("transient", "no answer came in time", "raise defaults.timeout_ms")
    said = _provider_message(redact(error.text))
    # litellm guesses a status from the words of a body that it cannot read.
    if error.has(_UNPARSABLE) and not error.has(_SERVER_STATUS):
        return AttemptError("transient", f"the call failed: {said}", _TRY_LATER, is_garbled=True)
    # litellm's own text often leaves out the details that the server sent.
    text = f"{error.text} {error.response_text}"
    if permanent := _permanent(status, text, said, request):
        return permanent
    if error.has({"UnsupportedParamsError"}):
        fix = "remove the parameter, or add drop_params: true to params"
        return AttemptError("down", f"the model does not take a parameter: {said}", fix)
    if status == 429 and "request too large" in said.lower():
        return AttemptError("rejected", f"the request is over the rate limit by itself: {said}")
    return _unreachable(error, request) or _by_status(error, said)


def _unreachable(error: ClientError, request: Request) -> AttemptError | None:
    address = ", ".join(endpoints(request.model)) or "the provider's address"
    if error.has(_UNTRUSTED):
        fix = "set SSL_CERT_FILE to a file that holds the certificate of its authority"
        return AttemptError("unreachable", f"the certificate at {address} is not trusted", fix)
    if error.has(_UNREACHABLE | _BAD_URL) or _NO_LISTENER.search(error.local_text):
        fix = "start the server, or correct api_base; check the network and any proxy"
        return AttemptError("unreachable", f"nothing answers at {address}", fix)
    return None


def _by_status(error: ClientError, said: str) -> AttemptError:
    status = error.status
    wait = error.retry_after
    if wait is None and status == 429:
        wait = wait_in_body(f"{error.text} {error.response_text}")
    if wait is not None and wait > MAX_WAIT_SECONDS:
        fix = "run again later: finished calls are in the cache"
        return AttemptError("down", f"the provider asks for a wait of {wait:.0f} s: {said}", fix)
    if status == 429:
        fix = "set rpm on the model, lower --eval-concurrency, or raise defaults.retries"
        return AttemptError("rate_limited", f"rate limited (HTTP 429): {said}", fix, wait)
    is_refusal = isinstance(status, int) and 400 <= status < 500 and status != 409
    has_status = error.has(_SERVER_STATUS)
    # litellm reports an error inside a body that came with HTTP 200 as HTTP 422.
    if is_refusal and (status != 422 or has_status):
        return AttemptError("rejected", f"the request was rejected (HTTP {status}): {said}")
    is_garbled = not has_status and (error.has(_DROPPED) or "invalid response" in said)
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
        fix = f"check {name}"
        if has_own_address(request) and not (model.api_key_env or "api_key" in request.all_params):
            fix = "a model with an api_base gets no key unless its api_key_env names the variable"
        return AttemptError("down", f"the API key is missing or refused: {said}", fix)
    if status == 404 or (status == 400 and says(_NO_MODEL)):
        fix = "check the model id (provider/name, such as openai/gpt-4o-mini) and api_base"
        return AttemptError("down", f"there is no such model: {said}", fix)
    return None


def _provider_message(text: str) -> str:
    """The provider's own sentence, without litellm's prefixes and the JSON around it."""
    if found := re.search(r"""["']message["']: ?(["'])((?:\\.|(?!\1).)+)\1""", text):
        text = found[2]
    text = re.sub(r"^(litellm\.\w+: |\w+Error: |\w+Exception( -|:) )+", "", text)
    return clip(" ".join(text.partition("Traceback (most")[0].split()), 240)
