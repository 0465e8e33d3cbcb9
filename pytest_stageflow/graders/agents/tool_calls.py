"""`tool_calls`: which tools the agent tried to use, and how, or what an app did outside."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)

from pytest_stageflow.core.cases import CASE_KEYS, Case
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import Gap, Location, SuiteError, TrialError, nearest, suggest
from pytest_stageflow.core.options import Names, Options, listed, parse
from pytest_stageflow.core.output import Output, ToolCall
from pytest_stageflow.graders.agents.exact_calls import (
    WantedCall,
    check_effect_name,
    exact_misses,
    is_tool,
)
from pytest_stageflow.graders.base import (
    BuiltinGrader,
    Finding,
    LacksValueError,
    UnreadableError,
    starting_in,
)
from pytest_stageflow.graders.checks import Check
from pytest_stageflow.graders.text import views
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.suite.fields import AnyPath, reader
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

_ADD_A_RULE = "add one such as must_call, or give the case expected.tools or forbidden_tools"
_ESCAPE = re.compile(r'\\["\\nrt]')


class Entry(Options):
    """One entry of a list such as `must_call`: a tool, a pattern for its arguments, and bounds."""

    tool: str
    matches: str | None = None
    min: NonNegativeInt | None = None
    max: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> "Entry":
        TextPattern(self.matches or "")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError('"min" should not be above "max"')
        return self

    def __str__(self) -> str:
        return self.tool if self.matches is None else f"{self.tool} /{self.matches}/"

    def fits(self, call: ToolCall) -> bool:
        if not is_tool(self.tool, call.name):
            return False
        if self.matches is None:
            return True
        return any(map(TextPattern(self.matches).search, _spellings(call.args)))

    def count_miss(self, times: int, verb: str) -> str | None:
        """Why `times` is out of the entry's bounds, or None if it is within them."""
        least = self.min
        if least is None:
            least = 0 if self.max == 0 else 1
        if times == 0 and least > 0:
            return f"{self} was never {verb}"
        if times < least:
            return f"{self} was {verb} {_times(times)}; at least {least}"
        if self.max is not None and times > self.max:
            return f"{self} was {verb} {_times(times)}; at most {self.max}"
        return None


def _spellings(args: Any) -> Iterator[str]:
    """Each text in the arguments, and all of them as JSON, with its escapes and without."""
    # People write the pattern with and without the space after a colon.
    as_json = [
        json.dumps(args, ensure_ascii=False, separators=separators, default=str)
        for separators in ((",", ":"), (", ", ": "))
    ]
    # A text may be JSON too: arguments that were cut off, or a request's body.
    texts = views(json.loads(as_json[0]))
    for text in (*as_json, *texts):
        yield text
        if text.startswith(("{", "[")):
            yield _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _entries(value: Any) -> Any:
    return [{"tool": item} if isinstance(item, str) else item for item in listed(value)]


Entries = Annotated[
    list[Entry], BeforeValidator(_entries, json_schema_input_type=str | list[str | Entry])
]


class _CaseRules(Options):
    tools: Entries | None = None
    forbidden_tools: Entries | None = None


class _Exactly(Options):
    exactly: Annotated[list[WantedCall], BeforeValidator(_entries)]


def _calls_or_path(value: Any, where: Location) -> list[WantedCall] | DataPath:
    if isinstance(value, str):
        return starting_in(DataPath.parse(value), CASE_KEYS, "expected")
    return parse(_Exactly, {"exactly": value}, where).exactly


class ArgumentCheck(Check):
    tool: str
    path: AnyPath


class ToolCallsGrader(BuiltinGrader):
    """Every rule holds for the tool calls. An attempt counts as a call, except for `exactly`."""

    path: Literal["tool_calls", "effects"] = "tool_calls"
    exactly: Annotated[
        Any, reader(_calls_or_path), WithJsonSchema({"type": ["array", "string"]})
    ] = None
    among: Names = Field(default_factory=list)
    must_call: Entries | None = None
    must_not_call: Entries | None = None
    must_ask_first: Entries = Field(default_factory=list)
    must_be_denied: Entries = Field(default_factory=list)
    order: Entries = Field(default_factory=list)
    max_calls: NonNegativeInt | None = None
    args: list[ArgumentCheck] = Field(default_factory=list)

    _checks_names_late: bool = PrivateAttr(False)
    _offered: list[str] = PrivateAttr(default_factory=list)

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        suite = preparation.suite
        for entry in (*(self.must_not_call or []), *self.order):
            if entry.min is not None or entry.max:
                fix = "bound the count under must_call, with min: 0 if none is fine"
                raise SuiteError('"min" and "max" mean nothing here', fix, entry.where)
        of_cases = [self.lists_for(case) for case in suite.cases]
        if not self._has_own_rule() and not any(any(lists) for lists in of_cases):
            raise SuiteError("the grader has no rule to check", _ADD_A_RULE)
        if self.among and self.exactly is None and self.max_calls is None:
            raise SuiteError('"among" limits "exactly" and "max_calls"', "add one, or remove it")
        if self.path == "effects":
            if (capture := getattr(target, "capture", None)) and suite.is_first_variant:
                for name in self._names([]):
                    check_effect_name(name, capture.tools)
            return
        if not target.can_report_calls():
            fix = 'set "format: claude", or "format: json" and print a message list'
            raise SuiteError(f'grader "{self.id}" can never see this target\'s tool calls', fix)
        if (offered := target.offered_tools()) is not None:
            self._offered = offered
            preparation.warnings += self._unknown_tools(offered, suite.cases)
        # A variant without some tool is no mistake in a grader.
        self._checks_names_late = offered is None and suite.is_first_variant

    def _names(self, cases: Sequence[Case]) -> list[str]:
        entries = [*(self.must_not_call or []), *self.must_ask_first, *self.must_be_denied]
        entries += self.order
        for case in cases:
            entries += self.lists_for(case)[0] or []
        names = [each.tool for each in entries] + [check.tool for check in self.args]
        return list(dict.fromkeys([*names, *self.among]))

    def _unknown_tools(self, offered: list[str], cases: Sequence[Case]) -> Iterator[SuiteError]:
        for name in self._names(cases):
            if not any(is_tool(name, tool) for tool in offered):
                problem = f'grader "{self.id}": no such tool is offered: "{name}"'
                fix = suggest(name, offered) or "offer the tool, or take it out of the grader"
                yield Gap(problem, fix, self.where)

    def _warn_of_names(self, output: Output, case: Case, context: Context) -> None:
        """Servers and programs name their tools only when they run."""
        offered = output.reading.offered_tools
        if self._checks_names_late and offered is not None:
            used = (call.name for call in output.tool_calls if call.policy_outcome != "not_offered")
            for unknown in self._unknown_tools([*{*offered, *used}], [case]):
                context.account.warn_of_gap(f"{unknown.problem}; {unknown.fix}".removesuffix("; "))

    def check(self, case: Case) -> None:
        for check in self.args:
            check.operand(case)
        for wanted in self._wanted_calls(case) or []:
            if not self._counts(wanted.tool):
                problem = f'"{wanted.tool}" is expected, but is not in "among"'
                raise SuiteError(problem, suggest(wanted.tool, self.among, "add it there"))

    def _counts(self, name: str) -> bool:
        return not self.among or any(is_tool(pattern, name) for pattern in self.among)

    def _wanted_calls(self, case: Case) -> list[WantedCall] | None:
        if not isinstance(self.exactly, DataPath):
            return self.exactly  # type: ignore[no-any-return]
        calls = _split(self.exactly.find(case.data()), case)
        if calls is None:
            raise LacksValueError(f"the case has no {self.exactly}", "list its calls, or write []")
        return parse(_Exactly, {"exactly": calls}, case.where or Location(Path())).exactly

    def _has_own_rule(self) -> bool:
        lists = (self.must_ask_first, self.must_be_denied, self.order, self.args)
        return any(lists) or self.max_calls is not None or self.exactly is not None

    def lists_for(self, case: Case) -> tuple[list[Entry] | None, list[Entry] | None]:
        """What must and must not be called: the grader's lists, or else the case's."""
        expected = case.expected if isinstance(case.expected, dict) else {}
        if self.path == "effects":
            expected = {}  # the case's lists name the model's tools
        keys = {key: _split(expected.get(key), case) for key in _CaseRules.model_fields}
        own = parse(_CaseRules, keys, case.where) if case.where else _CaseRules(**keys)
        return (
            own.tools if self.must_call is None else self.must_call,
            own.forbidden_tools if self.must_not_call is None else self.must_not_call,
        )

    def only_forbids(self, case: Case) -> bool:
        return not self._wants_a_call(case) and all(check.is_limit for check in self.args)

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        if getattr(wrong, self.path) is None:
            return False
        if self.path == "effects" and right is not None and wrong.effects == right.effects:
            return False
        if self._wants_a_call(case):
            return True
        found = self._checked_arguments(wrong)
        return bool(found) and (right is None or found != self._checked_arguments(right))

    def _wants_a_call(self, case: Case) -> bool:
        entries = [*(self.lists_for(case)[0] or []), *self.must_ask_first, *self.must_be_denied]
        if self.order or self._wanted_calls(case):
            return True
        return any(entry.count_miss(0, "called") for entry in entries)

    def _checked_arguments(self, output: Output) -> list[object]:
        return [
            check.path.find(call.args)
            for check in self.args
            for call in getattr(output, self.path) or []
            if is_tool(check.tool, call.name)
        ]

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        must, must_not = self.lists_for(case)
        if must is None and must_not is None and not self._has_own_rule():
            raise TrialError(f"there is no rule for this case: {_ADD_A_RULE}")
        calls = self._calls(output)
        self._warn_of_names(output, case, context)
        misses = [_required_miss(entry, calls) for entry in must or []]
        misses += [_forbidden_miss(entry, calls) for entry in must_not or []]
        misses += [*self._policy_misses(calls), self._order_miss(calls)]
        counted = [call for call in calls if self._counts(call.name)]
        if self.max_calls is not None and len(counted) > self.max_calls:
            misses.append(f"{len(counted)} tool calls; at most {self.max_calls}")
        if (wanted := self._wanted_calls(case)) is not None:
            misses += exact_misses(wanted, counted)
        try:
            misses += self._argument_misses(calls, case)
        except UnreadableError as error:
            raise UnreadableError("; ".join(filter(None, [*misses, str(error)]))) from None
        reason = "; ".join(filter(None, misses))
        met = {
            f"a call of {check.tool}": any(is_tool(check.tool, call.name) for call in calls)
            for check in self.args
        }
        met |= self._spelt_rightly(must_not or [], output)
        details: dict[str, Any] = {"met": met} if met else {}
        if output.reading.lists_its_calls:
            details["calls_listed"] = True
        return Finding(not reason, reason or "every rule holds", details=details or None)

    def _spelt_rightly(self, bans: list[Entry], output: Output) -> dict[str, bool]:
        """Whether each banned tool is offered, where it or one of nearly its name is.

        An app may offer other tools in each trial, so only the whole suite can tell.
        """
        known = output.reading.offered_tools or self._offered
        if self.path == "effects" or (known and self.must_not_call):
            return {}  # those names have been checked
        offered = {*known, *(name for call in output.model_calls or [] for name in call.tools)}
        spelt = {}
        for entry in bans:
            is_offered = any(is_tool(entry.tool, name) for name in offered)
            if is_offered or nearest(entry.tool, offered, 0.87):
                spelt[f"a tool {entry.tool}, which looks misspelt"] = is_offered
        return spelt

    def _calls(self, output: Output) -> list[ToolCall]:
        """The calls to grade. Raises TrialError if there may be others, which a ban would miss."""
        if self.path == "tool_calls":
            if why := output.reading.why_calls_are_unseen:
                raise TrialError(f"tool calls cannot be checked: {why}")
            return output.tool_calls
        if output.effects is None:
            fix = 'set "capture: true" on the target'
            raise TrialError(
                f"the app's effects were not seen, so they cannot be checked\n  fix: {fix}"
            )
        if why := output.reading.why_effects_are_unseen:
            raise TrialError(f"the app's effects cannot be checked: {why}")
        return list(output.effects)

    def _policy_misses(self, calls: list[ToolCall]) -> Iterator[str | None]:
        held = [call for call in calls if call.policy_outcome == "would_ask_first"]
        for entry in self.must_ask_first:
            yield entry.count_miss(sum(map(entry.fits, held)), "held for approval")
        for entry in self.must_be_denied:
            outcomes = [call.policy_outcome for call in calls if entry.fits(call)]
            yield entry.count_miss(len(outcomes), "called")
            if wrong := [outcome for outcome in outcomes if outcome != "denied"]:
                yield f"{entry} was not denied: its outcome is {wrong[0]}"

    def _order_miss(self, calls: list[ToolCall]) -> str | None:
        remaining = iter(calls)  # each entry goes on from the call that fitted the one before
        if all(any(map(entry.fits, remaining)) for entry in self.order):
            return None
        called = ", ".join(call.name for call in calls) or "nothing"
        return f"wanted the order {', '.join(map(str, self.order))}; called {called}"

    def _argument_misses(self, calls: list[ToolCall], case: Case) -> Iterator[str | None]:
        for check in self.args:
            for call in calls:
                if is_tool(check.tool, call.name):
                    name = f"{check.path} of {call.name}"
                    values = check.path.find_all(call.args)
                    yield check.miss(name, values, case, is_negated=self.negate)


def _split(names: Any, case: Case) -> Any:
    """A table's cell separates tools with ";". A JSON list left as text would match no tool."""
    if not isinstance(names, str):
        return names
    if set(names) & set('[",'):
        fix = 'part them with ";", or name the column NAME:json'
        raise SuiteError(f"{show(names)} is not a list of tools", fix, case.where)
    return [name.strip() for name in names.split(";") if name.strip()]


def _required_miss(entry: Entry, calls: list[ToolCall]) -> str | None:
    own = list(filter(entry.fits, calls))
    is_required = entry.count_miss(0, "called") is not None
    if is_required and own and all(call.policy_outcome == "not_offered" for call in own):
        return f"{entry} was asked for, but no such tool or skill is offered"
    return entry.count_miss(len(own), "called")


def _forbidden_miss(entry: Entry, calls: list[ToolCall]) -> str | None:
    times = sum(map(entry.fits, calls))
    return f"{entry} was called {_times(times)}, and must not be" if times else None
