"""What each provider's word for the end of a reply means. This is the only list of them."""

import re

# The server gave up on the reply. No reply is stored with this reason.
BROKE_OFF = "broke_off"

# By meaning, in OpenAI's words. Capitals are ignored, since Gemini and Cohere write in them.
_WORDS = {
    "stop": """
        stop end_turn stop_sequence pause_turn complete completed eos eos_token end normal
    """,
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "length": """
        length max_tokens max_output_tokens model_length model_context_window_exceeded
        continuation compaction
    """,
    "content_filter": """
        content_filter content_filtered refusal guardrail_intervened error_toxic sensitive
        safety recitation language blocklist prohibited_content spii model_armor escalation
        image_safety image_prohibited_content image_recitation
    """,
    BROKE_OFF: """
        insufficient_system_resource timeout other finish_reason_unspecified
        unexpected_tool_call too_many_tool_calls missing_thought_signature load unload
    """,
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
# Such as network_error, MALFORMED_FUNCTION_CALL, and vLLM's abort.
_SOUNDS_BROKEN = re.compile("error|malformed|abort|fail|cancel|interrupt", re.IGNORECASE)


def meaning_of(reason: str) -> str:
    """One of `stop`, `tool_calls`, `length`, `content_filter` and BROKE_OFF.

    A reason that is not known comes back as it is, so that `is_unknown` can tell.
    """
    if reason.lower() in _MEANINGS:
        return _MEANINGS[reason.lower()]
    return BROKE_OFF if _SOUNDS_BROKEN.search(reason) else reason


def is_unknown(meaning: str | None) -> bool:
    """Whether a server gave a reason that does not tell us if its reply is whole."""
    return bool(meaning) and meaning not in _WORDS


def gave_up(reason: object) -> str:
    """The problem with a reply that the server did not finish."""
    return f'the reply broke off, with the reason "{reason}"'
