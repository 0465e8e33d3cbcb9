"""Storing a conversation once, though each of an app's calls repeats all that came before.

In format 3 of the results, a call's `"starts_as": {"call": I, "count": N}` stands for the first N
messages of call I, and its `messages` are those that follow. In memory every call is whole.
"""

from typing import Any

from pytest_stageflow.core.data import shared_start


def shortened(output: dict[str, Any]) -> dict[str, Any]:
    """The output as it is stored: the same object, if its calls repeat little."""
    calls = list(output.get("model_calls") or ())
    earlier: list[list[Any]] = []
    for index, call in enumerate(calls):
        if start := shared_start(call["messages"], earlier):
            source, count = start
            reference = {"call": source, "count": count}
            calls[index] = call | {"starts_as": reference, "messages": call["messages"][count:]}
        earlier.append(call["messages"])
    return output | {"model_calls": calls} if _has_references(calls) else output


def whole(output: dict[str, Any]) -> dict[str, Any]:
    """Undo `shortened`. The calls share their messages, so memory too holds each once."""
    if not _has_references(output.get("model_calls") or []):
        return output
    calls: list[dict[str, Any]] = []
    for call in map(dict, output["model_calls"]):
        match call.pop("starts_as", None):
            case None:
                pass
            case {"call": int(source), "count": int(count)} if 0 <= source < len(calls):
                call["messages"] = [*calls[source]["messages"][:count], *call["messages"]]
            case _:
                raise ValueError("starts_as names no earlier call")
        calls.append(call)
    return output | {"model_calls": calls}


def _has_references(calls: list[dict[str, Any]]) -> bool:
    return any("starts_as" in call for call in calls)
