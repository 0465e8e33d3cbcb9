"""Conversations whose history the server keeps, by `conversation` or `previous_response_id`.

A replayed turn never reaches the server, so a live turn after it would have no history. The turns
of one such conversation are therefore all replayed or all live.
"""

import re

from pytest_stageflow.calls.apis import openai_responses
from pytest_stageflow.calls.wire import HttpResponse, ModelRequest
from pytest_stageflow.core.errors import TrialError


class MixedHistoryError(TrialError):
    """A turn has to be sent, and an earlier one was replayed. The trial can only start anew."""

    def __init__(self) -> None:
        problem = "a live call builds on a replayed one, which the server has not seen"
        super().__init__(f"{problem}\n  fix: run with --eval-cache=refresh")


class ServerHistory:
    """What one trial's server has seen, and what it has not."""

    def __init__(self, *, is_all_live: bool = False) -> None:
        self.is_all_live = is_all_live  # for the second go at a trial
        self._replayed_responses: list[bytes] = []
        self._is_live: dict[str, bool] = {}  # by conversation

    def may_replay(self, request: ModelRequest) -> bool:
        if request.api is not openai_responses:
            return True
        return not self.is_all_live and not self._is_live.get(_conversation(request))

    def note_replayed(self, request: ModelRequest, response: HttpResponse) -> None:
        if request.api is openai_responses:
            self._replayed_responses.append(response.body)
            self._is_live[_conversation(request)] = False

    def note_live(self, request: ModelRequest) -> None:
        """Raises MixedHistoryError if the request builds on what was replayed."""
        if request.api is not openai_responses:
            return
        conversation = _conversation(request)
        if conversation and not self._is_live.setdefault(conversation, True):
            raise MixedHistoryError
        if previous := request.body.get("previous_response_id"):
            own_id = re.compile(rf'"id": ?"{re.escape(str(previous))}"'.encode())
            if any(map(own_id.search, self._replayed_responses)):
                raise MixedHistoryError


def _conversation(request: ModelRequest) -> str:
    given = request.body.get("conversation") or ""
    return str(given.get("id", "") if isinstance(given, dict) else given)
