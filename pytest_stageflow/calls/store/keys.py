"""The cache key: all that can change an answer, and no credential or local path.

Recordings are found by this key, so after a change to it the old key must still be looked up.
"""

import hashlib
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_stageflow.calls import secrets
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.data import digest
from pytest_stageflow.suite.spec import ModelSpec

# Stored with each reply. One that lacks it is under `first_version_key`.
KEY_VERSION = 2

_ENDPOINT_SUFFIXES = ("API_BASE", "BASE_URL", "API_URL", "ENDPOINT")
_SAMPLE_BYTES = 1 << 20


def provider_of(model: ModelSpec) -> str:
    """The provider that litellm would choose for the model's id."""
    if "/" in model.name:
        return model.name.partition("/")[0]
    return "anthropic" if model.name.startswith("claude") else "openai"


def endpoints(model: ModelSpec) -> list[str]:
    """Where calls go, if not to the provider's own address. Found without importing litellm."""
    if model.is_local:
        return []
    if model.api_base:
        return [secrets.public_url(model.api_base)]
    names = _endpoint_variables(provider_of(model))
    urls = [*map(os.environ.get, names), getattr(sys.modules.get("litellm"), "api_base", None)]
    return sorted({secrets.public_url(url) for url in urls if url and isinstance(url, str)})


@lru_cache
def _endpoint_variables(provider: str) -> tuple[str, ...]:
    whole = provider.upper().replace("-", "_")
    prefixes = {whole, whole.partition("_")[0], whole.rpartition("_")[2]}
    return tuple(f"{prefix}_{suffix}" for prefix in prefixes for suffix in _ENDPOINT_SUFFIXES)


def canonical(data: Any) -> Any:
    """JSON data without the spellings that mean the same: 1.0 for 1, and the order of `required`.

    `required` takes the order of the schema's properties, which most schemas give it anyway.
    """
    if isinstance(data, float) and data.is_integer():
        return int(data)
    if isinstance(data, list | tuple):
        return [canonical(item) for item in data]
    if not isinstance(data, dict):
        return data
    copy = {name: canonical(value) for name, value in data.items()}
    required, properties = copy.get("required"), copy.get("properties")
    if isinstance(required, list) and isinstance(properties, dict):
        listed = [name for name in properties if name in required]
        copy["required"] = listed + sorted((n for n in required if n not in listed), key=str)
    return copy


def cache_key(request: Request, repeat: int) -> str:
    """The key of a request's reply. Each repeat has its own, so that it is a new sample."""
    # Keys are not sorted: the order of a schema's properties is the order of the answer.
    return digest(canonical(_covered(request, repeat)), sort_keys=False)


def key_as_written(request: Request, repeat: int) -> str:
    """The same as `cache_key`, except that it tells 1.0 from 1. Older replies are stored so."""
    return digest(_covered(request, repeat), sort_keys=False)


def first_version_key(request: Request, repeat: int) -> str:
    """The same as `key_as_written`, except that it leaves out parameters such as `stop_token`."""
    return digest(_covered(request, repeat, has_settings=False), sort_keys=False)


def _covered(request: Request, repeat: int, *, has_settings: bool = True) -> list[Any]:
    params = secrets.without_credentials(request.all_params)
    if has_settings:
        params |= secrets.settings_named_like_credentials(request.all_params)
    model = request.model
    folder = model.local_folder if model.is_local else None
    name = _fingerprint(folder, _listing(folder)) if folder else model.name
    asked = [request.messages, sorted(params.items()), request.tools, request.schema, request.embed]
    return [name, endpoints(model), *asked, repeat, request.vote]


def _listing(folder: Path) -> tuple[tuple[str, int, int], ...]:
    files = [path for path in sorted(folder.glob("[!.]*")) if path.is_file()]
    return tuple((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files)


@lru_cache
def _fingerprint(folder: Path, listing: tuple[tuple[str, int, int], ...]) -> str:
    """A hash of a local model's folder. Weights are gigabytes, so each file is sampled."""
    content = hashlib.sha256()
    for name, size, _ in listing:
        content.update(f"{name}:{size}".encode())
        with (folder / name).open("rb") as file:
            for offset in range(0, size, max(_SAMPLE_BYTES, size // 32)):
                file.seek(offset)
                content.update(file.read(_SAMPLE_BYTES))
    return content.hexdigest()
