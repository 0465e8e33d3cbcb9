"""For `tool_calls`: the names of effects, and the rule `exactly`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from pytest_stageflow.capture.options import ToolOptions
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.core.options import Data, Options
from pytest_stageflow.core.output import ToolCall, outcome_of
from pytest_stageflow.graders.checks import equal_as_json
from pytest_stageflow.targets.agent.tools import names_match

# What capture calls a request that the suite gave no name, such as `POST /refunds`.
REQUEST_NAME = re.compile(r"([A-Z]+|\*) [/*].*")


def is_tool(pattern: str, name: str) -> bool:
    """Whether the pattern names this tool. In the name of a request, `*` stands for any text."""
    if REQUEST_NAME.fullmatch(pattern):
        return name == pattern or fnmatchcase(name, pattern)
    return names_match(pattern, name)


def check_effect_name(name: str, tools: Mapping[str, ToolOptions]) -> None:
    """Raise SuiteError for a name that no effect can have, since a ban on it would always pass."""
    if not REQUEST_NAME.fullmatch(name):
        if not any(is_tool(name, tool) for tool in tools):
            fix = 'name it under capture.tools, or write a request, such as "POST /refunds"'
            raise SuiteError(f'no effect is called "{name}"', suggest(name, tools, fix))
        return
    method, path = name.split(" ", 1)
    for tool, options in tools.items():
        pattern = options.request
        if pattern and pattern.method in ("*", method) and pattern.url.match(path):
            raise SuiteError(f'capture.tools calls "{name}" {tool}', f'write "{tool}"')


class WantedCall(Options):
    """One call under `exactly`. Without `args`, any arguments will do."""

    tool: str
    args: Data = None

    def __str__(self) -> str:
        return self.tool if self.args is None else f"{self.tool} {show(self.args)}"

    def fits(self, call: ToolCall) -> bool:
        has_args = self.args is None or equal_as_json(call.args, self.args)
        return is_tool(self.tool, call.name) and has_args


def exact_misses(wanted: Sequence[WantedCall], calls: Sequence[ToolCall]) -> Iterator[str]:
    """Which calls are missing, different or extra."""
    extra = [call for call in calls if call.status == "ok"]
    missing = []
    # The narrowest go first, so that a wide entry does not take the call that another needs.
    for entry in sorted(wanted, key=lambda each: (each.args is None, "*" in each.tool)):
        if found := next(filter(entry.fits, extra), None):
            extra.remove(found)
        else:
            missing.append(entry)
    unfinished = [call for call in calls if call.status != "ok"]
    for entry in missing:
        if tried := next(filter(entry.fits, unfinished), None):
            unfinished.remove(tried)
            how = "error" if tried.status == "error" else _outcome(tried)
            yield f"missing: {entry} was tried, and did not succeed ({how})"
        elif other := next((call for call in extra if is_tool(entry.tool, call.name)), None):
            extra.remove(other)
            yield f"different: {other.name} has {_difference(other.args, entry.args)}"
        else:
            yield f"missing: {entry}"
    for call in extra:
        yield f"extra: {call.name} {show(call.args)}"
    for call in unfinished:
        if _outcome(call) == "no result":
            yield f"extra: {call.name} {show(call.args)}, which has no result and may have run"


def _outcome(call: ToolCall) -> str:
    return outcome_of(call.policy_outcome, call.status)


def _difference(found: Any, wanted: Any) -> str:
    if not (isinstance(found, dict) and isinstance(wanted, dict)):
        return f"{show(found)}, and not {show(wanted)}"
    parts = []
    for key in dict.fromkeys([*wanted, *found]):
        if key not in found:
            parts.append(f"no {key}, and not {show(wanted[key])}")
        elif key not in wanted:
            parts.append(f"{key} {show(found[key])}, which is not expected")
        elif not equal_as_json(found[key], wanted[key]):
            parts.append(f"{key} {show(found[key])}, and not {show(wanted[key])}")
    return ", ".join(parts)
