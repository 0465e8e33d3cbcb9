"""API keys for a run that only replays, since many clients will not start without one."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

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

_lock = threading.Lock()
_users: Counter[str] = Counter()  # by variable; the environment is the whole process's
_were_empty: set[str] = set()


def keys_in_use(credentials: str, secret_names: Mapping[str, str]) -> list[str]:
    """The variables to note with a call: the usual ones that are set, and any that it sent."""
    sent = [name for value, name in secret_names.items() if value in credentials]
    return sorted({name for name in (*USUAL_KEYS, *sent) if os.environ.get(name)})


def keys_to_make_up(recording: Mapping[str, dict[str, Any]]) -> list[str]:
    """Those that were set while it was recorded, as an app may choose its provider by them."""
    calls = [entry for entry in recording.values() if is_captured(entry)]
    if not calls:
        return list(USUAL_KEYS)
    return sorted({name for call in calls for name in call.get("keys", ()) if is_credential(name)})


@contextmanager
def placeholder_keys(names: list[str]) -> Iterator[None]:
    """Set those of the variables that have no value, until the last block that needs them ends."""
    with _lock:
        # CI gives a secret that it withholds as an empty variable.
        before = {name: os.environ.get(name) for name in names if not os.environ.get(name)}
        _were_empty.update(name for name, value in before.items() if value == "")
        os.environ.update(dict.fromkeys(before, PLACEHOLDER_KEY))
        _users.update(names)
    try:
        yield
    finally:
        with _lock:
            _users.subtract(names)
            for name in names:
                if not _users[name] and os.environ.get(name) == PLACEHOLDER_KEY:
                    _restore(name)


def _restore(name: str) -> None:
    if name in _were_empty:
        _were_empty.remove(name)
        os.environ[name] = ""
    else:
        del os.environ[name]
