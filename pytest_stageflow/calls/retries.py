"""The retry policy: what a failed attempt means, and how long to wait before the next.

It holds for models and for the user's services alike. `Client.send` is the loop that applies it.
"""

import random
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

from pytest_stageflow.scheduling.protocol import Billing, Outcome

MAX_WAIT_SECONDS = 300  # the longest `Retry-After` that is waited for
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30.0
_TRIES_AT_A_SILENT_ADDRESS = 3


@dataclass(eq=False)
class AttemptError(Exception):
    """One attempt at a call failed. Whatever sends the call raises it, with one of these kinds:

    - `transient`: a timeout, a server error or a dropped connection. It is retried.
    - `rate_limited`: it is retried, and fewer calls go to the endpoint at once.
    - `unreachable`: no connection. It is retried, but briefly if nothing has ever answered there.
    - `rejected`: this request cannot succeed, though others may.
    - `down`: no request to this endpoint can succeed, as with a bad key.
    """

    kind: Literal["transient", "rate_limited", "unreachable", "rejected", "down"]
    problem: str
    fix: str = ""
    retry_after: float | None = None  # in seconds, if the server named a wait
    cost_usd: float = 0.0  # a reply that is of no use may still be billed
    is_garbled: bool = False  # nothing came back that a model's server would send

    def describe(self, name: str, tries: int = 1) -> str:
        """The message for the user, where `name` is what was called."""
        text = f"{name}: {self.problem}" + (f" ({tries} tries)" if tries > 1 else "")
        return f"{text}\n  fix: {self.fix}" if self.fix else text


@dataclass
class Endpoint:
    """A model or a service, and what its sender has seen of it. Used on the engine's loop only."""

    name: str  # for messages
    identity: str  # for the broker: the same in every process
    billing: Billing
    has_answered: bool = False
    why_down: str = ""
    rpm: float | None = None  # the user's limit on requests a minute


def outcome_of(error: AttemptError, endpoint: Endpoint, tries: int, retries: int) -> Outcome:
    """Decide what follows failed attempt number `tries`, when `retries` more are allowed."""
    message = error.describe(endpoint.name, tries)
    outcome = Outcome("retrying", error.cost_usd, message, _wait_seconds(error, tries))
    if error.kind == "rate_limited" and error.retry_after is not None:
        outcome = outcome._replace(pause_seconds=min(error.retry_after, MAX_WAIT_SECONDS))
    is_last = tries > retries
    has_tried_enough = tries >= _TRIES_AT_A_SILENT_ADDRESS
    if error.is_garbled and has_tried_enough and endpoint.billing != "free":
        fix = "correct api_base, or start the server; check any proxy"
        dead = AttemptError("down", f"no model answers there: {error.problem}", fix)
        outcome = outcome._replace(message_if_dead=dead.describe(endpoint.name))
    # An address that has answered before may be restarting. One that never has is wrong.
    is_silent = error.kind == "unreachable" and not endpoint.has_answered
    if error.kind == "down" or (is_silent and (is_last or has_tried_enough)):
        return outcome._replace(kind="down")
    if error.kind == "rejected":
        return outcome._replace(kind="failed")
    if is_last:
        return outcome._replace(kind="gave_up")
    return outcome._replace(kind="rate_limited") if error.kind == "rate_limited" else outcome


def _wait_seconds(error: AttemptError, tries: int) -> float:
    """What the server asked for, or exponential backoff. Both have jitter."""
    if error.retry_after is not None:
        return min(error.retry_after + random.uniform(0, 0.25), MAX_WAIT_SECONDS)
    doubled = _FIRST_WAIT_SECONDS * 2.0 ** min(tries - 1, 10)
    return min(doubled, _LONGEST_BACKOFF_SECONDS) * random.uniform(0.5, 1)


def parse_retry_after(header: str | None) -> float | None:
    """The seconds that a `Retry-After` header asks for, as a number or a date."""
    if header is None:
        return None
    try:
        if re.fullmatch(r"\s*[0-9.]+\s*", header):
            return float(header)
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return None
