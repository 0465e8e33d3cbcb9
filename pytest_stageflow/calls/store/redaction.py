"""Taking secrets out of a reply to store it, and putting them back to grade it.

A grader that looks for a leak must see what the model wrote. So a stored reply has a placeholder
and a checksum for each secret, and is not graded unless the same secret can be put back.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

from pytest_stageflow.calls.secret_shapes import (
    PLACEHOLDER,
    find_secrets,
    placeholder,
    without_secrets,
)
from pytest_stageflow.calls.secrets import Secrets, is_credential
from pytest_stageflow.calls.types import is_captured
from pytest_stageflow.core.data import each_text, unused_name
from pytest_stageflow.core.errors import TrialError

_REPEATED = ("instructions", "tools", "metadata")
_AS_NUMBER = " as a number"  # follows the placeholder of an integer, which is put back as one
_ASK_AGAIN = "ask the model again with --eval-cache=refresh, and --eval-record if it is recorded"


def secrets_in_reach(secrets: Secrets, asked: Any, reply: Any) -> Secrets:
    """Those that a reply may leak: the process's, the request's, and any key of a known shape.

    A password that the model made up, as in an example, is nobody's secret.
    """
    keys = (found for found in find_secrets(reply) if found.is_key)
    return secrets.including(chain(find_secrets(asked), keys))


def redact(entry: dict[str, Any], secrets: Secrets, asked: Any = None) -> dict[str, Any]:
    """The entry with a placeholder for each secret, and their checksums under `redacted`.

    `asked` is the request with its secrets. The entry's own `request` has to be without them.
    """
    reply = _without_request(entry)
    if is_captured(entry):
        reply = _without_unsaid(reply, secrets)
    secrets = secrets_in_reach(secrets, asked, reply)
    names: dict[str, str] = {}  # by value
    # The model may write such a placeholder itself, and two secrets may have one name.
    models_own = PLACEHOLDER.findall(json.dumps(reply, ensure_ascii=False))
    if not models_own and not secrets.are_in(json.dumps(reply)):
        return entry | reply

    def take_out(text: str) -> str:
        for value, name in secrets.names.items():
            if value in text:
                if value not in names:
                    names[value] = unused_name(name, [*models_own, *names.values()])
                text = text.replace(value, placeholder(names[value]))
        return text

    def take_out_number(text: str) -> str:
        return take_out(text) + _AS_NUMBER if text in secrets.names else text

    reply = each_text(each_text(reply, take_out), take_out_number, numbers=secrets.names)
    redacted: dict[str, Any] = entry | reply
    if names or models_own:
        redacted["redacted"] = {name: _checksum(value) for value, name in names.items()}
    return redacted


def _without_request(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name != "request"}


def _without_unsaid(data: Any, secrets: Secrets) -> Any:
    """Hide for good what a response only repeats of its request, or has from a provider's tool."""
    if isinstance(data, list):
        return [_without_unsaid(item, secrets) for item in data]
    if not isinstance(data, dict):
        return data
    if str(data.get("type")).endswith(("mcp_call", "_result")):
        return without_secrets(data)
    if data.get("object") == "response":  # of the Responses API
        data = data | secrets.hide({name: data[name] for name in _REPEATED if name in data})
    return {name: _without_unsaid(value, secrets) for name, value in data.items()}


def unredact(
    stored: dict[str, Any], secrets: Secrets, warn: Callable[[str], None], asked: Any = None
) -> Any:
    """The reply as the model wrote it. Raises TrialError if a secret cannot be put back."""
    checksums = stored.get("redacted")

    def put_back(found: re.Match[str]) -> str:
        name = found[1]
        if isinstance(checksums, dict):
            if name not in checksums:
                return found[0]
            return _by_checksum(name, checksums[name], secrets, asked)
        # An older release stored this reply, without checksums.
        if name in secrets.settings:
            return secrets.settings[name]
        if value := secrets.values.get(name):
            problem = f"a stored reply held {name}, and was graded with today's value of it"
            warn(f"{problem}, which may be another; {_ASK_AGAIN}")
            return value
        if name in secrets.values or _is_secrets_name(name):
            raise _cannot_put_back(name, secrets)
        return found[0]

    def whole(text: str) -> str | int:
        restored = PLACEHOLDER.sub(put_back, text)
        digits = restored.removesuffix(_AS_NUMBER)
        is_number = text != restored != digits and digits.isdecimal()
        return int(digits) if is_number else restored

    return stored | each_text(_without_request(stored), whole)


def _by_checksum(name: str, checksum: str, secrets: Secrets, asked: Any) -> str:
    in_request = {found.value: found.name for found in find_secrets(asked)}
    for value in (secrets.values.get(name), *in_request, *secrets.names):
        if value and _checksum(value) == checksum:
            return value
    # What an env file made a secret may be an ordinary variable here, as in CI.
    value = os.environ.get(name, "").strip()
    if value and _checksum(value) == checksum:
        secrets.learn(name, value)
        return value
    # The model repeated a token of its request, which is another in each run.
    todays = [value for value, its_name in in_request.items() if its_name == name]
    if len(todays) == 1 and name not in secrets.values:
        return todays[0]
    raise _cannot_put_back(name, secrets)


def _is_secrets_name(name: str) -> bool:
    """Tells our placeholder from a model's own "[redacted password]", without checksums."""
    is_plain_words = " " in name or (name.isalpha() and not name.isupper())
    return name.startswith("password in ") or (is_credential(name) and not is_plain_words)


def _cannot_put_back(name: str, secrets: Secrets) -> TrialError:
    state = "has another value here" if secrets.values.get(name) else "is not set here"
    problem = f"the model's stored reply held the secret {name}, which {state}"
    fix = f"set it as it was, or stop the leak and {_ASK_AGAIN}"
    return TrialError(f"{problem}, so the reply cannot be graded\n  fix: {fix}")


@lru_cache
def _checksum(value: str) -> str:
    """A slow, short hash: it is committed, and must not help anyone to guess a weak password."""
    secret = value.encode(errors="replace")
    return hashlib.pbkdf2_hmac("sha256", secret, b"pytest-stageflow", 100_000, dklen=3).hex()
