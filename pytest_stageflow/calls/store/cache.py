"""Replies on disk, one file each, so runs need no locks and a damaged file costs one call."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.types import Reply, format_of, validated
from pytest_stageflow.core.storage import STATE_FOLDER, state_folder, write_atomically

FORMATS = (1, 2, 3)


def _file_name(key: str) -> str:
    return f"{key[:2]}/{key}.json"


class Cache:
    """`.stageflow/cache`. Each process's client owns one, and all of them share the folder."""

    def __init__(self, root: Path, run_id: str) -> None:
        self._root = root
        self._run_id = run_id
        self._folder = root / STATE_FOLDER / "cache"

    @cached_property
    def _made_folder(self) -> Path:
        return state_folder(self._root, "cache")

    def get(
        self, key: str, warn: Callable[[str], None], *, this_run_only: bool = False
    ) -> dict[str, Any] | None:
        """The reply under a key, or None. A damaged entry is a miss, with a warning."""
        try:
            entry = json.loads((self._folder / _file_name(key)).read_bytes())
            if entry["format"] not in FORMATS or (this_run_only and entry["run"] != self._run_id):
                return None
            reply = validated(entry["reply"], entry["format"])
            if isinstance(reply, Reply) and reply.is_empty:
                raise ValueError
            return dict(entry["reply"])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            warn(f"a damaged entry in {STATE_FOLDER}/cache was passed over")
            return None

    def put(self, key: str, reply: dict[str, Any], warn: Callable[[str], None]) -> None:
        """Store a reply. A folder that cannot be written is a warning, not an error."""
        number = 3 if reply.get("request") == {} else format_of(reply)
        entry = json.dumps({"format": number, "run": self._run_id, "reply": reply})
        try:
            write_atomically(self._made_folder / _file_name(key), entry)
        except OSError as error:
            warn(f"{STATE_FOLDER}/cache cannot be written ({error.strerror}): a rerun pays again")
