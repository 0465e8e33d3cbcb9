"""Translating other tools' JavaScript regular expressions, and their globs, for our graders."""

import re
from contextlib import suppress

from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.graders.javascript import evaluate
from pytest_stageflow.matching.patterns import Pattern

_ESCAPE = r"\\(?:[pPu]\{[^}]*\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c[A-Za-z]|k<\w+>|.)"
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{\d+(?:,\d*)?\}}|.", re.DOTALL)
_IN_CLASS = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_ASCII_ONLY = {r"\w", r"\W", r"\d", r"\D"}
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def from_javascript(source: str, flags: str = "") -> str:
    """The pattern as our graders must have it, with its flags inside."""
    _check(source, flags)
    if unknown := set(flags) - set("dgimsu"):
        raise SuiteError(f'the regex flag "{min(unknown)}" has no counterpart')
    inline = "".join(flag for flag in "ims" if flag in flags)
    body = "".join(_token(token, flags) for token in _TOKEN.findall(source))
    return Pattern(f"(?{inline}){body}" if inline else body).source


def _check(source: str, flags: str) -> None:
    try:
        # Without QuickJS, as on an Intel Mac, the translated pattern is still compiled.
        with suppress(SuiteError):
            evaluate("void new RegExp(body, given)", source, flags)
    except TrialError as error:
        why = str(error).removeprefix("SyntaxError: ")
        raise SuiteError(f"/{source}/{flags} is not a JavaScript pattern: {why}") from None


def _token(token: str, flags: str) -> str:
    if token in (*_ASCII_ONLY, r"\b", r"\B"):
        return f"(?a:{token})"
    if token.startswith("\\"):
        return _escape(token, flags)
    if token.startswith("["):
        return _class(token, flags)
    if token == "$" and "m" not in flags:
        return r"\Z"  # Python's $ would also match before a final newline
    return f"\\{token}" if token in "{}" else token


def _escape(token: str, flags: str) -> str:
    letter = token[1]
    if letter == "c" and len(token) == 3:
        return f"\\x{ord(token[2]) % 32:02x}"
    if re.fullmatch(r"\\u[dD][89a-fA-F]\w\w", token):
        raise SuiteError(f"{token} is half a character", "write the character itself")
    if letter in "pPu" and token.endswith("}") and "u" not in flags:
        raise SuiteError(f"{token} means nothing without the flag u", "add it to flags")
    is_plain_letter = len(token) == 2 and letter.isalpha() and letter not in "bdDfnrsStvwW"
    return letter if is_plain_letter else token


def _class(token: str, flags: str) -> str:
    if token in ("[]", "[^]"):
        return "(?!)" if token == "[]" else r"[\s\S]"
    parts = _IN_CLASS.findall(token[1:-1])
    inner = (_escape(p, flags) if p[0] == "\\" else p.replace("[", r"\[") for p in parts)
    whole = f"[{''.join(inner)}]"
    return f"(?a:{whole})" if _ASCII_ONLY & set(parts) else whole


def exactly(pattern: str, times: int) -> str:
    """A pattern that matches a text in which `pattern` matches that many times."""
    found = re.match(r"\(\?[ims]+\)", pattern)
    flags = found[0] if found else ""
    body = pattern.removeprefix(flags)
    if re.search(r"\\[1-9k]", body) or Pattern(pattern).search(""):
        raise SuiteError("a file's matches cannot be counted with this pattern")
    one = rf"[\s\S]*?(?:{body})"
    return Pattern(rf"{flags}\A(?>{one}){{{times}}}(?!{one})").source


def glob_pattern(glob: str) -> str:
    """Only `*`, `**` and `?` are special."""
    parts = re.findall(r"\*\*/|\*\*|.", glob, re.DOTALL)
    return "^" + "".join(_GLOB.get(part) or re.escape(part) for part in parts) + "$"
