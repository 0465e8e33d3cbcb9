"""The one redactor, which keeps credentials out of every file and report.

It knows the values that the process was given, and those that `secret_shapes.py` finds.
"""

import copy
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pytest_stageflow.calls.secret_shapes import (
    Found,
    find_secrets,
    may_hold_secret,
    placeholder,
    without_secrets,
)
from pytest_stageflow.core.data import each_text
from pytest_stageflow.suite.spec import ModelSpec

_CREDENTIAL = re.compile(
    r"(^|[-_])(api)?(key|secret|token|password|credentials?|authorization|auth|cookie|sig)(_id)?$",
    re.I,
)
# A name that ends in "token" or "key" may be a setting. The words before the end often tell.
_TOKEN_OR_KEY = re.compile(r"(.+)[-_](token|key)(_id)?", re.I)
_CREDENTIAL_WORDS = re.compile(
    r"api|access|o?auth|secret|session|bearer|identity|private|client|jwt|refresh|subscription"
    r"|license|master|security|ad|aws|azure|hf"
)
_SETTING_WORDS = re.compile(r"stop|start|begin|end|bos|eos|eot|pad|unk|sep|cls|mask|cache|sort")
_KEY_CHARACTERS = re.compile(r"(Bearer )?[\w.~+/=:-]{8,}", re.ASCII)
# A variable that lists other variables whose values are secrets. Child processes inherit it.
SECRET_NAMES = "STAGEFLOW_SECRET_VARIABLES"
_SETTING_NAME = re.compile(
    r"(^|_)(models?|llm|judge|engine|deployment|provider|version|region|location|host|name|dir"
    r"|path|file|env|locale|tz|email|index|collection|variables)(_id)?$",
    re.I,
)
_SHORTEST = 8  # redacting a shorter value would mangle ordinary text
_RECOGNISABLE = 12  # this many of a key's first characters identify it


def is_credential(name: str) -> bool:
    """Whether a variable, header or parameter is named like a credential."""
    return bool(_CREDENTIAL.search(name))


def holds_credential(name: str, value: str) -> bool:
    """Whether a key of a suite holds a credential itself, and not a variable or a setting."""
    is_written_out = bool(value) and "${" not in value and "{{" not in value
    return is_written_out and is_credential(name) and not _is_setting(name, value)


def settings_named_like_credentials(params: dict[str, Any]) -> dict[str, Any]:
    """A model's parameters such as `stop_token`, which can change the answer and are no secret."""
    return {name: value for name, value in params.items() if _is_setting(name, value)}


def _is_setting(name: str, value: Any) -> bool:
    parts = _TOKEN_OR_KEY.fullmatch(name)
    if not parts or "cost_per" in name:  # a price does not change the answer
        return False
    words = re.split("[-_]", parts[1].lower())
    if any(map(_CREDENTIAL_WORDS.fullmatch, words)):
        return False
    if any(map(_SETTING_WORDS.fullmatch, words)) or not isinstance(value, str):
        return True
    is_long_or_has_digits = len(value) >= _RECOGNISABLE or re.search(r"\d", value)
    return not (_KEY_CHARACTERS.fullmatch(value) and is_long_or_has_digits)


def without_credentials(params: dict[str, Any]) -> dict[str, Any]:
    """The parameters that are not named like credentials.

    Baselines and calibrations hold fingerprints of the result, so it must not change.
    """
    kept = {name: value for name, value in params.items() if not is_credential(name)}
    for name, value in kept.items():
        if name.endswith("headers") and isinstance(value, dict):
            kept[name] = without_credentials(value)
        elif name in ("api_base", "base_url"):
            kept[name] = public_url(str(value))
    return kept


def public_url(url: str) -> str:
    """The URL without a user, a password or credentials in its query."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    query = urlencode([pair for pair in parse_qsl(parts.query) if not is_credential(pair[0])])
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl().rstrip("/")


def _credentials_in(params: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in params.items():
        if isinstance(value, dict):
            yield from _credentials_in(value)
        elif isinstance(value, str) and (is_credential(name) or value.startswith("Bearer ")):
            yield name, value.removeprefix("Bearer ")
        elif isinstance(value, str) and (found := re.search(r"://[^/@\s]*:([^/@\s]+)@", value)):
            yield f"password in {name}", found[1]


def _looks_random(value: str) -> bool:
    """Tells a key from `postgres` or a file's path, which replies may well hold."""
    is_word = value.isalpha() and len(value) < 20
    return not is_word and not value.isdigit() and not value.startswith("/")


def _is_unlike_a_word(value: str) -> bool:
    """Whether a value that was found under a name is the same secret wherever it stands."""
    is_long_or_has_digits = len(value) >= 20 or any(map(str.isdigit, value))
    return len(value) >= _SHORTEST and " " not in value and is_long_or_has_digits


def _without_number(text: str, number: str, name: str) -> str:
    """A longer number stays. After a quoted key the placeholder is quoted too, to stay JSON."""

    def hidden(match: re.Match[str]) -> str:
        key_end, quote = match.groups("")
        return f"{key_end}{quote}{placeholder(name)}{quote}"

    return re.sub(rf"""((\\*["']) *: *)?(?<!\d)(?<!\d\.){number}(?!\.?\d)""", hidden, text)


def secrets_among(variables: dict[str, str]) -> dict[str, str]:
    """The secrets of an env file: all but its settings, such as a model's name or an address.

    Those are in many replies, and a recording that lacked them would not replay without the file.
    """

    def is_secret(name: str, value: str) -> bool:
        if len(value) < _SHORTEST or not _looks_random(value):
            return name.endswith("API_KEY")
        is_text_or_place = re.search(r"\s|://|^(\.\.?|~)/", value)
        return is_credential(name) or not (is_text_or_place or _SETTING_NAME.search(name))

    return {name: value for name, value in variables.items() if is_secret(name, value)}


class Secrets:
    """The secrets that one process knows of. Any thread may read them."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by value, the longest first, as one may hold another
        # What a placeholder with each name stands for here. Empty for a variable that is not set.
        self.values: dict[str, str] = {}
        # Parameters such as `stop_token`. They are no secrets, but old recordings redact them.
        self.settings: dict[str, str] = {}

    def learn_environment(self) -> None:
        """Note the environment variables that look like credentials, or are listed as secrets."""
        # A trial's thread may unset a variable meanwhile, which `dict(os.environ)` would trip over.
        variables = {name: os.environ.get(name, "") for name in os.environ}
        for name, value in _credentials_in(variables):
            if _looks_random(value) or name.endswith("API_KEY"):
                self.learn(name, value)
        for name in variables.get(SECRET_NAMES, "").replace(",", " ").split():
            self.learn(name, variables.get(name, ""))

    def learn_model(self, model: ModelSpec, params: dict[str, Any]) -> None:
        """Note a model's API key, and the credentials in its address and parameters."""
        if model.api_key_env:
            self.learn(model.api_key_env, os.environ.get(model.api_key_env, ""))
        self.learn_request(model.api_base or "", self._without_settings(params))

    def _without_settings(self, params: dict[str, Any]) -> dict[str, Any]:
        rest = {}
        for name, value in params.items():
            if isinstance(value, dict) and not name.endswith("headers"):
                rest[name] = self._without_settings(value)
            elif _is_setting(name, value):
                self.settings[name] = str(value).strip()
            else:
                rest[name] = value
        return rest

    def learn_request(self, url: str, values: dict[str, Any]) -> None:
        """Note the credentials in a URL, and in the headers or parameters sent with it."""
        query = dict(parse_qsl(url.partition("?")[2]))
        for name, value in _credentials_in({**values, **query, "the URL": url}):
            self.learn(name, value)

    def including(self, found: Iterable[Found]) -> "Secrets":
        """These secrets and those that were found, for work on one call or one text.

        The process does not learn them, or one trial's files would depend on which ran before it.
        """
        new = [each for each in found if each.is_key or _is_unlike_a_word(each.value)]
        if not new:
            return self
        wider = copy.copy(self)
        wider.values = dict(self.values)
        for each in new:
            if each.value not in wider.names:
                wider.learn(each.name, each.value)
        return wider

    def learn(self, name: str, value: str) -> None:
        """Note one secret, unless it is too short to redact."""
        value = value.strip()
        self.values[name] = value if len(value) >= _SHORTEST else ""
        if len(value) >= _SHORTEST and value not in self.names:
            names = {**self.names, value: name}
            # Replaced whole, so that other threads can go on reading it.
            self.names = dict(sorted(names.items(), key=lambda pair: -len(pair[0])))

    def are_in(self, json_text: str) -> bool:
        """A quick test of whether the data of this JSON holds a secret that was learnt."""
        return any(json.dumps(value[:_RECOGNISABLE])[1:-1] in json_text for value in self.names)

    def may_be_in(self, json_text: str) -> bool:
        """A quick test of whether `hide` has anything to do on the data of this JSON."""
        return self.are_in(json_text) or may_hold_secret(json_text)

    def hide(self, data: Any) -> Any:
        """A copy with each secret redacted for good, even a learnt one that was truncated."""
        found = list(find_secrets(data))
        names = self.including(found).names

        def change(text: str) -> str:
            for value, name in names.items():
                if value.isdigit() and value not in self.names and value in text:
                    text = _without_number(text, value, name)
                else:
                    text = text.replace(value, placeholder(name))
            for value, name in self.names.items():
                if len(value) > _RECOGNISABLE and value[:_RECOGNISABLE] in text:
                    text = re.sub(
                        re.escape(value[:_RECOGNISABLE]) + r"[\w-]*", placeholder(name), text
                    )
            return text

        hidden = each_text(data, change, numbers=names)
        return without_secrets(hidden) if found else hidden
