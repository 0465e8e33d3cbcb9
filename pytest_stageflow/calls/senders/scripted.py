"""`scripted/…` models. They cost nothing, so they are neither cached nor sent through litellm."""

from typing import Any

from pytest_stageflow.calls.apis.fields import content_text
from pytest_stageflow.calls.types import Reply, Request, ToolRequest
from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.suite.spec import When


def play(request: Request, repeat: int) -> Reply:
    """The first reply of the script that fits the conversation so far."""
    model, seen = request.model, _situation(request.messages) | {"repeat": repeat}
    for entry in model.script:
        if _fits(entry.when, seen):
            step = len(request.messages)
            calls = [
                ToolRequest(id=f"call_{step}_{n}", name=call.tool, arguments=as_text(call.args))
                for n, call in enumerate(entry.call, 1)
            ]
            text = "" if entry.say is None else as_text(entry.say)
            return Reply(text=text, tool_calls=calls, model=model.name, cost_usd=0.0)
    key = "user" if seen["result"] is None else "result"
    problem = f"{model.name} has no reply for the {key} {show(seen[key])}"
    raise TrialError(f'{problem}\n  fix: add one with "when: {{{key}: ...}}"')


def _situation(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """The values that a script's `when` can test. `tool` and `result` are None on a user's turn."""

    def texts(role: str, among: list[dict[str, Any]]) -> list[str]:
        return [content_text(each.get("content")) for each in among if each["role"] == role]

    last = max((n for n, each in enumerate(messages) if each["role"] != "tool"), default=0)
    results, asked = texts("tool", messages[last:]), texts("user", messages)
    calls = messages[last].get("tool_calls", []) if results else []
    return {
        "system": "\n".join(texts("system", messages)),
        "user": asked[-1] if asked else "",
        "tool": "\n".join(call["function"]["name"] for call in calls) if results else None,
        "result": "\n".join(results) if results else None,
        "turn": len(asked),
    }


def _fits(when: When, seen: dict[str, Any]) -> bool:
    # Otherwise the reply that made a call would fit again, and make it for ever.
    if (when.tool is None and when.result is None) != (seen["result"] is None):
        return False
    return all(
        wanted == seen[name] if isinstance(wanted, int) else wanted.search(seen[name])
        for name, wanted in when
        if wanted is not None
    )
