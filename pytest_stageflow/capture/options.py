"""The target key `capture`."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pytest_stageflow.capture.addresses import checked_entry, is_among
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.tools.options import ToolOptions
from pytest_stageflow.core.options import Names, Options, listed
from pytest_stageflow.matching.patterns import Pattern
from pytest_stageflow.suite.fields import TEXT_SCHEMA, reader, text_of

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
