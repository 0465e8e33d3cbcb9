"""What the body of an HTTP 429 says: how long to wait, and whether waiting is of any use."""

import re

_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
_WAIT_IN_WORDS = re.compile(r"(?:try again|retry) in ((?:\d+(?:\.\d+)?(?:ms|h|m|s) ?)+)", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DAILY_QUOTA_ID = re.compile(r"quotaId\W+[\w-]*PerDay")
_DAILY_IN_WORDS = re.compile(r"per[ _-]day", re.I)


def wait_in_body(body: str) -> float | None:
    """The seconds that Gemini's `retryDelay` asks for, or words such as "try again in 1m2.5s"."""
    if found := _RETRY_DELAY.search(body):
        # Gemini rounds down to whole seconds, so a call made right on time is refused again.
        return float(found[1]) + 1
    if found := _WAIT_IN_WORDS.search(body):
        parts = re.findall(r"([\d.]+)([a-z]+)", found[1].lower())
        return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    return None


def is_daily(body: str) -> bool:
    """Whether a quota is used up that lasts for the rest of the day."""
    # Gemini names a wait of under a minute even then.
    if _DAILY_QUOTA_ID.search(body):
        return True
    # Groq's and OpenAI's daily limits refill all the time, and the wait that they name is true.
    return bool(_DAILY_IN_WORDS.search(body)) and wait_in_body(body) is None
