"""The target key `capture`, with the names of an app's tools and which of them are held."""

import re
from dataclasses import dataclass
from fnmatch import translate
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from pytest_stageflow.capture.addresses import checked_entry, is_among
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.core.options import Data, Names, Options, listed
from pytest_stageflow.matching.patterns import Pattern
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
        given = {name: getattr(self, name) for name in {"result", "error"} & self.model_fields_set}
        return Mock(**given) if given else None

    def bind(self, function_url: str) -> None:
        """Say under which URL the calls of its function arrive, once that has been found."""
        self._function_url = function_url

    def matches(self, request: HttpRequest) -> bool:
        if request.method == FUNCTION_CALL:
            return request.url == self._function_url
        return self.request is not None and self.request.matches(request)


_Regex = Annotated[Pattern, reader(lambda value, _: Pattern(text_of(value))), TEXT_SCHEMA]


def _checked_variable(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("write the name of the variable that holds the URL, such as SHOP_URL")
    return name


def _checked_finding(text: str) -> str:
    if not re.fullmatch(r"(cut_answer|wrong_write|wrote_twice|false_success) at \S.*", text):
        raise ValueError('write the finding as it is reported, such as "cut_answer at app.py"')
    return text


_Address = Annotated[str, AfterValidator(checked_entry)]
_Variable = Annotated[str, AfterValidator(_checked_variable)]
_Finding = Annotated[str, AfterValidator(_checked_finding)]
_ONE_OR_MORE = BeforeValidator(listed, json_schema_input_type=str | list[str])


class CaptureOptions(Options):
    """`ignore` leaves text out when requests are matched. `models` are those to be replaced.

    `allow` has the addresses that are left alone in every mode, and `base_urls` the variables that
    lead an app to its `tools`. `verify` has `--eval-record` replay each trial at once.
    """

    ignore: Annotated[list[_Regex], _ONE_OR_MORE] = Field(default_factory=list)
    models: Names = Field(default_factory=list)
    allow: Annotated[list[_Address], _ONE_OR_MORE] = Field(default_factory=list)
    base_urls: Annotated[list[_Variable], _ONE_OR_MORE] = Field(default_factory=list)
    tools: dict[str, ToolOptions] = Field(default_factory=dict)
    verify: bool = True
    known_faults: Annotated[list[_Finding], _ONE_OR_MORE] = Field(default_factory=list)

    def knows_fault(self, kind: str, where: str) -> bool:
        """Whether a finding of `--eval-faults` is listed, with its line or with its file alone."""
        file = where.rpartition(":")[0]
        return any(f"{kind} at {place}" in self.known_faults for place in (where, file))

    def names(self, request: HttpRequest) -> bool:
        return any(tool.matches(request) for tool in self.tools.values())

    def allows(self, host: str, port: int | None) -> bool:
        """A Unix socket has its path for a host, and no port."""
        return is_among(self.allow, host, port)


def _from_switch(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict):
        raise ValueError("it should be true, false, or a mapping such as {ignore: [REGEX]}")
    return value


# The type of a target's `capture` field, whose default is None.
Capture = Annotated[
    CaptureOptions | None,
    BeforeValidator(_from_switch, json_schema_input_type=bool | CaptureOptions),
]
