"""Counting what a captured call cost, or would cost."""

import re
from dataclasses import replace

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.estimates import REPLY_TOKENS, stand_in
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.calls.wire import (
    HttpResponse,
    ModelRequest,
    ModelResponse,
    read_response,
    write_response,
)
from pytest_stageflow.capture.exchanges import Passage
from pytest_stageflow.scheduling.leases import Slot
from pytest_stageflow.scheduling.protocol import Outcome

ENDED = "the trial has ended"
# The provider goes on with a call that was given up, and bills it.
_GIVEN_UP = re.compile(f"{ENDED}|^(Cancelled|ReadTimeout|SocketTimeout|Timeout)")


def read_and_count(
    request: ModelRequest, passage: Passage, slot: Slot, account: Account, secrets: Secrets
) -> ModelResponse:
    """Read what came back, and count its cost. Even a stream that broke off is billed."""
    response, error = passage.response(), passage.ended.result()
    if response.status:
        read = read_response(request, response.status, response.body)
    else:
        price = None if _GIVEN_UP.search(error) else 0.0
        read = ModelResponse(Reply(cost_usd=price), problem=error)
    cost = read.reply.cost_usd
    if read.is_whole or cost != 0:
        account.count(cost)
    if read.is_whole:
        slot.outcome = Outcome("answered", cost or 0.0)
        return read
    slot.outcome = Outcome("rate_limited" if response.status == 429 else "failed", cost or 0.0)
    return replace(read, problem=secrets.hide(read.problem or "no response came"))


def filler_for(request: ModelRequest, key: str) -> HttpResponse:
    """A dry run's answer, as long as a reply is taken to be."""
    limits = [value for name, value in request.body.items() if name.startswith("max_")]
    tokens = min([REPLY_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
    return write_response(request, Reply(text=stand_in(key[:12], tokens), tokens_out=tokens))
