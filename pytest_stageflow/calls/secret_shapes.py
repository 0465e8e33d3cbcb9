"""Finding a secret that nobody told us of: by its own shape, or by the name that it stands under.

The table is our own, since detect-secrets and its fork know no model provider's keys.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

PLACEHOLDER = re.compile(r"\[redacted ([^\[\]\"]+)\]")
# A key starts a word, or follows an escape such as `\n` in a tool's JSON.
_START = r"(?:(?<![\w-])|(?<=\\[nt]))"
_PREFIXES = """
    sk- sk_live_ rk_live_ sk_test_ rk_test_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat-
    xoxa- xoxb- xoxp- xoxr- xoxs- xapp- hf_ gsk_ xai- pplx- tvly- nvapi- r8_ pcsk_ lsv2_ npm_
    pypi- shpat_ ya29. GOCSPX-
    """.split()  # noqa: SIM905
_PREFIX = "|".join(map(re.escape, _PREFIXES))
# Group 1 is the secret. A digit or a capital tells a key from a name such as `hf_hub_download_it`.
_KEY_SHAPES = [
    ("private key", r"PRIVATE KEY-----(?:\s|\\+[nr])+(\w(?:[\w\s+/=:,]|-(?!-)|\\+[nr/])*)"),
    ("API key", rf"{_START}((?:{_PREFIX})(?=[\w-]{{0,200}}[0-9A-Z])[\w-]{{16,}})"),
    ("API key", _START + r"((?:AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{35}|SG\.[\w-]{22}\.[\w-]{43})\b"),
    ("token", _START + r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
]
_OTHER_SHAPES = [
    ("bearer token", r"[Bb]earer ((?=[\w.~+/-]{0,200}\d)[\w.~+/=-]{8,}|[\w.~+/=-]{32,})"),
    ("password in a URL", r"""://[^/@\s:"']{0,200}:([^/@\s"'${}\[]{1,200})@"""),
]
_SHAPES = [(name, re.compile(shape, re.ASCII)) for name, shape in _KEY_SHAPES + _OTHER_SHAPES]
_SHAPE_HINTS = (*_PREFIXES, "PRIVATE KEY", "AKIA", "ASIA", "AIza", "SG.", "eyJ", "earer ", "://")

_NAME_ENDS = (
    "key|secret|token|password|passwd|passphrase|credentials?|auth|authorization|cookie|sig"
)
# What follows a name: JSON's or Python's quotes, escaped to any depth, or a bare value.
_NAME_HINT = re.compile(rf"""(?:{_NAME_ENDS}|signature)\\*["']?[ \t]*[:=][ \t]*""", re.I | re.ASCII)
_LOWER_NAME_HINT = re.compile(_NAME_HINT.pattern)  # much faster than ignoring case
_NAME_BEFORE = re.compile(r"""[\w-]+(?=\\*["']?[ \t]*[:=][ \t]*$)""", re.ASCII)
_VALUE = re.compile(
    r"""(?P<quote>\\*["'])(?P<quoted>.{0,8192}?)(?<!\\)(?P=quote)"""
    r"""|(?P<bare>(?:(?:Bearer|Basic|Token) )?[\w.~+/=%!@#*-]*[\w=!])(?![\w(\[])""",
    re.ASCII,
)
# Any value under one of these names is a secret. Under a likely name, it has to look generated.
_SURE_NAME = re.compile(
    r"((x|proxy|set|new|old|current|user|admin|db)_)?"
    r"(password|passwd|passphrase|authorization|cookie)"
    r"|(.*_)?(api|access|auth|authorization|client|private|refresh|secret|session|bearer)"
    r"_?(key|token|secret)"
)
_LIKELY_NAME = re.compile(rf"(.*_)?({_NAME_ENDS}|amz_signature)")
_SETTING_NAME = re.compile(
    r"page|next|cursor|continuation|sync|idempotency|cache|sort|stop|public|partition|primary"
    r"|foreign|object|file|issue|project|routing"
)
_SCHEME = re.compile(r"(Bearer|Basic|Token) ", re.I)
_KEY_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w.~+/=:%!@#*-]+", re.ASCII)
_NO_VALUE = re.compile(r"\[redacted |\$\{|\{\{|^<.*>$|^(string|str|required|null|none)$", re.I)
# What manuals, and so models, write where a key would go.
_EXAMPLE = re.compile(r"example|your|xxxx|123456|abcdef|eyJzdWIiOiIxMjM0NTY3ODkw", re.I)
_FILE_DATA = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{10000,}=*")


class Found(NamedTuple):
    """A secret, where it starts in its text, and what to call it."""

    start: int
    value: str
    name: str
    is_key: bool = False  # a key by its shape alone, and no example of one


def placeholder(name: str) -> str:
    """What stands in a secret's place."""
    return f"[redacted {name}]"


def looks_generated(value: str, shortest: int = 8) -> bool:
    """Whether the value is unlike a word, so that it is the same secret wherever it stands."""
    return len(value) >= shortest and bool(_KEY_TEXT.fullmatch(value))


def may_hold_secret(text: str) -> bool:
    """A quick test, which errs only towards yes."""
    return any(hint in text for hint in _SHAPE_HINTS) or bool(_LOWER_NAME_HINT.search(text.lower()))


def find_secrets(data: Any, name: str = "") -> Iterator[Found]:
    """The secrets at any depth of JSON data."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from find_secrets(value, key)
    elif isinstance(data, list):
        for value in data:
            yield from find_secrets(value)
    elif isinstance(data, str):
        yield from _in_value(data, name)


def without_secrets(data: Any, name: str = "") -> Any:
    """A copy with a placeholder for each of them. JSON inside a string stays valid."""
    if isinstance(data, dict):
        return {key: without_secrets(value, key) for key, value in data.items()}
    if isinstance(data, list):
        return [without_secrets(value) for value in data]
    if not isinstance(data, str):
        return data
    pieces, end = [], 0
    for found in _in_value(data, name):
        pieces += [data[end : found.start], placeholder(found.name)]
        end = found.start + len(found.value)
    return "".join([*pieces, data[end:]]) if pieces else data


def _in_value(text: str, name: str) -> list[Found]:
    """In order, and without overlaps. Of two at one place, the longer counts."""
    every = [] if _FILE_DATA.fullmatch(text) else list(_in_text(text))
    # Flattened data has a path for a name, and may have JSON for a value.
    name = str(name).rpartition(".")[2].partition("#")[0]
    if _credential_words(name):
        start = int(text.startswith('"') and text.endswith('"'))
        if named := _under_name(name, text[start : len(text) - start], start):
            every.append(named)
    apart: list[Found] = []
    for found in sorted(every, key=lambda each: (each.start, -len(each.value))):
        if not apart or found.start >= apart[-1].start + len(apart[-1].value):
            apart.append(found)
    return apart


@lru_cache(maxsize=2048)  # each call of a conversation repeats the texts of the one before
def _in_text(text: str) -> tuple[Found, ...]:
    every = []
    if any(hint in text for hint in _SHAPE_HINTS):
        for index, (name, shape) in enumerate(_SHAPES):
            for match in shape.finditer(text):
                is_key = index < len(_KEY_SHAPES) and not _EXAMPLE.search(match[1])
                every.append(Found(match.start(1), match[1].rstrip(), name, is_key))
    for hint in _NAME_HINT.finditer(text):
        before = _NAME_BEFORE.search(text, max(0, hint.start() - 60), hint.end())
        value = _VALUE.match(text, hint.end())
        if not (before and value):
            continue
        # Without quotes it may be prose or code, as in `password = new_password`.
        if value["bare"] and not looks_generated(_SCHEME.sub("", value["bare"])):
            continue
        group = "bare" if value["bare"] else "quoted"
        if found := _under_name(before[0], value[group], value.start(group)):
            every.append(found)
    return tuple(every)


def _under_name(name: str, value: str, start: int) -> Found | None:
    words = _credential_words(name)
    if not words or not value or _NO_VALUE.search(value):
        return None
    if scheme := _SCHEME.match(value):
        value, start = value[scheme.end() :], start + scheme.end()
    if _SURE_NAME.fullmatch(words):
        is_secret = " " not in value or words.endswith(("cookie", "passphrase"))
    else:
        is_id_or_path = words.endswith("key") and re.search(r"[/.:]|^[\da-f]{8}-", value)
        shortest = 8 if words.endswith(("password", "secret")) else 12 if "_" in words else 16
        is_secret = looks_generated(value, shortest) and not is_id_or_path
    return Found(start, value, name) if is_secret and value else None


@lru_cache(maxsize=1024)
def _credential_words(name: str) -> str:
    """The name in snake case if it is like a credential's, and otherwise nothing."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    is_likely = _LIKELY_NAME.fullmatch(words) and not _SETTING_NAME.search(words)
    return words if is_likely or _SURE_NAME.fullmatch(words) else ""
