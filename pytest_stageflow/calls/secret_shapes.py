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
# What follows the prefix in a name such as `hf_hub_download_v2` or `sk-learn-tutorial-2024`.
_WORD = r"(?:[A-Za-z][a-z]{1,13}\d?|[A-Z]{1,10}\d?|[a-z]\d?|\d{1,4})"
_WORDS = rf"{_WORD}(?:[-_]{_WORD}){{1,20}}(?![\w-])"
# Group 1 is the secret.
_KEY_SHAPES = [
    ("private key", r"PRIVATE KEY-----(?:\s|\\+[nr])+(\w(?:[\w\s+/=:,]|-(?!-)|\\+[nr/])*)"),
    ("API key", rf"{_START}((?:{_PREFIX})(?!{_WORDS})(?=[\w-]{{0,200}}[0-9A-Z])[\w-]{{16,}})"),
    ("API key", _START + r"((?:AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{35}|SG\.[\w-]{22}\.[\w-]{43})\b"),
    ("token", _START + r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
]
_OTHER_SHAPES = [
    ("bearer token", r"[Bb]earer (?!\d+\b)((?=[\w.~+/-]{0,200}\d)[\w.~+/=-]{8,}|[\w.~+/=-]{32,})"),
    ("password in a URL", r"""://[^/@\s:"']{0,200}:(?!\d+[?#])([^/@\s"'${}\[]{1,200})@"""),
    ("token in a URL", r"https?://((?=[\w-]{0,200}\d)[\w-]{20,200})@"),
    ("webhook", r"://hooks\.slack\.com/services/\w+/\w+/(\w{16,})"),
    ("cookie", r"""Cookie: ([\w.-]+=[^\s;"'\\]+(?:; [\w.-]+=[^\s;"'\\]+)*)"""),
]
_SHAPES = [(name, re.compile(shape, re.ASCII)) for name, shape in _KEY_SHAPES + _OTHER_SHAPES]
_KEY_HINTS = (*_PREFIXES, "PRIVATE KEY", "AKIA", "ASIA", "AIza", "SG.", "eyJ")
_SHAPE_HINTS = (*_KEY_HINTS, "earer ", "://", "Cookie: ")

_NAME_ENDS = (
    "keys?|secrets?|tokens?|passwords?|passwd|pwd|passphrase|credentials?|auth|authorization"
    "|cookie|sig|jwt"
)
# What follows a name: JSON's or Python's quotes, escaped to any depth, or a bare value.
_SIGN = r"""(?:\\*["'], ?\\*["']value)?\\*["']?[ \t]*(?:=>|:=|[:=]|%3[dD])[ \t]*"""
_NAME_HINT = re.compile(
    rf"""(?:{_NAME_ENDS}|signature)(?=(?P<quote>\\*["'])?)(?P<sign>{_SIGN})""", re.I | re.ASCII
)
# In the quick test a name may also end a list's item or an XML tag. Lower case is much faster than
# ignoring case.
_LOWER_NAME_HINT = re.compile(rf"""(?:{_NAME_ENDS}|signature)(?:{_SIGN}|\\*["'],|>)""")
_FLAG = re.compile(r"--\w[\w-]{0,60}", re.ASCII)
# Its value follows a space, or is the next item of a list.
_FLAG_HINT = re.compile(rf"""(?P<name>{_FLAG.pattern})(?: +|\\*["'], ?)(?!\\*["']?-)""", re.ASCII)
# Only a line break sets a value off from its tags, unlike in "between <password> and </password>".
_BREAK = r"(?:(?:[\r\n]|\\+[rn])(?:\s|\\+[nrt]){0,200})?"
# A plain <key> holds the name of a field, as in a property list.
_ELEMENT = re.compile(
    rf"<(?!key>)(?P<tag>(?:[\w-]+:)?(?P<name>[\w-]{{0,60}}(?:{_NAME_ENDS})))(?: [^<>]{{0,500}})?>"
    rf"{_BREAK}(?:<!\[CDATA\[)?(?P<value>[^<\s\\][^<\n]{{0,8192}}?)(?:\]\]>)?{_BREAK}"
    r"<\\*/(?P=tag)>",
    re.I | re.ASCII,
)
_PIN = re.compile(r"[0-9]{4,}")  # a shorter number is a count or a switch
_NAME_BEFORE = re.compile(r"(?:(?<=%3F)|(?<=%26)|(?<!%)(?<!%\w))(?:API )?[\w-]+$", re.I | re.ASCII)
_HEADER = re.compile(r"authorization|cookie|\w+(-\w+)+", re.I)
_VALUE = re.compile(
    r"""\[?(?P<quote>\\*["'`])(?P<quoted>.{0,8192}?)(?<!\\)(?P=quote)"""
    r"""|(?P<bare>(?:(?:Bearer|Basic|Token) )?[\w.~+/=%!@#*$^-]*[\w=!])(?![\w(\[])""",
    re.ASCII,
)
# Any value under one of these names is a secret. Under a likely name, it has to look generated.
_SURE_NAME = re.compile(
    r"((x|proxy|new|old|current|(.*_)?(user|admin|root|db|database|smtp|mysql|postgres|redis))_|pg)?"
    r"(password|passwd|passphrase)"
    r"|(.*_)?(api|access|auth|authorization|client|private|refresh|secret|session|bearer)"
    r"_?(key|token|secret)"
)
_HEADER_NAME = re.compile(r"((x|proxy|set)_)?(authorization|cookie)")
_LIKELY_NAME = re.compile(rf"(.*_)?({_NAME_ENDS}|amz_signature)")
_SETTING_NAME = re.compile(
    r"(.*_)?(page|next|cursor|continuation|sync|idempotency|cache|sort|stop|public)_.*(key|token)s?"
    r"|(.*_)?(partition|primary|foreign|object|file|issue|project|routing)_(.*_)?keys?|keys|tokens"
)
# A path, a UUID or a reference such as `PA2024011299`. Base64 has slashes too, but ends in "=".
_ID = re.compile(r"[/.:](?!.*=$)|^[\da-f]{8}-|^[A-Z\d-]{0,19}$")
_SCHEME = re.compile(r"(Bearer|Basic|Token) ", re.I)
_KEY_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w.~+/=:%!@#*$^&-]+", re.ASCII)
_NO_VALUE = re.compile(
    r"\[redacted |\$\{|\{\{|^(<.*>|[*.x]+|your[-_ ][a-z_ -]+|string|str|required|null|none)$", re.I
)
# What manuals, and so models, write where a key would go.
_EXAMPLE = re.compile(r"example|your|xxxx|123456|abcdef|eyJzdWIiOiIxMjM0NTY3ODkw", re.I)
_FILE_DATA = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{10000,}=*")


class Found(NamedTuple):
    """A secret, where it starts in its text, and what to call it."""

    start: int
    value: str
    name: str
    is_key: bool = False  # a key by its shape alone, and no example of one
    quote: str = ""  # what a number's placeholder needs around it, to stay JSON


def placeholder(name: str) -> str:
    """What stands in a secret's place."""
    return f"[redacted {name}]"


def looks_generated(value: str, shortest: int = 8) -> bool:
    return len(value) >= shortest and bool(_KEY_TEXT.fullmatch(value))


def may_hold_secret(text: str) -> bool:
    """A quick test, which errs only towards yes."""
    has_shape = any(hint in text for hint in _SHAPE_HINTS)
    return has_shape or bool(_LOWER_NAME_HINT.search(text.lower()) or _FLAG_HINT.search(text))


def _named_parts(data: dict[str, Any] | list[Any], name: str) -> Iterator[tuple[Any, Any, str]]:
    """Each part's key or index, its value, and the name that it stands under."""
    if isinstance(data, dict):
        label = data.get("name") or data.get("key")  # as in {"name": "X-Api-Key", "value": ...}
        for key, value in data.items():
            yield key, value, str(label or name) if key == "value" else str(key)
    elif len(data) == 2 and _HEADER.fullmatch(str(data[0])[:50]) and not _credential_words(name):
        yield from [(0, data[0], ""), (1, data[1], data[0])]  # a header and its value
    else:
        for index, value in enumerate(data):
            follows_flag = index and _is_flags_value(data[index - 1], value)
            yield index, value, _flag_name(data[index - 1]) if follows_flag else name


def _is_flags_value(before: Any, value: Any) -> bool:
    is_flag = isinstance(before, str) and _FLAG.fullmatch(before) and _credential_words(before)
    return bool(is_flag) and not str(value).startswith("-")


def _flag_name(flag: str) -> str:
    """`--password` is as sure as `password`. `--token` keeps its dashes, as in `--token=`."""
    name = flag.lstrip("-")
    return name if _SURE_NAME.fullmatch(_credential_words(name)) else flag


def find_secrets(data: Any, name: str = "") -> Iterator[Found]:
    """The secrets at any depth of JSON data, which may hold some that were found before."""
    if isinstance(data, Found):
        yield data
    elif isinstance(data, dict | list):
        for _, value, its_name in _named_parts(data, name):
            yield from find_secrets(value, its_name)
    else:
        yield from _in_value(data, name)


def without_secrets(data: Any, name: str = "") -> Any:
    """A copy with a placeholder for each of them. JSON inside a string stays valid."""
    if isinstance(data, dict | list):
        parts = {
            key: without_secrets(value, its_name)
            for key, value, its_name in _named_parts(data, name)
        }
        return parts if isinstance(data, dict) else list(parts.values())
    pieces, end = [], 0
    for found in _in_value(data, name):
        pieces += [str(data)[end : found.start], found.quote, placeholder(found.name), found.quote]
        end = found.start + len(found.value)
    return "".join([*pieces, str(data)[end:]]) if pieces else data


def _in_value(text: Any, name: str) -> list[Found]:
    """In order, and without overlaps. Of two at one place, the longer counts."""
    # Flattened data has a path for a name, and may have JSON for a value.
    name = name.rpartition(".")[2].partition("#")[0]
    if not isinstance(text, str):
        is_pin = type(text) is int and _is_pin(name, str(text))
        return [Found(0, str(text), name)] if is_pin else []
    every = [] if _FILE_DATA.fullmatch(text) else list(_in_text(text))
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
        before = _NAME_BEFORE.search(text, max(0, hint.start() - 60), hint.start("sign"))
        if before and (found := _value_at(text, hint.end(), before[0], hint["quote"] or "")):
            every.append(found)
    return (*every, *_under_flags_and_tags(text))


def _under_flags_and_tags(text: str) -> Iterator[Found]:
    for flag in _FLAG_HINT.finditer(text):
        if found := _value_at(text, flag.end(), _flag_name(flag["name"])):
            yield found
    for element in _ELEMENT.finditer(text):
        if found := _under_name(element["name"], element["value"], element.start("value")):
            yield found


def _value_at(text: str, start: int, name: str, names_quote: str = "") -> Found | None:
    value = _VALUE.match(text, start)
    if not value:
        return None
    if not (bare := value["bare"]):
        return _under_name(name, value["quoted"], value.start("quoted"))
    if _is_pin(name.lstrip("-"), bare):
        return Found(start, bare, name, quote=names_quote)
    # Without quotes it may be prose or code, as in `password = new_password`.
    return _under_name(name, bare, start) if looks_generated(_SCHEME.sub("", bare)) else None


def _is_pin(name: str, value: str) -> bool:
    """A number is a secret only under a sure name."""
    return bool(_PIN.fullmatch(value) and _SURE_NAME.fullmatch(_credential_words(name)))


def _under_name(name: str, value: str, start: int) -> Found | None:
    words = _credential_words(name)
    if not words or not value or _NO_VALUE.search(value):
        return None
    if scheme := _SCHEME.match(value):
        value, start = value[scheme.end() :], start + scheme.end()
    if _HEADER_NAME.fullmatch(words):  # also words of everyday data: "approved", "chocolate chip"
        is_secret = bool(scheme) or "=" in value or looks_generated(value) or _is_one_run(value)
    elif _SURE_NAME.fullmatch(words):
        is_secret = " " not in value or words.endswith("passphrase")
    else:
        is_id_or_path = words.endswith(("key", "keys", "authorization")) and _ID.search(value)
        shortest = 8 if words.endswith(("password", "secret")) else 12 if "_" in words else 16
        is_secret = (looks_generated(value, shortest) or _is_one_run(value)) and not is_id_or_path
    return Found(start, value, name) if is_secret and value else None


def _is_one_run(value: str) -> bool:
    """Letters alone, but more of them than a word has."""
    return len(value) >= 24 and value.isascii() and value.isalpha()


@lru_cache(maxsize=1024)
def _credential_words(name: str) -> str:
    """The name in snake case if it is like a credential's, and otherwise nothing."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name).lower()
    is_likely = _LIKELY_NAME.fullmatch(words) and not _SETTING_NAME.fullmatch(words)
    return words if is_likely or _SURE_NAME.fullmatch(words) else ""
