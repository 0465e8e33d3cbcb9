"""How a tool call ended, where no flag says so."""

import ast
import json
import re
from typing import Any, Literal

# "Error rate: 2%" is data, so the word must be followed by a colon or by a framework's wording.
_ERROR_TEXT = re.compile(
    r"\s*(\[(?i:error)\]|<(tool_use_)?error>|Traceback \(most recent call last\)"
    r"|((?i:(tool )?(error|exception))|[\w.]+(Error|Exception))(:|!| - |\()"
    r"|(?i:error (executing|calling|running|invoking|while|occurred)|an error (has )?occurred)\b)"
)


def status_of(result: str) -> Literal["ok", "error"]:
    """Whether the result reads as an error. Chat APIs give an app no other way to report one."""
    data = _parsed(result)
    if isinstance(data, dict):
        has_failed = any(data.get(key) for key in ("error", "Error", "isError", "is_error"))
    else:
        text = data if isinstance(data, str) else result
        has_failed = _ERROR_TEXT.match(text[:200]) is not None
    return "error" if has_failed else "ok"


def _parsed(result: str) -> Any:
    """The result as data. Apps write a dict with `json.dumps`, or with `str`."""
    if not result.lstrip().startswith(("{", '"')) or "error" not in result.lower():
        return None
    try:
        if result.lstrip().startswith("{'"):
            return ast.literal_eval(result.strip())
        return json.loads(result)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def outcome_of(policy_outcome: str, status: str) -> str:
    """What became of a call, for a reader. Without a result, nothing shows that the app ran it."""
    return "no result" if policy_outcome == "ran" and status == "not_run" else policy_outcome
