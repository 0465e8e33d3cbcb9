"""A client's exception as plain data, which can cross from litellm's process to pytest's."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_stageflow.calls.retries import AttemptError, parse_retry_after


@dataclass(eq=False)
class ClientError(Exception):
    """All that `errors.classify` needs to know of an exception and of those that led to it."""

    text: str
    status: int | None
    # By name, with their bases, since several HTTP clients each have their own.
    classes: list[str] = field(default_factory=list)
    local_text: str = ""  # of the exceptions that carry no answer of the server's
    response_text: str = ""
    retry_after: float | None = None

    def has(self, class_names: set[str]) -> bool:
        return not class_names.isdisjoint(self.classes)


def plain_error(error: Exception) -> ClientError | AttemptError:
    """The exception as data. One of ours stays as it is, even if litellm has wrapped it."""
    causes = _causes(error)
    for cause in causes:
        if isinstance(cause, ClientError | AttemptError):
            return cause
    status = 408 if isinstance(error, asyncio.TimeoutError) else getattr(error, "status_code", None)
    if status == 500:  # older litellm says so of any status that it has no exception for
        sent = next((each for each in causes if type(each).__name__ == "HTTPStatusError"), None)
        status = getattr(getattr(sent, "response", None), "status_code", None) or status
    return ClientError(
        text=str(error),
        status=status if isinstance(status, int) else None,
        classes=[kind.__name__ for cause in causes for kind in type(cause).__mro__],
        local_text=" ".join(str(cause) for cause in causes if not hasattr(cause, "status_code")),
        response_text=_response_text(causes),
        retry_after=_retry_after(causes),
    )


def _causes(error: BaseException | None) -> list[BaseException]:
    """The exception and those that led to it. The chain is cut short, as it may be a cycle."""
    causes: list[BaseException] = []
    while error is not None and len(causes) < 12:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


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
            if headers and (wait := wait_in_headers(headers)) is not None:
                return wait
    return None


def wait_in_headers(headers: Mapping[str, str]) -> float | None:
    # OpenAI and Azure may give milliseconds, which are more exact.
    if (wait := parse_retry_after(headers.get("retry-after-ms"))) is not None:
        return wait / 1000
    return parse_retry_after(headers.get("retry-after"))
