"""What a target did in one trial: its messages, tool calls, model calls and changed files."""

from collections.abc import Iterator
from typing import Any

from pytest_stageflow.core.data import as_text, clip, count
from pytest_stageflow.core.output import outcome_of
from pytest_stageflow.reports.html.diffs import line_diff, shared_start
from pytest_stageflow.reports.html.wording import View, sentence, shown
from pytest_stageflow.reports.wording.text import duration, exact_dollars
from pytest_stageflow.reports.wording.trial import events_of

Data = dict[str, Any]  # a part of an output, as the results hold it
_RESULT_CHARACTERS = 4000


def step_views(given: Any, output: Data) -> list[View]:
    """The conversation in order. The step that holds the target's answer has `isAnswer`."""
    steps = list(_opening(given, output.get("messages", [])))
    last_said = None
    for data, call_number, is_given in events_of(output, given):
        if call_number:
            steps.append(_tool_call(call_number, data))
            continue
        steps.append({"role": data["role"], "text": data["text"]})
        if is_given:
            steps[-1]["isGiven"] = True
        elif data["role"] == "assistant":
            last_said = steps[-1]
    reply = output.get("final_reply")
    if last_said is not None and reply and last_said["text"] == reply:
        last_said["isAnswer"] = True
    elif reply:
        steps.append({"role": "result", "text": reply, "isAnswer": True})
    elif output.get("payload") is not None:
        steps.append({"role": "data", "text": shown(output["payload"]), "isAnswer": True})
    return steps


def _opening(given: Any, messages: list[Data]) -> Iterator[View]:
    """What the case gave, where the output's own messages do not show it."""
    history = given.get("history") if isinstance(given, dict) else None
    said = [message["text"] for message in messages]
    earlier = [m for m in history if isinstance(m, dict)] if isinstance(history, list) else []
    texts = [shown(message.get("content", "")) for message in earlier]
    if texts != said[: len(texts)]:
        for message, text in zip(earlier, texts, strict=True):
            yield {"role": shown(message.get("role", "")), "text": text, "isGiven": True}
    if given and not any(message["role"] == "user" for message in messages):
        yield {"role": "input", "text": shown(given)}


def _tool_call(number: int, call: Data) -> View:
    args, policy = call["args"], outcome_of(call["policy_outcome"], call["status"])
    tone, title = "plain" if policy == "ran" else "warn", sentence(policy.replace("_", " "))
    if call["status"] == "error":
        tone, title = "bad", f"{title}, error"
    named = args.items() if isinstance(args, dict) else [("arguments", args)]
    return {
        "number": number,
        "tool": call["name"],
        "args": [(name, shown(value)) for name, value in named],
        "result": clip(call["result_summary"], _RESULT_CHARACTERS),
        "status": {"tone": tone, "title": title},
    }


def file_views(output: Data) -> Iterator[View]:
    """A diff where the file's old text is known, and else its new text."""
    before = output.get("files_before", {})
    for name, content in output.get("files", {}).items():
        text = "" if content is None else shown(content)
        diff = line_diff(before[name], text) if name in before else []
        yield {"name": name, "isDeleted": content is None, "diff": diff, "text": not diff and text}


def timeline_view(output: Data) -> View | None:
    """An app's model calls and effects. `span` is the start and end of one, as shares of all."""
    calls, effects = output.get("model_calls") or [], output.get("effects") or []
    timed = [(effect, _effect(number, effect)) for number, effect in enumerate(effects, 1)]
    previous: list[Data] = []
    for call in calls:
        timed.append((call, _model_call(call, previous)))
        previous = call["messages"]
    if not timed:
        return None
    # What starts at the same time is in the order in which it ends.
    timed.sort(key=lambda each: (each[0]["started_ms"], _end(each[0])))
    whole = max(_end(event) for event, _ in timed) or 1
    for event, view in timed:
        view["span"] = event["started_ms"] / whole, _end(event) / whole
    return {
        "title": "Model calls and effects" if effects else "Model calls",
        "calls": [view for _, view in timed],
        "length": duration(whole),
    }


def _end(event: Data) -> float:
    return float(event["started_ms"] + event["latency_ms"])


def _effect(number: int, effect: Data) -> View:
    step = _tool_call(number, effect)
    if effect["replayed"] and effect["status"] != "error":  # so it did not run
        step["status"] = {"tone": "plain", "title": "Replayed"}
    replayed = "replayed" if effect["replayed"] else ""
    facts = [f"starts at {duration(effect['started_ms'])}", effect["host"], replayed]
    return {
        "name": effect["name"],
        "effect": "writes" if effect["writes"] else "reads",
        "time": duration(effect["latency_ms"]),
        "facts": [fact for fact in facts if fact],
        "hasFailed": effect["status"] == "error",
        "steps": [step],
    }


def _model_call(call: Data, previous: list[Data]) -> View:
    # An agent sends its whole history each time, which would bury what is new in a call.
    repeated = shared_start(previous, call["messages"])
    steps = [_sent(message) for message in call["messages"][repeated:]]
    if call["reply"]:
        steps.append({"role": "reply", "text": call["reply"]})
    steps += [{"role": "calls", "text": _call_text(each)} for each in call["tool_calls"]]
    return {
        "name": call["model"] or call["api"],
        "time": duration(call["latency_ms"]),
        "facts": list(_call_facts(call)),
        "error": call["error"],
        "hasFailed": bool(call["error"]),
        "repeated": f"{count(repeated, 'message')} as in the call before" if repeated else None,
        "steps": steps,
    }


def _sent(message: Data) -> View:
    parts = [message["text"], *map(_call_text, message.get("tool_calls", []))]
    parts += [result["text"] for result in message.get("tool_results", [])]
    return {"role": message["role"], "text": "\n".join(part for part in parts if part)}


def _call_text(call: Data) -> str:
    return f"{call['name']} {as_text(call['args'])}"


def _call_facts(call: Data) -> Iterator[str]:
    yield f"starts at {duration(call['started_ms'])}"
    if call["tokens_in"] or call["tokens_out"]:
        yield f"{call['tokens_in']} tokens in, {call['tokens_out']} out"
    yield "cost unknown" if call["cost_usd"] is None else exact_dollars(call["cost_usd"])
    if call["replayed"]:
        yield "replayed"
    if call["finish_reason"]:
        yield f"ended by {call['finish_reason']}"
    if call["tools"]:
        yield f"tools on offer: {', '.join(call['tools'])}"
