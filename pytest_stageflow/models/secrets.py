"""Keeping credentials out of files and reports."""

import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pytest_stageflow.suite.spec import ModelSpec

_CREDENTIAL = re.compile(
    r"(^|[-_])(api)?(key|secret|token|password|credentials?|authorization|auth|cookie|sig)(_id)?$",
    re.I,
)
_SHORTEST = 8
_RECOGNISABLE = 12


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name))


def without_credentials(params: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in params.items() if not is_credential(name)}
    for name, value in kept.items():
        if name.endswith("headers") and isinstance(value, dict):
            kept[name] = without_credentials(value)
        elif name in ("api_base", "base_url"):
            kept[name] = public_url(str(value))
    return kept


def public_url(url: str) -> str:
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


def _each_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {change(key): _each_text(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_each_text(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


class Secrets:
    def __init__(self) -> None:
        self._marks: dict[str, str] = {}

    def learn_environment(self) -> None:
        for name, value in _credentials_in(dict(os.environ)):
            if _looks_random(value) or name.endswith("API_KEY"):
                self.learn(name, value)

    def learn_model(self, model: ModelSpec, params: dict[str, Any]) -> None:
        if model.api_key_env:
            self.learn(model.api_key_env, os.environ.get(model.api_key_env, ""))
        self.learn_request(model.api_base or "", params)

    def learn_request(self, url: str, values: dict[str, Any]) -> None:
        query = dict(parse_qsl(url.partition("?")[2]))
        for name, value in _credentials_in({**values, **query, "the URL": url}):
            self.learn(name, value)

    def learn(self, name: str, value: str) -> None:
        if len(value := value.strip()) >= _SHORTEST and value not in self._marks:
            marks = {**self._marks, value: f"[redacted {name}]"}
            # Replaced whole, so other threads can read it; longest first, as one may hold another.
            self._marks = dict(sorted(marks.items(), key=lambda pair: -len(pair[0])))

    def are_in(self, json_text: str) -> bool:
        return any(json.dumps(value[:_RECOGNISABLE])[1:-1] in json_text for value in self._marks)

    def hide(self, data: Any) -> Any:
        """For reports, where a key may also have been cut short."""

        def change(text: str) -> str:
            text = self._swap(text)
            for value, mark in self._marks.items():
                if len(value) > _RECOGNISABLE and value[:_RECOGNISABLE] in text:
                    text = re.sub(re.escape(value[:_RECOGNISABLE]) + r"[\w-]*", mark, text)
            return text

        return _each_text(data, change)

    def seal(self, data: Any) -> Any:
        """For stored replies. `unseal` undoes it, so a grader that looks for leaks sees them."""
        return _each_text(data, self._swap)

    def unseal(self, data: Any) -> Any:
        def change(text: str) -> str:
            for value, mark in self._marks.items():
                text = text.replace(mark, value)
            return text

        return _each_text(data, change)

    def _swap(self, text: str) -> str:
        for value, mark in self._marks.items():
            text = text.replace(value, mark)
        return text
