"""`${VAR}` in a URL, a header or a server's environment."""

import os
import re

from pytest_stageflow.models.calls import ModelDownError
from pytest_stageflow.models.secrets import Secrets


def expanded(text: str, secrets: Secrets | None = None) -> str:
    """Read when a trial runs, so that a suite can be collected where its variables are not set."""

    def value_of(found: re.Match[str]) -> str:
        if not (value := os.environ.get(found[1])):
            raise ModelDownError(f"{found[1]} is not set\n  fix: export {found[1]}")
        if secrets is not None:
            secrets.learn(found[1], value)
        return value

    return re.sub(r"\$\{(\w+)\}", value_of, text)
