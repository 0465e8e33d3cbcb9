"""The key `capture.tools`: names for an app's tools, and which of them are held."""

import re
from dataclasses import dataclass
from fnmatch import translate
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import PrivateAttr, model_validator

from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.core.options import Data, Options
from pytest_stageflow.suite.fields import TEXT_SCHEMA, reader, text_of
from pytest_stageflow.suite.mocks import Mock

FUNCTION_CALL = "CALL"  # the method of the request that stands for a function's call
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*")


@dataclass(frozen=True)
class RequestPattern:
    """Such as `POST */refunds`. The URL may be given whole, from its host or from its path."""

    method: str
    url: re.Pattern[str]
    has_query: bool

    @classmethod
    def read(cls, text: str) -> "RequestPattern":
        words = text.split()
        if len(words) != 2 or words[0].upper() not in _METHODS:
            raise ValueError('write a method and a URL, such as "POST */refunds"')
        method, url = words
        # Only the star is special, since a URL has question marks and brackets of its own.
        glob = re.sub(r"[?\[]", r"[\g<0>]", url.rstrip("/") or "/")
        return cls(method.upper(), re.compile(translate(glob), re.IGNORECASE), "?" in url)

    def matches(self, request: HttpRequest) -> bool:
        if self.method not in ("*", request.method.upper()):
            return False
        url = urlsplit(request.url)
        path = url.path.rstrip("/") or "/"
        if self.has_query:
            path += f"?{url.query}"
        hosts = [url.netloc.rpartition("@")[2], url.hostname or ""]
        starts = ["", *hosts, *(f"{url.scheme}://{host}" for host in hosts)]
        return any(self.url.match(start + path) for start in starts)


_Request = Annotated[
    RequestPattern, reader(lambda value, _: RequestPattern.read(text_of(value))), TEXT_SCHEMA
]


class ToolOptions(Options):
    """One tool: a `request` or a `function`. With a `result` or an `error` it is held.

    `read_only` says that it changes nothing, as a search by POST does not.
    """

    request: _Request | None = None
    function: str | None = None
    result: Data = None
    error: str | None = None
    read_only: bool | None = None

    _function_url: str = PrivateAttr("")

    @model_validator(mode="after")
    def _is_one_thing(self) -> "ToolOptions":
        if (self.request is None) == (self.function is None):
            raise ValueError('a tool has either "request" or "function"')
        if {"result", "error"} <= self.model_fields_set:
            raise ValueError('a held tool has either "result" or "error"')
        return self

    @property
    def mock(self) -> Mock | None:
        """What it gives in every case, if it is held."""
        given: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("result", "error")
            if name in self.model_fields_set
        }
        return Mock(**given) if given else None

    def bind(self, function_url: str) -> None:
        """Say under which URL the calls of its function arrive, once that has been found."""
        self._function_url = function_url

    def matches(self, request: HttpRequest) -> bool:
        if request.method == FUNCTION_CALL:
            return request.url == self._function_url
        return self.request is not None and self.request.matches(request)
