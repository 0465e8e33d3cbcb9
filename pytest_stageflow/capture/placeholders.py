"""API keys for a run that only replays. Many clients will not start without one.

The real ones are withheld, so that a call that capture cannot see is at least not paid for.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from pytest_stageflow.calls.secrets import is_credential
from pytest_stageflow.calls.types import is_captured

PLACEHOLDER_KEY = "stageflow-replays-without-a-key"
USUAL_KEYS = (
    "ANTHROPIC_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "OPENAI_API_KEY",
)
_PROVIDERS_KEY = re.compile(
    r"(\w+_)?(AI_GATEWAY|ANTHROPIC|AZURE|AZURE_AI|CEREBRAS|CO|COHERE|DEEPINFRA|DEEPSEEK|FIREWORKS"
    r"|FIREWORKS_AI|GEMINI|GOOGLE|GOOGLE_GENERATIVE_AI|GROQ|LLM|MISTRAL|OPENAI|OPENROUTER"
    r"|PERPLEXITY|PERPLEXITYAI|TOGETHER|TOGETHERAI|VOYAGE|XAI)_API_KEY"
    r"|ANTHROPIC_AUTH_TOKEN|CLAUDE_CODE_OAUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AZURE_OPENAI_AD_TOKEN"
)

_lock = threading.Lock()
_users: Counter[str] = Counter()  # by variable; the environment is the whole process's
_before: dict[str, str | None] = {}
_users_own: dict[str, str | None] = {}  # values that were set over a placeholder


def keys_in_use(credentials: str, secret_names: Mapping[str, str]) -> list[str]:
    """The variables to note with a call: the usual ones that are set, and any that it sent."""
    sent = [name for value, name in secret_names.items() if value in credentials]
    return sorted({name for name in (*USUAL_KEYS, *sent) if os.environ.get(name)})


def keys_in_env_files(folders: Iterable[Path]) -> list[str]:
    """Those that a settings class may read from a `.env`, which a fresh clone does not have."""
    files = [file for folder in folders if (file := folder / ".env").is_file()]
    return [name for file in files for name in _keys_in(file, file.stat().st_mtime_ns)]


@lru_cache
def _keys_in(file: Path, _version: int) -> list[str]:
    """Each trial asks, and a file takes a millisecond to read."""
    return [name for name, value in dotenv_values(file).items() if value and is_credential(name)]


def keys_to_make_up(recording: Mapping[str, dict[str, Any]]) -> list[str]:
    """Those that were set while it was recorded, as an app may choose its provider by them."""
    calls = [entry for entry in recording.values() if is_captured(entry)]
    if not calls:
        return list(USUAL_KEYS)
    return sorted({name for call in calls for name in call.get("keys", ()) if is_credential(name)})


def providers_keys(environment: Mapping[str, str]) -> list[str]:
    """The variables that hold a key of a model's provider."""
    names = list(environment)  # a trial's thread may change it meanwhile
    return [name for name in names if _PROVIDERS_KEY.fullmatch(name) and environment.get(name)]


@contextmanager
def placeholder_keys(wanted: Iterable[str], *, withholds: bool = False) -> Iterator[None]:
    """Fill those of the variables that have no value, until the last block that needs them ends.

    If it `withholds`, those with a value are replaced too, and so are all providers' keys. The
    environment is the whole process's, so that is only for a run in which no trial is live.
    """
    with _lock:
        names = {*wanted, *providers_keys(os.environ)} if withholds else set(wanted)
        for name in names:
            value = os.environ.get(name)  # CI gives a secret that it withholds as an empty one
            if not value or (withholds and value not in (PLACEHOLDER_KEY, _users_own.get(name))):
                _before[name] = value
                os.environ[name] = PLACEHOLDER_KEY
        _users.update(names)
    try:
        yield
    finally:
        with _lock:
            _users.subtract(names)
            for name in names:
                _restore(name)


def _restore(name: str) -> None:
    if name not in _before:
        return
    if os.environ.get(name) != PLACEHOLDER_KEY:
        # A fixture has set its own, and at its teardown puts the placeholder back.
        _users_own[name] = os.environ.get(name)
    elif not _users[name]:
        _users_own.pop(name, None)
        if (before := _before.pop(name)) is None:
            del os.environ[name]
        else:
            os.environ[name] = before
