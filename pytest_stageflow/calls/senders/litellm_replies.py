"""Reading what litellm returns, beside the body that the server sent.

litellm calls a finish reason that it does not know "stop", drops some refusals, and renames or
drops reasoning fields, each depending on the provider. So those are read from the body.
"""

from typing import Any

from pytest_stageflow.calls.finish_reasons import BROKE_OFF, gave_up, is_unknown, meaning_of
from pytest_stageflow.calls.messages.fields import Data, text_at
from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.senders import replies
from pytest_stageflow.calls.senders.replies import encodable, given_rates
from pytest_stageflow.calls.types import Reply, Request, ToolRequest

# litellm's names for the reasoning state of the other APIs, which it translates back.
_TRANSLATED_STATE = ("thinking_blocks", "reasoning_content", "reasoning_items")
_UNFINISHED = ("failed", "cancelled", "in_progress", "queued")  # statuses of the Responses API


def read_reply(response: Data, body: Data, request: Request) -> Reply:
    """The reply to a chat request. Raises AttemptError if the server did not finish it."""
    usage = read_usage(response, request)
    billed = usage["cost_usd"] or 0.0
    if not response.get("choices"):
        raise AttemptError("transient", "the reply has no choices", cost_usd=billed)
    choice, sent_choice = response["choices"][0], _first(body.get("choices"))
    if problem := _why_broken(choice, body):
        raise AttemptError("transient", problem, cost_usd=billed)

    message, sent = choice["message"], sent_choice.get("message") or {}
    refusal = sent.get("refusal") or _extras(message).get("refusal") or _responses_refusal(body)
    text = encodable(message.get("content") or refusal or message.get("refusal"))
    if message.get("reasoning_content"):
        text = text.lstrip()  # litellm lifts a leading <think> block out, and leaves the gap
    reply = Reply(text=text, tool_calls=_tool_calls(message, sent), **usage)
    reply.finish_reason = _finish_reason(choice, body)
    if not body and reply.finish_reason == "stop" and _used_every_token(reply, request):
        reply.finish_reason = "length"  # for `ollama/` ids, litellm always says "stop"
    if replies.needs_state(reply, request):
        reply.carry = _reasoning_state(message, sent)
    # Without the body, an empty reply may be a refusal that litellm dropped.
    reply.is_silent = bool(body) and replies.is_silent(reply, request)
    return reply


def _responses_refusal(body: Data) -> str:
    items = body.get("output") if body.get("object") == "response" else None
    parts = (part for item in items or [] for part in item.get("content") or [])
    return "".join(text_at(part, "refusal") for part in parts)


def _first(items: Any) -> Data:
    return items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}


def _extras(part: Data) -> Data:
    return part.get("provider_specific_fields") or {}


def _given_reason(choice: Data, body: Data) -> str:
    """The finish reason in the server's own word, or "" if it gave none."""
    return (
        text_at(_first(body.get("choices")), "finish_reason")
        or text_at(_first(body.get("candidates")), "finishReason")
        or text_at(body, "stop_reason", "done_reason", "finish_reason")
        or text_at(_extras(choice), "native_finish_reason")
    )


def _why_broken(choice: Data, body: Data) -> str | None:
    sent_choice = _first(body.get("choices"))
    if error := sent_choice.get("error"):
        return gave_up(text_at(error, "message") or "error")
    if body.get("object") == "response" and body.get("status") in _UNFINISHED:
        return gave_up(body["status"])
    # OpenRouter gives its own reason, and beside it that of the provider behind it.
    for reason in (_given_reason(choice, body), text_at(sent_choice, "native_finish_reason")):
        if meaning_of(reason) == BROKE_OFF:
            return gave_up(reason)
    # Ollama ends without a reason when it cuts off a model that repeats itself.
    return gave_up("done: false") if body.get("done") is False else None


def _finish_reason(choice: Data, body: Data) -> str | None:
    """The server's reason if it casts doubt on the reply, and else litellm's."""
    given = meaning_of(_given_reason(choice, body))
    translated: str | None = choice.get("finish_reason")
    if given in ("length", "content_filter"):
        return given
    if is_unknown(given) and translated not in ("length", "content_filter"):
        return given
    return translated


def _used_every_token(reply: Reply, request: Request) -> bool:
    return request.token_limit is not None and reply.tokens_out >= request.token_limit


def _tool_calls(message: Data, sent: Data) -> list[ToolRequest]:
    signed = [call for call in sent.get("tool_calls") or [] if replies.call_state(call)]
    calls = []
    for number, call in enumerate(message.get("tool_calls") or [], 1):
        own = next(
            (each for each in signed if (each.get("id") or "") == (call.get("id") or "")), None
        )
        calls.append(
            ToolRequest(
                id=call.get("id") or f"call_{number}",
                name=encodable(call["function"].get("name")),
                arguments=encodable(call["function"].get("arguments")),
                carry=replies.call_state(own or {}),
            )
        )
    return calls


def _reasoning_state(message: Data, sent: Data) -> Data:
    if not sent:
        held = {name: message.get(name) for name in _TRANSLATED_STATE}
        return {name: value for name, value in held.items() if value}
    return replies.reasoning_state(sent)


def read_usage(response: Data, request: Request) -> Data:
    """The fields of a Reply that say what answered, and what that cost."""
    is_free = request.model.is_local or given_rates(request.all_params) == [0, 0]
    usage = response.get("usage") or {}
    return {
        "model": response.get("model"),
        "tokens_in": usage.get("prompt_tokens") or 0,
        "tokens_out": usage.get("completion_tokens") or 0,
        # litellm gives 0 as well as None for a model whose price it does not know.
        "cost_usd": 0.0 if is_free else response["response_cost"] or None,
    }
