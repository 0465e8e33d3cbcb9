"""`${VAR}` in a URL, a header or a server's environment."""

import os
import re

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.errors import ModelDownError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def _value(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise ModelDownError(f"{name} is not set\n  fix: export {name}")
    return value


def expanded(text: str) -> str:
    """Read when a trial runs, so that a suite can be collected where its variables are not set."""
    return _VARIABLE.sub(lambda found: _value(found[1]), text)


def expanded_header(text: str, secrets: Secrets) -> str:
    """Expand a header. Every value put into it is treated as a secret."""
    for name in _VARIABLE.findall(text):
        secrets.learn(name, _value(name))
    return expanded(text)


def expanded_setting(text: str, secrets: Secrets) -> str:
    """Expand a URL or a server's setting. Values are secrets, except addresses and paths."""
    whole = expanded(text)
    host = re.search(r"://(?:[^/?#]*@)?([^/?#]*)", whole)
    for name in _VARIABLE.findall(text):
        value = _value(name)
        is_path = value.startswith("/") and os.path.lexists(value.split(os.pathsep)[0])
        if not (is_path or "://" in value or (host and value in host[1])):
            secrets.learn(name, value)
    return whole
