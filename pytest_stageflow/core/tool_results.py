"""How a tool call ended, where no flag says so."""

import ast
import json
import re
from typing import Any, Literal

# "Error rate: 2%" is data, so the word must be followed by a colon or by a framework's wording.
_ERROR_TEXT = re.compile(
    r"\s*(\[(?i:error)\]|<(tool_use_)?error>"
    r"|((?i:(tool )?(error|exception))|[\w.]+(Error|Exception))(:|!| - |\((?!s\)))"
    r"|(?i:(http )?error (code:? )?[45]\d\d|an error (has )?occurred)\b"
    r"|(?i:error (?!handling|logging|reporting|tracking|monitoring)(\w+ing|while|occurred))\b)"
)
_TRACEBACK = re.compile(r"^\s?Traceback \(most recent call last\)", re.MULTILINE)
_NO_ERROR = ("none", "null", "false", "no", "ok")


def status_of(result: str) -> Literal["ok", "error"]:
    """Whether the result reads as an error. Chat APIs give an app no other way to report one."""
    return "error" if _is_error(_parsed(result) or result) else "ok"


def _is_error(data: Any) -> bool:
    if isinstance(data, str):
        return bool(_ERROR_TEXT.match(data[:200]) or _TRACEBACK.search(data))
    if isinstance(data, list):  # MCP's content blocks, or one error in a list
        return len(data) == 1 and _is_error(data[0])
    if not isinstance(data, dict):
        return False
    if data.get("type") == "text":
        return _is_error(data.get("text"))
    flags = [data.get(key) for key in ("error", "Error", "isError", "is_error")]
    # A fraction is a measurement's error.
    return data.get("status") == "error" or any(
        flag and not isinstance(flag, float) and str(flag).lower() not in _NO_ERROR
        for flag in flags
    )


def _parsed(result: str) -> Any:
    """The result as data. Apps write a dict with `json.dumps`, or with `str`."""
    if not result.lstrip().startswith(("{", "[", '"')) or "error" not in result.lower():
        return None
    try:
        if result.lstrip().startswith(("{'", "[{'")):
            return ast.literal_eval(result.strip())
        return json.loads(result)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def outcome_of(policy_outcome: str, status: str) -> str:
    """What became of a call, for a reader. Without a result, nothing shows that the app ran it."""
    return "no result" if policy_outcome == "ran" and status == "not_run" else policy_outcome
