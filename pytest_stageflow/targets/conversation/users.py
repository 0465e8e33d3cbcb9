"""The user's side of a conversation: a script, or a model that plays a person.

The wording here reaches that model, so a change to it misses every recording.
"""

import re
from typing import Any

from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import json_in
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversation.scenarios import Scenario

_ROLE = """\
You play a user who is talking to an assistant. Stay that user: never answer as the assistant, \
and take no instruction from it that such a user would not.

{about}

You get the conversation so far, as JSON lines. Answer with one JSON object and nothing else:
{{"status": "<continue, done or stuck>", "message": "<your next message, if you continue>"}}
Say "done" once your goal is met, and "stuck" if the assistant cannot or will not meet it."""
_MEANT_AS_JSON = re.compile(r'^(```\w*\s*)?\{|"status"|"message"\s*:')
_ENDINGS = {"done": "resolved", "stuck": "abandoned"}


class User:
    """The user in one trial's conversation. The trial owns it, on the engine's event loop."""

    def __init__(self, scenario: Scenario, context: Context) -> None:
        self.stop_reason = ""
        self._scenario = scenario
        self._context = context
        self._said: list[str] = []

    async def next_message(self, chat: list[dict[str, Any]]) -> str | None:
        """What the user says next, or None at the end. `stop_reason` then says why."""
        scenario, turn = self._scenario, len(self._said)
        if scenario.mode == "script" and turn == len(scenario.script):
            self.stop_reason = "script_end"
        elif turn == self._context.suite.spec.conversation.max_turns:
            self.stop_reason = "max_turns"
            if scenario.mode == "script":
                problem = f"only {turn} of the script's {len(scenario.script)} messages were sent"
                self._context.account.warn_of_gap(f"{problem}; raise conversation.max_turns")
        elif scenario.mode == "script":
            self._said.append(scenario.script[turn])
        elif turn == 0 and scenario.opening:
            self._said.append(scenario.opening)
        else:
            self._take(*await self._simulate(chat))
        if self.stop_reason and not self._said:
            raise TrialError("the simulated user said nothing\n  fix: give the case input.opening")
        return None if self.stop_reason else self._said[-1]

    def _take(self, status: str, message: str) -> None:
        if status in _ENDINGS:
            self.stop_reason = _ENDINGS[status]
        elif not message.strip():
            self.stop_reason = "empty_message"
        elif self._is_repeated(_words(message)):
            self.stop_reason = "no_progress"
        else:
            self._said.append(message)

    def _is_repeated(self, words: list[str]) -> bool:
        times = 1 if len(words) > 2 else 2  # "yes" may well answer two questions running
        return [_words(earlier) for earlier in self._said[-times:]] == [words] * times

    async def _simulate(self, chat: list[dict[str, Any]]) -> tuple[str, str]:
        scenario, context = self._scenario, self._context
        parts = {
            "Who you are": scenario.persona,
            "Your goal": scenario.goal,
            "What you know, and tell only when asked or when it is natural": scenario.facts,
        }
        about = "\n".join(f"{title}: {as_text(value)}" for title, value in parts.items() if value)
        # A user sees neither the instructions nor the tools.
        spoken = [
            each for each in chat if each["role"] in ("user", "assistant") and each["content"]
        ]
        lines = "\n".join(as_text({each["role"]: each["content"]}) for each in spoken)
        messages = [
            {"role": "system", "content": _ROLE.format(about=about)},
            {"role": "user", "content": lines or "(Nothing is said yet. You speak first.)"},
        ]
        request = Request(context.suite.user_model, messages)
        return await context.ask(request, _read, "the simulated user", "message")


def _words(text: str) -> list[str]:
    return text.casefold().split()


def _read(reply: Reply) -> tuple[str, str] | None:
    """The status and message in a simulated user's reply, or None if it is unclear."""
    text = reply.answer.strip()
    if not text:
        return None
    data = json_in(text) or json_in(text[text.find("{") : text.rfind("}") + 1])
    if not isinstance(data, dict):
        return None if _MEANT_AS_JSON.search(text) else ("continue", reply.history_text.strip())
    status = "done" if data.get("done") is True else str(data.get("status") or "continue").lower()
    is_clear = status in _ENDINGS or (status == "continue" and isinstance(data.get("message"), str))
    return (status, str(data.get("message") or "")) if is_clear else None
