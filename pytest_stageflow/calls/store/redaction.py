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
from typing import Any

from pytest_stageflow.calls.secret_shapes import placeholder
from pytest_stageflow.calls.secrets import Secrets, is_credential
from pytest_stageflow.core.data import each_text, unused_name
from pytest_stageflow.core.errors import TrialError

_PLACEHOLDER = re.compile(r"\[redacted ([^\[\]\"]+)\]")
_ASK_AGAIN = "ask the model again with --eval-cache=refresh, and --eval-record if it is recorded"


def seal(reply: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    """The reply with a placeholder for each secret, and their checksums under `redacted`."""
    names: dict[str, str] = {}  # by value
    # The model may write such a placeholder itself, and two secrets may have one name.
    models_own = _PLACEHOLDER.findall(json.dumps(reply, ensure_ascii=False))
    if not models_own and not secrets.are_in(json.dumps(reply)):
        return dict(reply)

    def take_out(text: str) -> str:
        for value, name in secrets.names.items():
            if value in text:
                if value not in names:
                    names[value] = unused_name(name, [*models_own, *names.values()])
                text = text.replace(value, placeholder(names[value]))
        return text

    sealed: dict[str, Any] = each_text(reply, take_out)
    if names or models_own:
        sealed["redacted"] = {name: _checksum(value) for value, name in names.items()}
    return sealed


def unseal(stored: dict[str, Any], secrets: Secrets, warn: Callable[[str], None]) -> Any:
    """The reply as the model wrote it. Raises TrialError if a secret cannot be put back."""
    checksums = stored.get("redacted")

    def put_back(found: re.Match[str]) -> str:
        name = found[1]
        if isinstance(checksums, dict):
            return _by_checksum(name, checksums[name], secrets) if name in checksums else found[0]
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

    return each_text(stored, lambda text: _PLACEHOLDER.sub(put_back, text))


def _by_checksum(name: str, checksum: str, secrets: Secrets) -> str:
    for value in (secrets.values.get(name), *secrets.names):
        if value and _checksum(value) == checksum:
            return value
    # What an env file made a secret may be an ordinary variable here, as in CI.
    value = os.environ.get(name, "").strip()
    if value and _checksum(value) == checksum:
        secrets.learn(name, value)
        return value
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
